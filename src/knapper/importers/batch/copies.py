"""A batch for any graph: a copy of its nodes for each sample, over the same weights."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from knapper.graph.serialize import from_skeleton, skeleton


def side_by_side(model: ir.Model, size: int, scalar_outputs: Sequence[bool]) -> ir.Model:
    proto, weights = skeleton(model)
    graph = proto.graph
    single = onnx.GraphProto(node=graph.node)
    del graph.node[:], graph.value_info[:]
    inputs = [value.name for value in graph.input]
    shared = {tensor.name: tensor.name for tensor in graph.initializer} | {"": ""}
    for output in graph.output:  # the batch of a constant output needs that name
        if output.name in shared:
            shared[output.name] = f"{output.name}@weights"
    for tensor in graph.initializer:
        tensor.name = shared[tensor.name]

    def constant(name: str, numbers: list[int]) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(numbers, np.int64), name))
        return name

    def add(op_type: str, operands: list[str], result: str, **attributes: int) -> str:
        graph.node.append(helper.make_node(op_type, operands, [result], result, None, **attributes))  # type: ignore[arg-type]
        return result

    for sample in range(size):
        index = constant(f"@sample{sample}", [sample])
        for name in inputs:
            add("Gather", [name, index], f"{name}@{sample}", axis=0)
        copy = onnx.GraphProto(node=single.node)
        _rename(copy, f"@{sample}", shared)
        graph.node.extend(copy.node)
    for output, is_scalar in zip(graph.output, scalar_outputs, strict=True):
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
        if output.name not in inputs and all(output.name != n.output[0] for n in graph.node):
            parts = [shared.get(output.name, f"{output.name}@{n}") for n in range(size)]
            if is_scalar:
                one = constant(f"{output.name}@shape", [1])
                parts = [
                    add("Reshape", [part, one], f"{output.name}@row{n}")
                    for n, part in enumerate(parts)
                ]
            add("Concat", parts, output.name, axis=0)
    for value in graph.input:
        value.type.tensor_type.shape.dim[0].dim_value = size
    return from_skeleton(proto, {shared[name]: data for name, data in weights.items()})


def _rename(graph: onnx.GraphProto, suffix: str, shared: dict[str, str]) -> None:
    for described in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        described.name = shared.get(described.name, described.name + suffix)
    for node in graph.node:
        node.name = node.name and node.name + suffix
        for names in (node.input, node.output):
            names[:] = [shared.get(name, name + suffix) for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, suffix, shared)
