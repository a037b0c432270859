"""Mixed precision: the curve from estimated time to accuracy, and where on it to stop."""

import bisect
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knapper.compiler.quantize.outcome import Step
from knapper.compiler.quantize.search.builder import REFINEMENTS, Builder, Choices
from knapper.compiler.quantize.search.promotion import (
    Candidate,
    Costs,
    NoiseSource,
    Ranking,
    rounding_sources,
)
from knapper.compiler.quantize.search.sensitivity import SensitivityProbe, named_tensors
from knapper.core.error_measures import sqnr_db
from knapper.device.estimate.latency import estimate_latency
from knapper.device.estimate.results import LatencyEstimate
from knapper.device.layers import Layer, Program, Tensor
from knapper.device.layers.movement import Concat, Convert
from knapper.device.quantization import weight_qparams
from knapper.device.targets import Target

DEFAULT_TIME_BUDGET = 25  # percent
_BARGAIN = 5.0  # percent
LEAST_INT8_SHARE = 0.7  # of the multiply-adds, unless the user asks for more 16-bit work
_GOOD_ENOUGH_DB = 42
_EXPECTED_REFINEMENT_DB = (
    5  # from the refinements that follow; if they fall short, more is promoted
)
_LEAST_DB_PER_PERCENT = 0.01
_WEIGHT_SHARE = 0.3  # of the weights' rounding noise, what the later methods leave
_CURVE_POINTS = 24
_TASK_WEIGHT = 0.75  # in the ranking. A few objects don't show all that may go wrong


@dataclass(frozen=True)
class Limits:
    time_budget: float | None
    accuracy_goal: float | None


