"""Each device layer as TFLite operators."""

from dataclasses import replace
from functools import singledispatch

import numpy as np

from knapper.backends.tflite import convolutions
from knapper.backends.tflite.activations import activated, probability_qparams, with_activation
from knapper.backends.tflite.graph import (
    FLOAT,
    NHWC,
    Graph,
    QuantParams,
    Slot,
    Value,
    permuted,
    plain_order,
)
from knapper.backends.tflite.recurrences import emit_recurrence
from knapper.device.layers import Layer
from knapper.device.layers.arithmetic import Activate, Binary
from knapper.device.layers.base import Shape
from knapper.device.layers.convolution import MatMul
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
from knapper.device.layers.reduction import Norm, Reduce, Softmax
from knapper.device.layers.resize import Resize, source_positions

_BINARY = {"max": "MAXIMUM", "min": "MINIMUM"}
_REDUCERS = {"sum": "SUM", "mean": "MEAN", "max": "REDUCE_MAX", "min": "REDUCE_MIN", "l2": "SUM"}


@singledispatch
def emit_layer(layer: Layer, graph: Graph) -> Value:
    raise AssertionError(f"{layer.op} has no TFLite emitter")


for _emitter in (
    convolutions.emit_conv,
    convolutions.emit_conv_transpose,
    convolutions.emit_linear,
    convolutions.emit_max_pool,
    convolutions.emit_avg_pool,
    emit_recurrence,
):
    emit_layer.register(_emitter)


def _operands(layer: Layer, graph: Graph) -> tuple[list[Slot], Shape]:
    """All in the order that the first computed one of full rank has."""
    values, rank = list(map(graph.value_of, layer.inputs)), len(layer.output.shape)
    orders = (each.order for each in values if len(each.order) == rank and each.slot.data is None)
    order = next(orders, plain_order(rank))
    return [graph.arranged(value, order) for value in values], order


def _result(layer: Layer, graph: Graph, slot: Slot, order: Shape) -> Value:
    return Value(
        graph.with_qparams(slot, graph.qparams_of(layer.output)), layer.output.shape, order
    )


@emit_layer.register
def _binary(layer: Binary, graph: Graph) -> Value:
    operands, order = _operands(layer, graph)
    kind, shape = _BINARY.get(layer.op, layer.op.upper()), permuted(layer.output.shape, order)

    def emit(qparams: QuantParams, activation: str) -> Slot:
        if kind in ("ADD", "SUB", "MUL"):
            return graph.emit(kind, *operands, shape=shape, qparams=qparams, activation=activation)
        if kind == "PRELU":
            result = graph.emit(kind, *operands, shape=shape, qparams=qparams)
        else:
            common = FLOAT if kind == "DIV" else qparams
            result = graph.emit(
                kind, *(graph.with_qparams(x, common) for x in operands), shape=shape
            )
        if layer.activation and activation != "NONE":
            return activated(graph, result, layer.activation, qparams)
        return graph.with_qparams(result, qparams)

    return Value(
        with_activation(graph, layer.activation, layer.output, emit), layer.output.shape, order
    )


@emit_layer.register
def _activate(layer: Activate, graph: Graph) -> Value:
    assert layer.activation
    (x,), order = _operands(layer, graph)
    result = activated(graph, x, layer.activation, graph.qparams_of(layer.output))
    return Value(result, layer.output.shape, order)


@emit_layer.register
def _convert(layer: Convert, graph: Graph) -> Value:
    value = graph.value_of(layer.inputs[0])
    return _result(layer, graph, value.slot, value.order)


@emit_layer.register
def _reshape(layer: Reshape, graph: Graph) -> Value:
    rows = convolutions.in_rows(graph, graph.value_of(layer.inputs[0]))
    return _result(layer, graph, rows, plain_order(len(layer.output.shape)))


@emit_layer.register
def _transpose(layer: Transpose, graph: Graph) -> Value:
    value = graph.value_of(layer.inputs[0])
    return _result(layer, graph, value.slot, tuple(map(layer.perm.index, value.order)))


@emit_layer.register
def _concat(layer: Concat, graph: Graph) -> Value:
    parts, order = _operands(layer, graph)
    parts = [graph.with_qparams(part, graph.qparams_of(layer.output)) for part in parts]
    shape, axis = permuted(layer.output.shape, order), order.index(layer.axis)
    return _result(layer, graph, graph.emit("CONCATENATION", *parts, shape=shape, axis=axis), order)


@emit_layer.register
def _slice(layer: Slice, graph: Graph) -> Value:
    (x,), order = _operands(layer, graph)
    starts, steps, shape = (
        permuted(each, order) for each in (layer.starts, layer.steps, layer.output.shape)
    )
    if min(steps) > 0 and len(shape) <= 5:
        return _result(layer, graph, graph.sliced(x, starts, steps, shape), order)
    for axis, size in enumerate(shape):
        x = graph.gathered(x, axis, starts[axis] + steps[axis] * np.arange(size))
    return _result(layer, graph, x, order)


@emit_layer.register
def _gather(layer: Gather, graph: Graph) -> Value:
    (x,), order = _operands(layer, graph)
    return _result(layer, graph, graph.gathered(x, order.index(layer.axis), layer.indices), order)


@emit_layer.register
def _expand(layer: Expand, graph: Graph) -> Value:
    (x,), order = _operands(layer, graph)
    for axis, size in enumerate(permuted(layer.output.shape, order)):
        x = graph.gathered(x, axis, np.arange(size) % x.shape[axis])
    return _result(layer, graph, x, order)


