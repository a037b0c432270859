"""Stores each constant in the type that its layer computes in."""

import numpy as np

from knapper.compiler.quantize.given import Given
from knapper.compiler.quantize.precision import Precision
from knapper.compiler.quantize.statistics import Range
from knapper.core.errors import ModelError
from knapper.device.layers import Layer, Program, Tensor
from knapper.device.layers.groups import group_length, per_run
from knapper.device.layers.movement import Concat
from knapper.device.layers.recurrence import Recurrence
from knapper.device.layers.reduction import Norm
from knapper.device.quantization import (
    INT8,
    SYMMETRIC_INT8,
    Coding,
    QuantParams,
    qparams_for,
    to_codes,
)
from knapper.device.targets.compiler import SYMMETRIC_OPERANDS

_BIAS = "int32", 2**30  # its type and limit, which leaves the other half to the products
_WIDE_BIAS = "int64", 2**46


def check_weights(program: Program) -> None:
    """Before anything is measured, since every value after such a layer would seem at fault."""
    for layer in program.layers:
        for tensor in layer.inputs[1:] if layer.has_weights else ():
            _check_finite(tensor, layer)


def store_constants(
    program: Program, given: Given, precision: Precision, per_channel: bool
) -> list[str]:
    """Returns notices about constants that don't fit."""
    overflowing, requantized = [], []
    for layer in program.layers:
        constants = [tensor for tensor in layer.inputs if tensor.data is not None]
        for tensor in () if layer.has_weights else constants:
            _check_finite(tensor, layer)
        if layer.has_weights and (scheme := precision.weight_scheme(layer)):
            weights, coding = layer.inputs[1], scheme.weights
            qparams = given.qparams_of(weights, layer) if scheme.activations else None
            if qparams and not (
                coding.keeps_given_qparams or _is_symmetric(qparams, coding, weights)
            ):
                qparams = None
            if qparams and not scheme.per_channel and qparams.scale.size > 1:
                qparams = None
                requantized.append(layer.name)
            if precision.group_size and coding.dtype == "int4":
                _store_in_groups(weights, coding, precision.group_size)
            else:
                _store_weights(layer, coding, qparams, per_channel and scheme.per_channel)
            continue
        for tensor in constants:
            if layer.has_weights and tensor is layer.inputs[2]:
                continue  # the bias stays with the float32 sums
            if layer.outputs[0].is_quantized and not isinstance(layer, Norm | Recurrence):
                coding = precision.coding_of(layer.outputs[0])
                if coding == INT8 and layer.op in SYMMETRIC_OPERANDS:
                    coding = coding if given.qparams_of(tensor, layer) else SYMMETRIC_INT8
                _store_operand(tensor, layer, coding, given.qparams_of(tensor, layer))
            elif not _store_float16(tensor):
                overflowing.append(layer.name)
    notices = [
        f"The model's weights have a scale per channel, and {precision.quantized_type} has one per "
        f"layer. So those of {len(requantized)} layer(s) were rounded again, from '{name}' on. The "
        "float model would convert more accurately."
        for name in requantized[:1]
    ]
    return notices + [
        f"A constant of the layer '{name}' is beyond float16's 65504 and became infinite."
        for name in overflowing
    ]


def _is_symmetric(qparams: QuantParams, coding: Coding, weights: Tensor) -> bool:
    if coding != SYMMETRIC_INT8 or qparams.zero_point.any():
        return False
    return bool(to_codes(weights.values, qparams.scale, qparams.zero_point).min() > -128)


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


def _store_codes(tensor: Tensor, dtype: str) -> None:
    assert tensor.scale is not None and tensor.zero_point is not None
    tensor.data = to_codes(tensor.values, tensor.scale, tensor.zero_point, dtype)
    tensor.dtype = dtype


def _store_operand(tensor: Tensor, layer: Layer, coding: Coding, given: QuantParams | None) -> None:
    span = Range.of(tensor.values)
    tensor.scale, tensor.zero_point = qparams_for(span.low, span.high, coding=coding)
    if given and coding.keeps_given_qparams:
        tensor.scale, tensor.zero_point = given.in_type(coding.dtype)
    if isinstance(layer, Concat) or layer.shares_scale:
        tensor.scale, tensor.zero_point = layer.output.scale, layer.output.zero_point
    _store_codes(tensor, coding.dtype)


def _store_in_groups(weights: Tensor, coding: Coding, group_size: int) -> None:
    weights.group_size = group_size
    rows = np.abs(weights.values).reshape(weights.shape[0], -1)
    starts = np.arange(0, rows.shape[1], group_length(weights))
    largest = per_run(np.maximum.reduceat(rows, starts, axis=1), weights)
    weights.scale, weights.zero_point = qparams_for(-largest, largest, coding=coding)
    _store_codes(weights, coding.dtype)


def _store_weights(
    layer: Layer, coding: Coding, given: QuantParams | None, per_channel: bool
) -> None:
    x, weights, bias = layer.inputs
    rows = weights.values.reshape(weights.shape[0] if per_channel or given else 1, -1)
    bias_type, bias_limit = _WIDE_BIAS if x.dtype == "int16" else _BIAS
    least_scale = np.zeros(1)
    if x.scale is not None:
        # A channel of vanishing weights gets a coarser scale, or its bias would not fit the sum.
        largest_bias = np.abs(bias.values).reshape(len(rows), -1).max(axis=1).astype(np.float64)
        least_scale = largest_bias / x.scale / bias_limit
    weights.scale, weights.zero_point = qparams_for(
        rows.min(1, initial=0), rows.max(1, initial=0), least_scale, coding
    )
    if given:
        scale, zero_point = given.in_type(coding.dtype)
        if (fits := scale >= least_scale).all():
            weights.scale, weights.zero_point = scale, zero_point
        else:
            weights.scale = np.where(fits, scale, weights.scale)
            weights.zero_point = np.where(fits, zero_point, weights.zero_point)
    _store_codes(weights, coding.dtype)
    if x.scale is not None:
        steps = bias.values.astype(np.float64) / (x.scale * weights.scale)
        _store(bias, np.rint(steps).astype(bias_type))
