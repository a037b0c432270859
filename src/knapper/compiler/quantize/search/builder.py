"""Turns a set of choices into a stored program. The same choices give the same bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from knapper.compiler.quantize import Decisions, Given, store
from knapper.compiler.quantize.logits import softmax_logits
from knapper.compiler.quantize.methods.curve_scaling import CurveFit, scale_curves
from knapper.compiler.quantize.methods.curves import scale_around_curves
from knapper.compiler.quantize.methods.equalization import Divisors, equalize
from knapper.compiler.quantize.methods.ranges import choose_range
from knapper.compiler.quantize.methods.sequential import Exact, Refinement, refine
from knapper.compiler.quantize.precision import Precision, apply_precision
from knapper.compiler.quantize.search.measurements import Measurements
from knapper.compiler.quantize.search.validation import Validator
from knapper.compiler.quantize.statistics import MASKED, Range, Ranges
from knapper.core.progress import Progress
from knapper.device.layers import Layer, Program, Tensor
from knapper.runtime.simulation import copied

SCALINGS = ("equalization", "smoothing")
_SEQUENTIAL = ("bias_correction", "rounding")
REFINEMENTS = ("curve_scaling", *_SEQUENTIAL)  # they depend on the layers' types and ranges


@dataclass(frozen=True)
class Choices:
    algorithm: str = "normal"
    methods: frozenset[str] = frozenset()
    promoted: frozenset[Layer] = frozenset()  # to float16, beyond those already decided
    float16_ports: frozenset[Tensor] = frozenset()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)


@dataclass
class Build:
    program: Program
    notices: list[str]


@dataclass
class Builder:
    program: Program  # in float, and left so
    decisions: Decisions
    given: Given
    validator: Validator
    measurements: Measurements
    per_channel: bool
    longest_run: int
    progress: Progress

    def __post_init__(self) -> None:
        self._steps = 255 if self.decisions.precision.dtype in ("int8", "uint8") else 65535
        self._logits = softmax_logits(self.program)
        self._chosen: dict[tuple[str, bool, bool, str], Range] = {}

    def build(self, choices: Choices, whole: bool = True) -> Build:
        """With `whole`, the ranges cover the validation samples too."""
        fits, ranges = self.curve_fits(choices), self.ranges(choices, whole)
        ranges |= {tensor: fits[tensor.name].span for tensor in ranges if tensor.name in fits}
        program, decisions = self._draft(choices, ranges)
        divisors = self.divisors(choices)
        equalize(program, divisors)
        scale_curves(program, fits)
        decisions.precision.float16_layers |= scale_around_curves(program, divisors)
        refining = not choices.methods.isdisjoint(_SEQUENTIAL)
        exact = self._exact(program, divisors, fits) if refining else {}
        notices = store(program, decisions, self.given, self.per_channel)
        if exact:
            measured_part = self.validator.measured_part(program)
            entering = {
                t: self.measurements.entering(name) for t, name in entries(measured_part).items()
            }
            how = Refinement(
                "rounding" in choices.methods,
                "bias_correction" in choices.methods,
                self.longest_run,
            )
            refine(measured_part, entering, exact, how, self.progress)
        return Build(program, notices)

    def sketch(self, choices: Choices, precision: Precision | None = None) -> Program:
        """A program with types but no scales or codes, which is enough to estimate its time."""
        program, decisions = self._draft(choices, self.decisions.ranges, precision)
        apply_precision(program, decisions.precision, decisions.ranges)
        return program

    def divisors(self, choices: Choices) -> Divisors:
        used = [method for method in SCALINGS if method in choices.methods]
        groups = [self.measurements.divisors.get(method, {}) for method in used]
        return {name: each for group in groups for name, each in group.items()}

    def offers(self, method: str, choices: Choices) -> bool:
        """Whether that refinement would change anything."""
        scaling = replace(choices, methods=choices.methods | {method})
        return method in _SEQUENTIAL or bool(self.curve_fits(scaling))

    def curve_fits(self, choices: Choices) -> dict[str, CurveFit]:
        """By tensor. They are inexact, so a tensor that is never rounded to 8 bits gets none."""
        if "curve_scaling" not in choices.methods:
            return {}
        precision, divisors = self.decisions.precision, self.divisors(choices)
        wide = precision.float16_layers | precision.int16_layers | choices.promoted
        fits = {}
        for layer, readers in self.measurements.curves.items():
            tensor = layer.output
            if wide.issuperset([layer, *readers]) or tensor.name in choices.ranges:
                continue
            if tensor in self.decisions.ranges and self.may_clip(tensor):
                span = self.own_range(tensor, choices.algorithm, divisors, True)
                if fit := self.measurements.curve_fit(layer, span or self.decisions.ranges[tensor]):
                    fits[tensor.name] = fit
        return fits

    def ranges(self, choices: Choices, whole: bool = True) -> Ranges:
        measured, divisors = self.decisions.ranges, self.divisors(choices)
        ranges = dict(measured)
        for tensor in measured:
            if tensor.name in choices.ranges:
                low, high = choices.ranges[tensor.name]
                ranges[tensor] = Range(min(low, 0), max(high, 0))
            elif span := self.own_range(tensor, choices.algorithm, divisors, whole):
                ranges[tensor] = span
        for layer in self.program.layers:
            if layer.shares_scale and layer.output.name not in choices.ranges:
                source, result = layer.inputs[0], layer.output
                if source in ranges and (
                    result.name in divisors or measured.get(result) is measured[source]
                ):
                    ranges[result] = ranges[source]
        return ranges

    def own_range(
        self, tensor: Tensor, algorithm: str, divisors: Divisors, whole: bool
    ) -> Range | None:
        """The tensor's range by this algorithm. None means that calibration's range stands."""
        masks = self.given.masks
        if (
            self.decisions.ranges[tensor].qparams
            or tensor.name in masks
            or tensor.name in masks.values()
        ):
            return None
        if not self.may_clip(tensor):
            algorithm, whole = "normal", True
        if algorithm == "normal" and not divisors and not self.measurements.holds_out:
            return None
        span = self.measurements.extremes(tensor, divisors, whole)
        if span is None or (tensor in self._logits and span.low <= MASKED):
            return None
        key = tensor.name, tensor.name in divisors
        histograms = {} if algorithm == "normal" else self.measurements.histograms(algorithm)[whole]
        if key not in histograms:
            return span
        if (*key, whole, algorithm) not in self._chosen:
            chosen = choose_range(histograms[key], algorithm, self._steps)
            self._chosen[(*key, whole, algorithm)] = chosen
        return self._chosen[(*key, whole, algorithm)]

    def may_clip(self, tensor: Tensor) -> bool:
        return tensor not in self.measurements.unclipped

    def _draft(
        self, choices: Choices, ranges: Ranges, precision: Precision | None = None
    ) -> tuple[Program, Decisions]:
        program, copies = copied(self.program)
        layers = dict(zip(self.program.layers, program.layers, strict=True))
        base, ports = precision or self.decisions.precision, choices.float16_ports
        inputs = base.float16_inputs | {p.tensor for p in self.program.inputs if p.tensor in ports}
        precision = replace(
            base,
            float16_layers={
                layers[each] for each in base.float16_layers | choices.promoted if each in layers
            },
            int16_layers={
                layers[each] for each in base.int16_layers - choices.promoted if each in layers
            },
            weight_only_layers={layers[each] for each in base.weight_only_layers if each in layers},
            pinned_layers={layers[each] for each in base.pinned_layers if each in layers},
            float16_inputs={copies[tensor] for tensor in inputs},
            float16_outputs=base.float16_outputs
            | {p.name for p in self.program.outputs if p.tensor in ports},
        )
        ranges = {copies[tensor]: span for tensor, span in ranges.items() if tensor in copies}
        return program, replace(self.decisions, ranges=ranges, precision=precision)

    def _exact(
        self, program: Program, divisors: Divisors, fits: Mapping[str, CurveFit]
    ) -> dict[str, Exact]:
        means = dict(self.measurements.means)
        for name in fits.keys() & means.keys():
            means[name] = means[name] * fits[name].slopes + fits[name].shifts
        return {
            name: Exact(layer.inputs[1].values, means[name] / np.ravel(divisors.get(name, 1)))
            for layer in program.layers
            if (name := layer.outputs[0].name) in means
        }


def entries(stored: Program) -> dict[Tensor, str]:
    """The arena tensors that the caller or the host fills, with their names in the float graph."""
    read = {tensor for layer in stored.layers if not layer.is_host_side for tensor in layer.inputs}
    found = {port.tensor: port.tensor.name for port in stored.inputs}
    found |= {
        t: each.inputs[0].name
        for each in stored.layers
        if each.is_host_side and each.inputs
        for t in each.outputs
    }
    return {tensor: name for tensor, name in found.items() if tensor in read}
