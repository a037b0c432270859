"""Each tensor's real effect on the outputs: a float16 run in which it alone is rounded."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from knapper.compiler.quantize.search.builder import REFINEMENTS, Builder, Choices
from knapper.compiler.quantize.search.validation import Validator
from knapper.compiler.quantize.statistics import Range, Ranges
from knapper.core.progress import Progress
from knapper.device.layers import Layer, Program, Tensor
from knapper.device.layers.arithmetic import Add, Max
from knapper.device.layers.movement import Convert
from knapper.runtime.simulation import Simulation, real_values, stored_values
from knapper.tasks.data.dataset import Sample, spread

_MOST_PROBES = 320  # beyond that, neighbours are rounded together, so that time stays linear
# Effects differ a thousandfold, so few samples rank them. More are spent on the leaders alone.
_SHARE_OF_SAMPLES, _SHARE_OF_LEADERS, _FEWEST_LEADERS = 1 / 8, 1 / 8, 12
_LEADERS_SAMPLES = 4  # times as many
_MACS_PER_VALUE = 150  # what storing a value costs the simulator
_MACS_PER_LAYER = 100_000
_EVERY_FLOAT16 = np.nan_to_num(np.arange(2**16, dtype=np.uint16).view(np.float16)).astype(
    np.float32
)

Group = tuple[int, list[Tensor]]  # a coding's number, and tensors that are rounded together


class SensitivityProbe:
    """Measures how much rounding a tensor disturbs the outputs. It names the float program's."""

    def __init__(
        self, builder: Builder, choices: Choices, budget: float, gauged: bool = False
    ) -> None:
        """`budget` limits the multiply-adds of a call of `effects`, down to two samples.

        If it is `gauged`, that call also fills `disturbances`, by the judge's gauge.
        """
        self._gauged, self.disturbances = gauged, dict[Tensor, float]()
        self._builder, self._budget = builder, budget
        program, ranges = builder.program, builder.decisions.ranges
        self.safe_layers = [each for each in program.layers if fits_float16(each, ranges)]
        ports = [port.tensor for port in program.inputs] + [p.tensor for p in program.outputs]
        wide = replace(
            choices,
            methods=choices.methods.difference(REFINEMENTS),
            promoted=frozenset(self.safe_layers),
            float16_ports=frozenset(
                t for t in ports if not t.on_host and _is_moderate(ranges.get(t))
            ),
        )
        measured_part = builder.validator.measured_part(builder.build(wide).program, gauged)
        self._simulation = Simulation(measured_part)
        places = named_tensors(measured_part, quantized=False)
        self._places = {
            t: places[t.name] for t in program.tensors() if t.data is None and t.name in places
        }
        self.tensors = list(self._places)

    def effects(
        self, codings: Sequence[Mapping[Tensor, Tensor]], share: float = 1
    ) -> list[dict[Tensor, float]]:
        """The noise that rounding each tensor adds to the outputs, as a share of their power.

        Each of `codings` maps tensors to quantized ones, whose scales and zero points are tried.
        It spends at most that `share` of the budget.
        """
        validator, layers = self._builder.validator, self._simulation.program.layers
        work = sum(e.macs + _MACS_PER_VALUE * e.outputs[0].size + _MACS_PER_LAYER for e in layers)
        count = min(max(map(len, codings)), _MOST_PROBES) or 1
        work *= max(map(len, validator.stretches)) * 2 if validator.has_state else 1
        affordable = share * self._budget / (count * work / 2)
        stretches = spread(validator.stretches, max(int(affordable), 2))
        placed = [{self._places[t]: qparams for t, qparams in coding.items()} for coding in codings]
        probes, progress = _Probes(self._simulation, placed), self._builder.progress
        thorough = most = len(stretches)  # samples for every tensor, and for the leaders
        if len(codings) == 1 and not validator.has_state:
            thorough = min(max(int(affordable * _SHARE_OF_SAMPLES), 1), most)
            most = min(_LEADERS_SAMPLES * thorough, most)
        total = thorough * len(probes.groups) + (most - thorough) * probes.leader_count
        progress.stage("Measuring each tensor's effect", total)
        if validator.has_state:
            _measure_in_a_loop(self._simulation, probes, validator, stretches, progress)
        else:
            numbers = [each.start for each in stretches]
            numbers = validator.richest_first(numbers) if self._gauged else numbers
            samples = [validator.samples[number] for number in numbers[:most]]
            _measure(self._simulation, probes, validator, samples, thorough, progress, self._gauged)
        if self._gauged:
            self.disturbances = {t: probes.disturbances[self._places[t]] for t in codings[0]}
        pairs = zip(codings, probes.effects, strict=True)
        return [{tensor: noise[self._places[tensor]] for tensor in asked} for asked, noise in pairs]


