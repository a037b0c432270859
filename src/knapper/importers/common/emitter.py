"""Builds an ONNX graph in which each value has its shape at once, and constants are folded."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from knapper.core.errors import shape_text
from knapper.graph import values
from knapper.graph.builder import Constant, GraphBuilder
from knapper.graph.editing import Editor
from knapper.graph.folding import computed, infer_shapes
from knapper.graph.folding_room import FoldingRoom
from knapper.graph.opset import WORKING_OPSET

Operand = ir.Value | Constant | None

LARGEST_TENSOR = 2**31 - 1  # values


class Unsupported(Exception):
    """A layer's form is beyond its converter, or wrong. The message goes after the layer's name."""


class Emitter(GraphBuilder):
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        """No name that it makes up is among the `reserved`."""
        self.graph = ir.Graph([], [], nodes=[], opset_imports={"": WORKING_OPSET}, name="model")
        self.model = ir.Model(self.graph, ir_version=10)
        super().__init__(Editor(self.model))
        self.notices: list[str] = self.model.meta.setdefault("notices", [])  # for the user
        self._room = FoldingRoom()
        for name in set(reserved):
            self.editor.fresh_name(name)

    def _results_of(self, node: ir.Node) -> list[ir.Value]:
        infer_shapes(node, self.graph.opset_imports)
        for shape in filter(None, map(values.static_shape, node.outputs)):
            if min(shape) < 0 or math.prod(shape) > LARGEST_TENSOR:
                raise Unsupported(f"it would give a tensor of {shape_text(shape)}")
        # Later stages read the scales of quantized weights from these.
        if node.op_type != "DequantizeLinear" and (
            data := computed(node, self.graph.opset_imports, self._room)
        ):
            constants = [self.value(each) for each in data]
            self._room.hold(node, constants)
            return constants
        return list(node.outputs)

    def like(self, value: ir.Value, data: Any) -> ir.Value:
        """A constant of the same type."""
        return self.value(np.asarray(data, self.dtype(value)))

    @staticmethod
    def known(value: ir.Value | None) -> np.ndarray | None:
        return values.constant(value)

    @staticmethod
    def constant(value: ir.Value | None, what: str) -> np.ndarray:
        if (data := values.constant(value)) is None:
            raise Unsupported(
                f"its {what} must be constant, but is {'computed' if value else 'missing'}"
            )
        return data

    @staticmethod
    def shape(value: ir.Value) -> tuple[int, ...]:
        if (shape := values.static_shape(value)) is None:
            raise Unsupported("it needs a fixed shape, and that of its input depends on the data")
        return shape

    @staticmethod
    def rank(value: ir.Value) -> int:
        if value.shape is None:
            raise Unsupported("the number of its input's axes depends on the data")
        return len(value.shape)

    @staticmethod
    def dtype(value: ir.Value) -> np.dtype:
        return (value.dtype or ir.DataType.FLOAT).numpy()

    def cast(self, value: ir.Value, dtype: Any) -> ir.Value:
        wanted = ir.DataType.from_numpy(np.dtype(dtype))
        return value if value.dtype == wanted else self("Cast", value, to=int(wanted))

    def reshape(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        """As NumPy's: -1 is worked out, and 0 is an empty axis."""
        if values.static_shape(value) == tuple(shape):
            return value
        return self("Reshape", value, list(shape), allowzero=1 if 0 in shape else None)

    def transpose(self, value: ir.Value, *order: int) -> ir.Value:
        return self("Transpose", value, perm=order)

    def channels_first(self, value: ir.Value) -> ir.Value:
        """The rewrites remove these and their reverses."""
        rank = self.rank(value)
        return self.transpose(value, 0, rank - 1, *range(1, rank - 1))

    def channels_last(self, value: ir.Value) -> ir.Value:
        return self.transpose(value, 0, *range(2, self.rank(value)), 1)
