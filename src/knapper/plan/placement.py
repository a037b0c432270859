"""Which layers a chip's NPU can't run, and why."""

from collections.abc import Iterator

from knapper.layers import Layer
from knapper.layers.convolution import Conv, ConvTranspose, MatMul
from knapper.layers.movement import Slice, Transpose
from knapper.layers.pooling import AvgPool, Pool
from knapper.layers.reduction import Softmax
from knapper.layers.resize import Resize
from knapper.targets import Target
from knapper.targets.refusal import Refusal
from knapper.targets.target import OperatorLimits, WindowLimits


def refusals(layer: Layer, target: Target) -> list[Refusal]:
    limits = target.limits.value
    found = list(_operator(layer, limits))
    if isinstance(layer, Conv):
        found += _convolution(layer, limits)
    elif isinstance(layer, Pool) and not layer.is_global:  # the compiler chains global pools itself
        found += _pool(layer, limits)
    elif isinstance(layer, Resize):
        found += _resize(layer, limits)
    return found


def _operator(layer: Layer, limits: OperatorLimits) -> Iterator[Refusal]:
    if layer.op in limits.missing_layers or (isinstance(layer, Softmax) and layer.log):
        yield Refusal("operator", layer.op, "it only on the CPU")
    if layer.activation and layer.activation.function in limits.missing_functions:
        yield Refusal("function", layer.activation.function, "it only on the CPU")
    if (
        layer.activation
        and layer.activation.function == "pow"
        and layer.activation.alpha not in limits.exponents
    ):
        yield Refusal("exponent", layer.activation.alpha, f"only {limits.exponents}")
    if isinstance(layer, Slice) and set(layer.steps) - {1}:
        yield Refusal("step", layer.steps, "only 1")
    if isinstance(layer, Transpose) and limits.transposes and layer.perm not in limits.transposes:
        yield Refusal("permutation", layer.perm, f"only {limits.transposes}")
    if isinstance(layer, MatMul) and layer.inputs[0].shape[-1] > limits.largest_matmul_depth:
        yield Refusal(
            "inner size", layer.inputs[0].shape[-1], f"up to {limits.largest_matmul_depth}"
        )


def _window(layer: Conv | Pool, limits: WindowLimits) -> Iterator[Refusal]:
    for subject, sizes, limit in (
        ("kernel", layer.kernel, limits.kernel),
        ("stride", layer.strides, limits.stride),
        ("padding", layer.pads, limits.pad),
        ("dilation", layer.dilations, limits.dilation),
    ):
        if max(sizes) > limit:
            yield Refusal(subject, max(sizes), f"up to {limit}")


def _convolution(layer: Conv, limits: OperatorLimits) -> Iterator[Refusal]:
    if not isinstance(layer, ConvTranspose):
        yield from _window(layer, limits.depthwise if layer.is_depthwise else limits.conv)
        return
    yield from _window(layer, limits.conv_transpose)
    if not set(layer.strides) <= set(limits.conv_transpose_strides):
        yield Refusal("stride", layer.strides, f"only {limits.conv_transpose_strides}")
    if layer.groups > 1 and not layer.is_depthwise:
        yield Refusal("number of groups", layer.groups, "one, or one per channel")


def _pool(layer: Pool, limits: OperatorLimits) -> Iterator[Refusal]:
    yield from _window(layer, limits.pool)
    if any(layer.overhang):
        yield Refusal("rounding", "ceil mode", "only floor")
    if isinstance(layer, AvgPool) and any(layer.pads) and not layer.count_pads:
        yield Refusal("average", "without the padding", "it only with the padding")


def _resize(layer: Resize, limits: OperatorLimits) -> Iterator[Refusal]:
    if layer.mode == "cubic":
        yield Refusal("mode", layer.mode, "nearest or linear")
    whole = all(
        factor.is_integer() and factor <= limits.largest_resize_factor for factor in layer.factors
    )
    if not whole and layer.inputs[0].shape[2:] != (1, 1):
        yield Refusal(
            "factor", layer.factors, f"whole factors up to {limits.largest_resize_factor}"
        )
