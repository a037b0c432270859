"""The boundaries between int8 and float16, marked where the compiler would move them.

It gives a layer the type and scale of a neighbouring quantization node, also through layers that
only move values. A product with 1 stops that, and is dropped afterwards.
"""

from knapper.backends.onnx.writer import Writer
from knapper.device.layers import Layer
from knapper.device.layers.convolution import MatMul
from knapper.device.layers.movement import Concat, Convert, Reshape, Selection, Transpose
from knapper.device.layers.pooling import AvgPool
from knapper.device.layers.recurrence import Recurrence
from knapper.device.layers.reduction import Norm, Softmax
from knapper.device.layers.resize import Resize


def emit_conversion(layer: Convert, writer: Writer) -> str:
    value = writer.read(layer.inputs[0])
    if not writer.quantized:
        return value
    marks = _marks_rounding if layer.output.is_quantized else _marks_widening
    return (
        writer.node("Mul", value, 1.0)
        if marks(layer, writer) != writer.uses_alternate_form(layer)
        else value
    )


def _marks_rounding(layer: Convert, writer: Writer) -> bool:
    """Not after a lone layer, which a mark crashes, nor where it only keeps transposes apart."""
    x = layer.inputs[0]
    if writer.producers.get(x) in writer.lone_layers:
        return False
    while len(writer.consumers[x]) == 1:
        source = writer.producers.get(x)
        if not isinstance(source, Reshape | Transpose):
            keeps_its_type = isinstance(source, MatMul | Softmax | Norm | Recurrence | Convert)
            return not (source is None or source.has_weights or keeps_its_type)
        x = source.inputs[0]
    return True


def _marks_widening(layer: Convert, writer: Writer) -> bool:
    """Before the layers that would take their input's scale."""
    readers = [user for user in writer.consumers[layer.output] if isinstance(user, Layer)]
    for reader in readers:
        if isinstance(reader, Selection):
            readers += (e for e in writer.consumers[reader.output] if isinstance(e, Layer))
    kinds = AvgPool | Resize | Concat
    return any(isinstance(each, kinds) and each not in writer.lone_layers for each in readers)
