"""Recurrent layers become the chip's own LSTM or GRU, or else are unrolled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from knapper.compiler.lower.node import NodeReader
from knapper.compiler.rewrite.engine import Maker, rule
from knapper.device.layers.recurrence import (
    BIAS,
    FIRST_STATE,
    FUNCTIONS,
    LAST_MEMORY,
    LENGTHS,
    PEEPHOLES,
    RECURRENT,
    WEIGHTS,
    has_plain_cell,
)
from knapper.device.targets.compiler import LONGEST_AXIS
from knapper.graph.control import MAX_STEPS
from knapper.graph.values import (
    attribute,
    constant,
    is_used,
    operand,
    optional_operand,
    shape_of,
)

_MAX_WEIGHTS = 2**27  # each step has its own copy of the recurrent ones
# Unrolled steps can be int8, but the vendor's compiler takes quadratic time over them.
_FEW_STEPS = 8
_BATCH_GROUP = 4
_WHOLE = "whole"  # in the meta of a node that is to stay one layer
_DEFAULT_FUNCTIONS = {"RNN": ["tanh"], **FUNCTIONS}
_FUNCTIONS = {name.lower(): name for name in ("Sigmoid", "Tanh", "Relu", "Softsign")}

State = list[ir.Value]


@dataclass
class _Cell:
    """One direction of a layer. Its tensors are [batch, gates * size]."""

    node: ir.Node
    make: Maker
    functions: list[str]
    recurrent: ir.Value  # [size, gates * size]
    late_bias: np.ndarray  # what a GRU adds before its reset gate
    peepholes: np.ndarray | None

    def gates(self, value: ir.Value, first: int, count: int = 1) -> ir.Value:
        size = shape_of(self.recurrent)[0]
        return self.make("Slice", value, [first * size], [(first + count) * size], [1])

    def activate(self, index: int, value: ir.Value) -> ir.Value:
        if (limit := attribute(self.node, "clip")) is not None:
            value = self.make("Clip", value, -limit, limit)
        return self.make(self.functions[index], value)

    def sums(self, x: ir.Value, hidden: ir.Value) -> ir.Value:
        return self.make("Add", x, self.make("MatMul", hidden, self.recurrent))


def _rnn_step(cell: _Cell, x: ir.Value, state: State) -> State:
    return [cell.activate(0, cell.sums(x, state[0]))]


def _gru_step(cell: _Cell, x: ir.Value, state: State) -> State:
    make, (hidden,) = cell.make, state
    recalled = make("MatMul", hidden, cell.gates(cell.recurrent, 0, 2))
    both = cell.activate(0, make("Add", cell.gates(x, 0, 2), recalled))
    update, reset, weights = cell.gates(both, 0), cell.gates(both, 1), cell.gates(cell.recurrent, 2)
    if attribute(cell.node, "linear_before_reset", 0):
        past = make("Mul", reset, make("Add", make("MatMul", hidden, weights), cell.late_bias))
    else:
        past = make("MatMul", make("Mul", reset, hidden), weights)
    fresh = cell.activate(1, make("Add", cell.gates(x, 2), past))
    return [make("Add", fresh, make("Mul", update, make("Sub", hidden, fresh)))]


def _lstm_step(cell: _Cell, x: ir.Value, state: State) -> State:
    make, (hidden, memory) = cell.make, state
    sums = cell.sums(x, hidden)
    together = cell.activate(0, cell.gates(sums, 0, 3)) if cell.peepholes is None else None

    def gate(index: int, seen: ir.Value) -> ir.Value:
        """Input, output or forget."""
        if cell.peepholes is None:
            assert together is not None
            return cell.gates(together, index)
        peeked = make("Mul", seen, cell.peepholes.reshape(3, -1)[index])
        return cell.activate(0, make("Add", cell.gates(sums, index), peeked))

    admit = gate(0, memory)
    keep = make("Sub", 1.0, admit) if attribute(cell.node, "input_forget", 0) else gate(2, memory)
    fresh = make("Mul", admit, cell.activate(1, cell.gates(sums, 3)))
    memory = make("Add", make("Mul", keep, memory), fresh)
    return [make("Mul", gate(1, memory), make(cell.functions[2], memory)), memory]


_STEPS: dict[str, Callable[[_Cell, ir.Value, State], State]] = {
    "RNN": _rnn_step,
    "GRU": _gru_step,
    "LSTM": _lstm_step,
}


def _parameter(node: ir.Node, index: int, direction: int) -> np.ndarray | None:
    data = constant(optional_operand(node, index))
    return None if data is None else np.asarray(data[direction])


def _function_names(node: ir.Node) -> list[str]:
    given = attribute(node, "activations") or _DEFAULT_FUNCTIONS[node.op_type] * 2
    return [_FUNCTIONS.get(name.lower(), "") for name in given]


def _is_fixed(node: ir.Node, steps: int) -> bool:
    """Whether its weights are constant, and all its sequences have every step."""
    fixed = (optional_operand(node, i) for i in (WEIGHTS, RECURRENT, BIAS, LENGTHS, PEEPHOLES))
    lengths = constant(optional_operand(node, LENGTHS))
    return (
        all(value is None or constant(value) is not None for value in fixed)
        and (lengths is None or bool((lengths == steps).all()))
        and 0 not in shape_of(operand(node, 0))
    )


def _can_unroll(node: ir.Node, steps: int) -> bool:
    return (
        _is_fixed(node, steps)
        and all(_function_names(node))
        and steps <= MAX_STEPS
        and steps * int(np.prod(shape_of(operand(node, RECURRENT)))) <= _MAX_WEIGHTS
    )


def _run(node: ir.Node, make: Maker, x: ir.Value, direction: int) -> tuple[State, State]:
    """The hidden state of each step, and the last state. `x` is [steps, batch, features]."""
    weights, recurrent, biases, peepholes = (
        _parameter(node, index, direction) for index in (WEIGHTS, RECURRENT, BIAS, PEEPHOLES)
    )
    assert weights is not None
    assert recurrent is not None
    (steps, batch, features), (width, size) = shape_of(x), recurrent.shape
    bias, own_bias = np.zeros((2, width)) if biases is None else biases.reshape(2, width)
    total = bias + own_bias
    if attribute(node, "linear_before_reset", 0):
        total[-size:] = bias[-size:]
    count = len(_DEFAULT_FUNCTIONS[node.op_type])
    functions = _function_names(node)[direction * count :][:count]
    cell = _Cell(node, make, functions, make("Transpose", recurrent), own_bias[-size:], peepholes)
    rows = make.reshape(x, (steps * batch, features))
    projected = make("Add", make("MatMul", rows, weights.T), total)
    state = []
    for index in range(2 if node.op_type == "LSTM" else 1):
        if (given := optional_operand(node, FIRST_STATE + index)) is None:
            state.append(make("Identity", np.zeros((batch, size))))
        else:
            part = make(
                "Slice", given, [direction], [direction + 1], [attribute(node, "layout", 0)]
            )
            state.append(make.reshape(part, (batch, size)))
    order = -1 if direction or attribute(node, "direction") == "reverse" else 1
    history = []
    for step in range(steps)[::order]:
        now = make("Slice", projected, [step * batch], [(step + 1) * batch], [0])
        state = _STEPS[node.op_type](cell, now, state)
        history.append(state[0])
    return history[::order], state


def _can_stay_whole(node: ir.Node, make: Maker, steps: int) -> bool:
    target, sizes = make.target, (*shape_of(operand(node, 0)), *shape_of(node.outputs[0]))
    has_layer = target.has_float16.value and not target.first_generation
    return (
        has_layer
        and max(sizes) <= LONGEST_AXIS
        and _is_fixed(node, steps)
        and has_plain_cell(NodeReader(node, {}))
    )


def _in_whole_groups(make: Maker, value: ir.Value) -> ir.Value:
    """With a batch that the chip takes. The compiler would pad it on the CPU."""
    rows, batch, width = shape_of(value)
    if batch == 1 or not (lacking := -batch % _BATCH_GROUP):
        return value
    return make("Concat", value, np.zeros((rows, lacking, width)), axis=1)


def _last_hidden(make: Maker, every_step: ir.Value) -> ir.Value:
    steps, directions, *_ = shape = shape_of(every_step)
    ends = [
        make("Slice", every_step, [step, direction], [step + 1, direction + 1], [0, 1])
        for direction, step in enumerate([steps - 1, 0][:directions])
    ]
    return make.reshape(make("Concat", *ends, axis=1) if directions == 2 else ends[0], shape[1:])


@rule(*FUNCTIONS)
def keep_recurrence_whole(node: ir.Node, make: Maker) -> list[ir.Value] | None:
    """A GRU or LSTM of over 8 steps -> the chip's own float16 layer, with the steps first."""
    x, batch_first = operand(node, 0), attribute(node, "layout", 0)
    steps, batch = shape_of(x)[batch_first], shape_of(x)[1 - batch_first]
    if node.meta.get(_WHOLE) or steps <= _FEW_STEPS or not _can_stay_whole(node, make, steps):
        return None

    def swapped(value: ir.Value) -> ir.Value:
        return make("Transpose", value, perm=[1, 0, 2]) if batch_first else value

    def in_order(value: ir.Value) -> ir.Value:
        is_reversed = attribute(node, "direction") == "reverse"
        return make("Gather", value, list(range(steps))[::-1], axis=0) if is_reversed else value

    def own_batch(value: ir.Value) -> ir.Value:
        return value if shape_of(value)[-2] == batch else make("Slice", value, [0], [batch], [-2])

    directions, _, size = shape_of(operand(node, RECURRENT))
    first = node.inputs[FIRST_STATE:PEEPHOLES]
    operands = [
        _in_whole_groups(make, in_order(swapped(x))),
        *(optional_operand(node, index) for index in (WEIGHTS, RECURRENT, BIAS)),
        None,
        *(each and _in_whole_groups(make, swapped(each)) for each in first),
    ]
    make.layer = node.name or node.op_type
    results = make.several(
        3 if any(map(is_used, node.outputs[LAST_MEMORY:])) else 1,
        node.op_type,
        *operands,
        hidden_size=size,
        direction="bidirectional" if directions == 2 else "forward",
        linear_before_reset=attribute(node, "linear_before_reset"),
    )
    make.nodes[-1].meta[_WHOLE] = True
    every_step, *memory = map(own_batch, [results[0], *results[LAST_MEMORY:]])
    states = [swapped(each) for each in (_last_hidden(make, every_step), *memory)]
    every_step = in_order(every_step)
    if batch_first:
        every_step = make("Transpose", every_step, perm=[2, 0, 1, 3])
    return [every_step, *states]


@rule(*_STEPS)
def unroll_recurrence(node: ir.Node, make: Maker) -> list[ir.Value] | None:
    """RNN, GRU or LSTM -> one MatMul of the whole input, then a MatMul and gates for each step."""
    x, batch_first = operand(node, 0), attribute(node, "layout", 0)
    if node.meta.get(_WHOLE) or not _can_unroll(node, shape_of(x)[batch_first]):
        return None
    x = make("Transpose", x, perm=[1, 0, 2]) if batch_first else x
    directions = range(shape_of(operand(node, WEIGHTS))[0])
    histories, lasts = zip(*(_run(node, make, x, each) for each in directions), strict=True)
    every_step = [hidden for step in zip(*histories, strict=True) for hidden in step]
    results = []
    for output, parts in zip(node.outputs, [every_step, *zip(*lasts, strict=True)], strict=False):
        joined = make("Concat", *parts, axis=batch_first)
        results.append(make.reshape(joined, shape_of(output)))
    return results
