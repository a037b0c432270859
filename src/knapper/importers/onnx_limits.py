"""Refuses an ONNX model that would exhaust time or memory, before it costs either."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import onnx
import onnx_ir as ir

from knapper.core import limits
from knapper.core.errors import ModelError, shape_text
from knapper.graph import values
from knapper.graph.folding import computed, infer_shapes
from knapper.graph.folding_room import FoldingRoom
from knapper.graph.serialize import from_skeleton, skeleton

_MEASURING = ("Shape", "Size")
_SHAPE_VALUES = 16  # enough for a shape, or its padding


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] * attribute.HasField("g")
        yield from attribute.graphs


def check_structure(proto: onnx.ModelProto, path: Path) -> None:
    """Nodes and nesting count as they will be once functions are inlined."""
    functions = {(each.domain, each.name, each.overload): each for each in proto.functions}
    known: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(nodes: Iterable[onnx.NodeProto], level: int) -> tuple[int, int]:
        """The number of nodes, and how many levels lie below."""
        count = depth = 0
        for node in nodes if level <= limits.NESTING else ():
            inner = [measure(graph.node, level + 1) for graph in subgraphs_of(node)]
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                if key not in known:
                    known[key] = measure(functions[key].node, level + 1)
                inner.append(known[key])
            count += 1 + sum(size for size, _ in inner)
            depth = max([depth, *(1 + below for _, below in inner)])
        if level + depth > limits.NESTING:
            raise ModelError(
                f"{path} nests subgraphs or functions more than {limits.NESTING} deep, which is "
                "Knapper's limit."
            )
        return count, depth

    limits.check_node_count(measure(proto.graph.node, 0)[0], path)


def check_tensor_sizes(model: ir.Model) -> None:
    """Of every tensor whose shape follows from the inputs', alone and together."""
    proto, weights = skeleton(model)
    for info in proto.graph.input:
        check_size(info.name, [size.dim_value for size in info.type.tensor_type.shape.dim])
    try:
        probe = from_skeleton(onnx.shape_inference.infer_shapes(proto), weights)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return  # later stages say what is wrong
    _complete_shapes(probe.graph)
    for node in probe.graph:
        for value in node.outputs:
            check_size(value.name, _known_sizes(value))
    _check_folding(probe.graph)
    _check_live_values(probe.graph)


def check_size(name: str | None, shape: Sequence[int]) -> None:
    if _count(shape) > limits.TENSOR_VALUES:
        raise ModelError(
            f"The tensor '{name}' is {shape_text(size or '?' for size in shape)}, and "
            f"Knapper's limit is {limits.TENSOR_VALUES:,} values. Check the input shape."
        )


def _known_sizes(value: ir.Value) -> list[int]:
    return [size if isinstance(size, int) else 0 for size in value.shape or ()]


def _count(shape: Sequence[int]) -> int:
    return math.prod(max(size, 1) for size in shape)


def _complete_shapes(graph: ir.Graph) -> None:
    """ONNX's inference stops at a shape that is computed. Only such small values are folded."""

    def is_open(node: ir.Node) -> bool:
        return any(value.name and values.static_shape(value) is None for value in node.outputs)

    def is_small(value: ir.Value) -> bool:
        shape = values.static_shape(value)
        return shape is not None and math.prod(shape) <= _SHAPE_VALUES

    if not any(map(is_open, graph)):
        return
    with suppress(Exception):  # later stages say what is wrong
        for node in graph:
            if is_open(node):
                infer_shapes(node, graph.opset_imports)
            sources = [] if node.op_type in _MEASURING else values.operands(node)
            if all(map(is_small, [*sources, *node.outputs])) and not values.subgraphs(node):
                results = computed(node, graph.opset_imports) or ()
                for value, data in zip(node.outputs, results, strict=False):
                    value.const_value = ir.tensor(data, name=value.name)


def _check_folding(graph: ir.Graph) -> None:
    """By shapes alone, since the original's run would already create all these constants."""
    room = FoldingRoom()
    fixed: set[ir.Value] = set()
    for node in graph.all_nodes():
        sources = [] if node.op_type in _MEASURING else values.operands(node)
        if all(each in fixed or each.is_initializer() for each in sources + values.captured(node)):
            fixed.update(node.outputs)
            if node.op_type not in _MEASURING:
                room.check(node)
                room.hold(node, node.outputs)


def _check_live_values(graph: ir.Graph) -> None:
    last_reader = {value: node for node in graph for value in values.operands(node)}
    live = {value: _count(_known_sizes(value)) for value in graph.inputs}
    total = sum(live.values())
    for node in graph:
        for value in node.outputs:
            live[value] = _count(_known_sizes(value))
            total += live[value]
        if total > limits.LIVE_VALUES:
            raise ModelError(
                f"At the layer '{node.name or node.outputs[0].name}' the model holds {total:,} "
                f"values at once, and Knapper's limit is {limits.LIVE_VALUES:,}. Check the input "
                "shape."
            )
        for value in (*values.operands(node), *node.outputs):
            if last_reader.get(value, node) is node and not value.is_graph_output():
                total -= live.pop(value, 0)
