"""A model as a protobuf without its large weights, which are handed over apart.

That saves copies, and lifts protobuf's limit of 2 GB.
"""

import numpy as np
import onnx
import onnx_ir as ir

_LARGE_BYTES = 1024


def is_detachable(tensor: ir.TensorProtocol) -> bool:
    plain = tensor.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.INT8)
    return plain and tensor.nbytes > _LARGE_BYTES


def skeleton(model: ir.Model) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The large initializers are marked as external data, and returned by name."""
    detached = {
        value: tensor
        for value in model.graph.initializers.values()
        if (tensor := value.const_value) is not None and is_detachable(tensor)
    }
    try:
        for value, tensor in detached.items():
            value.const_value = ir.ExternalTensor(
                "detached",
                0,
                tensor.nbytes,
                tensor.dtype,
                shape=ir.Shape(tensor.shape.numpy()),
                name=value.name or "",
            )
        proto = ir.to_proto(model)
    finally:
        for value, tensor in detached.items():
            value.const_value = tensor
    return proto, {value.name or "": tensor.numpy() for value, tensor in detached.items()}


def from_skeleton(proto: onnx.ModelProto, weights: dict[str, np.ndarray]) -> ir.Model:
    model = ir.from_proto(proto)
    for name, value in model.graph.initializers.items():
        if name in weights:
            value.const_value = ir.Tensor(weights[name], name=name)
    return model
