"""An LSTM or a GRU as float operators for each step, which share their weights."""

from functools import partial

import numpy as np

from knapper.backends.tflite.graph import FLOAT, Graph, Slot, Value, plain_order
from knapper.device.layers.recurrence import Recurrence

Filter = tuple[Slot, Slot]  # weights and a bias


def emit_recurrence(layer: Recurrence, graph: Graph) -> Value:
    x, *states = (
        graph.with_qparams(graph.arranged(graph.value_of(each), plain_order(3)), FLOAT)
        for each in (layer.inputs[0], *layer.inputs[4:])
    )
    runs = [_run(layer, graph, x, states, each) for each in range(states[0].shape[0])]
    parts = [part for step in zip(*runs, strict=True) for part in step]
    rows, size = parts[0].shape
    joined = graph.emit("CONCATENATION", *parts, shape=(len(parts) * rows, size), axis=0)
    y = layer.output
    return Value(
        graph.with_qparams(joined, graph.qparams_of(y)), y.shape, plain_order(len(y.shape))
    )


def _run(layer: Recurrence, graph: Graph, x: Slot, first: list[Slot], direction: int) -> list[Slot]:
    """One direction's results."""
    weights, recurrent, biases = (each.values[direction] for each in layer.inputs[1:4])
    (steps, batch, features), (width, size) = x.shape, recurrent.shape

    def rows(slot: Slot, index: int) -> Slot:
        return graph.sliced(slot, (index * batch, 0), (1, 1), (batch, slot.shape[1]))

    def constants(*arrays: np.ndarray) -> Filter:
        matrix, bias = (graph.constant(each, FLOAT) for each in arrays)
        return matrix, bias

    x = graph.reshaped(x, (steps * batch, features))
    projected = _product(graph, x, constants(weights, biases[:width]))
    state = [rows(graph.reshaped(s, (s.shape[0] * batch, size)), direction) for s in first]
    cuts = [2 * size] * (layer.cell == "gru")
    pairs = zip(np.split(recurrent, cuts), np.split(biases[width:], cuts), strict=True)
    filters = [constants(*pair) for pair in pairs]
    take_step = _lstm_step if layer.cell == "lstm" else partial(_gru_step, layer.late_reset)
    order, history = -1 if direction else 1, []
    for step in range(steps)[::order]:
        state = take_step(graph, rows(projected, step), state, filters)
        history.append(state[0])
    return state[1:] if layer.gives_memory else history[::order]


def _product(graph: Graph, x: Slot, taps: Filter) -> Slot:
    return graph.emit("FULLY_CONNECTED", x, *taps, shape=(x.shape[0], taps[0].shape[0]))


def _gates(graph: Graph, sums: Slot, size: int, first: int, count: int = 1) -> Slot:
    return graph.sliced(sums, (0, first * size), (1, 1), (sums.shape[0], count * size))


def _lstm_step(graph: Graph, x: Slot, state: list[Slot], filters: list[Filter]) -> list[Slot]:
    emit, (hidden, memory), size = graph.emit, state, state[0].shape[1]
    sums = emit("ADD", x, _product(graph, hidden, filters[0]))
    admit, show, keep = (emit("LOGISTIC", _gates(graph, sums, size, n)) for n in range(3))
    fresh = emit("MUL", admit, emit("TANH", _gates(graph, sums, size, 3)))
    memory = emit("ADD", emit("MUL", keep, memory), fresh)
    return [emit("MUL", show, emit("TANH", memory)), memory]


def _gru_step(
    late_reset: bool, graph: Graph, x: Slot, state: list[Slot], filters: list[Filter]
) -> list[Slot]:
    emit, (hidden,), size = graph.emit, state, state[0].shape[1]
    sums = emit("ADD", _gates(graph, x, size, 0, 2), _product(graph, hidden, filters[0]))
    update, reset = (emit("LOGISTIC", _gates(graph, sums, size, n)) for n in range(2))
    if late_reset:
        past = emit("MUL", reset, _product(graph, hidden, filters[1]))
    else:
        past = _product(graph, emit("MUL", reset, hidden), filters[1])
    fresh = emit("TANH", emit("ADD", _gates(graph, x, size, 2), past))
    return [emit("ADD", fresh, emit("MUL", update, emit("SUB", hidden, fresh)))]
