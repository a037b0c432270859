"""Paddle's operators in ONNX. Importing a family registers it."""

from knapper.importers.paddle.ops import (  # noqa: F401
    activations,
    arithmetic,
    boxes,
    control,
    convolutions,
    creation,
    indexing,
    movement,
    norms,
    quantized,
    recurrences,
    regions,
    resizing,
    suppression,
)
from knapper.importers.paddle.ops.base import OPERATORS, Scope

__all__ = ["OPERATORS", "Scope"]
