"""Tries each way to lose less, and keeps those that help on samples they were not fitted on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from knapper.compiler.quantize import Decisions, Given
from knapper.compiler.quantize.outcome import Outcome
from knapper.compiler.quantize.search.builder import REFINEMENTS, SCALINGS, Build, Builder, Choices
from knapper.compiler.quantize.search.holdout import Holdout, hold_out
from knapper.compiler.quantize.search.measurements import Measurements
from knapper.compiler.quantize.search.sensitivity import fits_float16
from knapper.compiler.quantize.search.trials import Effort, Search
from knapper.compiler.quantize.search.validation import Validator
from knapper.compiler.quantize.splitting import Piece
from knapper.core.errors import OptionError, suggestion
from knapper.core.options import ALGORITHMS, METHODS, BuildOptions
from knapper.core.progress import Progress
from knapper.device.layers import Layer, Program
from knapper.device.targets import Target
from knapper.tasks.data.dataset import Dataset
from knapper.tasks.judges import Judge

_EFFORTS = {
    "fast": Effort((), 8, 32, 1024, 1e12),
    "balanced": Effort(("mmse",), 12, 40, 1024, 1.2e12),
    "best": Effort(ALGORITHMS[1:], 32, 128, 4608, 6e12, range_by_range=True),
}
_VALIDATION_BYTES = 128 * 2**20
# A model with state is validated on stretches of steps, in which its errors can build up.
_STRETCH_MACS, _SHORTEST_STRETCH, _LONGEST_STRETCH = 2 * 10**9, 4, 32


@dataclass(frozen=True)
class Calibration:
    graph: ir.Model
    dataset: Dataset
    given: Given
    judge: Judge | None = None


@dataclass(frozen=True)
class Study:
    """What a search measures a float program with. Calibration's pass can feed it."""

    given: Given
    holdout: Holdout
    validator: Validator
    measurements: Measurements


def is_plain(options: BuildOptions) -> bool:
    """Whether no search is needed: only min-max ranges and nearest rounding are asked for."""
    settings = options.settings
    asked = options.algorithm not in (None, "normal") or any(settings.methods.values())
    return not (asked or settings.ranges or _searches(options))


def promotable_layers(
    program: Program, decisions: Decisions, target: Target, options: BuildOptions
) -> list[Layer]:
    """The layers that the search may run in float16. It ignores rules, so saved builds repeat."""
    mixes = target.has_float16.value and decisions.precision.dtype in ("int8", "uint8")
    if not (mixes and _searches(options)):
        return []
    return [layer for layer in program.layers if fits_float16(layer, decisions.ranges)]


def study_of(
    program: Program,
    pieces: Sequence[Piece],
    calibration: Calibration,
    options: BuildOptions,
    progress: Progress,
) -> Study:
    effort, graph, given = _EFFORTS[options.effort], calibration.graph, calibration.given
    validator = Validator(
        program, graph, pieces, calibration.judge, as_the_task_sees=options.accuracy_goal is None
    )
    size = sum(tensor.nbytes for tensor in validator.tensors) or 1
    steps = _stretch_length(program, size)
    validation = min(effort.validation, max(_VALIDATION_BYTES // (size * steps), 2))
    validates = _searches(options) and not (given.activations or given.constants)
    holdout = hold_out(calibration.dataset, validation if validates else 0, steps)
    measurements = Measurements(
        program, graph, validator, holdout, options, effort.sequence, progress
    )
    return Study(given, holdout, validator, measurements)


def quantize(
    program: Program,
    decisions: Decisions,
    study: Study,
    pinned: Collection[Layer],
    target: Target,
    options: BuildOptions,
    progress: Progress,
) -> tuple[Build, Outcome]:
    """Searches, and returns the best build. `program` is in float, and is not changed.

    The user has fixed the types of the `pinned` layers.
    """
    effort, settings, given = _EFFORTS[options.effort], options.settings, study.given
    _check_ranges(settings.ranges, [t.name for t in decisions.ranges if t.data is None])
    prequantized = bool(given.activations or given.constants)
    if prequantized and (any(settings.methods.values()) or _has_limits(options)):
        raise OptionError(
            "The model is already quantized and keeps its own parameters, so no method, time "
            "budget or accuracy goal applies. Leave those out, or convert the float model."
        )
    validator, holdout = study.validator, study.holdout
    builder = Builder(
        program,
        decisions,
        given,
        validator,
        study.measurements,
        options.per_channel,
        effort.longest_run,
        progress,
    )
    choices = Choices(
        options.algorithm or "normal",
        frozenset(method for method, wanted in settings.methods.items() if wanted),
        ranges=settings.ranges,
    )
    search = Search(builder, choices, effort, target, options)
    if validator.prepare(holdout):
        trying = options.effort != "fast" and holdout.unseen
        open_methods = [each for each in METHODS if trying and each not in settings.methods]
        rounds_values = decisions.precision.dtype != "float16"
        search.run(
            [each for each in SCALINGS if each in open_methods and rounds_values],
            effort.algorithms if trying and rounds_values and options.algorithm is None else (),
            [each for each in REFINEMENTS if each in open_methods],
            pinned,
        )
    elif _has_limits(options):
        raise OptionError(
            "No output depends smoothly on the NPU's work, so there is nothing to measure a time "
            "budget or accuracy goal against. Leave them out."
        )
    build = search.result()
    outcome = search.outcome
    outcome.algorithm, outcome.ranges = search.choices.algorithm, dict(search.choices.ranges)
    outcome.methods = tuple(each for each in METHODS if each in search.choices.methods)
    outcome.divisors, outcome.sample_count = (
        builder.divisors(search.choices),
        len(validator.samples),
    )
    outcome.curve_fits = builder.curve_fits(search.choices)
    outcome.held_out = holdout.validation if holdout.unseen else []
    return replace(build, notices=build.notices + search.notices), outcome


def _stretch_length(program: Program, size: int) -> int:
    """`size` is that of one step's results, in bytes."""
    if not program.state_pairs():
        return 1
    work = sum(program.macs().values()) or 1
    affordable = min(_STRETCH_MACS // work, _VALIDATION_BYTES // (4 * size), _LONGEST_STRETCH)
    return max(affordable, _SHORTEST_STRETCH)


def _has_limits(options: BuildOptions) -> bool:
    return options.time_budget is not None or options.accuracy_goal is not None


def _searches(options: BuildOptions) -> bool:
    return options.effort != "fast" or _has_limits(options)


def _check_ranges(wanted: Collection[str], names: Sequence[str]) -> None:
    for name in set(wanted).difference(names):
        raise OptionError(
            f"A range is given for '{name}', but the NPU stores no tensor of that name."
            f"{suggestion(name, names)}"
        )
