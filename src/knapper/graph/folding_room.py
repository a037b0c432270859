"""Keeps the constants that folding creates within their limit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from knapper.core import limits
from knapper.core.errors import ModelError
from knapper.graph import values

_MEMORY = "folding_room"
_VIEWS = frozenset({"Identity", "Reshape", "Unsqueeze", "Squeeze", "Flatten", "Transpose"})


@dataclass
class _Memory:
    """That of a constant and its views. They carry it, since a table would keep them alive."""

    room: "FoldingRoom"
    size: int = 0
    readers: int = 0


class FoldingRoom:
    """A folded constant takes room until its last reader is folded too. A stored one gives room."""

    def __init__(self) -> None:
        self._free = limits.FOLDED_BYTES

    def check(self, node: ir.Node) -> None:
        """Before the node is folded."""
        for value in values.operands(node):
            if self._memory_of(value) is None:
                value.meta[_MEMORY] = _Memory(self)
                self._free += limits.FOLDED_GROWTH * _bytes(value)
        if node.op_type not in _VIEWS and sum(map(_bytes, node.outputs)) > self._free:
            raise ModelError(
                f"At the layer '{node.name or node.outputs[0].name}', the constants that the model "
                f"computes pass Knapper's limit: {limits.FOLDED_BYTES / 2**20:g} MiB more than "
                f"{limits.FOLDED_GROWTH} times the weights that they come from. Check the input "
                "shape, or cut that part off with --output-tensor."
            )

    def hold(self, node: ir.Node, results: Iterable[ir.Value]) -> None:
        """After it, once its results have their readers."""
        sources = [self._memory_of(value) for value in values.operands(node)]
        for value in results:
            if (memory := sources[0] if node.op_type in _VIEWS else None) is None:
                memory = _Memory(self, _bytes(value))
                self._free -= memory.size
            memory.readers += len(value.uses()) + value.is_graph_output()
            value.meta[_MEMORY] = memory
        for memory in filter(None, sources):
            memory.readers -= 1
            if not memory.readers:
                self._free, memory.size = self._free + memory.size, 0

    def _memory_of(self, value: ir.Value) -> _Memory | None:
        memory = value.meta.get(_MEMORY)
        return memory if memory and memory.room is self else None


def _bytes(value: ir.Value) -> int:
    shape = values.static_shape(value)
    if shape is None or not isinstance(value.type, ir.TensorType):
        return 0
    return math.prod(shape) * value.type.dtype.numpy().itemsize
