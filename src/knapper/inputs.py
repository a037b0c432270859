"""What a model expects at one input."""

from dataclasses import dataclass

import numpy as np

PICTURE_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class InputSpec:
    name: str
    shape: tuple[int, ...]
    channel_axis: int | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False

    @property
    def picture_shape(self) -> tuple[int, int, int] | None:
        """Height, width and channels, if the input takes one picture."""
        rank, axis = len(self.shape), self.channel_axis
        if axis is None or rank < 3 or axis not in (rank - 3, rank - 1):
            return None
        if self.shape[axis] not in PICTURE_CHANNELS or any(n != 1 for n in self.shape[:-3]):
            return None
        height, width = self.shape[-3:-1] if axis == rank - 1 else self.shape[-2:]
        return height, width, self.shape[axis]

    @property
    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """Shaped to broadcast against the input."""
        trailing = 0 if self.channel_axis is None else len(self.shape) - 1 - self.channel_axis
        shape = (-1, *[1] * trailing)
        return np.array(self.mean, np.float32).reshape(shape), np.array(
            self.std, np.float32
        ).reshape(shape)

    def normalize(self, raw: np.ndarray) -> np.ndarray:
        mean, std = self.mean_and_std
        return ((raw.astype(np.float32, order="C") - mean) / std).reshape(raw.shape)
