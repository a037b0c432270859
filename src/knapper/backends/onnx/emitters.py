"""Each device layer as ONNX nodes."""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from knapper.backends.onnx.activations import emit_activation, qparams_of_sums
from knapper.backends.onnx.averages import LARGEST_WINDOW, as_convolutions
from knapper.backends.onnx.conversions import emit_conversion
from knapper.backends.onnx.recurrences import emit_recurrence
from knapper.backends.onnx.reductions import emit_norm, emit_reduce, emit_softmax
from knapper.backends.onnx.writer import Writer
from knapper.device.layers import Activation, Layer, Output, Tensor
from knapper.device.layers.arithmetic import Activate, Add, Binary, Sub
from knapper.device.layers.base import CODE_LIMITS
from knapper.device.layers.convolution import Conv, ConvTranspose, Linear, MatMul
from knapper.device.layers.movement import (
    Concat,
    Convert,
    Expand,
    Gather,
    Pad,
    Reshape,
    Slice,
    Transpose,
)
from knapper.device.layers.pooling import AvgPool, Pool
from knapper.device.layers.recurrence import Recurrence
from knapper.device.layers.reduction import Norm, Reduce, Softmax
from knapper.device.layers.resize import Resize
from knapper.device.targets import find_target
from knapper.device.targets.compiler import LONGEST_AXIS

_NEGLIGIBLE_STEP = 1 / 1024


def emit_layer(layer: Layer, writer: Writer) -> str:
    """Returns the layer's result, before its own rounding."""
    value, activation = _operation(layer, writer), layer.activation
    if activation and layer.output.is_quantized:
        if activation.function == "clip" and not isinstance(layer, Activate):
            writer.inner_values.append((layer.output, value))
        elif layer.has_weights and (layer.dtype == "int8" or not writer.quantized):
            # Without a pair right after it, the vendor silently runs the convolution in float16.
            scale, zero_point = qparams_of_sums(activation, layer.output)
            value = writer.rounded(value, replace(layer.output, scale=scale, zero_point=zero_point))
    if activation and not _conversion_clips(layer, activation, writer):
        value = emit_activation(activation, value, writer)
    if isinstance(layer, Linear):
        return _rows_again(layer, value, writer)
    return value


def has_alternate_form(layer: Layer) -> bool:
    kinds = Linear | MatMul | Softmax | AvgPool | Convert | Concat
    return not layer.is_host_side and isinstance(layer, kinds)


def _conversion_clips(layer: Layer, activation: Activation, writer: Writer) -> bool:
    """Whether the int8 range after a float16 layer does the work of its Relu or Clip.

    As a node, that would become an int8 layer of its own in the vendor's compiler.
    """

    def within_bounds(user: Layer | Output) -> bool:
        if (
            not isinstance(user, Convert)
            or (y := user.output).scale is None
            or y.zero_point is None
        ):
            return False
        bounds = np.array([activation.alpha, activation.beta]) / y.scale + y.zero_point
        low, high = CODE_LIMITS[y.dtype]
        return bool(bounds[0] < low + 0.5 and bounds[1] > high - 0.5)

    clips = writer.quantized and layer.has_weights and activation.function == "clip"
    return clips and all(map(within_bounds, writer.consumers[layer.output]))


@singledispatch
def _operation(layer: Layer, writer: Writer) -> str:
    raise AssertionError(f"{layer.op} has no ONNX emitter")


def _bias(layer: Layer, writer: Writer) -> str:
    x, weights, bias = layer.inputs
    if x.scale is None or weights.scale is None:
        return writer.read(bias)
    scale = x.scale * weights.scale
    return writer.read_constant(bias.values, scale, np.zeros_like(scale, np.int64))


@_operation.register
def _conv(layer: Conv, writer: Writer) -> str:
    return writer.node(
        "Conv",
        *map(writer.read, layer.inputs[:2]),
        _bias(layer, writer),
        kernel_shape=layer.kernel,
        strides=layer.strides,
        dilations=layer.dilations,
        pads=layer.pads,
        group=layer.groups,
    )


