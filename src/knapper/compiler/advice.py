"""Which layers of a finished build are worth 16 bits, and which could do with 8.

The search's probes and ranking give the order. Each mix on the way is then built and simulated.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from knapper.compiler import stages
from knapper.compiler.job import Draft, Job
from knapper.compiler.quantize.outcome import Outcome
from knapper.compiler.quantize.rules import chosen_types
from knapper.compiler.quantize.schemes import SCHEMES, layer_types
from knapper.compiler.quantize.search.builder import SCALINGS, Builder, Choices
from knapper.compiler.quantize.search.mixing import Curve, Limits
from knapper.compiler.quantize.search.sensitivity import SensitivityProbe
from knapper.core.error_measures import sqnr_db
from knapper.core.options import Settings
from knapper.core.progress import SILENT, Progress
from knapper.device.estimate.latency import estimate_latency
from knapper.device.layers import Layer, Program
from knapper.device.layers.heads import Head

_QUICK_METHODS = (*SCALINGS, "curve_scaling")  # the others take too long to repeat for each mix
_PROBING_MACS = 5e11
_MOST_STEPS_UP, _MOST_STEPS_DOWN, _MOST_SUGGESTIONS = 6, 4, 4
_SHARE_OF_A_STEP = 2 / 3  # of the noise that is left, what a step should remove
_LEAST_GAIN_DB = 1


@dataclass(frozen=True)
class Mix:
    """The build with some layers of another type. They are named by their outputs."""

    wide: tuple[str, ...]  # to 16 bits
    narrow: tuple[str, ...]  # to 8 bits
    float16_io: bool  # the inputs and outputs get 16 bits too
    latency_ms: float  # estimated
    sqnr_db: float  # of the outputs


@dataclass(frozen=True)
class Suggestion:
    """Layers to give 16 bits together. Its figures assume the suggestions before it."""

    tensors: tuple[str, ...]  # the layers' outputs
    float16_io: bool
    gain_db: float
    added_ms: float


@dataclass
class Advice:
    # By tensor: the share of the outputs' power that its rounding to 8 bits adds as noise.
    effects: dict[str, float]
    sample_count: int
    returnable: set[str]  # the outputs of the 16-bit layers that can have 8 bits
    suggestions: list[Suggestion] = field(default_factory=list)
    curve: list[Mix] = field(default_factory=list)  # the build itself is the one without changes


@dataclass(frozen=True)
class _Move:
    layers: frozenset[Layer]
    gain: float  # the noise that it is predicted to remove
    float16_io: bool = False


def advise(job: Job, progress: Progress = SILENT) -> Advice | None:
    """None unless Knapper calibrated 8-bit values that the outputs depend on smoothly."""
    is_8_bit = SCHEMES[job.options.quantized_type].dtype in ("int8", "uint8")
    if job.calibration is None or not is_8_bit or job.given.activations or job.given.constants:
        return None
    draft = _in_8_bits(job, progress)
    assert draft.study
    validator, measurements = draft.study.validator, draft.study.measurements
    if not validator.prepare(draft.study.holdout):
        return None
    per_channel = job.options.per_channel
    builder = Builder(
        draft.program, draft.decisions, job.given, validator, measurements, per_channel, 0, progress
    )
    choices = _choices_of(job.outcome)
    gauged = bool(validator.judge and validator.judge.is_selective)
    probe = SensitivityProbe(builder, choices, _PROBING_MACS, gauged)
    # Where 16 bits mean int16, float16 stands in for it in the ranking.
    target = replace(job.target, has_float16=replace(job.target.has_float16, value=True))
    ranking = Curve(builder, probe, choices, (), Limits(None, None), target)
    del probe

    mixer = _Mixer(job, builder, choices)
    advice = Advice(
        {tensor.name: noise for tensor, noise in ranking.effects.items()},
        len(validator.samples),
        {layer.output.name for layer in mixer.wide},
    )
    if layer_types(job.target)[-1] == "int8" or job.target.teflon:  # which takes only 8 bits
        return advice
    moves = _moves(ranking, job, draft.program)
    to_make = [each for each in moves if each.float16_io or not each.layers <= mixer.wide]
    made = [each for each in moves if each.layers <= mixer.wide and not each.float16_io]
    ups = list(_steps(to_make, _MOST_STEPS_UP))
    downs = [[], *_steps(made, _MOST_STEPS_DOWN)] if mixer.wide else []
    progress.stage("Trying mixes of 8 and 16 bits", len(downs) + 1 + len(ups))
    rising = [mixer.adding(each) for each in ([], *ups)]
    advice.curve = list(dict.fromkeys([*map(mixer.keeping, downs), *rising]))
    advice.suggestions = list(_suggestions(rising))[:_MOST_SUGGESTIONS]
    return advice


def _in_8_bits(job: Job, progress: Progress) -> Draft:
    """The job's layers in float again, calibrated, and with 16 bits only where they must have."""
    again, outcome = copy.copy(job), job.outcome
    settings = Settings(methods={"curve_scaling": "curve_scaling" in outcome.methods})
    # A budget makes the draft hold samples out for validation.
    again.options = replace(
        job.options, effort="fast", time_budget=0, algorithm=outcome.algorithm, settings=settings
    )
    again.progress = progress
    draft = stages.drafted(again, for_a_search=True)
    draft.study = draft.study or stages.study_for(again, draft.program, draft.decisions.pieces)
    precision, built = draft.decisions.precision, job.program
    for port, stored in zip(draft.program.inputs, built.inputs, strict=True):
        if stored.tensor.dtype == "float16" and not port.tensor.on_host:
            precision.float16_inputs.add(port.tensor)
    precision.float16_outputs.update(p.name for p in built.outputs if p.tensor.dtype == "float16")
    return draft


