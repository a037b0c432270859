"""Bias correction: each channel gets the mean back that it has in float."""

from collections.abc import Iterable, Sequence

import numpy as np

from knapper.compiler.quantize.methods.channels import weight_axis
from knapper.compiler.quantize.methods.patches import mean_patch, mean_sums
from knapper.device.layers import Layer, Tensor
from knapper.device.quantization import weight_qparams
from knapper.runtime.simulation import real_values, stored_values

_FEW_POSITIONS = 16  # a mean over so many is as much chance as bias


def is_matched_after_activation(layer: Layer) -> bool:
    """The sums that a ReLU discards can have quite another error than those that it passes."""
    return layer.activation is not None and layer.activation.function == "clip"


def channel_means(layer: Layer, output: np.ndarray) -> np.ndarray:
    others = tuple(axis for axis in range(output.ndim) if axis != weight_axis(layer))
    return output.mean(others, dtype=np.float64)


def correct_bias(
    layer: Layer,
    inputs: Sequence[np.ndarray],
    outputs: Iterable[np.ndarray],
    wanted: np.ndarray,
) -> None:
    """`inputs` and `outputs` are the samples' stored values, and `wanted` the float means."""
    x, weights, bias = layer.inputs
    unit: np.ndarray | float = 1.0
    is_integer = bias.values.dtype.kind == "i"
    if is_integer:
        assert x.scale is not None and weights.scale is not None
        unit = x.scale.astype(np.float64) * weights.scale
    positions = len(inputs) * layer.output.size // weights.shape[0]
    if is_matched_after_activation(layer):
        means, moving = _clipped_means(layer, outputs, len(inputs))
    else:
        total = np.zeros_like(inputs[0], np.float32)
        for each in inputs:
            total += each
        patch = mean_patch(layer, real_values(total / len(inputs), x))
        means, moving = mean_sums(_real_weights(weights), patch) + bias.values * unit, np.ones(1)
    shift = (wanted - means) / (moving + _FEW_POSITIONS / positions)
    corrected = bias.values + np.nan_to_num(shift, posinf=0, neginf=0) / unit
    if is_integer:
        limit = np.iinfo(bias.values.dtype).max // 2
        corrected = np.where(np.abs(corrected) < limit, np.rint(corrected), bias.values)
    bias.data = corrected.astype(bias.values.dtype)


def _clipped_means(
    layer: Layer, outputs: Iterable[np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """And the share of each channel's values that a change of bias would move."""
    assert layer.activation
    y, bounds = layer.output, np.array([layer.activation.alpha, layer.activation.beta], np.float32)
    low, high = stored_values(bounds, y)
    total = moving = None
    for each in outputs:
        if total is None or moving is None:
            total, moving = np.zeros_like(each, np.float32), np.zeros_like(each, np.uint16)
        total += each
        moving += (each > low) & (each < high)
    assert total is not None and moving is not None
    return channel_means(layer, real_values(total / count, y)), channel_means(layer, moving) / count


def _real_weights(weights: Tensor) -> np.ndarray:
    values = weights.values.reshape(weights.shape[0], -1).astype(np.float32)
    if weights.scale is not None:
        scale, zero_point, _, _ = weight_qparams(weights)
        values -= zero_point
        values *= scale
    return values