class Curve:
    """The candidates for float16, best first, with the noise that is predicted after each.
    If the probe is gauged, that noise is weighted by what it does to the task.

    The first `within_budget` of them meet the time budget. The first `mostly_int8` leave at least
    LEAST_INT8_SHARE of the multiply-adds in int8.
    """

    def __init__(
        self,
        builder: Builder,
        probe: SensitivityProbe,
        choices: Choices,
        pinned: Collection[Layer],
        limits: Limits,
        target: Target,
    ) -> None:
        self._builder, self._choices, self._target = builder, choices, target
        self._limits = limits
        program, precision = builder.program, builder.decisions.precision
        unrefined = replace(choices, methods=choices.methods.difference(REFINEMENTS))
        stored = builder.build(unrefined).program
        quantized_tensors = named_tensors(stored, quantized=True)
        passing = {each for each in program.layers if _passes_on(each, quantized_tensors)}
        passed = {layer.output for layer in passing}
        rounded = [t for t in probe.tensors if t.name in quantized_tensors and t not in passed]
        (self.effects,) = probe.effects(
            [{tensor: quantized_tensors[tensor.name] for tensor in rounded}]
        )

        wide_ports = set(choices.float16_ports) | precision.float16_inputs
        wide_ports.update(p.tensor for p in program.outputs if p.name in precision.float16_outputs)

        def sources(effects: Mapping[Tensor, float]) -> tuple[list[list[NoiseSource]], float]:
            of_weights = _weight_sources(builder, choices, stored, effects)
            groups = rounding_sources(program, effects, passing, wide_ports)
            total = sum(effects.values()) + sum(source.noise for source in of_weights)
            return groups + [[source] for source in of_weights], total

        self._unweighted = source_groups, total_noise = sources(self.effects)
        if any(probe.disturbances.values()):
            source_groups, total_noise = sources(_weighted(self.effects, probe.disturbances))
        self.noise = [total_noise]
        self.candidates: list[Candidate] = []

        free = [each for each in probe.safe_layers if each not in pinned]
        self._plain = replace(precision, float16_layers=set(), int16_layers=set())
        self._all_int8 = estimate_latency(builder.sketch(Choices(), self._plain), target)
        self._base_us = _npu_us(self._all_int8)
        self._estimates: dict[int, tuple[float, float]] = {}
        self._macs = {e: n for e, n in program.macs().items() if e.device == "npu"}
        self._spare_macs, mac_cost = math.inf, 0.0
        if limits == Limits(None, None) and (total := sum(self._macs.values())):
            self._spare_macs = max(self._int8_share(()) - LEAST_INT8_SHARE, 0) * total
            mac_cost = DEFAULT_TIME_BUDGET / 100 * self._base_us / (1 - LEAST_INT8_SHARE) / total
        costs = self._costs(free, mac_cost)
        ranking = Ranking(program, source_groups, costs, precision.float16_layers, wide_ports)
        self.within_budget = self._take_within_budget(ranking)
        for candidate in ranking.candidates(lambda candidate: candidate.macs <= self._spare_macs):
            self._add(candidate)
        self.mostly_int8 = len(self.candidates)
        for candidate in ranking.candidates(lambda candidate: True):
            self._add(candidate)
        # Without their conversions, all together may cost less than some do.
        budget = None if limits.accuracy_goal else limits.time_budget
        if budget is not None and self.extra_time(len(self.candidates)) <= budget:
            self.within_budget = len(self.candidates)

    @cached_property
    def limits(self) -> tuple[int, ...]:
        """How many candidates each standard of an `Excess` may have."""
        counts = range(1, self.within_budget + 1)
        bargain = bisect.bisect(counts, _BARGAIN, key=self.extra_time)
        return bargain, self.within_budget, self.mostly_int8, len(self.candidates)

    def choices(self, count: int, like: Choices) -> Choices:
        return replace(
            like, promoted=frozenset().union(*(b.layers for b in self.candidates[:count]))
        )

    def reach(self, count: int, factor: float) -> int:
        """How many candidates it takes to multiply the noise after `count` of them by `factor`.
        If no number does, how many get within 10% of the least noise.
        """
        wanted = max(self.noise[count] * factor, self.noise[-1] * 1.1)
        return next(
            n
            for n in range(count, len(self.noise))
            if self.noise[n] <= wanted or n == len(self.candidates)
        )

    def extra_time(self, count: int) -> float:
        """The time that `count` candidates add, in percent of the NPU's time for all int8."""
        return 100 * (self._estimate(count)[1] / self._base_us - 1)

    def steps(self, taken: int, measured: float) -> list[Step]:
        """The curve for users, scaled to match the noise `measured` after `taken` candidates."""
        factor = measured / (self._output_noise(taken) or 1)
        points = min(_CURVE_POINTS, max(10000 // len(self._builder.program.layers), 2))
        spaced = np.geomspace(1, len(self.candidates) + 1, points).round().astype(int) - 1
        steps, last = [], 0
        for count in sorted({0, taken, *spaced.tolist()}):
            new = {layer for candidate in self.candidates[last:count] for layer in candidate.layers}
            names = tuple(each.output.name for each in self._builder.program.layers if each in new)
            latency = self._estimate(count)[0]
            share = self._int8_share(self.choices(count, self._choices).promoted)
            steps.append(
                Step(
                    names,
                    latency,
                    sqnr_db(self._output_noise(count) * factor),
                    share,
                    count <= taken,
                )
            )
            last = count
        return steps

    def notices(self, taken: int, reached_db: float) -> list[str]:
        budget, goal = self._limits.time_budget, self._limits.accuracy_goal
        extra, found = self.extra_time(taken), []
        share = self._int8_share(self.choices(taken, self._choices).promoted)
        if goal is not None and reached_db < goal:
            cause = "Most of what is left is in inputs, outputs and layers whose type is fixed"
            cause = cause if budget is None else "The time budget allows no more"
            found.append(
                f"The accuracy goal of {goal:g} dB is missed, with {reached_db:.1f} dB on the "
                f"held-out samples. {cause}."
            )
        if budget is not None and extra > budget:
            found.append(
                f"The layers that must be float16 already add an estimated {extra:.0f}% of NPU "
                f"time, which is over the budget of {budget:g}%. --effort fast makes them int8."
            )
        beyond = extra > DEFAULT_TIME_BUDGET or taken > self.mostly_int8
        if budget is None and goal is None and taken > self.within_budget and beyond:
            found.append(
                "This model loses much in int8, so more of it is float16 than usual: it takes an "
                f"estimated {abs(extra):.0f}% {'less' if extra < 0 else 'more'} NPU time than all "
                f"int8, and {share:.0%} of its multiply-adds are int8. --time-budget sets a firm "
                "limit."
            )
        return found

    def _take_within_budget(self, ranking: Ranking) -> int:
        budget, goal = self._limits.time_budget, self._limits.accuracy_goal
        automatic = budget is None and goal is None
        if budget is None:
            budget = DEFAULT_TIME_BUDGET if automatic else math.inf
        left_us = (budget - self.extra_time(0)) / 100 * self._base_us

        def acceptable(candidate: Candidate) -> bool:
            if goal is not None and sqnr_db(self.noise[-1]) >= goal - _EXPECTED_REFINEMENT_DB:
                return False
            if not automatic:
                return candidate.cost_us <= max(left_us, 0)
            gain_db = (
                sqnr_db(max(1 - candidate.gain / self.noise[-1], 1e-6)) if candidate.gain else 0
            )
            return (
                candidate.cost_us <= max(left_us, 0)
                and candidate.macs <= self._spare_macs
                and sqnr_db(self.noise[-1]) < _GOOD_ENOUGH_DB
                and gain_db >= _LEAST_DB_PER_PERCENT * 100 * candidate.cost_us / self._base_us
            )

        for candidate in ranking.candidates(acceptable):
            self._add(candidate)
            left_us -= candidate.cost_us
        count, step = len(self.candidates), 1 + len(self.candidates) // 64
        while count and self.extra_time(count) > budget:  # costs ignore what the chip fuses
            count = max(count - step, 0)
        return count

    def _output_noise(self, count: int) -> float:
        """As `noise`, but never weighted by the task."""
        groups, total = self._unweighted
        promoted = self.choices(count, self._choices).promoted
        wide = promoted | self._builder.decisions.precision.float16_layers
        gone = (s for group in groups for s in group if s.layers <= wide and s.layers & promoted)
        return max(total - sum(source.noise for source in gone), total * 1e-6)

    def _add(self, candidate: Candidate) -> None:
        self.candidates.append(candidate)
        self._spare_macs -= candidate.macs
        self.noise.append(max(self.noise[-1] - candidate.gain, self.noise[0] * 1e-6))

    def _int8_share(self, promoted: Collection[Layer]) -> float:
        precision = self._builder.decisions.precision
        wide = {*promoted, *precision.float16_layers, *precision.int16_layers}
        return 1 - sum(self._macs.get(each, 0) for each in wide) / (sum(self._macs.values()) or 1)

    def _estimate(self, count: int) -> tuple[float, float]:
        """The milliseconds in all, and the NPU's microseconds."""
        if count not in self._estimates:
            sketch = self._builder.sketch(self.choices(count, self._choices))
            estimate = estimate_latency(sketch, self._target)
            self._estimates[count] = estimate.latency_ms, _npu_us(estimate)
        return self._estimates[count]

    def _costs(self, free: Sequence[Layer], mac_cost: float) -> Costs:
        program = self._builder.program
        narrow = _layer_times(self._all_int8)
        wide = self._times(self._builder.sketch(Choices(promoted=frozenset(free)), self._plain))
        tensors = [t for t in program.tensors() if t.data is None and not t.on_host]
        conversions: list[Layer] = [
            Convert(
                name="", inputs=[replace(t, dtype="int8")], outputs=[replace(t, dtype="float16")]
            )
            for t in tensors
        ]
        converting = self._times(Program(program.target, [], [], conversions))
        return Costs(
            {each: wide[each.output.name] - narrow[each.output.name] for each in free},
            {tensor: converting[tensor.name] for tensor in tensors},
            mac_cost,
        )

    def _times(self, sketch: Program) -> dict[str, float]:
        return _layer_times(estimate_latency(sketch, self._target))


def _layer_times(estimate: LatencyEstimate) -> dict[str, float]:
    return {each.layer.outputs[0].name: each.time_us for each in estimate.layers}


def _npu_us(estimate: LatencyEstimate) -> float:
    on_host = sum(each.time_us for each in estimate.layers if each.bound == "host")
    return estimate.latency_ms * 1000 - on_host


def _weighted(
    effects: Mapping[Tensor, float], disturbances: Mapping[Tensor, float]
) -> dict[Tensor, float]:
    """The same noise in all, but blamed mostly on what disturbs the task's results."""
    factor = _TASK_WEIGHT * sum(effects.values()) / sum(disturbances.values())
    return {t: (1 - _TASK_WEIGHT) * n + factor * disturbances[t] for t, n in effects.items()}


def _passes_on(layer: Layer, quantized_tensors: Mapping[str, Tensor]) -> bool:
    if not isinstance(layer, Concat):
        return layer.shares_scale and layer.inputs[0].data is None and not _blends(layer)
    whole = quantized_tensors.get(layer.output.name)
    parts = [quantized_tensors.get(tensor.name) for tensor in layer.inputs if tensor.data is None]
    return whole is not None and all(part and part.same_coding(whole) for part in parts)


def _blends(layer: Layer) -> bool:
    return layer.op == "resize" and vars(layer)["mode"] != "nearest"


def _weight_sources(
    builder: Builder, choices: Choices, stored: Program, effects: Mapping[Tensor, float]
) -> list[NoiseSource]:
    """The noise from rounding each layer's weights, assumed to spread as its output's does."""
    statistics, divisors = builder.measurements.statistics[0], builder.divisors(choices)
    copies = {layer.outputs[0].name: layer for layer in stored.layers}
    sources = []
    for layer in builder.validator.layers:
        if not layer.has_weights or layer.output not in effects:
            continue
        copy, seen = copies[layer.output.name], statistics.get(layer.inputs[0].name)
        if seen is None or copy.output.scale is None or copy.inputs[1].scale is None:
            continue
        power = seen.power / np.ravel(divisors.get(layer.inputs[0].name, 1.0)) ** 2
        length = layer.macs / layer.output.size
        steps = np.mean(np.square(weight_qparams(copy.inputs[1])[0], dtype=np.float64))
        ratio = _WEIGHT_SHARE * steps * length * power.mean() / float(copy.output.scale[0]) ** 2
        sources.append(NoiseSource(frozenset([layer]), effects[layer.output] * float(ratio)))
    return sources