def named_tensors(stored: Program, quantized: bool) -> dict[str, Tensor]:
    """By their names in the float graph, the arena's integer tensors or its float16 ones."""
    found = {t.name: t for t in stored.tensors() if t.data is None and not t.on_host}
    found = {name: tensor for name, tensor in found.items() if tensor.is_quantized == quantized}
    for layer in stored.layers:
        source = layer.inputs[0] if isinstance(layer, Convert) else None
        if source and (quantized or source.on_host) and layer.output.name in found:
            found.setdefault(source.name, layer.output)
    return found


def fits_float16(layer: Layer, ranges: Ranges) -> bool:
    operands = layer.inputs[: 2 if layer.has_weights else None]
    if isinstance(layer, Add | Max):  # a tiny term is lost in int8 all the more
        operands = [t for t in operands if t.data is None or np.abs(t.data).max() > 1]
    return layer.device == "npu" and all(
        _is_moderate(ranges.get(tensor) if tensor.data is None else Range.of(tensor.data))
        for tensor in (*operands, layer.output)
    )


def _is_moderate(span: Range | None) -> bool:
    """Whether it is neither near overflow nor so small that float16 would be coarser than int8."""
    peak = max(-span.low, span.high) if span else 0
    return peak == 0 or 2.0**-13 <= peak <= 2.0**15


class _Probes:
    """Groups of tensors that are rounded together, in running order, and their effects so far."""

    def __init__(self, simulation: Simulation, codings: Sequence[Mapping[Tensor, Tensor]]) -> None:
        self._simulation, self._codings = simulation, codings
        layers = simulation.program.layers
        self._ready = {tensor: n + 1 for n, layer in enumerate(layers) for tensor in layer.outputs}
        self.groups: list[Group] = []
        for number, coding in enumerate(codings):
            tensors = sorted(coding, key=self.place_of)
            size = len(tensors) // _MOST_PROBES + 1
            self.groups += [(number, tensors[n : n + size]) for n in range(0, len(tensors), size)]
        self.groups.sort(key=lambda group: self.place_of(group[1][0]))
        count = len(self.groups)
        self.leader_count = min(max(int(count * _SHARE_OF_LEADERS), _FEWEST_LEADERS), count)
        self.effects = [dict.fromkeys(coding, 0.0) for coding in codings]
        self.disturbances = defaultdict[Tensor, float](float)

    def place_of(self, tensor: Tensor) -> int:
        return self._ready.get(tensor, 0)

    def rounds(self, thorough: int, count: int) -> Iterator[list[Group]]:
        """The groups for each of `count` samples: at first all, and then the leaders.

        In the end the others' sums grow as the leaders' have done since.
        """
        yield from [self.groups] * thorough
        if thorough == count:
            return
        tables = [self.effects[0], self.disturbances]
        early = [(dict(table), sum(table.values()) or 1) for table in tables]

        def weight(group: Group) -> float:
            return sum(table.get(t, 0) / total for table, total in early for t in group[1])

        strongest = sorted(self.groups, key=weight, reverse=True)[: self.leader_count]
        leaders = {tensor for _, tensors in strongest for tensor in tensors}
        yield from [[group for group in self.groups if group[1][0] in leaders]] * (count - thorough)
        for table, (before, _) in zip(tables, early, strict=True):
            growths = [table[t] / before[t] for t in leaders if before.get(t)]
            growth = statistics.median(growths or [count / thorough])
            table.update({t: growth * value for t, value in before.items() if t not in leaders})

    def finish_run(self, number: int, tensors: Sequence[Tensor], position: int) -> list[float]:
        """Goes on from a layer, and rounds the tensors. Returns the noise that each gets."""
        shares = []
        for tensor in tensors:
            self._simulation.advance(position, position := self.place_of(tensor))
            place, coding = self._simulation.stored(tensor), self._codings[number][tensor]
            shares.append(_noise_share(place, coding) if len(tensors) > 1 else 1.0)
            _round(place, coding)
        self._simulation.advance(position)
        return shares

    def blame(
        self, number: int, shares: Mapping[Tensor, float], noise: np.ndarray, run_count: int
    ) -> None:
        mean, total = min(float(noise.mean()), 1e6), sum(shares.values())
        for tensor, share in shares.items():
            self.effects[number][tensor] += mean * share / total / run_count


