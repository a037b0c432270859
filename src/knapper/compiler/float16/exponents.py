"""Chooses for each tensor a power of two to divide it by, so that it fits float16.

A tensor with the exponent e holds its real values times 2**-e. A node asks for each operand at
some exponent, from which that of its result follows. Where none will do, it goes to the host.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from knapper.compiler.float16.magnitudes import FLOAT16_MAX, RISKY, Magnitude
from knapper.graph import values

_AIM = 2.0**13  # for a rescaled peak
_FAINTEST = 2.0**-8  # below such a peak, most values would be subnormal

# f(c * x) = c * f(x) for c > 0, where x is the first operand...
_PROPORTIONAL = frozenset(
    "Reshape Flatten Squeeze Unsqueeze Identity Transpose Slice Gather Expand Resize Relu "
    "LeakyRelu PRelu Abs MaxPool AveragePool GlobalMaxPool GlobalAveragePool ReduceSum ReduceMean "
    "ReduceMax ReduceMin ReduceL2".split()
)
# ...or all float operands together.
_JOINTLY_PROPORTIONAL = frozenset("Add Sub Max Min Concat Clip Pad".split())
_PRODUCTS = frozenset("Conv ConvTranspose MatMul Mul".split())
NORMS = frozenset(
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization InstanceNormalization".split()
)
_RECURRENT = frozenset({"GRU", "LSTM"})
# They give the right answer for an operand that has overflowed.
_SATURATING = frozenset("Sigmoid Tanh HardSigmoid Erf".split())


@dataclass
class Step:
    operands: dict[int, int]  # exponents by position; 0 for the others
    result: int = 0


def choose_exponents(
    nodes: Sequence[ir.Node], sizes: Mapping[ir.Value, Magnitude], in_float16: Container[ir.Node]
) -> dict[ir.Node, Step]:
    """`nodes` are the device's, in order. Those without a step have to leave it."""
    narrow = {v for node in nodes if node in in_float16 for v in _tensors(node) if v in sizes}
    banned = {
        node for node in nodes if any(v in sizes and sizes[v].is_unscalable for v in _tensors(node))
    }
    while True:
        chooser = _Chooser(sizes, narrow)
        steps, culprits = {}, set()
        for node in nodes:
            if node in banned:
                continue
            step = chooser.step(node)
            if chooser.underflows(node, step):
                # What it reads has lost its small values already.
                culprits |= {node} | {
                    source
                    for value in values.operands(node)
                    if chooser.exponents.get(value, 0) > 0 and (source := value.producer())
                }
            elif not chooser.overflows(node, step):
                steps[node] = step
                chooser.exponents[node.outputs[0]] = step.result
        if not culprits:
            return steps
        banned |= culprits


def _tensors(node: ir.Node) -> list[ir.Value]:
    """A Clip's bounds are no tensors on the device."""
    return [*values.operands(node)[: 1 if node.op_type == "Clip" else None], node.outputs[0]]


class _Chooser:
    def __init__(self, sizes: Mapping[ir.Value, Magnitude], narrow: set[ir.Value]) -> None:
        self._sizes, self._narrow = sizes, narrow
        self.exponents: dict[ir.Value, int] = {}

    def _peak(self, value: ir.Value, exponent: int = 0) -> float:
        return math.ldexp(self._sizes.get(value, Magnitude()).peak, -exponent)

    def _least(self, value: ir.Value) -> int:
        """The least exponent that is safe."""
        if value not in self._narrow or not (peak := self._peak(value)):
            return -64
        least = math.ceil(math.log2(peak / _AIM))
        return (
            least if peak > (RISKY if value.const_value is None else FLOAT16_MAX) else min(least, 0)
        )

    def _held(self, value: ir.Value) -> int:
        """The exponent at which an operand is to be had."""
        return max(self.exponents.get(value, 0), self._least(value))

    def step(self, node: ir.Node) -> Step:
        op, x, least = node.op_type, values.operand(node, 0), self._least(node.outputs[0])
        if op in _PROPORTIONAL:
            exponent = max(self._held(x), least)
            return Step({0: exponent}, exponent)
        if op in _JOINTLY_PROPORTIONAL:
            exponent = max(least, *(self._held(v) for v in _tensors(node)[:-1] if v in self._sizes))
            positions = [i for i, value in enumerate(node.inputs) if value in self._sizes]
            return Step(dict.fromkeys(positions, exponent), exponent)
        if op in _PRODUCTS:
            return self._product(node, least)
        if op in NORMS:
            exponent = max(least, *map(self._held, values.operands(node)[1:]))
            return Step({0: self._held(x), 1: exponent, 2: exponent}, exponent)
        if op in _RECURRENT:  # its gates need real values, so its weights undo the input's exponent
            exponent = self._held(x) or -self._held(values.operand(node, 1))
            return Step({0: exponent, 1: -exponent})
        if op == "Div":
            below = self._held(values.operand(node, 1))
            above = max(self._held(x), least + below)
            return Step({0: above, 1: below}, above - below)
        power = values.scalar(node.inputs[1]) if op == "Pow" else {"Sqrt": 0.5}.get(op)
        power = -1 if op == "Reciprocal" else power
        if power and (2 * power) % 1 == 0:
            exponent = max(self._held(x), math.ceil(least / power)) if power > 0 else self._held(x)
            exponent += exponent * power % 1 != 0
            return Step({0: exponent}, int(exponent * power))
        return Step({})

    def _product(self, node: ir.Node, least: int) -> Step:
        factors = values.operands(node)[:2]
        exponents = [self._held(value) for value in factors]
        fixed = next((i for i in (1, 0) if factors[i].const_value is not None), None)
        if fixed is not None and (peak := self._peak(factors[fixed])):
            # Weights take up the difference, as far as they neither overflow nor fade.
            most = max(math.floor(math.log2(peak / _FAINTEST)) - 2, 0)
            wanted = max(least, 0) - exponents[1 - fixed]
            exponents[fixed] = max(min(wanted, most), self._least(factors[fixed]))
        while sum(exponents) < least:
            exponents[max((0, 1), key=lambda i: self._peak(factors[i], exponents[i]))] += 1
        return Step({**dict(enumerate(exponents)), 2: sum(exponents)}, sum(exponents))

    def _stored(self, node: ir.Node, step: Step) -> list[tuple[ir.Value, int]]:
        tensors = _tensors(node)
        operands = [(v, step.operands.get(i, 0)) for i, v in enumerate(node.inputs) if v]
        if node.op_type in ("Conv", "ConvTranspose"):
            del operands[2:]  # the bias is float32
        pairs = [*operands, (node.outputs[0], step.result)]
        return [(v, exponent) for v, exponent in pairs if v in self._narrow and v in tensors]

    def overflows(self, node: ir.Node, step: Step) -> bool:
        return node.op_type not in _SATURATING and any(
            self._peak(*pair) > FLOAT16_MAX for pair in self._stored(node, step)
        )

    def underflows(self, node: ir.Node, step: Step) -> bool:
        # A term of a sum may fade: float16 would lose it beside the other anyway.
        pairs = self._stored(node, step)
        return any(
            exponent > 0 and 0 < self._peak(value, exponent) < _FAINTEST
            for value, exponent in pairs
            if value is node.outputs[0] or node.op_type not in ("Add", "Sub", *NORMS)
        )
