"""An onnx-ir node, as the layers' readers see it."""

from typing import Any

import numpy as np
import onnx_ir as ir

from knapper.graph import values
from knapper.layers.base import MAX_RANK, AnyLayer, Tensor, Unsupported


def tensor_for(value: ir.Value, tensors: dict[ir.Value, Tensor]) -> Tensor:
    """Each use of a constant gets its own tensor, since each may be stored in another type."""
    shape = values.static_shape(value)
    if shape is None:
        raise Unsupported("a shape depends on the data")
    if value.dtype != ir.DataType.FLOAT:
        raise Unsupported(f"it works on {str(value.dtype).lower()}")
    if 0 in shape or len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor is empty or has over {MAX_RANK} axes")
    if (data := values.constant(value)) is not None:
        return Tensor.constant(values.name_of(value), data)
    return tensors.setdefault(value, Tensor(values.name_of(value), shape))


class NodeReader:
    def __init__(self, node: ir.Node, tensors: dict[ir.Value, Tensor]) -> None:
        self._node, self._tensors = node, tensors
        self.op_type = node.op_type
        self.name = node.name or ""
        used = [v for i, v in enumerate(node.outputs) if i == 0 or values.is_used(v)]
        self.outputs = [tensor_for(value, tensors) for value in used]

    @property
    def input_count(self) -> int:
        return len(self._node.inputs)

    def attribute(self, name: str, default: Any = None) -> Any:
        return values.attribute(self._node, name, default)

    def tensor(self, index: int) -> Tensor:
        return tensor_for(values.operand(self._node, index), self._tensors)

    def constant(self, index: int) -> np.ndarray:
        data = values.constant(values.operand(self._node, index))
        if data is None:
            raise Unsupported(f"its input {index} is not constant")
        return data

    def optional(self, index: int) -> np.ndarray | None:
        return None if values.optional_operand(self._node, index) is None else self.constant(index)

    def layer(self, kind: type[AnyLayer], *inputs: Tensor, **attributes: Any) -> AnyLayer:
        return kind(name=self.name, inputs=list(inputs), outputs=self.outputs, **attributes)
