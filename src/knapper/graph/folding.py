"""Shape inference and constant folding, a node at a time, so that each helps the other."""

import math
from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir

from knapper.errors import ModelError, shape_text
from knapper.graph import values
from knapper.graph.editing import Editor
from knapper.graph.reference import evaluate

_SHAPE_DATA_SIZE = 256  # larger constants never decide a shape
_MAX_FOLDED_SIZE = 2**28
_RANDOM = ("Random", "Bernoulli", "Multinomial")

# Operators that make up most shape arithmetic, and need no session each.
_SHORTCUTS: dict[str, Callable[[ir.Node, list[np.ndarray]], np.ndarray]] = {
    **dict.fromkeys(
        ("Identity", "Reshape", "Unsqueeze", "Squeeze", "Flatten"),
        lambda node, data: data[0].reshape(values.shape_of(node.outputs[0])),
    ),
    "Concat": lambda node, data: np.concatenate(data, values.attribute(node, "axis")),
    "Transpose": lambda node, data: data[0].transpose(values.attribute(node, "perm")),
}


def fold_constants(editor: Editor) -> None:
    """Gives each value its shape, and replaces what doesn't depend on the inputs by constants."""
    for node in list(editor.graph):
        if node.graph is None:
            continue
        infer_shapes(node, editor.graph.opset_imports)
        if (results := computed(node, editor.graph.opset_imports)) is not None:
            for output, data in zip([v for v in node.outputs if v.name], results, strict=True):
                if values.is_used(output):
                    folded = editor.constant(data, "folded")
                    editor.replace(output, folded, inherit_name=not output.is_graph_output())
            editor.remove_dead([node])


def infer_shapes(node: ir.Node, opsets: dict[str, int]) -> None:
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets.get(node.domain, 1), node.domain)
    except onnx.defs.SchemaError:
        return
    inputs = values.operands(node) + values.captured(node)
    if any(value.type is None for value in inputs):
        return
    types = {values.name_of(value): ir.serde.serialize_value(value).type for value in inputs}
    data = {
        values.name_of(value): ir.serde.serialize_tensor(value.const_value)
        for value in inputs
        if value.const_value is not None and value.const_value.size <= _SHAPE_DATA_SIZE
    }
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, ir.serde.serialize_node(node), types, data, opset_imports=imports
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as failure:
        shapes = ", ".join(shape_text(value.shape) for value in inputs if value.shape is not None)
        raise ModelError(
            f"The layer '{node.name}' ({node.op_type}) can't take its inputs ({shapes}): "
            f"{str(failure).strip()}. Check the model's input shape."
        ) from None
    for output in node.outputs:
        if (inferred := found.get(values.name_of(output))) is not None:
            output.type = ir.serde.deserialize_type_proto_for_type(inferred)
            output.shape = ir.serde.deserialize_type_proto_for_shape(inferred)


def computed(node: ir.Node, opsets: dict[str, int]) -> list[np.ndarray] | None:
    """The node's results, if they are known before the model runs."""
    if node.domain or node.op_type.startswith(_RANDOM):
        return None
    if node.op_type == "Constant" and "value" in node.attributes:
        return [values.attribute(node, "value").numpy()]
    if node.op_type in ("Shape", "Size"):
        return _measured(node)
    inputs = values.operands(node) + values.captured(node)
    if any(value.const_value is None for value in inputs):
        return None
    if not all(isinstance(value.type, ir.TensorType) for value in node.outputs if value.name):
        return None
    shapes = [values.static_shape(value) for value in node.outputs]
    if any(shape and math.prod(shape) > _MAX_FOLDED_SIZE for shape in shapes):
        return None
    feeds = {values.name_of(value): np.asarray(values.constant(value)) for value in inputs}
    try:
        if node.op_type in _SHORTCUTS and None not in shapes:
            return [
                _SHORTCUTS[node.op_type](node, [feeds[values.name_of(value)] for value in inputs])
            ]
        return evaluate(ir.serde.serialize_node(node), feeds, opsets)
    except (ModelError, ValueError):
        return None  # it stays in the graph, whose run says what is wrong


def _measured(node: ir.Node) -> list[np.ndarray] | None:
    shape = values.operand(node, 0).shape
    if shape is None:
        return None
    sizes = shape.dims[values.attribute(node, "start", 0) : values.attribute(node, "end")]
    if not all(isinstance(size, int) for size in sizes):
        return None
    known = np.array(sizes, np.int64)
    return [known if node.op_type == "Shape" else np.array(known.prod())]
