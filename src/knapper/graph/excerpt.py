"""Some of a graph's nodes as a model of their own."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from knapper.graph import values
from knapper.graph.serialize import is_detachable

_NEWEST_IR_VERSION = 10  # later stamps add only types, and older ONNX Runtimes refuse them


def reads(node: ir.Node) -> list[ir.Value]:
    return values.operands(node) + values.captured(node)


def free_values(nodes: Sequence[ir.Node]) -> list[ir.Value]:
    """What the nodes read from outside, constants included."""
    made = {value for node in nodes for value in node.outputs}
    return [
        value
        for value in dict.fromkeys(v for node in nodes for v in reads(node))
        if value not in made
    ]


def excerpt(
    nodes: Sequence[ir.Node],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[str],
    opsets: Mapping[str, int],
    detached: dict[str, np.ndarray] | None = None,
) -> onnx.ModelProto:
    """Large weights go into `detached`, if it is given, and are marked as external data."""
    model = onnx.ModelProto(ir_version=_NEWEST_IR_VERSION)
    model.opset_import.extend(
        helper.make_opsetid(*each) for each in opsets.items() if not each[0].startswith("knapper")
    )
    graph = model.graph
    graph.name = "excerpt"
    graph.input.extend(inputs)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
    for node in nodes:
        ir.serde.serialize_node_into(graph.node.add(), node)
    _name_apart(graph)
    for value in free_values(nodes):
        if (tensor := value.const_value) is None:
            continue
        if detached is not None and is_detachable(tensor):
            detached[values.name_of(value)] = tensor.numpy()
            initializer = graph.initializer.add(
                data_type=tensor.dtype, dims=tensor.shape.numpy(), data_location="EXTERNAL"
            )
            initializer.external_data.add(key="location", value="detached")
        else:
            ir.serde.serialize_tensor_into(initializer := graph.initializer.add(), tensor)
        initializer.name = values.name_of(value)
    return model


def _name_apart(graph: onnx.GraphProto) -> None:
    """The nodes of one source layer share its name, which ONNX Runtime refuses."""
    seen = set()
    for index, node in enumerate(graph.node):
        node.name += f"#{index}" if node.name in seen else ""
        seen.add(node.name)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _name_apart(attribute.g)


def declared(value: ir.Value) -> onnx.ValueInfoProto:
    """With its type, and with its shape only if that is fixed: inferred ranks can be wrong."""
    info = ir.serde.serialize_value(value)
    if values.static_shape(value) is None and info.type.HasField("tensor_type"):
        info.type.tensor_type.ClearField("shape")
    return info