def _measure(
    simulation: Simulation,
    probes: _Probes,
    validator: Validator,
    samples: Sequence[Sample],
    thorough: int,
    progress: Progress,
    gauged: bool,
) -> None:
    resumable = not any(layer.is_host_side for layer in simulation.program.layers)
    for groups, sample in zip(probes.rounds(thorough, len(samples)), samples, strict=True):
        reached = probes.place_of(groups[0][1][0]) if resumable and groups else 0
        simulation.feed(sample)
        simulation.advance(0, reached)
        saved = simulation.arena.copy()
        simulation.advance(reached)
        ends, outputs = validator.parted(simulation.results())
        expected = validator.viewed(ends, sample)
        gauge = validator.judge.gauge(outputs) if validator.judge and gauged else None
        for number, tensors in groups:
            if resumable:
                simulation.arena[:] = saved
                start = probes.place_of(tensors[0])
                simulation.advance(reached, start)
                saved[:] = simulation.arena
                reached = start
            else:
                simulation.feed(sample)
            shares = dict(zip(tensors, probes.finish_run(number, tensors, reached), strict=True))
            ends, outputs = validator.parted(simulation.results())
            noise = validator.noise(validator.viewed(ends, sample), expected)
            disturbance = gauge(outputs) / sum(shares.values()) if gauge else 0
            for tensor, share in shares.items():
                probes.disturbances[tensor] += disturbance * share
            probes.blame(number, shares, noise, len(samples))
            progress.advance()


def _measure_in_a_loop(
    simulation: Simulation,
    probes: _Probes,
    validator: Validator,
    stretches: Sequence[range],
    progress: Progress,
) -> None:
    """A tensor is rounded at every step, and the state carries its errors on."""

    def run(number: int, shares: dict[Tensor, float], sample: Sample) -> list[np.ndarray]:
        simulation.feed(sample)
        for tensor, share in zip(shares, probes.finish_run(number, list(shares), 0), strict=True):
            shares[tensor] += share
        return simulation.results()

    for stretch in stretches:
        expected = validator.results(simulation.program, simulation.run, stretch)
        for number, tensors in probes.groups:
            shares = dict.fromkeys(tensors, 0.0)
            found = validator.results(simulation.program, partial(run, number, shares), stretch)
            probes.blame(number, shares, validator.mean_noise(found, expected), len(stretches))
            progress.advance()


def _round(place: np.ndarray, coding: Tensor) -> None:
    """Quantizes the values in place."""
    if place.dtype != np.float16 or place.size < _EVERY_FLOAT16.size:
        place[...] = _rounded(np.nan_to_num(place).astype(np.float32), coding)
        return
    table = _rounded(_EVERY_FLOAT16, coding).astype(np.float16)
    in_memory_order = place.transpose(np.argsort(np.negative(place.strides)))
    in_memory_order[...] = table.take(in_memory_order.view(np.uint16))


def _rounded(exact: np.ndarray, coding: Tensor) -> np.ndarray:
    return real_values(stored_values(exact, coding), coding)


def _noise_share(values: np.ndarray, coding: Tensor) -> float:
    """The noise from quantizing them, as a share of their power."""
    exact = np.nan_to_num(values.ravel(order="K")[::7]).astype(np.float32)
    share = np.square(_rounded(exact, coding) - exact).sum() / (np.square(exact).sum() + 1e-30)
    return float(np.nan_to_num(share)) + 1e-12
