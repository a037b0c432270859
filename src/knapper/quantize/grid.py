"""The int8 grid: real = (code - zero point) * scale."""

import numpy as np
from numpy.typing import ArrayLike

_SMALLEST_SCALE = 1e-12  # products and quotients of three scales stay normal in float32


def grid_for(
    low: ArrayLike, high: ArrayLike, least_scale: ArrayLike = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The scales and zero points that put `low` on -128 and `high` on 127. Zero lies between."""
    low, high = np.array(low, np.float64, ndmin=1), np.array(high, np.float64, ndmin=1)
    scale = np.maximum((high - low) / 255, least_scale)
    scale = np.where(scale > 0, np.maximum(scale, _SMALLEST_SCALE), 1 / 255).astype(np.float32)
    return scale, np.clip(np.rint(-128 - low / scale), -128, 127).astype(np.int64)


def to_codes(values: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    """There is one scale, or one per index of the first axis."""
    codes = values.reshape(len(scale), -1) / scale[:, None]
    np.rint(codes, out=codes)
    codes += zero_point[:, None].astype(codes.dtype)
    return np.clip(codes, -128, 127, out=codes).astype(np.int8).reshape(values.shape)
