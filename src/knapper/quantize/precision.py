"""Which layers run in float16, and the conversions between them and the rest."""

from collections import defaultdict
from dataclasses import dataclass, field

from knapper.errors import DataError
from knapper.layers import Layer, Program, Tensor
from knapper.layers.heads import Head
from knapper.layers.host import HostLayer, JoinBatch
from knapper.layers.movement import Convert
from knapper.options import BuildOptions
from knapper.quantize.statistics import Ranges
from knapper.targets import Target

# A part that spans less of an output's range than this would lose over two bits to a shared scale.
_NARROWEST_SHARE = 1 / 4
_FLOAT16_MAX = 65504
_HOST = "host"  # in place of a type


@dataclass
class Precision:
    """What is not listed is int8."""

    float16_layers: set[Layer] = field(default_factory=set)
    float16_inputs: bool = False
    float16_outputs: set[str] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)

    @classmethod
    def all_float16(cls, program: Program) -> "Precision":
        return cls(set(program.layers), True, {port.name for port in program.outputs})


def choose_precision(
    program: Program, ranges: Ranges, target: Target, options: BuildOptions
) -> Precision:
    precision = Precision(float16_inputs=options.io == "float16")
    may_promote = options.effort != "fast" and target.has_float16.value
    if may_promote:
        precision.float16_layers.update(
            layer for layer in program.layers if layer.op in target.limits.value.float16_only
        )
    _promote_unmeasured(program, ranges, target, precision)
    producers = program.producers()
    for port in program.outputs:
        if port.tensor.on_host:
            continue
        head = Head(port.tensor, producers)
        whole = ranges[port.tensor]
        widths = [ranges[part].width for part in head.parts if part in ranges]
        wrecked = any(0 < width < whole.width * _NARROWEST_SHARE for width in widths)
        fits = max(-whole.low, whole.high) <= _FLOAT16_MAX
        if options.io == "float16" or (options.io == "auto" and may_promote and wrecked and fits):
            precision.float16_outputs.add(port.name)
            precision.float16_layers.update(head.layers)
            if options.io == "auto":
                precision.notices.append(
                    f"Output '{port.name}' is float16, not int8: it joins parts whose ranges are "
                    f"{min(filter(None, widths)):.3g} and {max(widths):.3g} wide, and one scale "
                    "would wreck "
                    "the narrow one. A C program must not read it as int8_t; --io int8 forces int8."
                )
    return precision


def _promote_unmeasured(
    program: Program, ranges: Ranges, target: Target, precision: Precision
) -> None:
    """A batch loop that no sample entered has no ranges."""
    unmeasured = [
        layer
        for layer in program.layers
        if any(not t.on_host and t not in ranges for t in layer.outputs)
    ]
    if not unmeasured:
        return
    count, name = len(unmeasured), unmeasured[0].name
    finding = f"No calibration sample reaches {count} layers, from '{name}' on"
    if not target.has_float16.value:
        raise DataError(
            f"{finding}, and the {target.name} has no float16. Use samples with objects to find."
        )
    precision.float16_layers.update(unmeasured)
    precision.notices.append(f"{finding}, so they are float16. Use samples with objects to find.")


def apply_precision(program: Program, precision: Precision, ranges: Ranges) -> None:
    """A layer's tensors all take its type. New tensors get an entry in `ranges`."""
    for entry in program.inputs:
        if not entry.tensor.on_host:
            entry.tensor.dtype = "float16" if precision.float16_inputs else "int8"
    for layer in program.layers:
        for tensor in layer.outputs:
            if not tensor.on_host:
                tensor.dtype = "float16" if layer in precision.float16_layers else "int8"

    twins: dict[tuple[Tensor, str], Tensor] = {}
    following: defaultdict[Tensor, list[Layer]] = defaultdict(list)

    def in_type(tensor: Tensor, dtype: str) -> Tensor:
        if tensor.data is not None or dtype == (_HOST if tensor.on_host else tensor.dtype):
            return tensor
        if (tensor, dtype) not in twins:
            on_host = dtype == _HOST
            twin = Tensor(
                f"{tensor.name}/{dtype}",
                tensor.shape,
                "float32" if on_host else dtype,
                on_host=on_host,
            )
            twins[tensor, dtype] = twin
            if tensor in ranges:
                ranges[twin] = ranges[tensor]
            following[tensor].append(Convert(name=twin.name, inputs=[tensor], outputs=[twin]))
        return twins[tensor, dtype]

    for layer in program.layers:
        if not isinstance(layer, JoinBatch):  # which reads either type
            dtype = _HOST if isinstance(layer, HostLayer) else layer.dtype
            layer.inputs = [in_type(tensor, dtype) for tensor in layer.inputs]
    for port in program.outputs:
        if not port.tensor.on_host:
            port.tensor = in_type(
                port.tensor, "float16" if port.name in precision.float16_outputs else "int8"
            )
    program.layers = _with_conversions(program, following)


def _with_conversions(program: Program, following: dict[Tensor, list[Layer]]) -> list[Layer]:
    """Each goes right after its source, but one to the host waits for the NPU segment to end."""
    layers: list[Layer] = []
    waiting: list[Layer] = []

    def convert(tensors: list[Tensor]) -> None:
        for conversion in (each for tensor in tensors for each in following.get(tensor, ())):
            (waiting if conversion.output.on_host else layers).append(conversion)

    convert(sorted((port.tensor for port in program.inputs), key=lambda tensor: not tensor.on_host))
    for layer in program.layers:
        if isinstance(layer, HostLayer):
            layers += waiting
            waiting.clear()
        layers.append(layer)
        convert(layer.outputs)
    return layers
