"""The int8 grid: real = (code - zero point) * scale."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from knapper.layers.base import CODE_LIMITS, Tensor

_SMALLEST_SCALE = 1e-12  # products and quotients of three scales stay normal in float32


@dataclass(frozen=True, eq=False)
class Grid:
    """One scale and zero point, or one per channel."""

    scale: np.ndarray
    zero_point: np.ndarray

    @property
    def bounds(self) -> tuple[float, float]:
        """The real values of the first and last code."""
        low, high = (np.array([-128, 127]) - self.zero_point[0]).astype(np.float32) * self.scale[0]
        return float(low), float(high)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Grid)
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )

    def __hash__(self) -> int:
        return hash(self.scale.tobytes())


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


def weight_grid(weights: Tensor) -> tuple[np.ndarray, np.ndarray, int, int]:
    """The scale and zero point, against `data.reshape(channels, -1)`, and the codes' limits."""
    assert weights.scale is not None and weights.zero_point is not None
    channels, entries = weights.shape[0], len(weights.scale)
    scale, zero_point = (
        np.repeat(each, weights.size // entries).reshape(channels, -1)
        if entries > channels
        else each[:, None]
        for each in (weights.scale, weights.zero_point)
    )
    return scale, zero_point, *CODE_LIMITS[weights.dtype]
