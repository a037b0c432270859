"""Which layers a chip's NPU can't run, and why."""

from collections.abc import Iterator

from knapper.device.layers import Layer, Program
from knapper.device.layers.convolution import Conv, ConvTranspose, MatMul
from knapper.device.layers.movement import Convert, Pad, Reshape, Slice, Transpose
from knapper.device.layers.pooling import AvgPool, Pool
from knapper.device.layers.recurrence import Recurrence
from knapper.device.layers.reduction import Softmax
from knapper.device.layers.resize import Resize
from knapper.device.plan.ports import entrances
from knapper.device.targets import Target
from knapper.device.targets.compiler import LONGEST_AXIS
from knapper.device.targets.refusal import Refusal
from knapper.device.targets.target import OperatorLimits, WindowLimits


def layers_on_host(program: Program, target: Target) -> set[Layer]:
    found = {layer for layer in program.layers if layer.is_host_side or refusals(layer, target)}
    if target.teflon and program.target == target.name:  # its back end has marked them
        found |= {layer for layer in program.layers if layer.device == "host"}
    return found - entrances(program).keys()


def refusals(layer: Layer, target: Target) -> list[Refusal]:
    limits = target.limits.value
    if target.teflon:
        known = layer.op in target.teflon.layers or isinstance(layer, Reshape)
        return [] if known else [Refusal("operator", layer.op, "none of this kind through Teflon")]
    found = list(_operator(layer, limits))
    if isinstance(layer, Conv):
        found += _convolution(layer, limits)
    elif isinstance(layer, Pool) and not layer.is_global:  # the compiler chains global pools itself
        found += _pool(layer, limits)
    elif isinstance(layer, Resize):
        found += limits.resize_refusals(
            layer.mode, layer.coordinates, layer.rounding, layer.factors, layer.inputs[0].shape[2:]
        )
    return found


def _operator(layer: Layer, limits: OperatorLimits) -> Iterator[Refusal]:
    if layer.op in limits.missing_layers or (isinstance(layer, Softmax) and layer.log):
        yield Refusal("operator", layer.op, "none of this kind on its NPU")
    if layer.activation and layer.activation.function in limits.missing_functions:
        yield Refusal("function", layer.activation.function, "none of this kind on its NPU")
    if (
        layer.activation
        and layer.activation.function == "pow"
        and layer.activation.alpha not in limits.exponents
    ):
        yield Refusal("exponent", layer.activation.alpha, f"only {limits.exponents}")
    rank = max(len(tensor.shape) for tensor in layer.inputs + layer.outputs)
    # A model's own inputs and outputs may have more axes; these two layers lead to and from them.
    if rank > limits.largest_rank and not isinstance(layer, Reshape | Convert):
        yield Refusal("number of axes", rank, f"up to {limits.largest_rank}")
    if isinstance(layer, Pad) and layer.mode not in limits.pad_modes:
        yield Refusal("mode", layer.mode, " or ".join(limits.pad_modes))
    if isinstance(layer, Slice) and set(layer.steps) - {1}:
        yield Refusal("step", layer.steps, "only 1")
    if isinstance(layer, Transpose) and limits.transposes and layer.perm not in limits.transposes:
        yield Refusal("permutation", layer.perm, f"only {limits.transposes}")
    if isinstance(layer, MatMul) and layer.inputs[0].shape[-1] > limits.largest_matmul_depth:
        yield Refusal(
            "inner size", layer.inputs[0].shape[-1], f"up to {limits.largest_matmul_depth}"
        )
    if isinstance(layer, Recurrence):
        longest = max(*layer.inputs[0].shape, layer.output.shape[-1])
        if longest > LONGEST_AXIS:
            yield Refusal("longest axis", longest, f"up to {LONGEST_AXIS}")


def _window(layer: Conv | Pool, limits: WindowLimits) -> Iterator[Refusal]:
    yield from limits.refusals(layer.kernel, layer.strides, layer.pads, layer.dilations)


def _convolution(layer: Conv, limits: OperatorLimits) -> Iterator[Refusal]:
    if not isinstance(layer, ConvTranspose):
        yield from _window(layer, limits.depthwise if layer.is_depthwise else limits.conv)
        return
    yield from limits.transposed_refusals(layer.kernel, layer.strides, layer.pads, layer.dilations)
    if layer.groups > 1 and not layer.is_depthwise:
        yield Refusal("number of groups", layer.groups, "one, or one per channel")


def _pool(layer: Pool, limits: OperatorLimits) -> Iterator[Refusal]:
    yield from _window(layer, limits.pool)
    if any(layer.overhang):
        yield Refusal("rounding", "ceil mode", "only floor")
    if isinstance(layer, AvgPool) and any(layer.pads) and not layer.count_pads:
        yield Refusal("average", "without the padding", "only one that counts the padding")
