"""A program as a standard ONNX graph with QuantizeLinear and DequantizeLinear nodes.

It is spelled so that Rockchip's compiler keeps our quantization; docs/export.md has the rules.
"""

import json

import onnx

from knapper.export.qdq.spellings import spell
from knapper.export.qdq.writer import Writer
from knapper.layers import Program

OPSET = 19  # the newest that the vendor reads
_IR_VERSION = 9


def to_onnx(program: Program, quantized: bool = True) -> tuple[onnx.ModelProto, Writer]:
    """The graph takes normalized values, as the source did; mean and std are in its metadata.

    Without `quantized` it is a float graph whose weights lie on our grid. The writer knows which
    layer each node and value came from.
    """
    writer = Writer(program, quantized)
    for layer in program.layers:
        writer.begin(layer)
        writer.finish(layer.output, spell(layer, writer))
    model = onnx.helper.make_model(
        writer.graph(),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="knapper",
    )
    specs = [port.spec for port in program.inputs]
    metadata = {
        key: json.dumps([getattr(spec, key) for spec in specs])
        for key in ("mean", "std", "bgr", "channel_axis")
    }
    onnx.helper.set_model_props(model, metadata | {"target": program.target})
    return model, writer