@_operation.register
def _conv_transpose(layer: ConvTranspose, writer: Writer) -> str:
    x, weights, _ = layer.inputs
    by_group = weights.values.reshape(layer.groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    data = by_group.reshape(-1, *by_group.shape[2:])
    has_axis = layer.groups == 1 or layer.is_depthwise
    if weights.dtype != "int4" and (has_axis or weights.scale is None or weights.scale.size == 1):
        filters = writer.read_constant(
            data, weights.scale, weights.zero_point, axis=int(layer.groups == 1)
        )
    else:  # ONNX's layout has no axis of output channels to put the scales on
        split = writer.node("Reshape", writer.read(weights), (layer.groups, -1, *weights.shape[1:]))
        filters = writer.node(
            "Reshape", writer.node("Transpose", split, perm=(0, 2, 1, 3, 4)), data.shape
        )
    return writer.node(
        "ConvTranspose",
        writer.read(x),
        filters,
        _bias(layer, writer),
        kernel_shape=layer.kernel,
        strides=layer.strides,
        dilations=layer.dilations,
        group=layer.groups,
        pads=[max(pad, 0) for pad in layer.pads],
        output_padding=[max(-pad, 0) for pad in layer.pads[2:]],
    )


@_operation.register
def _linear(layer: Linear, writer: Writer) -> str:
    x, weights, _ = layer.inputs
    if _is_gemm(layer, writer):
        rows = writer.read(x)
        rows = rows if len(x.shape) == 2 else writer.moved(rows, x, shape=(-1, x.shape[-1]))
        return writer.node("Gemm", rows, writer.read(weights), _bias(layer, writer), transB=1)
    rows = writer.moved(writer.read(x), x, shape=(1, 1, -1, x.shape[-1]))
    pixels = writer.moved(rows, x, order=(0, 3, 1, 2))
    shape = (*weights.shape, 1, 1)
    filters = writer.read(replace(weights, shape=shape, data=weights.values.reshape(shape)))
    return writer.node("Conv", pixels, filters, _bias(layer, writer), kernel_shape=(1, 1))


def _is_gemm(layer: Linear, writer: Writer) -> bool:
    """The vendor takes int8 weights and a bias together only in Gemm and Conv."""
    shape = layer.output.shape
    # Its float16 Gemm before a quantization node becomes int8, and then lacks int8 weights.
    plain = len(shape) == 2 and (layer.dtype == "int8" or not writer.has_int8)
    return (plain or shape[-1] > LONGEST_AXIS) != writer.uses_alternate_form(layer)


def _rows_again(layer: Linear, value: str, writer: Writer) -> str:
    y, is_gemm = layer.output, _is_gemm(layer, writer)
    if is_gemm and len(y.shape) == 2:
        return value
    rows = writer.moved(writer.rounded(value, y), y, order=() if is_gemm else (0, 2, 3, 1))
    return writer.node("Reshape", rows, y.shape)


@_operation.register
def _matmul(layer: MatMul, writer: Writer) -> str:
    left, right = layer.inputs
    value, limits = writer.read(right), find_target(writer.program.target).limits.value
    overflows = right.data is None and limits.overflows_transposing(*right.shape[-2:])
    if overflows != writer.uses_alternate_form(layer):
        # This detour keeps apart two transposes that the NPU has, but not their sum.
        wider = writer.node("Pad", value, [0] * (2 * len(right.shape) - 1) + [16])
        value = writer.node("Slice", writer.rounded(wider, right), [0], right.shape[-1:], [-1])
        value = writer.rounded(value, right)
    return writer.node("MatMul", writer.read(left), value)


@_operation.register
def _binary(layer: Binary, writer: Writer) -> str:
    if isinstance(layer, Sub) and _vanishes(layer.inputs[0], layer):
        # Such a constant overflows a register in the vendor's compiler.
        return writer.node("Mul", writer.read(layer.inputs[1]), -1.0)
    if isinstance(layer, Add | Sub):
        for x, term in (layer.inputs, layer.inputs[::-1]):
            if _vanishes(term, layer):
                return writer.read(x)
    return writer.node(type(layer).__name__, *map(writer.read, layer.inputs))


def _vanishes(term: Tensor, layer: Binary) -> bool:
    """Whether a constant of an int8 sum is far below one step, and broadens nothing."""
    step = layer.output.scale
    if term.data is None or term.scale is None or term.zero_point is None or step is None:
        return False
    largest = np.abs(term.data.astype(int) - term.zero_point).max() * term.scale.item()
    others = [each.shape for each in layer.inputs if each is not term]
    return largest < step.item() * _NEGLIGIBLE_STEP and others == [layer.output.shape]


@_operation.register
def _activate(layer: Activate, writer: Writer) -> str:
    return writer.read(layer.inputs[0])


_operation.register(Convert, emit_conversion)


@_operation.register
def _pool(layer: Pool, writer: Writer) -> str:
    if (
        isinstance(layer, AvgPool)
        and not writer.uses_alternate_form(layer)
        and (summed := as_convolutions(layer, writer))
    ):
        return summed
    if layer.is_global and layer.dtype == "int8" and not isinstance(layer, AvgPool):
        return _global_maximum(layer, writer)
    x, kind = writer.read(layer.inputs[0]), "Average" if isinstance(layer, AvgPool) else "Max"
    if layer.is_global:
        return writer.node(f"Global{kind}Pool", x)
    counting = (
        {"count_include_pad": int(layer.count_pads or not any(layer.pads))}
        if isinstance(layer, AvgPool)
        else {}
    )
    return writer.node(
        f"{kind}Pool",
        x,
        kernel_shape=layer.kernel,
        strides=layer.strides,
        dilations=layer.dilations,
        pads=layer.pads,
        ceil_mode=int(any(layer.overhang)),
        **counting,
    )


def _global_maximum(layer: Pool, writer: Writer) -> str:
    """In stages: the vendor does that itself only in float16, and else overflows a register."""
    x = layer.inputs[0]
    value, size = writer.read(x), layer.kernel
    while max(size) > LARGEST_WINDOW:
        window = tuple(min(side, LARGEST_WINDOW) for side in size)
        pads = (0, 0, *(-side % step for side, step in zip(size, window, strict=True)))
        value = writer.node("MaxPool", value, kernel_shape=window, strides=window, pads=pads)
        value = writer.rounded(value, x)
        size = tuple(-(-side // step) for side, step in zip(size, window, strict=True))
    return writer.node("MaxPool", value, kernel_shape=size)


@_operation.register
def _resize(layer: Resize, writer: Writer) -> str:
    x, shape = layer.inputs[0], layer.output.shape
    coordinates, rounding = layer.coordinates, layer.rounding
    if layer.mode == "nearest" and _repeats_pixels(layer):
        coordinates, rounding = "asymmetric", "floor"
    elif coordinates == "tf_half_pixel_for_nn":  # which opset 13 dropped
        return _resize_by_tables(layer, writer)
    factors = np.array([1, 1, *layer.factors], np.float32)
    by_factors = np.array_equal(np.floor(factors * np.array(x.shape, np.float32)), shape)
    return writer.node(
        "Resize",
        writer.read(x),
        "",
        *((factors,) if by_factors else ("", shape)),
        mode=layer.mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode=rounding,
        cubic_coeff_a=layer.cubic_a,
        exclude_outside=int(layer.exclude_outside),
    )


def _repeats_pixels(layer: Resize) -> bool:
    return all(
        factor.is_integer() and np.array_equal(sources, np.arange(len(sources)) // factor)
        for factor, sources in zip(
            layer.factors, (layer.row_sources, layer.col_sources), strict=True
        )
    )


def _resize_by_tables(layer: Resize, writer: Writer) -> str:
    value = writer.read(layer.inputs[0])
    tables = (layer.row_sources, layer.row_weights), (layer.col_sources, layer.col_weights)
    for axis, (sources, weights) in enumerate(tables, 2):
        taps = len(sources) // layer.output.shape[axis]
        terms = [writer.node("Gather", value, sources[i::taps], axis=axis) for i in range(taps)]
        shares = np.array(weights, np.float32).reshape(-1, *[1] * (3 - axis))
        value = terms[0] if taps == 1 else writer.node("Mul", terms[0], shares[::taps])
        for i in range(1, taps):
            value = writer.node("Add", value, writer.node("Mul", terms[i], shares[i::taps]))
    return value


@_operation.register(Reshape)
@_operation.register(Expand)
def _to_shape(layer: Layer, writer: Writer) -> str:
    x, y = layer.inputs[0], layer.output
    if x.shape == y.shape and any(isinstance(user, Output) for user in writer.consumers[y]):
        return writer.copied(writer.read(x))
    return writer.node(type(layer).__name__, writer.read(layer.inputs[0]), layer.output.shape)


@_operation.register
def _transpose(layer: Transpose, writer: Writer) -> str:
    return writer.node("Transpose", writer.read(layer.inputs[0]), perm=layer.perm or None)


@_operation.register
def _concat(layer: Concat, writer: Writer) -> str:
    parts, y = list(map(writer.read, layer.inputs)), layer.output
    if writer.uses_alternate_form(layer):
        parts = [writer.rounded(writer.node("Mul", part, 1.0), y) for part in parts]
    return writer.node("Concat", *parts, axis=layer.axis)


@_operation.register
def _slice(layer: Slice, writer: Writer) -> str:
    x = layer.inputs[0]
    cuts: list[tuple[int, int, int, int]] = []
    for axis, (start, step, length) in enumerate(
        zip(layer.starts, layer.steps, layer.output.shape, strict=True)
    ):
        if (length, step) != (x.shape[axis], 1) or (axis == len(x.shape) - 1 and not cuts):
            end = min(start + step * length, x.shape[axis])
            cuts.append((start, end if end >= 0 else -x.shape[axis] - 1, axis, step))
    return writer.node("Slice", writer.read(x), *zip(*cuts, strict=True))


@_operation.register
def _gather(layer: Gather, writer: Writer) -> str:
    return writer.node("Gather", writer.read(layer.inputs[0]), layer.indices, axis=layer.axis)


@_operation.register
def _pad(layer: Pad, writer: Writer) -> str:
    return writer.node(
        "Pad", writer.read(layer.inputs[0]), layer.pads, layer.value, mode=layer.mode
    )


_operation.register(Recurrence, emit_recurrence)
_operation.register(Softmax, emit_softmax)
_operation.register(Norm, emit_norm)
_operation.register(Reduce, emit_reduce)
