"""What a layer's weights are multiplied with, as [group, ..., a row of the weights]."""

import math

import numpy as np

from knapper.device.layers import Layer
from knapper.device.layers.convolution import Conv, ConvTranspose


def mean_patch(layer: Layer, values: np.ndarray) -> np.ndarray:
    """Over all the output's positions, for one real input."""
    if not isinstance(layer, Conv):
        return values.reshape(-1, values.shape[-1]).mean(axis=0, dtype=np.float64)[None]
    if _is_pointwise(layer):
        pixels = values.reshape(*values.shape[:2], -1)
        sums = (pixels @ np.ones(pixels.shape[2], values.dtype)).sum(axis=0, dtype=np.float64)
        return sums.reshape(layer.groups, -1) * layer.output.shape[1] / layer.output.size
    rows, columns = (_touched(layer, axis) for axis in (0, 1))
    sums = (rows @ values @ columns.T).sum(axis=0, dtype=np.float64)
    return sums.reshape(layer.groups, -1) * layer.output.shape[1] / layer.output.size


def mean_sums(weights: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """Per output channel, without the bias."""
    grouped = weights.reshape(len(patch), -1, patch.shape[1])
    return (grouped @ patch.astype(np.float32)[..., None]).ravel().astype(np.float64)


def _is_pointwise(layer: Conv) -> bool:
    same_size = layer.inputs[0].shape[2:] == layer.output.shape[2:]
    return same_size and {*layer.kernel, *layer.strides} == {1} and not any(layer.pads)


def _touched(layer: Conv, axis: int) -> np.ndarray:
    """For each tap, 1 at the input positions that it reads."""
    inner, outer = layer.inputs[0].shape[2 + axis], layer.output.shape[2 + axis]
    shifts = np.arange(layer.kernel[axis])[:, None] * layer.dilations[axis] - layer.pads[axis]
    positions, stride = np.arange(inner), layer.strides[axis]
    if isinstance(layer, ConvTranspose):
        results, exact = positions * stride + shifts, np.True_
    else:
        results, exact = (positions - shifts) // stride, (positions - shifts) % stride == 0
    return (exact & (results >= 0) & (results < outer)).astype(np.float32)


def some_patches(layer: Layer, stored: list[np.ndarray], count: int, seed: int = 0) -> np.ndarray:
    """About `count` of them from the samples' stored inputs, less the zero point."""
    generator = np.random.default_rng(seed)
    coding = layer.inputs[0].zero_point
    zero = np.float32(0 if coding is None else coding[0])
    positions = layer.output.size // layer.inputs[1].shape[0]
    each = min(math.ceil(count / len(stored)), positions)
    found = np.empty(
        (len(stored), each, math.prod(layer.inputs[1].shape[1:]) * getattr(layer, "groups", 1)),
        np.float32,
    )
    for patches, values in zip(found, stored, strict=True):
        picks = generator.choice(positions, each, replace=False)
        if isinstance(layer, Conv):
            patches[:] = _windows(layer, values, picks, zero)
        else:
            patches[:] = values.reshape(positions, -1)[picks] - zero
    return found.reshape(len(stored) * each, getattr(layer, "groups", 1), -1).swapaxes(0, 1)


def _windows(layer: Conv, values: np.ndarray, picks: np.ndarray, zero: np.float32) -> np.ndarray:
    batch, _, height, width = layer.output.shape
    sample, *corners = np.unravel_index(picks, (batch, height, width))
    if _is_pointwise(layer):
        return np.asarray(values.transpose(0, 2, 3, 1)[sample, corners[0], corners[1]] - zero)
    indices, inside = [], []
    for axis, corner in enumerate(corners):
        taps = np.arange(layer.kernel[axis]) * layer.dilations[axis] - layer.pads[axis]
        stride = layer.strides[axis]
        if isinstance(layer, ConvTranspose):
            wanted, rest = np.divmod(corner[:, None] - taps, stride)
        else:
            wanted, rest = corner[:, None] * stride + taps, np.zeros(1, int)
        indices.append(np.clip(wanted, 0, values.shape[2 + axis] - 1))
        inside.append((indices[-1] == wanted) & (rest == 0))
    pixels = values.transpose(0, 2, 3, 1)
    windows = pixels[sample[:, None, None], indices[0][:, :, None], indices[1][:, None, :]] - zero
    windows *= (inside[0][:, :, None] & inside[1][:, None, :])[..., None]
    return windows.transpose(0, 3, 1, 2).reshape(len(picks), -1)
