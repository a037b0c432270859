"""A program as a standard ONNX graph with QuantizeLinear and DequantizeLinear nodes.

It is spelled so that Rockchip's compiler keeps our quantization; docs/export.md has the rules.
"""

import json
from collections.abc import Callable

import onnx

from knapper.export.qdq.spellings import spell
from knapper.export.qdq.writer import Writer
from knapper.inputs import InputSpec
from knapper.layers import Program

OPSET = 19  # the newest that the vendor reads
_IR_VERSION = 9


def to_onnx(program: Program) -> onnx.ModelProto:
    """The graph takes normalized values, as the source did; mean and std are in its metadata."""
    model = write_model(Writer(program, quantized=True))
    specs = [port.spec for port in program.inputs]
    metadata = {
        key: json.dumps([getattr(spec, key) for spec in specs])
        for key in ("mean", "std", "bgr", "channel_axis")
    }
    onnx.helper.set_model_props(model, metadata | {"target": program.target})
    return model


def _as_in_the_source(spec: InputSpec, writer: Writer) -> str:
    return writer.declare_input(spec.name, spec.shape)


def write_model(
    writer: Writer, enter: Callable[[InputSpec, Writer], str] = _as_in_the_source
) -> onnx.ModelProto:
    """`enter` declares an input, and returns its normalized values in the source's layout."""
    for port in writer.program.inputs:
        writer.finish(port.tensor, enter(port.spec, writer))
    for layer in writer.program.layers:
        writer.begin(layer)
        writer.finish(layer.output, spell(layer, writer))
    return onnx.helper.make_model(
        writer.graph(),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="knapper",
    )