def _choices_of(outcome: Outcome) -> Choices:
    methods = frozenset(outcome.methods).intersection(_QUICK_METHODS)
    return Choices(outcome.algorithm, methods, ranges=outcome.ranges)


def _moves(ranking: Curve, job: Job, program: Program) -> list[_Move]:
    """Best first. What no layer can remove is the noise of 8-bit outputs, so they get 16 bits
    from where that is the most of it.
    """
    moves = [_Move(each.layers, each.gain) for each in ranking.candidates]
    narrow = any(port.tensor.is_quantized for port in job.program.outputs)
    if narrow and job.options.io == "auto" and job.target.has_float16.value:
        floor, producers = ranking.noise[-1], program.producers()
        place = next(n for n, noise in enumerate(ranking.noise) if noise <= 2 * floor)
        heads = [Head(port.tensor, producers) for port in program.outputs]
        layers = frozenset(each for head in heads for each in head.layers if not each.is_host_side)
        moves.insert(place, _Move(layers, floor, float16_io=True))
    return moves


def _steps(moves: Sequence[_Move], most: int) -> Iterator[Sequence[_Move]]:
    """Ever more of the moves, and at last all. A change of inputs and outputs is a step by itself,
    since programs must be changed for it.
    """
    left, gained, count = sum(move.gain for move in moves), 0.0, 1
    for end, move in enumerate(moves[:-1], 1):
        gained += move.gain
        is_at_io = move.float16_io or moves[end].float16_io
        if count < most and gained and (gained >= _SHARE_OF_A_STEP * left or is_at_io):
            yield moves[:end]
            left, gained, count = left - gained, 0.0, count + 1
    if moves:
        yield moves


def _suggestions(rising: Sequence[Mix]) -> Iterator[Suggestion]:
    """A step that gains little alone joins the next."""
    last = rising[0]
    for mix in rising[1:]:
        if (gain := mix.sqnr_db - last.sqnr_db) >= _LEAST_GAIN_DB:
            known = set(last.wide)
            tensors = tuple(name for name in mix.wide if name not in known)
            io = mix.float16_io and not last.float16_io
            yield Suggestion(tensors, io, gain, mix.latency_ms - last.latency_ms)
            last = mix


class _Mixer:
    """Builds and measures the job's program with other types."""

    def __init__(self, job: Job, builder: Builder, choices: Choices) -> None:
        self._job, self._builder, self._choices = job, builder, choices
        self._base = builder.decisions.precision
        built = chosen_types(job.program, job.options.quantized_type)
        types = {layer.outputs[0].name: dtype for layer, dtype in built.items()}
        layers = [each for each in builder.program.layers if each.outputs[0].name in types]
        self._layers = [each for each in layers if each not in self._base.float16_layers]
        self.wide = frozenset(each for each in self._layers if types[each.output.name] != "int8")
        wider = layer_types(job.target)[-1]
        self._types = {e: types[e.output.name] if e in self.wide else wider for e in self._layers}
        self._figures: dict[tuple[frozenset[Layer], bool], tuple[float, float]] = {}
        self._real: tuple[float, float] | None = None

    def adding(self, moves: Sequence[_Move]) -> Mix:
        layers = self.wide.union(*(move.layers for move in moves))
        return self._mix(layers, self.wide, any(move.float16_io for move in moves))

    def keeping(self, moves: Sequence[_Move]) -> Mix:
        return self._mix(frozenset().union(*(move.layers for move in moves)), frozenset(), False)

    def _mix(self, layers: frozenset[Layer], pinned: frozenset[Layer], io: bool) -> Mix:
        """Its figures differ from the real build's as they do from the same types built quickly."""
        self._use(layers, pinned, io)
        # Without those that the chip's compiler would make int8 again.
        sketch = self._builder.sketch(self._choices)
        kept = {e.outputs[0].name for e in sketch.layers if e.dtype in ("float16", "int16")}
        layers = frozenset(each for each in self._layers if each.output.name in kept)
        self._real = self._real or self._measure(self._job.program)
        found, same = self._quickly_built(layers, io), self._quickly_built(self.wide, False)
        time, sqnr = (real + (a - b) for real, a, b in zip(self._real, found, same, strict=True))
        self._builder.progress.advance()
        return Mix(self._names(layers - self.wide), self._names(self.wide - layers), io, time, sqnr)

    def _quickly_built(self, layers: frozenset[Layer], io: bool) -> tuple[float, float]:
        if (layers, io) not in self._figures:
            self._use(layers, layers, io)
            self._figures[layers, io] = self._measure(self._builder.build(self._choices).program)
        return self._figures[layers, io]

    def _measure(self, stored: Program) -> tuple[float, float]:
        noise = min(max(self._builder.validator.score(stored).mean, 1e-12), 1e6)
        return estimate_latency(stored, self._job.target).latency_ms, sqnr_db(noise)

    def _use(self, layers: frozenset[Layer], pinned: frozenset[Layer], io: bool) -> None:
        base, program = self._base, self._builder.program
        precision = replace(
            base,
            float16_layers=base.float16_layers | {e for e in layers if self._is(e, "float16")},
            int16_layers={each for each in layers if self._is(each, "int16")},
            pinned_layers=set(pinned),
        )
        if io:
            precision.float16_inputs = {port.tensor for port in program.inputs}
            precision.float16_outputs = {port.name for port in program.outputs}
        self._builder.decisions.precision = precision

    def _is(self, layer: Layer, dtype: str) -> bool:
        return self._types.get(layer) == dtype

    def _names(self, layers: frozenset[Layer]) -> tuple[str, ...]:
        return tuple(each.output.name for each in self._layers if each in layers)
