"""Operations on NCHW maps that Darknet and Caffe share."""

from collections.abc import Sequence

import onnx_ir as ir

from knapper.errors import shape_text
from knapper.importers.foreign.emitter import Emitter, Unsupported


def enlarged(emit: Emitter, x: ir.Value, sizes: Sequence[int]) -> ir.Value:
    """By repeating cells."""
    return emit(
        "Resize",
        x,
        None,
        None,
        [*emit.shape(x)[:2], *sizes],
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def reorganized(
    emit: Emitter, x: ir.Value, stride: int, reverse: bool, *, scrambled: bool
) -> ir.Value:
    """Space to depth, or the reverse.

    YOLOv2's is scrambled: it reads its input as if that had another shape, and its weights were
    trained so.
    """
    batch, channels, height, width = shape = emit.shape(x)
    deep = (batch, channels * stride**2, height // stride, width // stride)
    wide = (batch, channels // stride**2, height * stride, width * stride)
    uneven_map, uneven_depth = height % stride or width % stride, channels % stride**2
    if (uneven_map and (scrambled or not reverse)) or (uneven_depth and (scrambled or reverse)):
        raise Unsupported(f"its stride of {stride} doesn't divide {shape_text(shape)}")
    if scrambled:
        x = emit.reshape(x, deep if reverse else wide)
    y = emit("DepthToSpace" if reverse else "SpaceToDepth", x, blocksize=stride)
    return emit.reshape(y, wide if reverse else deep)
