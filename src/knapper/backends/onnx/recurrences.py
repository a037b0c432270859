"""An LSTM or a GRU as ONNX's own operator, which the vendor's compiler has as one layer."""

from knapper.backends.onnx.writer import Writer
from knapper.device.layers.recurrence import Recurrence


def emit_recurrence(layer: Recurrence, writer: Writer) -> str:
    readers = writer.consumers[layer.inputs[0]]
    twins = [each for each in readers if isinstance(each, Recurrence) and layer.is_twin_of(each)]
    if layer not in writer.made_earlier:
        results = _operator(layer, writer, any(each.gives_memory for each in twins))
        writer.made_earlier |= {each: results[each.gives_memory] for each in twins}
    return writer.made_earlier[layer]


def _operator(layer: Recurrence, writer: Writer, wants_memory: bool) -> list[str]:
    """All hidden states, and the last memory if that is wanted."""
    states, (directions, _, size) = layer.inputs[4:], layer.inputs[2].shape
    starts_at_zero = all(each.data is not None and not each.data.any() for each in states)
    every_step, *last = writer.several(
        3 if wants_memory else 1,
        layer.cell.upper(),
        *map(writer.read, layer.inputs[:4]),
        *(() if starts_at_zero else (None, *map(writer.read, states))),
        hidden_size=size,
        direction="bidirectional" if directions == 2 else "forward",
        linear_before_reset=layer.late_reset if layer.cell == "gru" else None,
    )
    writer.layer_of[every_step] = layer
    if not wants_memory:
        return [every_step]
    # The compiler crashes if nothing reads the last hidden state. It drops this detour.
    both = writer.node("Concat", *last, axis=2)
    return [every_step, writer.node("Slice", both, [size], [2 * size], [2])]
