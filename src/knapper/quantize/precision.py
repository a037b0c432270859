"""Which layers run in float16, and the conversions between them and the rest."""

from dataclasses import dataclass, field

from knapper.layers import Layer, Program, Tensor
from knapper.layers.heads import Head
from knapper.layers.movement import Convert
from knapper.options import BuildOptions
from knapper.quantize.statistics import Ranges
from knapper.targets import Target

# A part that spans less of an output's range than this would lose over two bits to a shared scale.
_NARROWEST_SHARE = 1 / 4
_FLOAT16_MAX = 65504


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
    producers = program.producers()
    for port in program.outputs:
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


def apply_precision(program: Program, precision: Precision, ranges: Ranges) -> None:
    """A layer's tensors all take its type. New tensors get an entry in `ranges`."""
    layers: list[Layer] = []
    twins: dict[Tensor, Tensor] = {}

    def in_type(tensor: Tensor, dtype: str) -> Tensor:
        if tensor.data is not None or tensor.dtype == dtype:
            return tensor
        if tensor not in twins:
            twins[tensor] = twin = Tensor(f"{tensor.name}/{dtype}", tensor.shape, dtype)
            ranges[twin] = ranges[tensor]
            layers.append(Convert(name=twin.name, inputs=[tensor], outputs=[twin]))
        return twins[tensor]

    for entry in program.inputs:
        entry.tensor.dtype = "float16" if precision.float16_inputs else "int8"
    for layer in program.layers:
        layer.output.dtype = "float16" if layer in precision.float16_layers else "int8"
        layer.inputs = [in_type(tensor, layer.dtype) for tensor in layer.inputs]
        layers.append(layer)
    for port in program.outputs:
        port.tensor = in_type(
            port.tensor, "float16" if port.name in precision.float16_outputs else "int8"
        )
    program.layers = layers
