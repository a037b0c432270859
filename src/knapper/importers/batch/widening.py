"""Multiplies the first axis of every tensor, where each operator is known to keep samples apart."""

import numpy as np
import onnx_ir as ir

from knapper.graph import values
from knapper.graph.editing import Editor
from knapper.graph.values import attribute, constant, operand, optional_operand, shape_of

_RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
_ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", "Where", "PRelu", "Clip"}
    | {"Identity", "Cast", "Neg", "Abs", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", "Sin", "Cos"}
    | {"Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu"}
    | {"Mish", "Softplus", "Floor", "Ceil", "Equal", "Less", "Greater", "Not", "And", "Or"}
)
_PER_SAMPLE = frozenset(
    {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"}
    | {"BatchNormalization", "InstanceNormalization", "GroupNormalization", "LRN", "Dropout"}
    | {"DepthToSpace", "SpaceToDepth"}
)
_DEFAULT_AXES = {
    **dict.fromkeys(("Split", "Gather", "ArgMax", "ArgMin"), 0),
    **dict.fromkeys(("Softmax", "LogSoftmax", "LpNormalization"), -1),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), -1),
}


def widen(model: ir.Model, size: int) -> bool:
    """Takes a folded graph. Returns False, with nothing changed, if it may mix samples."""
    graph = model.graph
    if not all(map(_keeps_apart, graph)) or any(v.const_value is not None for v in graph.outputs):
        return False
    editor = Editor(model)
    for node in list(graph):
        _widen_constants(node, size, editor)
    for value in graph.inputs:
        first, *rest = shape_of(value)
        value.shape = ir.Shape([first * size, *rest])
    for node in graph:
        for value in node.outputs:
            value.shape = None
    for name, value in list(graph.initializers.items()):
        if not values.is_used(value):
            del graph.initializers[name]
    return True


def _keeps_apart(node: ir.Node) -> bool:
    live = [value for value in values.operands(node) if value.const_value is None]
    results = [value for value in node.outputs if value.name]
    if node.domain or not live or not all(map(values.static_shape, live + results)):
        return False
    op, result = node.op_type, shape_of(node.outputs[0])
    aligned = all(len(shape_of(v)) == len(result) and shape_of(v)[0] == result[0] for v in live)
    if op in _ELEMENTWISE:
        return aligned
    if op == "Concat":
        return attribute(node, "axis") % len(result) != 0
    if op == "MatMul" and len(result) > 2:
        return aligned
    if op == "Gather" and live == [node.inputs[1]]:  # a table of embeddings
        return attribute(node, "axis", 0) == 0 and bool(shape_of(live[0]))
    if len(live) > 1 or live[0] is not node.inputs[0]:
        return False
    if op in _PER_SAMPLE:
        return len(results) == 1
    return op in _RESHAPES or _spares_first_axis(node, shape_of(live[0]), result)


def _spares_first_axis(node: ir.Node, shape: tuple[int, ...], result: tuple[int, ...]) -> bool:
    op, rank = node.op_type, len(shape)
    if op in _DEFAULT_AXES:
        return bool(attribute(node, "axis", _DEFAULT_AXES[op]) % rank)
    if op == "Transpose":
        return bool(attribute(node, "perm", [rank - 1])[0] == 0)
    if op == "MatMul":
        return rank == 2 and len(shape_of(operand(node, 1))) <= 2
    if op == "Gemm":
        bias = constant(optional_operand(node, 2))
        return not attribute(node, "transA") and (bias is None or bias.shape[:-1] in ((), (1,)))
    if op == "Slice" or op.startswith("Reduce"):
        axes = constant(optional_operand(node, 3 if op == "Slice" else 1))
        return axes is not None and axes.size > 0 and bool((axes % rank).all())
    if op == "Pad" and optional_operand(node, 3) is None:
        return not np.asarray(constant(operand(node, 1)))[::rank].any()
    if op == "Resize":
        scales = constant(optional_operand(node, 2))
        return (
            result[0] == shape[0]
            and (scales is None or not scales.size or scales[0] == 1)
            and "axes" not in node.attributes
            and attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
            and attribute(node, "coordinate_transformation_mode") != "tf_crop_and_resize"
        )
    return False


def _widen_constants(node: ir.Node, size: int, editor: Editor) -> None:
    op, result = node.op_type, shape_of(node.outputs[0])
    widened = np.array([result[0] * size, *result[1:]], np.int64)
    if op in _RESHAPES:
        inputs = [node.inputs[0], editor.constant(widened, "batch_shape")]
        reshape = ir.node("Reshape", inputs, {"allowzero": 1}, name=node.name)
        node.prepend(reshape)
        reshape.outputs[0].shape, reshape.outputs[0].type = ir.Shape(result), node.outputs[0].type
        editor.replace(node.outputs[0], reshape.outputs[0], inherit_name=True)
        editor.remove_dead([node])
    elif op == "Resize" and (sizes := constant(optional_operand(node, 3))) is not None:
        if sizes.size:
            node.replace_input_with(3, editor.constant(widened, "batch_sizes"))
    elif op in _ELEMENTWISE or op == "Concat" or (op == "MatMul" and len(result) > 2):
        for index, data in enumerate(map(constant, node.inputs)):
            if data is not None and data.ndim == len(result) and (op == "Concat" or len(data) > 1):
                node.replace_input_with(
                    index, editor.constant(np.concatenate([data] * size), "batch")
                )
