"""Shape inference and constant folding, a node at a time, so that each helps the other."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from knapper.core.errors import ModelError
from knapper.graph import values
from knapper.graph.control import inline_control_flow
from knapper.graph.editing import Editor
from knapper.graph.folding_room import FoldingRoom
from knapper.graph.fused import expand_fused
from knapper.graph.fused.blocked import drop_block_views
from knapper.graph.inference import infer_shapes
from knapper.graph.opset import WORKING_OPSET
from knapper.graph.reference import evaluate
from knapper.graph.sequences import without_sequence

__all__ = ["computed", "fold_constants", "infer_shapes"]

_MAX_FOLDED_SIZE = 2**28
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_NIBBLES = (ir.DataType.INT4, ir.DataType.UINT4)
_RECURRENT = ("RNN", "GRU", "LSTM")

# Operators that make up most shape arithmetic, and need no session each.
_SHORTCUTS: dict[str, Callable[[ir.Node, list[np.ndarray]], np.ndarray]] = {
    **dict.fromkeys(
        ("Identity", "Reshape", "Unsqueeze", "Squeeze", "Flatten"),
        lambda node, data: data[0].reshape(values.shape_of(node.outputs[0])),
    ),
    "Concat": lambda node, data: np.concatenate(data, values.attribute(node, "axis")),
    "Transpose": lambda node, data: data[0].transpose(values.attribute(node, "perm")),
    "Gather": lambda node, data: data[0].take(data[1], values.attribute(node, "axis", 0)),
    "Add": lambda node, data: data[0] + data[1],
    "Sub": lambda node, data: data[0] - data[1],
    "Mul": lambda node, data: data[0] * data[1],
    "Equal": lambda node, data: data[0] == data[1],
    "Less": lambda node, data: data[0] < data[1],
}


def fold_constants(editor: Editor) -> None:
    """Gives each value its shape, and replaces what doesn't depend on the inputs by constants.

    Control flow that those decide is inlined, and fused operators are spelled out.
    """
    if editor.graph.opset_imports.get("", WORKING_OPSET) >= WORKING_OPSET:
        drop_block_views(editor)
    _fold(editor, list(editor.graph), FoldingRoom())


def _fold(editor: Editor, nodes: list[ir.Node], room: FoldingRoom) -> None:
    opsets = editor.graph.opset_imports
    may_add_nodes = opsets.get("", WORKING_OPSET) >= WORKING_OPSET
    for node in nodes:
        if node.graph is None:
            continue
        if may_add_nodes and inline_control_flow(
            node, editor, lambda made: _fold(editor, made, room)
        ):
            continue
        if may_add_nodes and (made := without_sequence(node, editor)):
            editor.replace(node.outputs[0], made[-1].outputs[0], inherit_name=True)
            editor.remove_dead([node])
            _fold(editor, made, room)
            continue
        if may_add_nodes and (made := expand_fused(node, editor)):
            _fold(editor, made, room)
            continue
        if node.op_type in _RECURRENT and not node.domain:
            for output in node.outputs:  # only a named output gets a shape, which rules need
                output.name = output.name or editor.fresh_name(f"{node.name}/unused")
        infer_shapes(node, opsets)
        if (results := computed(node, opsets, room)) is not None:
            constants = []
            for output, data in zip([v for v in node.outputs if v.name], results, strict=True):
                if values.is_used(output):
                    constants.append(folded := editor.constant(data, "folded"))
                    output.type, output.shape = folded.type, folded.shape
                    editor.replace(output, folded, inherit_name=not output.is_graph_output())
            room.hold(node, constants)
            editor.remove_dead([node])


def computed(
    node: ir.Node, opsets: dict[str, int], room: FoldingRoom | None = None
) -> list[np.ndarray] | None:
    """The node's results, if they are known before the model runs."""
    if node.domain or node.op_type.startswith(_RANDOM):
        return None
    if node.op_type == "Constant" and "value" in node.attributes:
        return [values.attribute(node, "value").numpy()]
    if node.op_type in ("Shape", "Size"):
        return _measured(node)
    inputs = values.operands(node) + values.captured(node)
    if any(value.const_value is None for value in inputs):
        return _picked_sizes(node, opsets) if node.op_type in ("Gather", "Slice") else None
    inner = (each for graph in values.subgraphs(node) for each in graph.all_nodes())
    if any(each.op_type.startswith(_RANDOM) for each in inner):
        return None
    if room:
        room.check(node)
    feeds = {values.name_of(value): np.asarray(values.constant(value)) for value in inputs}
    if node.op_type == "DequantizeLinear":  # ONNX Runtime can't be fed 4-bit arrays
        feeds |= {
            values.name_of(v): feeds[values.name_of(v)].astype(np.int8)
            for v in inputs
            if v.dtype in _NIBBLES
        }
    return _evaluated(node, feeds, opsets)


def _evaluated(
    node: ir.Node, feeds: dict[str, np.ndarray], opsets: dict[str, int]
) -> list[np.ndarray] | None:
    outputs = [value for value in node.outputs if value.name]
    types = [v.type.dtype.numpy() for v in outputs if isinstance(v.type, ir.TensorType)]
    if len(types) < len(outputs) or any(dtype.kind not in "biuf" for dtype in types):
        return None
    shapes = [values.static_shape(value) for value in outputs]
    if any(shape and math.prod(shape) > _MAX_FOLDED_SIZE for shape in shapes):
        return None
    try:
        if node.op_type in _SHORTCUTS and None not in shapes:
            data = [feeds[values.name_of(value)] for value in values.operands(node)]
            with np.errstate(all="ignore"):
                results = [np.asarray(_SHORTCUTS[node.op_type](node, data))]
        else:
            results = evaluate(ir.serde.serialize_node(node), feeds, opsets)
    except (ModelError, ValueError, IndexError):
        return None  # it stays in the graph, whose run says what is wrong
    # ONNX Runtime returns the bare bits of a type that NumPy lacks.
    return results if [result.dtype for result in results] == types else None


def _sizes(node: ir.Node) -> np.ndarray | None:
    """What a Shape node gives, with -1 for each size that only a run decides."""
    shape = values.operand(node, 0).shape
    if shape is None:
        return None
    sizes = shape.dims[values.attribute(node, "start", 0) : values.attribute(node, "end")]
    return np.array([size if isinstance(size, int) else -1 for size in sizes], np.int64)


def _measured(node: ir.Node) -> list[np.ndarray] | None:
    sizes = _sizes(node)
    if sizes is None or (sizes < 0).any():
        return None
    return [sizes if node.op_type == "Shape" else np.array(sizes.prod())]


def _picked_sizes(node: ir.Node, opsets: dict[str, int]) -> list[np.ndarray] | None:
    """A Gather or Slice that picks only static sizes from a partly static shape."""
    source, *others = values.operands(node)
    cast = values.producer(source, "Cast")
    measure = values.producer(values.operand(cast, 0) if cast else source, "Shape")
    sizes = None if measure is None else _sizes(measure)
    if sizes is None or source.dtype not in (ir.DataType.INT64, ir.DataType.INT32):
        return None
    if any(value.const_value is None for value in others):
        return None
    feeds = {values.name_of(value): np.asarray(values.constant(value)) for value in others}
    feeds[values.name_of(source)] = sizes.astype(source.dtype.numpy())
    results = _evaluated(node, feeds, opsets)
    return results if results and (results[0] >= 0).all() else None
