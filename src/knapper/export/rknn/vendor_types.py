"""How the vendor's toolkit is asked for each quantized type."""

from typing import Any

from knapper.errors import VendorError
from knapper.layers import Program, Tensor


def check_types(program: Program) -> None:
    for tensor in (each for part in (program, *program.variants) for each in part.tensors()):
        if tensor.dtype == "int16" and tensor.is_quantized and _has_zero_point(tensor):
            raise VendorError(
                "The model is w16a16i, which RKNN-Toolkit2 documents but refuses: its int16 has "
                "no zero points. Convert with the type dfp16, or export to ONNX."
            )


def _has_zero_point(tensor: Tensor) -> bool:
    return tensor.zero_point is not None and bool(tensor.zero_point.any())


def vendor_quantization(piece: Program) -> dict[str, Any] | None:
    """The arguments for its `config`, or None if a QDQ graph that it reads can say it all."""
    types = {t.dtype for t in piece.tensors() if t.is_quantized and t.data is None}
    if "int16" in types:
        return {"quantized_dtype": "w8a8" if "int8" in types else "w16a16i_dfp"}
    weights = [
        layer.inputs[1]
        for layer in piece.layers
        if layer.has_weights and layer.dtype == "float16" and layer.inputs[1].is_quantized
    ]
    if not weights:
        return None
    method = "channel"
    if group_size := max(each.group_size or 0 for each in weights):
        method = f"group{group_size}"
    elif all(each.scale is not None and each.scale.size == 1 for each in weights):
        method = "layer"
    name = "w4a16" if weights[0].dtype == "int4" else "w8a16"
    return {"quantized_dtype": name, "quantized_method": method}
