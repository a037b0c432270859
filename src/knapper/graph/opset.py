"""Brings a model to the opset that the rules and layers are written for."""

import onnx
import onnx.version_converter
import onnx_ir as ir

from knapper.errors import ModelError
from knapper.graph.legacy import Respelling
from knapper.graph.serialize import from_skeleton, skeleton

# Newer opsets add operators and types but change none that we read, so they stay as they are.
WORKING_OPSET = 22


def at_working_opset(model: ir.Model) -> ir.Model:
    """A copy that shares the weights."""
    proto, weights = skeleton(model)
    version = model.opset_imports.get("", WORKING_OPSET)
    if version < WORKING_OPSET:
        proto.ir_version = max(proto.ir_version, 10)
        respelling = Respelling(proto.graph, version)
        try:
            proto = onnx.version_converter.convert_version(proto, WORKING_OPSET)
        except (
            RuntimeError,
            onnx.version_converter.ConvertError,
            onnx.shape_inference.InferenceError,
        ) as failure:
            raise ModelError(
                f"The model can't be brought from opset {version} to {WORKING_OPSET}: {failure}"
            ) from None
        respelling.finish(proto.graph)
    del proto.graph.value_info[:]
    converted = from_skeleton(proto, weights)
    converted.opset_imports.setdefault("", WORKING_OPSET)
    for node in converted.graph:
        node.name = node.name or node.outputs[0].name
    return converted
