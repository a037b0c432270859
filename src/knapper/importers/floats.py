"""Turns a model of 16-bit or 64-bit floats into one of float32."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from knapper.graph import values
from knapper.graph.editing import Editor

FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
_HALVES = frozenset({ir.DataType.FLOAT16, ir.DataType.BFLOAT16})
_TYPE_ATTRIBUTES = frozenset(
    {"to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision"}
)
_WIDE_INTEGERS = (ir.DataType.INT32, ir.DataType.UINT32, ir.DataType.INT64, ir.DataType.UINT64)
# Before these, a cast to 16 bits is there for its rounding and not only to store a value.
_SHOW_ROUNDING = frozenset(
    {"Cast", "CastLike", "Floor", "Ceil", "Round", "Sign", "Mod", "IsInf", "NonZero", "Unique"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
)
_LARGEST = float(np.finfo(np.float32).max)


def to_float32(model: ir.Model) -> None:
    nodes = list(model.graph.all_nodes())
    if any(node.op_type == "BitCast" for node in nodes):
        return
    replaced = _HALVES | ({DOUBLE} if _can_narrow(model, nodes) else set())
    rounding = [(node, values.attribute(node, "to")) for node in nodes if _rounds_on_purpose(node)]
    for value in _all_values(model, nodes):
        if value.const_value is not None and value.const_value.dtype in replaced:
            value.const_value = _as_float32(value.const_value)
        if value.type is not None and value.type.dtype in replaced:
            value.type.dtype = FLOAT
    for node in nodes:
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype in replaced:
                node.attributes[name] = ir.AttrTensor(name, _as_float32(attribute.value))
            elif _is_type(attribute) and attribute.value in replaced:
                node.attributes[name] = ir.AttrInt64(name, FLOAT.value)
    editor = Editor(model)
    for node, half in rounding:
        name = editor.fresh_name(f"{node.outputs[0].name}_rounded")
        cast = ir.node("Cast", node.inputs, {"to": half}, name=name)
        cast.outputs[0].name = name
        node.prepend(cast)
        node.replace_input_with(0, cast.outputs[0])


def _is_type(attribute: ir.Attr) -> bool:
    return attribute.name in _TYPE_ATTRIBUTES and attribute.type == ir.AttributeType.INT


def _rounds_on_purpose(node: ir.Node) -> bool:
    return (
        node.op_type == "Cast"
        and values.attribute(node, "to") in _HALVES
        and any(user.op_type in _SHOW_ROUNDING for user in node.outputs[0].consumers())
    )


def _can_narrow(model: ir.Model, nodes: list[ir.Node]) -> bool:
    """Whether float64 is only the model's habit. Inside a float32 model it is there on purpose,
    and so it is where it holds wide integers or numbers beyond float32.
    """
    if not any(value.dtype == DOUBLE for value in model.graph.inputs):
        return False
    if any(value.dtype in _WIDE_INTEGERS and _is_cast(value) for value in model.graph.inputs):
        return False
    if any(
        node.op_type == "Cast"
        and values.attribute(node, "to") in _WIDE_INTEGERS
        and not values.producer(node.inputs[0], "Shape", "ArgMax", "ArgMin")
        for node in nodes
    ):
        return False
    tensors = (value.const_value for value in _all_values(model, nodes))
    return all(_fits(t.numpy()) for t in tensors if t is not None and t.dtype == DOUBLE)


def _is_cast(value: ir.Value) -> bool:
    return any(values.attribute(user, "to") == DOUBLE for user in value.consumers())


def _fits(data: np.ndarray) -> bool:
    """The largest float64 stands for "no bound", as the largest float32 will."""
    sizes = np.abs(data[np.isfinite(data)])
    largest = sizes[sizes < np.finfo(np.float64).max].max(initial=0)
    return bool(largest == 0 or np.finfo(np.float32).tiny <= largest <= _LARGEST)


def _as_float32(tensor: ir.TensorProtocol) -> ir.Tensor:
    data = tensor.numpy()
    if tensor.dtype == DOUBLE:
        data = np.where(np.isfinite(data), np.clip(data, -_LARGEST, _LARGEST), data)
    return ir.Tensor(np.asarray(data).astype(np.float32), name=tensor.name)


def _all_values(model: ir.Model, nodes: list[ir.Node]) -> Iterator[ir.Value]:
    for graph in [model.graph, *(inner for node in nodes for inner in values.subgraphs(node))]:
        yield from graph.inputs
        yield from graph.initializers.values()
    for node in nodes:
        yield from node.outputs
