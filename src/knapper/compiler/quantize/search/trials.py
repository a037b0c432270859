"""The order of the search's trials."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from knapper.compiler.quantize.alike import last_layers, outputs_to_match
from knapper.compiler.quantize.outcome import Outcome, Trial
from knapper.compiler.quantize.schemes import SCHEMES
from knapper.compiler.quantize.search.builder import REFINEMENTS, SCALINGS, Build, Builder, Choices
from knapper.compiler.quantize.search.goal import (
    ACCEPTABLE_NOISE,
    FAR_OVER,
    excess_of,
    noise_excess,
)
from knapper.compiler.quantize.search.mixing import Curve, Limits
from knapper.compiler.quantize.search.sensitivity import SensitivityProbe, named_tensors
from knapper.compiler.quantize.search.validation import Score
from knapper.core.error_measures import sqnr_db
from knapper.core.errors import OptionError
from knapper.core.options import BuildOptions
from knapper.device.estimate.latency import estimate_latency
from knapper.device.layers import Layer, Tensor
from knapper.device.targets import Target

# With state, 3% from float is acceptable: errors build up for longer than the validated stretches.
_STRICTNESS_WITH_STATE = 10
_SATURATED_NOISE = 0.5**2  # above it, a better build no longer measures better
_NEGLIGIBLE = 1e-5
_MOST_EXTENSIONS = 5
_REFINEMENTS_GAIN = 4  # they may well divide the noise by this much
_QUICK_REFINEMENTS = ("curve_scaling",)  # tried before mixing too, since they may spare it
_MOST_RETURNS = 2
_CLEAR_CHANGE = 1.25  # times the noise
_WORTH_A_TRIAL = 1  # percent of time
# Of the probes' budget: for a curve that decides nothing, and for the inputs and outputs.
_SHARE_FOR_A_REPORT, _SHARE_FOR_PORTS = 0.1, 0.02
# Of the tolerated noise, what a purchase aims for. After rounding, a near miss would repeat that.
_AIM, _AIM_WHEN_ROUNDED = 0.9, 0.8


@dataclass(frozen=True)
class Effort:
    algorithms: Sequence[str]  # to try beside min-max
    validation: int  # samples, at most
    sequence: int  # samples for rounding and bias correction, at most
    longest_run: int  # of weights that are rounded together
    probing_macs: float
    range_by_range: bool = False


class Search:
    def __init__(
        self,
        builder: Builder,
        choices: Choices,
        effort: Effort,
        target: Target,
        options: BuildOptions,
    ) -> None:
        self.choices, self.outcome, self.notices = choices, Outcome(), list[str]()
        self._builder, self._effort, self._target, self._options = builder, effort, target, options
        self._limits = Limits(options.time_budget, options.accuracy_goal)
        self._uses_all_samples = False
        self._best: tuple[Build | None, Score] | None = None
        self._scores: list[tuple[Choices, Score]] = []  # with ranges from the fitting samples
        self._latencies: dict[tuple[frozenset[Layer], frozenset[Tensor]], float] = {}
        self._curve: Curve | None = None
        # A curve that nothing has asked for yet. It takes the multiply-adds to spend on probes.
        self._deferred: Callable[[float], Curve] | None = None
        self._taken = 0
        self._strictness = _STRICTNESS_WITH_STATE if builder.validator.has_state else 1
        # Then 16 bits are bought only until the task's goal is reached.
        self._is_frugal = self._limits == Limits(None, None) and not builder.validator.has_state

    def run(
        self,
        scalings: Sequence[str],
        algorithms: Sequence[str],
        refinements: Sequence[str],
        pinned: Collection[Layer],
    ) -> None:
        """Tries scalings and range algorithms, then mixed precision, and then the refinements,
        which are slow and must fit the final ranges. They change what needs 16 bits, so that is
        settled last.
        """
        fixed = self.choices.methods.intersection(REFINEMENTS)
        self._adopt("", replace(self.choices, methods=self.choices.methods - fixed))
        if self._clips_validation_samples():
            scalings = algorithms = ()
        if self._score.mean > _NEGLIGIBLE and not self._uses_all_samples:
            self._try_ranges(scalings, algorithms)
        too_noisy_to_compare = self._score.mean > _SATURATED_NOISE / 4
        if algorithms and self._effort.range_by_range and not too_noisy_to_compare:
            self._try_range_by_range()
        if (
            self._is_frugal
            and excess_of(self._score, self._builder.validator).within_budget > _REFINEMENTS_GAIN
        ):
            self._try_refinements([each for each in refinements if each in _QUICK_REFINEMENTS])
        self._mix(pinned, refining=bool(fixed or refinements))
        if too_noisy_to_compare and self._taken:
            self._try_ranges(scalings, algorithms)
        self._uses_all_samples = True
        step = "+".join(["all_samples", *sorted(fixed)])
        self._adopt(step, replace(self.choices, methods=self.choices.methods | fixed))
        self._try_refinements(refinements)
        if self._is_frugal:
            self._buy(1)
            self._give_back()
        else:
            self._extend(1)
        self._report()

    def result(self) -> Build:
        return (self._best and self._best[0]) or self._builder.build(self.choices)

    @property
    def _score(self) -> Score:
        assert self._best
        return self._best[1]

    def _validated(self, choices: Choices) -> tuple[Build | None, Score]:
        whole = self._uses_all_samples
        for tried, score in () if whole else self._scores:
            if tried == choices:
                return None, score
        build = self._builder.build(choices, whole)
        self._builder.progress.stage("Validating")
        score = self._builder.validator.score(build.program)
        if not whole:
            self._scores.append((choices, score))
        return build if whole else None, score

    def _adopt(self, step: str, choices: Choices) -> None:
        before = self._best and self._best[1]
        self._best = None  # frees its weights
        self.choices, self._best = choices, self._validated(choices)
        if before and before.mean != self._score.mean:
            self._record(step, choices, before, self._score, True)

    def _clips_validation_samples(self) -> bool:
        """Whether the error is large only because the validation samples exceed the ranges.
        That would hide every trial's effect, so from then on the ranges cover those samples too.
        """
        if self._score.mean > _SATURATED_NOISE:
            build = self._builder.build(self.choices)
            score = self._builder.validator.score(build.program)
            if score.mean < ACCEPTABLE_NOISE:
                self._record("all_samples", self.choices, self._score, score, True)
                self._uses_all_samples, self._best = True, (build, score)
        return self._uses_all_samples

    def _try(self, method: str, choices: Choices, presumed: bool = False) -> bool:
        """Keeps the method if it helps. A `presumed` one is also kept if the noise is saturated."""
        before, trial = self._score, self._validated(choices)
        kept = trial[1].beats(before, clips=method not in REFINEMENTS)
        kept = self._by_the_task(before, trial[1], kept) or (
            presumed and min(trial[1].mean, before.mean) > _SATURATED_NOISE
        )
        if method in SCALINGS and not self._builder.measurements.per_channel:
            kept = kept or trial[1].mean < before.mean  # such weights nearly always need it
        self._record(method, choices, before, trial[1], kept)
        if kept:
            self.choices, self._best = choices, trial
        return kept

    def _by_the_task(self, before: Score, after: Score, helps: bool) -> bool:
        """A detector's noise is mostly in the background, so a clear change in objects rules."""
        judge = self._builder.validator.judge
        if not (self._is_frugal and judge and judge.is_selective):
            return helps
        if not (before.agreement and after.agreement) or before.mean > _SATURATED_NOISE:
            return helps
        old, new = before.agreement.excess, after.agreement.excess
        if helps:
            return new <= _CLEAR_CHANGE * old or new * judge.bargain <= 1
        return new * _CLEAR_CHANGE < old and after.mean < _CLEAR_CHANGE * before.mean

    def _try_count(self, count: int, keeps: Callable[[Score], bool], step: str) -> bool:
        """Tries float16 for so many of the curve's candidates."""
        assert self._curve
        trial = self._validated(choices := self._curve.choices(count, self.choices))
        self._record(step, choices, self._score, trial[1], kept := keeps(trial[1]))
        if kept:
            self.choices, self._best, self._taken = choices, trial, count
        return kept

    def _try_more(self, count: int) -> bool:
        before = self._score

        def helps(score: Score) -> bool:
            if score.mean < before.mean or before.mean >= _SATURATED_NOISE:
                return True
            if not (self._is_frugal and score.agreement and before.agreement):
                return False
            return score.agreement.excess < before.agreement.excess

        return self._try_count(count, helps, "mixed_precision")

    def _record(
        self, method: str, choices: Choices, before: Score, after: Score, kept: bool
    ) -> None:
        if (types := (choices.promoted, choices.float16_ports)) not in self._latencies:
            sketch = self._builder.sketch(choices)
            self._latencies[types] = estimate_latency(sketch, self._target).latency_ms
        latency = self._latencies[types]
        self.outcome.trials.append(
            Trial(method, sqnr_db(before.mean), sqnr_db(after.mean), kept, latency, after.agreement)
        )

    def _try_ranges(self, scalings: Sequence[str], algorithms: Sequence[str]) -> None:
        plain = replace(
            self.choices,
            algorithm="normal" if algorithms else self.choices.algorithm,
            methods=self.choices.methods.difference(scalings),
        )
        if plain != self.choices:
            self._adopt("plain_ranges", plain)
        for method in scalings:
            if method in self._builder.measurements.divisors:
                methods = self.choices.methods | {method}
                self._try(method, replace(self.choices, methods=methods), presumed=True)
        for algorithm in algorithms:
            self._try(algorithm, replace(self.choices, algorithm=algorithm), algorithm == "mmse")

    def _try_refinements(self, methods: Sequence[str]) -> None:
        for method in methods if self._score.mean > _NEGLIGIBLE else ():
            if method not in self.choices.methods and self._builder.offers(method, self.choices):
                self._try(method, replace(self.choices, methods=self.choices.methods | {method}))

    def _try_range_by_range(self) -> None:
        """Each tensor takes the algorithm whose rounding has the least effect on the outputs."""
        builder, probe = self._builder, self._probe()
        alternatives = [self.choices] + [
            replace(self.choices, algorithm=each)
            for each in ("normal", "mmse", "percentile")
            if each != self.choices.algorithm
        ]
        quantized_tensors = [
            named_tensors(builder.build(each, False).program, quantized=True)
            for each in alternatives
        ]
        tensors = [
            tensor
            for tensor in probe.tensors
            if tensor.name in quantized_tensors[0]
            and tensor.name not in self.choices.ranges
            and builder.own_range(tensor, "mmse", builder.divisors(self.choices), False)
            and builder.may_clip(tensor)
        ]
        effects = probe.effects([{t: each[t.name] for t in tensors} for each in quantized_tensors])
        spans = [builder.ranges(each) for each in alternatives]
        ranges = dict(self.choices.ranges)
        for tensor in tensors:
            noises = [each[tensor] for each in effects]
            if min(noises) < 0.9 * noises[0]:
                span = spans[noises.index(min(noises))][tensor]
                ranges[tensor.name] = span.low, span.high
        self._try("range_by_range", replace(self.choices, ranges=ranges))

    def _probe(self, gauged: bool = False) -> SensitivityProbe:
        return SensitivityProbe(self._builder, self.choices, self._effort.probing_macs, gauged)

    def _mix(self, pinned: Collection[Layer], refining: bool) -> None:
        options, precision = self._options, self._builder.decisions.precision
        asked = self._limits != Limits(None, None)
        obstacle = None
        if not self._target.has_float16.value:
            obstacle = f"the {self._target.name} has no float16"
        elif precision.dtype not in ("int8", "uint8"):
            obstacle = f"{options.quantized_type} already has 16-bit activations"
        if obstacle and asked:
            raise OptionError(
                f"A time budget or accuracy goal is met with float16 layers, but {obstacle}. "
                "Leave it out."
            )
        # A TFLite file would hold such layers as floats, which its accelerators don't take.
        unasked = options.settings.promote and not SCHEMES[options.quantized_type].for_tflite
        promoting = asked or (unasked and self._score.mean > _NEGLIGIBLE)
        widening = options.io == "auto" and options.effort != "fast" and self._excess > 1
        if obstacle or not (promoting or widening):
            return
        judge = self._score.agreement and self._builder.validator.judge
        gauged = bool(self._is_frugal and judge and judge.is_selective)
        if self._is_frugal and not widening:
            self._deferred = partial(self._probed_curve, self.choices, gauged, pinned)
        else:
            probe = self._probe(gauged)
            if widening:
                self._widen_ports(probe)
            if not promoting:
                return
            self._curve = self._curve_of(probe, self.choices, pinned)
            del probe
        if self._is_frugal:
            self._buy(_REFINEMENTS_GAIN if refining else 1)
            return
        if self._curve and self._curve.within_budget:
            self._try_more(self._curve.within_budget)
        self._extend(3)  # refinement may still make up for that much

    def _curve_of(
        self, probe: SensitivityProbe, choices: Choices, pinned: Collection[Layer]
    ) -> Curve:
        return Curve(self._builder, probe, choices, pinned, self._limits, self._target)

    def _probed_curve(
        self, choices: Choices, gauged: bool, pinned: Collection[Layer], budget: float
    ) -> Curve:
        probe = SensitivityProbe(self._builder, choices, budget, gauged)
        return self._curve_of(probe, choices, pinned)

    def _widen_ports(self, probe: SensitivityProbe) -> None:
        """Makes an input or output float16 if its rounding alone exceeds the acceptable noise."""
        program = self._builder.program
        ports: dict[Tensor, str] = {p.tensor: f"Output '{p.name}'" for p in program.outputs}
        for port in program.inputs:
            if not self._builder.measurements.takes_pixels(port.spec):
                ports[port.tensor] = f"Input '{port.spec.name}'"
        stored = self._builder.build(self.choices, self._uses_all_samples).program
        ends = [p.tensor for p in stored.inputs] + [p.tensor for p in stored.outputs]
        originals = [p.tensor for p in program.inputs] + [p.tensor for p in program.outputs]
        quantized_tensors = {
            tensor: end
            for tensor, end in zip(originals, ends, strict=True)
            if end.is_quantized and tensor in ports and tensor in probe.tensors
        }
        (effects,) = probe.effects([quantized_tensors], _SHARE_FOR_PORTS)
        acceptable = ACCEPTABLE_NOISE / self._strictness
        too_noisy = [tensor for tensor, noise in effects.items() if noise > acceptable]
        self.notices += [
            f"{ports[tensor]} is float16, not int8: its rounding alone would move the result by "
            f"{math.sqrt(effects[tensor]):.0%}. A C program must not treat it as int8_t; --io int8 "
            "forces int8."
            for tensor in too_noisy
        ]
        widened = set(too_noisy)
        for source, port in program.state_pairs():
            if len(rest := {source.tensor, port.tensor} - widened) == 1:
                widened |= rest
                self.notices.append(
                    f"Output '{source.name}' feeds input '{port.spec.name}', so both are float16."
                )
        if self._options.alike_outputs:
            widened |= self._match_outputs(widened, probe)
        if widened:
            self._adopt("float16_ports", replace(self.choices, float16_ports=frozenset(widened)))

    def _match_outputs(self, widened: Collection[Tensor], probe: SensitivityProbe) -> set[Tensor]:
        """The further outputs to widen. Their last layers become float16."""
        program, decisions = self._builder.program, self._builder.decisions
        precision = decisions.precision
        if precision.float16_outputs:  # then all that can be already are
            return set()
        leaders = [port for port in program.outputs if port.tensor in widened]
        others, notices = outputs_to_match(program, decisions.ranges, [p.name for p in leaders])
        self.notices += notices
        if others:
            layers = last_layers(program, leaders + others) - precision.pinned_layers
            precision.float16_layers |= layers.intersection(probe.safe_layers)
        return {port.tensor for port in others}

    @property
    def _excess(self) -> float:
        """The noise, as a multiple of what is acceptable."""
        if (goal := self._limits.accuracy_goal) is not None:
            return self._score.mean * 10 ** (goal / 10)
        return self._strictness * noise_excess(self._score.noise.mean(axis=0))

    def _buy(self, tolerated: float) -> None:
        """Promotes candidates while the noise is over `tolerated` times what the goal allows."""
        if self._deferred and max(excess_of(self._score, self._builder.validator)) > tolerated:
            self._curve, self._deferred = self._deferred(self._effort.probing_macs), None
        if (curve := self._curve) is None:
            return
        tried, aim = self._taken, _AIM_WHEN_ROUNDED if "rounding" in self.choices.methods else _AIM
        for _ in range(_MOST_EXTENSIONS):
            noise, excess = self._score.mean, excess_of(self._score, self._builder.validator)
            # Far from float, noise no longer adds up, and the prediction is the better guide.
            hidden = max(curve.noise[tried] / noise, 1) if noise > _SATURATED_NOISE else 1
            counts = [
                min(curve.reach(tried, aim * tolerated / (each * hidden)), limit)
                for each, limit in zip(excess, curve.limits, strict=True)
                if each > tolerated
            ]
            if max(counts, default=0) <= tried:
                return
            most = curve.mostly_int8 if tried < curve.mostly_int8 else len(curve.candidates)
            self._try_more(tried := min(max(counts), most))

    def _give_back(self) -> None:
        """Returns the last candidates to int8, if the goal is reached without them."""
        if (curve := self._curve) is None or not self._taken:
            return

        def standards(score: Score) -> Iterator[tuple[float, int]]:
            return zip(excess_of(score, self._builder.validator), curve.limits, strict=True)

        def suffices(count: int, score: Score) -> bool:
            return all(excess <= 1 or count >= limit for excess, limit in standards(score))

        too_few = -1
        for _ in range(_MOST_RETURNS):
            share = curve.noise[self._taken] / (curve.noise[0] or 1)
            count = max(
                min(curve.reach(0, 0.95 * share / max(excess, 1e-9)), limit)
                for excess, limit in standards(self._score)
            )
            count = count if count > too_few else (too_few + self._taken + 1) // 2
            saved = curve.extra_time(self._taken) - curve.extra_time(count)
            if count >= self._taken or saved < _WORTH_A_TRIAL:
                return
            if not self._try_count(count, partial(suffices, count), "less_float16"):
                too_few = count

    def _extend(self, tolerated: float) -> None:
        """Promotes more candidates while the noise is over `tolerated` times the acceptable."""
        curve, budget = self._curve, self._limits.time_budget
        if curve is None or (budget is not None and self._limits.accuracy_goal is None):
            return
        tried = self._taken
        for _ in range(_MOST_EXTENSIONS):
            if self._excess <= tolerated:
                return
            # Far from float, noise no longer adds up, and the prediction is the better guide.
            predicted = (
                curve.noise[tried] / ACCEPTABLE_NOISE if self._score.mean > _SATURATED_NOISE else 0
            )
            count = curve.reach(tried, 0.85 * tolerated / max(self._excess, predicted))
            if tried < curve.mostly_int8 or self._excess < FAR_OVER * tolerated:
                count = max(min(count, curve.mostly_int8), tried)
            while budget is not None and count > tried and curve.extra_time(count) > budget:
                count -= 1
            if count == tried:
                return
            # In a loop, chance can hide a small gain.
            if not self._try_more(tried := count) and not self._builder.validator.has_state:
                return

    def _report(self) -> None:
        self.outcome.agreement = self._score.agreement
        if self._deferred:
            self._curve = self._deferred(self._effort.probing_macs * _SHARE_FOR_A_REPORT)
        if self._curve is not None:
            self.outcome.effects = {t.name: noise for t, noise in self._curve.effects.items()}
            self.outcome.curve = self._curve.steps(self._taken, self._score.mean)
            self.notices += self._curve.notices(self._taken, sqnr_db(self._score.mean))