@emit_layer.register
def _pad(layer: Pad, graph: Graph) -> Value:
    (x,), order = _operands(layer, graph)
    pads = [(layer.pads[axis], layer.pads[len(order) + axis]) for axis in order]
    x = graph.with_qparams(x, graph.qparams_of(layer.output))
    if layer.mode == "constant":
        return _result(layer, graph, graph.padded(x, pads, layer.value), order)
    for axis, pair in enumerate(pads):
        x = graph.gathered(x, axis, np.pad(np.arange(x.shape[axis]), pair, layer.mode))  # type: ignore[call-overload]
    return _result(layer, graph, x, order)


@emit_layer.register
def _resize(layer: Resize, graph: Graph) -> Value:
    x, shape = (
        graph.arranged(graph.value_of(layer.inputs[0]), NHWC),
        permuted(layer.output.shape, NHWC),
    )
    tables = {1: (layer.row_sources, layer.row_weights), 2: (layer.col_sources, layer.col_weights)}
    tables_of = {
        a: [np.reshape(each, (shape[a], -1)) for each in pair] for a, pair in tables.items()
    }

    def samples_as(coordinates: str) -> bool:
        for axis, (sources, weights) in tables_of.items():
            length, count = x.shape[axis], shape[axis]
            places = source_positions(coordinates, length, count, count / length).clip(
                0, length - 1
            )
            places = np.floor(places) if layer.mode == "nearest" else places
            if not np.allclose((sources * weights).sum(axis=1), places, rtol=0, atol=1e-4):
                return False
        return True

    kind = "RESIZE_NEAREST_NEIGHBOR" if layer.mode == "nearest" else "RESIZE_BILINEAR"
    forms = {"nearest": ["asymmetric"], "linear": ["asymmetric", "half_pixel", "align_corners"]}
    for form in filter(samples_as, forms.get(layer.mode, ())):
        flags = {
            "half_pixel_centers": form == "half_pixel",
            "align_corners": form == "align_corners",
        }
        result = graph.emit(kind, x, graph.constant(shape[1:3]), shape=shape, **flags)  # type: ignore[arg-type]
        return _result(layer, graph, result, NHWC)
    x = x if layer.mode == "nearest" else graph.with_qparams(x, FLOAT)
    for axis, (sources, weights) in tables_of.items():
        taps = [graph.gathered(x, axis, column) for column in sources.T]
        if layer.mode != "nearest":
            factors = weights.T.reshape(len(taps), -1, *[1] * (3 - axis))
            taps = [
                graph.emit("MUL", t, graph.constant(f, FLOAT))
                for t, f in zip(taps, factors, strict=True)
            ]
        x = taps[0]
        for tap in taps[1:]:
            x = graph.emit("ADD", x, tap)
    return _result(layer, graph, x, NHWC)


@emit_layer.register
def _matmul(layer: MatMul, graph: Graph) -> Value:
    order = plain_order(len(layer.output.shape))
    qparams = graph.qparams_of(layer.output) if graph.dtype == "int8" else FLOAT  # it has no uint8
    operands = [graph.arranged(graph.value_of(each), order) for each in layer.inputs]
    operands = [graph.with_qparams(each, FLOAT) if qparams == FLOAT else each for each in operands]
    product = graph.emit("BATCH_MATMUL", *operands, shape=layer.output.shape, qparams=qparams)
    return _result(layer, graph, product, order)


@emit_layer.register
def _softmax(layer: Softmax, graph: Graph) -> Value:
    value, qparams, (axis,) = (
        graph.value_of(layer.inputs[0]),
        graph.qparams_of(layer.output),
        layer.axes,
    )
    order = (*(each for each in value.order if each != axis), axis)
    x, fixed = graph.arranged(value, order), probability_qparams(graph.dtype)
    if layer.log or qparams == FLOAT or qparams.step < fixed.step:
        x, fixed = graph.with_qparams(x, FLOAT), FLOAT
    result = (
        graph.emit("LOG_SOFTMAX", x)
        if layer.log
        else graph.emit("SOFTMAX", x, qparams=fixed, beta=1.0)
    )
    return _result(layer, graph, result, order)


def _reduced(graph: Graph, kind: str, x: Slot, axes: list[int]) -> Slot:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return graph.emit(kind, x, graph.constant(axes), shape=shape, keep_dims=True) if axes else x


@emit_layer.register
def _norm(layer: Norm, graph: Graph) -> Value:
    slots, order = _operands(layer, graph)
    x, scale, bias = (graph.with_qparams(each, FLOAT) for each in slots)
    axes = list(map(order.index, layer.axes))
    if layer.centre:
        x = graph.emit("SUB", x, _reduced(graph, "MEAN", x, axes))
    variance = _reduced(graph, "MEAN", graph.emit("MUL", x, x), axes)
    x = graph.emit(
        "MUL", x, graph.emit("RSQRT", graph.emit("ADD", variance, graph.number(layer.epsilon)))
    )
    return _result(layer, graph, graph.emit("ADD", graph.emit("MUL", x, scale), bias), order)


@emit_layer.register
def _reduce(layer: Reduce, graph: Graph) -> Value:
    value, is_norm = graph.value_of(layer.inputs[0]), layer.function == "l2"
    x = graph.with_qparams(graph.arranged(value, value.order), FLOAT)
    x = graph.emit("MUL", x, x) if is_norm else x
    x = _reduced(graph, _REDUCERS[layer.function], x, list(map(value.order.index, layer.axes)))
    kept = tuple(1 if axis in layer.axes else size for axis, size in enumerate(value.shape))
    result = replace(value, slot=graph.emit("SQRT", x) if is_norm else x, shape=kept)
    return _result(
        layer, graph, convolutions.in_rows(graph, result), plain_order(len(layer.output.shape))
    )
