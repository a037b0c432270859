"""What the vendor's compiler really made of our graph."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from knapper.accuracy import relative_error
from knapper.export.rknn.files import SegmentFile
from knapper.export.rknn.routes import Built
from knapper.export.rknn.table import Row, layer_named, read_table
from knapper.layers import Layer, Program
from knapper.vendor.process import error_lines

_BOUNDARIES = ("InputOperator", "OutputOperator", "exDataConvert")
_NOISE = "Unkown op target"  # sic; also printed for builds that are fine
_TOLERATED_LOSS = 10 ** (3 / 20)  # 3 dB
_NEGLIGIBLE_ERROR = 0.01


@dataclass(frozen=True)
class Change:
    """A layer that the vendor runs otherwise than we planned."""

    layer: str
    op: str
    planned: str
    found: str


@dataclass(frozen=True)
class Agreement:
    """Relative L2 errors of one output on one sample."""

    output: str
    between_simulators: float
    ours_from_float: float
    theirs_from_float: float

    @property
    def is_poor(self) -> bool:
        """Two int8 runs drift apart by their own noise, so float is the yardstick."""
        return self.theirs_from_float > max(
            self.ours_from_float * _TOLERATED_LOSS, self.ours_from_float + _NEGLIGIBLE_ERROR
        )


@dataclass
class Audit:
    toolkit_version: str = ""
    rows: list[Row] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    error_lines: list[str] = field(default_factory=list)
    agreements: list[Agreement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[SegmentFile] = field(default_factory=list)  # once they are written

    @property
    def summary(self) -> str:
        devices = [row.device for row in self.rows if row.op not in _BOUNDARIES]
        text = (
            f"RKNN-Toolkit2 {self.toolkit_version} put {devices.count('npu')} layers on the NPU "
            "and "
            f"{len(devices) - devices.count('npu')} on the CPU."
        )
        if self.agreements:
            worst = max(each.between_simulators for each in self.agreements)
            text += f" On one sample its simulator is {_percent(worst)} from ours."
        return text

    @property
    def findings(self) -> list[str]:
        grouped: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for change in self.changes:
            grouped[change.planned, change.found].append(f"'{change.layer}' ({change.op})")
        return [
            *self.notes,
            *(
                f"Planned as {planned}, but the vendor's compiler chose {found}: "
                f"{', '.join(names)}."
                for (planned, found), names in grouped.items()
            ),
            *(
                f"The vendor's compiler succeeded, yet printed the error: {line}"
                for line in self.error_lines
            ),
            *(
                f"Output '{each.output}' is {_percent(each.theirs_from_float)} from float in the "
                "vendor's simulator, and "
                f"{_percent(each.ours_from_float)} in ours. The .rknn may be less accurate than "
                "the .knap."
                for each in self.agreements
                if each.is_poor
            ),
        ]

    def read_log(self, built: Built) -> None:
        rows = read_table(built.log)
        if not rows:
            self.notes.append(
                "The vendor's compiler printed no table of layers, so they are not audited."
            )
        self.rows += rows
        self.error_lines += [
            line
            for line in error_lines(built.log)
            if _NOISE not in line and line not in self.error_lines
        ]
        found = (
            change
            for row in rows
            if row.op not in _BOUNDARIES
            for change in _changes(row, built.layer_of)
        )
        self.changes += dict.fromkeys(found)

    def compare(
        self,
        piece: Program,
        exact: Sequence[np.ndarray],
        ours: Sequence[np.ndarray],
        theirs: Sequence[np.ndarray],
    ) -> None:
        if [array.size for array in theirs] != [array.size for array in ours]:
            self.notes.append(
                "The vendor's simulator gives outputs of other sizes than ours. Don't trust the "
                ".rknn."
            )
            return
        for port, truth, a, b in zip(piece.outputs, exact, ours, theirs, strict=True):
            self.agreements.append(
                Agreement(
                    port.name,
                    relative_error(a, b),
                    relative_error(truth, a),
                    relative_error(truth, b),
                )
            )


def _percent(error: float) -> str:
    return f"{error:.2%}" if math.isfinite(error) else "infinitely far"


def _changes(row: Row, layer_of: Mapping[str, Layer]) -> list[Change]:
    layer = layer_named(row.name, layer_of)
    name = layer.name if layer else row.name or "a layer of its own"
    changes = []
    if row.device != "npu" and (layer is None or layer.device == "npu"):
        changes.append(Change(name, row.op, "NPU", f"the {row.device.upper()}"))
    if layer and row.dtype != layer.dtype and layer.op != "convert" and row.device == "npu":
        changes.append(Change(name, row.op, layer.dtype, row.dtype))
    return changes
