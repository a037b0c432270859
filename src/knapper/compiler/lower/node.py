"""An onnx-ir node, as the layers' readers see it."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from knapper.device.layers.base import MAX_RANK, READERS, AnyLayer, Layer, Tensor, Unsupported
from knapper.graph import domains, values

_TAKE_INFINITY = ("add",)  # as an attention mask


def tensor_for(value: ir.Value, tensors: dict[ir.Value, Tensor]) -> Tensor:
    """Each use of a constant gets its own tensor, since each may be stored in another type."""
    shape = values.static_shape(value)
    if shape is None:
        raise Unsupported("a shape depends on the data")
    if value.dtype != ir.DataType.FLOAT:
        raise Unsupported(f"it works on {str(value.dtype).lower()}")
    if math.prod(shape) >= 2**31:
        raise Unsupported("a tensor has over 2**31 elements")
    if 0 in shape or len(shape) > MAX_RANK:
        raise Unsupported(f"a tensor is empty or has over {MAX_RANK} axes")
    if (data := values.constant(value)) is not None:
        return Tensor.constant(values.name_of(value), data)
    return tensors.setdefault(value, Tensor(values.name_of(value), shape))


def device_layers(node: ir.Node, tensors: dict[ir.Value, Tensor]) -> list[Layer]:
    if node.domain or node.op_type not in READERS:
        raise Unsupported("the NPU has no such operator")
    made = READERS[node.op_type](NodeReader(node, tensors))
    layers = [made] if isinstance(made, Layer) else list(made)
    if not all(
        np.isfinite(t.data).all()
        for each in layers
        if not each.has_weights
        for t in each.inputs
        if t.data is not None and each.op not in _TAKE_INFINITY
    ):
        raise Unsupported("a constant is NaN or infinite")
    return layers


def obstacle(node: ir.Node) -> str | None:
    """Why the node can't be a device layer."""
    if domains.is_split(node) or domains.is_join(node):
        return "it feeds a dynamic batch or length to the NPU in chunks"
    try:
        device_layers(node, {})
    except Unsupported as reason:
        return str(reason)
    return None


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

    def has_input(self, index: int) -> bool:
        return values.optional_operand(self._node, index) is not None

    def gives(self, index: int) -> bool:
        return any(map(values.is_used, self._node.outputs[index : index + 1]))

    def tensor(self, index: int) -> Tensor:
        return tensor_for(values.operand(self._node, index), self._tensors)

    def constant(self, index: int) -> np.ndarray:
        data = values.constant(values.operand(self._node, index))
        if data is None:
            raise Unsupported(f"its input {index} is not constant")
        return data

    def optional(self, index: int) -> np.ndarray | None:
        return self.constant(index) if self.has_input(index) else None

    def layer(self, kind: type[AnyLayer], *inputs: Tensor, **attributes: Any) -> AnyLayer:
        return kind(name=self.name, inputs=list(inputs), outputs=self.outputs, **attributes)
