"""An LSTM or a GRU as one layer, whose steps the chip takes by itself."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from knapper.device.layers.base import Layer, OnnxNode, Tensor, Unsupported, reads

# The functions that the chip has for each operator, which are also ONNX's defaults.
FUNCTIONS = {"GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# Where ONNX has these operands and results.
WEIGHTS, RECURRENT, BIAS, LENGTHS, FIRST_STATE, PEEPHOLES = 1, 2, 3, 4, 5, 7
LAST_HIDDEN, LAST_MEMORY = 1, 2


@dataclass(eq=False, kw_only=True)
class Recurrence(Layer):
    """Its inputs are ONNX's X, W, R, B, first hidden state and, for an LSTM, first memory.

    It runs forwards, and also backwards if the weights have two directions. It computes in float16,
    whatever types its tensors have.
    """

    op = "recurrence"

    cell: str  # lstm or gru
    late_reset: bool  # a GRU's reset gate follows the product
    # A layer has one result. So an LSTM's last memory comes from a twin of the layer that gives all
    # hidden states, and the chip runs the two as one. If nothing reads those, it stands alone.
    gives_memory: bool

    @property
    def macs(self) -> int:
        x, weights, recurrent = self.inputs[:3]
        rows = x.shape[0] * x.shape[1]
        return rows * (weights.size + recurrent.size)

    def is_twin_of(self, other: "Recurrence") -> bool:
        return self._operands == other._operands

    @property
    def _operands(self) -> list[object]:
        return [self.late_reset, *(t if t.data is None else t.name for t in self.inputs)]


def free_twins(layers: Iterable[Layer]) -> list[Recurrence]:
    """Those that only hand on the last memory of a layer that runs anyway."""
    found = [each for each in layers if isinstance(each, Recurrence)]
    running = [each for each in found if not each.gives_memory]
    return [each for each in found if each.gives_memory and any(map(each.is_twin_of, running))]


def has_plain_cell(node: OnnxNode) -> bool:
    """Whether the gates are those that the chip has."""
    own = FUNCTIONS[node.op_type]
    functions = [name.lower() for name in node.attribute("activations") or own]
    return (
        functions in (own, own * 2)
        and node.attribute("clip") is None
        and not node.attribute("input_forget")
        and not node.has_input(PEEPHOLES)
    )


@reads(*FUNCTIONS)
def _read_recurrence(node: OnnxNode) -> list[Layer]:
    if not has_plain_cell(node):
        raise Unsupported("it has peepholes, a clip, tied gates or other activations")
    if node.has_input(LENGTHS):
        raise Unsupported("its sequences may end early")
    if node.attribute("layout") or node.attribute("direction") == "reverse":
        raise Unsupported("it has the batch first, or runs only backwards")
    if node.gives(LAST_HIDDEN):
        raise Unsupported("its last hidden state is a result of its own")
    x, (directions, width, size) = node.tensor(0), node.constant(RECURRENT).shape

    def operand(index: int, *shape: int) -> Tensor:
        if node.has_input(index):
            return node.tensor(index)
        return Tensor.constant(f"{node.name}.zeros{index}", np.zeros(shape, np.float32))

    node.constant(WEIGHTS), node.optional(BIAS)  # these raise if they are computed
    states = range(FIRST_STATE, FIRST_STATE + 1 + (node.op_type == "LSTM"))
    return [
        Recurrence(
            name=node.name,
            inputs=[
                *map(node.tensor, (0, WEIGHTS, RECURRENT)),
                operand(BIAS, directions, 2 * width),
                *(operand(index, directions, x.shape[1], size) for index in states),
            ],
            outputs=[output],
            cell=node.op_type.lower(),
            late_reset=bool(node.attribute("linear_before_reset")),
            gives_memory=output is not node.outputs[0],
        )
        for output in (node.outputs if node.gives(0) else node.outputs[-1:])
    ]
