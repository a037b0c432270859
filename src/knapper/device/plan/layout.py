"""Strides for each tensor, and which tensors are only another view of a buffer.

The runtime accepts any strides, so these choices decide speed and memory, never results.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from knapper.device.layers import Layer, Program, Tensor
from knapper.device.layers.base import Shape
from knapper.device.layers.movement import Concat, Reshape, Slice, Transpose


@dataclass(frozen=True)
class Placement:
    """In elements, inside the buffer that is made for the tensor `owner`."""

    owner: Tensor
    start: int
    strides: Shape


def lay_out(
    program: Program, preferred: Mapping[Tensor, int] | None = None
) -> dict[Tensor, Placement]:
    """`preferred` are the innermost axes of tensors for which no kernel has a wish."""
    wanted = {**(preferred or {}), **_wanted_dense_axes(program)}
    orders = _axis_orders(program, wanted)
    placements = _concatenated_in_place(program, orders, wanted)
    for port in program.inputs:
        if not port.tensor.on_host:
            placements.setdefault(port.tensor, _own_buffer(port.tensor, orders))
    for layer, output in _arena_results(program):
        source = layer.inputs[0]
        if output in placements:
            continue
        view = (
            _view(layer, placements[source])
            if source in placements and source.same_coding(output)
            else None
        )
        if view is None or not _is_dense(output, view.strides, wanted.get(output)):
            view = _own_buffer(output, orders)
        placements[output] = view
    return placements


def dense_strides(shape: Shape, order: Shape) -> Shape:
    """`order` lists the axes from outermost to innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """Strides that show the same elements in another shape, if there are any."""
    sources = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    result = []
    left, step = 1, 0  # what remains of the run of source axes that is being shared out
    for wanted in reversed(target):
        while left % wanted:
            size, stride = sources.pop()
            step = stride if left == 1 else step
            if stride != step * left:
                return None
            left *= size
        result.append(step)
        left, step = left // wanted, step * wanted
    return tuple(reversed(result))


def _writing_the_arena(program: Program) -> list[Layer]:
    return [layer for layer in program.layers if not layer.outputs[0].on_host]


def _arena_results(program: Program) -> list[tuple[Layer, Tensor]]:
    return [(layer, output) for layer in _writing_the_arena(program) for output in layer.outputs]


def _own_buffer(tensor: Tensor, orders: dict[Tensor, Shape]) -> Placement:
    return Placement(tensor, 0, dense_strides(tensor.shape, orders[tensor]))


def _is_dense(tensor: Tensor, strides: Shape, axis: int | None) -> bool:
    return axis is None or tensor.shape[axis] == 1 or strides[axis] == 1


def _view(layer: Layer, source: Placement) -> Placement | None:
    start, strides = source.start, None
    if isinstance(layer, Reshape):
        strides = reshaped_strides(layer.inputs[0].shape, source.strides, layer.output.shape)
    elif isinstance(layer, Transpose):
        strides = tuple(source.strides[axis] for axis in layer.perm)
    elif isinstance(layer, Slice):
        start += sum(
            index * stride for index, stride in zip(layer.starts, source.strides, strict=True)
        )
        strides = tuple(
            step * stride for step, stride in zip(layer.steps, source.strides, strict=True)
        )
    return None if strides is None else Placement(source.owner, start, strides)


def _wanted_dense_axes(program: Program) -> dict[Tensor, int]:
    """A producer's wish comes before its consumers'."""
    wanted: dict[Tensor, int] = {}
    for layer in program.layers:
        for tensor in layer.inputs + layer.outputs:
            if tensor.data is None and (axis := layer.dense_axis(tensor)) is not None:
                wanted.setdefault(tensor, axis)
    return wanted


def _axis_orders(program: Program, wanted: dict[Tensor, int]) -> dict[Tensor, Shape]:
    """Where no kernel has a wish, a tensor keeps the order of its source."""

    def ending_with(tensor: Tensor, last: int | None) -> Shape:
        return tuple(sorted(range(len(tensor.shape)), key=lambda axis: axis == last))

    orders = {}
    for port in program.inputs:
        picture_axis = port.spec.channel_axis if port.spec.picture_shape else None
        orders[port.tensor] = ending_with(port.tensor, wanted.get(port.tensor, picture_axis))
    for layer, output in _arena_results(program):
        orders[output] = ending_with(output, wanted.get(output))
        sources = [tensor for tensor in layer.inputs if tensor in orders and not tensor.on_host]
        if output in wanted or not sources:
            continue
        source = max(sources, key=lambda tensor: tensor.size)
        if view := _view(layer, _own_buffer(source, orders)):
            strides = view.strides
            orders[output] = tuple(
                sorted(
                    orders[output], key=lambda axis: (output.shape[axis] > 1, -abs(strides[axis]))
                )
            )
        elif len(source.shape) == len(output.shape) and not isinstance(layer, Reshape):
            orders[output] = orders[source]
    return orders


def _concatenated_in_place(
    program: Program, orders: dict[Tensor, Shape], wanted: dict[Tensor, int]
) -> dict[Tensor, Placement]:
    """Has the parts of a concatenation written straight into its buffer."""
    inputs = {port.tensor for port in program.inputs}
    placements: dict[Tensor, Placement] = {}
    for layer in reversed(_writing_the_arena(program)):
        if layer.output in placements and isinstance(layer, Reshape):
            whole, source = placements[layer.output], layer.inputs[0]
            strides = reshaped_strides(layer.output.shape, whole.strides, source.shape)
            candidates = (
                [] if strides is None else [(source, Placement(whole.owner, whole.start, strides))]
            )
        elif layer.output in placements and isinstance(layer, Transpose):
            whole = placements[layer.output]
            strides = tuple(step for _, step in sorted(zip(layer.perm, whole.strides, strict=True)))
            candidates = [(layer.inputs[0], Placement(whole.owner, whole.start, strides))]
        elif isinstance(layer, Concat):
            whole = placements.setdefault(layer.output, _own_buffer(layer.output, orders))
            candidates, start = [], whole.start
            for part in layer.inputs:
                candidates.append((part, Placement(whole.owner, start, whole.strides)))
                start += part.shape[layer.axis] * whole.strides[layer.axis]
        else:
            continue
        for tensor, place in candidates:
            free = tensor.data is None and tensor not in inputs and tensor not in placements
            if (
                free
                and tensor.same_coding(layer.output)
                and _is_dense(tensor, place.strides, wanted.get(tensor))
            ):
                placements[tensor] = place
    return placements
