"""Stores each constant in the type that its layer computes in."""

import numpy as np

from knapper.errors import ModelError
from knapper.layers import Layer, Program, Tensor
from knapper.layers.movement import Concat
from knapper.layers.reduction import Norm
from knapper.quantize.given import Given
from knapper.quantize.grid import Grid, grid_for, to_codes
from knapper.quantize.statistics import Range

_BIAS_LIMIT = 2**30  # leaves the other half of int32 to the products


def check_weights(program: Program) -> None:
    """Before anything is measured, since every value after such a layer would seem at fault."""
    for layer in program.layers:
        for tensor in layer.inputs[1:] if layer.has_weights else ():
            _check_finite(tensor, layer)


def store_constants(program: Program, given: Given, per_channel: bool) -> list[str]:
    """Returns notices about constants that don't fit."""
    overflowing = []
    for layer in program.layers:
        constants = [tensor for tensor in layer.inputs if tensor.data is not None]
        for tensor in () if layer.has_weights else constants:
            _check_finite(tensor, layer)
        if layer.has_weights and layer.dtype == "int8":
            _store_int8_weights(layer, given.grid_of(layer.inputs[1], layer), per_channel)
            continue
        for tensor in constants:
            if layer.has_weights and tensor is layer.inputs[2]:
                continue  # the bias stays with the float32 sums
            if layer.dtype == "int8" and not isinstance(layer, Norm):
                _store_int8(tensor, layer, given.grid_of(tensor, layer))
            elif not _store_float16(tensor):
                overflowing.append(layer.name)
    return [
        f"A constant of the layer '{name}' is beyond float16's 65504 and became infinite."
        for name in overflowing
    ]


def _check_finite(tensor: Tensor, layer: Layer) -> None:
    may_be_infinite = layer.dtype == "float16" and not layer.has_weights
    if np.isnan(tensor.values).any() if may_be_infinite else not np.isfinite(tensor.values).all():
        raise ModelError(
            f"The constant '{tensor.name}' of the layer '{layer.name}' works out to NaN or "
            "infinite values, which the NPU can't use. Check the model's weights and batch norms."
        )


def _store(tensor: Tensor, data: np.ndarray) -> None:
    tensor.data, tensor.dtype = data, data.dtype.name


def _store_float16(tensor: Tensor) -> bool:
    """Returns whether the values fit."""
    infinite = np.isinf(tensor.values).sum()
    with np.errstate(over="ignore"):
        _store(tensor, tensor.values.astype(np.float16))
    return bool(np.isinf(tensor.values).sum() == infinite)


def _store_int8(tensor: Tensor, layer: Layer, given: Grid | None) -> None:
    span = Range.of(tensor.values)
    tensor.scale, tensor.zero_point = grid_for(span.low, span.high)
    if given:
        tensor.scale, tensor.zero_point = given.scale, given.zero_point
    if isinstance(layer, Concat) or layer.shares_scale:
        tensor.scale, tensor.zero_point = layer.output.scale, layer.output.zero_point
    assert tensor.scale is not None and tensor.zero_point is not None
    _store(tensor, to_codes(tensor.values, tensor.scale, tensor.zero_point))


def _store_int8_weights(layer: Layer, given: Grid | None, per_channel: bool) -> None:
    x, weights, bias = layer.inputs
    assert x.scale is not None
    per_channel = per_channel or given is not None
    rows = weights.values.reshape(weights.shape[0] if per_channel else 1, -1)
    largest_bias = np.abs(bias.values).reshape(len(rows), -1).max(axis=1).astype(np.float64)
    # A channel of vanishing weights gets a coarser grid, or its bias would not fit the sum.
    least_scale = largest_bias / x.scale / _BIAS_LIMIT
    weights.scale, weights.zero_point = grid_for(
        rows.min(1, initial=0), rows.max(1, initial=0), least_scale
    )
    if given and (fits := given.scale >= least_scale).all():
        weights.scale, weights.zero_point = given.scale, given.zero_point
    elif given:
        weights.scale = np.where(fits, given.scale, weights.scale)
        weights.zero_point = np.where(fits, given.zero_point, weights.zero_point)
    _store(weights, to_codes(weights.values, weights.scale, weights.zero_point))
    _store(
        bias, np.rint(bias.values.astype(np.float64) / (x.scale * weights.scale)).astype(np.int32)
    )
