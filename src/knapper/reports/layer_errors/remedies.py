"""The layers that cost most accuracy, why, and what to do about each."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from knapper.compiler.advice import Advice
from knapper.compiler.quantize import layer_types
from knapper.core.error_measures import sqnr_db
from knapper.core.yaml_text import to_yaml
from knapper.device.layers import Layer, Output, Program, Tensor
from knapper.device.layers.host import HostLayer
from knapper.device.layers.movement import Concat, Convert
from knapper.device.targets import find_target
from knapper.reports.layer_errors.rows import Row
from knapper.reports.layer_errors.storage import bounds
from knapper.reports.layer_errors.tracing import Tracer

HARMLESS_DB = 50
_SEVERE_DB = 10


@dataclass
class Finding:
    row: Row
    cause: str  # overflow, clipping, rounding, operands or precision
    problem: str
    remedy: str
    settings: list[str] = field(default_factory=list)  # the lines of a settings file


@dataclass
class Widening:
    """Layers to give 16 bits together. Its figures assume the suggestions before it."""

    layers: list[str]
    float16_io: bool  # the inputs and outputs get 16 bits too
    gain_db: float  # in the outputs' simulated SQNR
    added_ms: float  # estimated
    settings: str  # lines for a settings file, with those of the suggestions before it


def widenings(advice: Advice, program: Program) -> list[Widening]:
    names = {layer.outputs[0].name: layer.name for layer in program.layers}
    wide = layer_types(find_target(program.target))[-1]
    found, tensors, io = [], list[str](), False
    for each in advice.suggestions:
        tensors, io = [*tensors, *each.tensors], io or each.float16_io
        lines = ["io: float16"] * io + _rules(tensors, wide)
        layers = [names[tensor] or tensor for tensor in each.tensors]
        settings = "".join(f"{line}\n" for line in lines)
        found.append(Widening(layers, each.float16_io, each.gain_db, each.added_ms, settings))
    return found


def _rules(outputs: Sequence[str], dtype: str) -> list[str]:
    return ["layers:", *(f"  - {to_yaml({'output': name, 'type': dtype})}" for name in outputs)]


def worst_layers(rows: Sequence[Row], tracer: Tracer, count: int) -> list[Finding]:
    """By their measured effect on the outputs where that is known, else by their own error."""

    def rank(row: Row) -> tuple[bool, float, float]:
        # Effects were measured on the calibration samples, which may not have been clipped.
        is_severe = _cause(row) in ("overflow", "clipping") and row.isolated.sqnr_db < _SEVERE_DB
        return not is_severe, 0 if is_severe else -(row.effect or 0), row.isolated.sqnr_db

    advisor = _Advisor(tracer)
    return [advisor.finding(row) for row in sorted(filter(_adds_error, rows), key=rank)[:count]]


def _adds_error(row: Row) -> bool:
    matters = row.effect and sqnr_db(row.effect) < HARMLESS_DB  # however small its own error
    if not row.isolated.count or (row.isolated.sqnr_db >= HARMLESS_DB and not matters):
        return False
    layer = row.layer
    if layer is None or not _moves(layer):
        return True
    # Moving values adds nothing, unless they get another scale.
    return not all(row.tensor.same_coding(t) for t in layer.inputs if t.data is None) and (
        row.tensor.scale is not None or layer.inputs[0].on_host
    )


def _is_narrow(tensor: Tensor) -> bool:
    return not tensor.on_host and tensor.dtype in ("int4", "int8", "uint8")


def _has_narrow_weights(layer: Layer | None) -> bool:
    return layer is not None and layer.has_weights and _is_narrow(layer.inputs[1])


def _cause(row: Row) -> str:
    storage, noise = row.storage, row.isolated_as_stored.noise
    if math.isinf(noise):
        return "overflow"
    if storage.clipping_noise > max(storage.rounding_noise, noise / 4):
        return "clipping"
    if not _is_narrow(row.tensor):
        return "operands" if _has_narrow_weights(row.layer) else "precision"
    return "rounding" if storage.rounding_noise >= noise / 2 or row.layer is None else "operands"


class _Advisor:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._consumers = tracer, tracer.program.consumers()
        self._target = find_target(tracer.program.target)

    def finding(self, row: Row) -> Finding:
        cause, (low, high) = _cause(row), bounds(row.tensor)
        if cause == "clipping":
            return self._clipped(row)
        if cause in ("overflow", "precision"):
            problem = f"{row.tensor.dtype} is too coarse for it."
            if cause == "overflow":
                problem = "It gives infinite or NaN values, as float16 ends at 65504."
            remedy = "Check the mean and std, and give a --dataset with samples like these."
            if row.layer and not isinstance(row.layer, Convert | HostLayer):
                remedy += f" Or compute it in float32: --op-target {shlex.quote(f'{row.name}=cpu')}"
            return Finding(row, cause, problem, remedy)
        if cause == "rounding":
            typical = math.sqrt(row.isolated_as_stored.signal / row.storage.size)
            problem = (
                f"Its result is rounded to steps of {(high - low) / 255:.3g}, and a typical value "
                f"is {typical:.3g}."
            )
            tensors = [row.tensor]
        else:
            assert row.layer is not None
            operands = ["inputs"] * _is_narrow(row.tensor) + ["weights"] * row.layer.has_weights
            problem = f"Most of its error comes from the rounding of its {' and '.join(operands)}."
            tensors = [tensor for tensor in row.layer.inputs if tensor.data is None]
        return self._widened(Finding(row, cause, problem, ""), tensors)

    def _clipped(self, row: Row) -> Finding:
        low, high = bounds(row.tensor)
        seen = row.storage
        problem = (
            f"{seen.clipping_rate:.2%} of its values are clipped: they span {seen.low:.4g} to "
            f"{seen.high:.4g}, and its range is {low:.4g} to {high:.4g}."
        )
        remedy = "Add samples like these to the dataset"
        if row.layer is None:
            return Finding(row, "clipping", problem, f"Check the samples' scale. {remedy}.")
        if self._tracer.divisor(row.tensor) is not None:  # its channels have scales of their own
            return Finding(row, "clipping", problem, f"{remedy}, or use --algorithm normal.")
        span = [float(f"{end * 1.001:.4g}") for end in (min(low, seen.low), max(high, seen.high))]
        lines = ["ranges:", f"  {to_yaml(self._tracer.origin(row.tensor).name)}: {to_yaml(span)}"]
        return Finding(row, "clipping", problem, f"{remedy}, or set in a --settings file:", lines)

    def _widened(self, finding: Finding, tensors: list[Tensor]) -> Finding:
        """A tensor has 16 bits only if the layers on both of its sides do."""
        layers: dict[Layer, None] = {}
        at_port = False
        for tensor in tensors:
            at_input = self._add_writers(tensor, layers)
            if finding.cause == "rounding":  # an input that rounds badly has a finding of its own
                at_port |= at_input | self._add_readers(tensor, layers)
        if finding.row.effect and finding.cause != "rounding":  # it is ranked by that rounding
            at_port |= self._add_readers(finding.row.tensor, layers)
        if finding.row.layer:
            layers[finding.row.layer] = None
        names = [
            layer.output.name
            for layer in self._tracer.program.layers
            if layer in layers
            and not isinstance(layer, Convert | HostLayer)
            and (_is_narrow(layer.output) or _has_narrow_weights(layer))
        ]
        has_float16 = self._target.has_float16.value
        steps = ["use --io float16"] if at_port and has_float16 else []
        if names and (wide := layer_types(self._target)[-1]) != "int8":
            steps.append(
                f"give {'it' if len(names) == 1 else 'these layers'} 16 bits in a --settings file:"
            )
            finding.settings = _rules(names, wide)
        text = ", and ".join(steps) or "try --effort best, or --algorithm mmse for a tighter range"
        finding.remedy = text[0].upper() + text[1:] + ("" if finding.settings else ".")
        return finding

    def _add_writers(self, tensor: Tensor, layers: dict[Layer, None]) -> bool:
        """Returns whether the values are those of an 8-bit input of the model."""
        if (layer := self._tracer.producers.get(tensor)) is None:
            return tensor.data is None and _is_narrow(tensor)
        if layer in layers:
            return False
        layers[layer] = None
        sources = layer.inputs if _moves(layer) else []
        return sum(self._add_writers(source, layers) for source in sources) > 0

    def _add_readers(self, tensor: Tensor, layers: dict[Layer, None]) -> bool:
        """Returns whether the values reach an 8-bit output of the model."""
        at_port = False
        for user in self._consumers[tensor]:
            if isinstance(user, Output):
                at_port |= _is_narrow(tensor)
            elif user not in layers:
                layers[user] = None
                at_port |= _moves(user) and self._add_readers(user.output, layers)
        return at_port


def _moves(layer: Layer) -> bool:
    return layer.shares_scale or isinstance(layer, Concat | Convert)
