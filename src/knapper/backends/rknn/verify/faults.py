"""One attempt at compiling a piece, and all that is wrong with its result."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial

from knapper.backends.rknn import routes
from knapper.backends.rknn.strategy import Strategy
from knapper.backends.rknn.table import Row, layer_named, read_table
from knapper.backends.rknn.toolkit.process import Toolkit, ToolkitFailure, ToolkitLoop, error_lines
from knapper.backends.rknn.verify.agreement import Agreement, Baseline
from knapper.core.errors import DataError, ModelError
from knapper.device.layers import Layer, Program, Tensor
from knapper.device.targets import find_target

_NOISE = "Unkown op target"  # sic; also printed for builds that are fine
_HEAVY = re.compile("Conv|MatMul|Gemm|Softmax|Norm|Attention|LSTM|GRU")
_HEAVY_LAYERS = ("conv", "conv_transpose", "linear", "matmul", "softmax", "norm", "recurrence")
_BLAME = re.compile(r"add disable_rules=\['(\w+)'\]|The '(\w+)' rule .* infinite loop")
_FOREIGN = re.compile(r"No lowering found for: (\S+), node type = (\w+)")


class Kind(IntEnum):
    """The kinds of fault, the worst first."""

    FAILURE = 0
    UNLOADABLE = 1
    WRONG = 2
    UNSIMULATED = 3
    ERROR_LINE = 4
    CPU_WORK = 5
    SLIGHTLY_WORSE = 6


@dataclass(frozen=True)
class Fault:
    kind: Kind
    text: str
    size: float = 1.0
    layer: Layer | None = None  # if the compiler names one


@dataclass
class Attempt:
    piece: Program
    strategy: Strategy
    log: str = ""
    built: routes.Built | None = None
    rows: list[Row] = field(default_factory=list)
    agreements: list[Agreement] = field(default_factory=list)
    sample_count: int = 0
    uncompared: str = ""  # why: no valid index or size can be made up
    faults: list[Fault] = field(default_factory=list)
    blamed_rules: list[str] = field(default_factory=list)

    @property
    def cycles(self) -> int:
        return sum(row.cycles for row in self.rows)

    @property
    def traffic_kb(self) -> int:
        return sum(row.traffic_kb for row in self.rows)

    def size_of(self, kind: Kind) -> float:
        """Lost accuracy is one quantity, whichever side of the line it is on."""
        if kind in (Kind.WRONG, Kind.SLIGHTLY_WORSE):
            return sum(each.excess for each in self.agreements)
        return sum(fault.size for fault in self.faults if fault.kind == kind)

    def has_worse_than(self, kind: Kind, other: "Attempt") -> bool:
        """Whether it has a kind of fault, graver than `kind`, that the other is free of."""
        known = {fault.kind for fault in other.faults}
        return any(fault.kind < kind and fault.kind not in known for fault in self.faults)


def attempt(
    toolkit: Toolkit, piece: Program, strategy: Strategy, baselines: Sequence[Baseline]
) -> Attempt:
    """There is a baseline for each set of input shapes."""
    result = Attempt(piece, strategy)
    samples = baselines[[piece, *piece.variants].index(piece.largest_variant())].samples
    try:
        result.built = routes.build(toolkit, piece, strategy, samples)
    except ToolkitFailure as failure:
        result.faults.append(Fault(Kind.FAILURE, str(failure)))
        result.blamed_rules += failure.rules if isinstance(failure, ToolkitLoop) else ()
    result.log = toolkit.log
    result.blamed_rules += ["".join(groups) for groups in _BLAME.findall(result.log)]
    if result.built is None:
        return result
    result.rows = read_table(result.log)
    result.faults += [Fault(Kind.ERROR_LINE, line) for line in real_error_lines(result.log)]
    result.faults += _misplaced(piece, result.rows, result.built)
    try:
        toolkit.call("init_runtime")
        for each in baselines:
            result.agreements += each.measure(partial(routes.infer, toolkit, each.piece))
        result.sample_count = baselines[0].used
    except ToolkitFailure as failure:
        result.agreements = []
        result.faults.append(Fault(Kind.UNSIMULATED, str(failure)))
    except (DataError, ModelError) as failure:
        if baselines[0].real:
            raise
        result.agreements, result.uncompared = [], str(failure)
    result.faults += [
        Fault(Kind.WRONG if each.is_clearly_worse else Kind.SLIGHTLY_WORSE, str(each), each.excess)
        for each in result.agreements
        if (each.is_worse if baselines[0].real and not each.selected else each.is_grossly_worse)
    ]
    if "op_target" in strategy.config:  # the user wants it there
        result.faults = [fault for fault in result.faults if fault.kind != Kind.CPU_WORK]
    result.faults.sort(key=lambda fault: (fault.kind, -fault.size))
    return result


def real_error_lines(log: str) -> list[str]:
    return [line for line in error_lines(log) if _NOISE not in line]


def _misplaced(piece: Program, rows: list[Row], built: routes.Built) -> Iterator[Fault]:
    chip, inner = find_target(piece.target), _before_heavy_work(piece)
    lacking = dict(_FOREIGN.findall(built.log))
    for row in rows:
        if row.device != "cpu" or row.is_boundary:
            continue
        layer = layer_named(row.name, built.layer_of)
        what = f"'{layer.name if layer else row.name}' ({row.op})"
        unlisted = chip.cpu_operators.closed and row.onnx_op not in chip.cpu_operators.names
        if unlisted or row.op in lacking.values():
            text = f"{what} is on the CPU, where the {chip.name}'s runtime has no such operator"
            yield Fault(Kind.UNLOADABLE, text, layer=layer)
        elif (layer is None or layer.device == "npu") and (
            _HEAVY.search(row.onnx_op) or (row.op == "Concat" and layer in inner)
        ):
            yield Fault(Kind.CPU_WORK, f"{what} is on the CPU", layer=layer)


def _before_heavy_work(piece: Program) -> set[Layer]:
    """The layers in mid-network, where the CPU makes the NPU wait."""
    found, needed = set[Layer](), set[Tensor]()
    for layer in reversed(piece.layers):
        if layer.op in _HEAVY_LAYERS or not needed.isdisjoint(layer.outputs):
            found.add(layer)
            needed.update(layer.inputs)
    return found
