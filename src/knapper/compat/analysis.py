"""`accuracy_analysis`, with the vendor's folder of results."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from knapper.api.analyzing import AnalyzeResult, Error, Trace
from knapper.api.source import Build
from knapper.compat.arrays import from_nhwc
from knapper.compat.log import Log
from knapper.core.dumps import write_array, write_dump
from knapper.core.errors import DataError, OptionError
from knapper.core.files import make_folder
from knapper.core.guard import guarding, note_earlier, note_outputs_in
from knapper.core.text import printable

_LEGEND = """\
# simulator_error: how far each simulated tensor lies from the float ('golden') one.
#   entire: in a run of the whole model, so with the error of all layers before it.
#   single: of this layer alone, fed with the float model's values.
# A layer without numbers is computed together with the next, or had nothing to compare.
"""
_PAIR_WIDTH = 22
_EXACT = Error(1.0, 0.0, math.inf)
_CONVERSION = "Convert"


@guarding()
def accuracy_analysis(build: Build, inputs: Any, folder: Path, log: Log) -> None:
    """Writes the folder and prints the table. `inputs` has a path or an array per model input."""
    note_earlier(build.files)
    sample = _sample(inputs, build, log)
    for side in ("golden", "simulator"):
        note_outputs_in(folder / side, "*.txt", "npy/*.npy")
    note_outputs_in(folder, "error_analysis.txt", "map_name_to_file.txt")
    make_folder(folder)

    def dump(_: int, stem: str, trace: Trace) -> None:
        for side, values in (("golden", trace.expected), ("simulator", trace.found)):
            write_array(folder / side / "npy" / f"{stem}.npy", values)
            write_dump(folder / side / f"{stem}.txt", _one_per_line(values))

    analysis = build.analyze(sample, dump, log.progress)
    table = _error_table(analysis)
    write_dump(folder / "error_analysis.txt", table.encode())
    write_dump(folder / "map_name_to_file.txt", _file_table(analysis).encode())
    print(table)
    for finding in analysis.worst:
        print(printable(f"'{finding.name}': {finding.problem} {finding.remedy}"))
        for line in (finding.settings or "").splitlines():
            print(f"    {line}")
    print(f"The analysis is in {folder / 'error_analysis.txt'}")
    for notice in analysis.warnings:
        log.warning(f"accuracy_analysis: {notice}")


@guarding()
def as_in_toolkit1(
    build: Build, inputs: Any, folder: Path, with_errors: bool, kind: str, log: Log
) -> None:
    """`inputs` may be a dataset file, whose first sample counts."""
    if kind not in ("tensor", "npy"):
        raise OptionError(f"dump_file_type is {kind!r}. Use 'tensor' or 'npy'.")
    is_file = isinstance(inputs, str | os.PathLike)
    sample = build.first_sample(inputs) if is_file else _sample(inputs, build, log)
    note_earlier(build.files)
    note_outputs_in(folder, f"fp32/*.{kind}", f"*_qnt/*.{kind}", "*_qnt_error_analysis.txt")
    make_folder(folder)

    def dump(_: int, stem: str, trace: Trace) -> None:
        alone = trace.expected if trace.isolated is None else trace.isolated
        sides = {"fp32": trace.expected, "entire_qnt": trace.found, "individual_qnt": alone}
        for side, values in sides.items():
            if kind == "npy":
                write_array(folder / side / f"{stem}.npy", values)
            else:
                write_dump(folder / side / f"{stem}.tensor", _one_per_line(values))

    rows = build.analyze(sample, dump, log.progress).layers
    for side, field in (("entire", "accumulated"), ("individual", "isolated")) * with_errors:
        lines = [(row.tensor, _pair(getattr(row, field))) for row in rows]
        table = _columns([("layer_name", "cosine  | euclidean")], lines)
        write_dump(folder / f"{side}_qnt_error_analysis.txt", table.encode())
    print(f"The analysis is in {folder}")


def _one_per_line(values: np.ndarray) -> bytes:
    line = b"%.7g\n" if values.dtype.kind == "f" else b"%d\n"
    return line * values.size % tuple(values.ravel().tolist())


def _sample(inputs: Any, build: Build, log: Log) -> list[np.ndarray]:
    specs = build.inputs
    if not isinstance(inputs, list | tuple) or not all(
        isinstance(each, str | os.PathLike | np.ndarray) for each in inputs
    ):
        raise DataError("inputs must be a list with a picture, .npy file or array per model input.")
    if len(inputs) != len(specs):
        raise DataError(f"The model has {len(specs)} input(s), but inputs has {len(inputs)}.")
    entries: list[Path | np.ndarray] = []
    for entry, spec in zip(inputs, specs, strict=True):
        if not isinstance(entry, np.ndarray):
            entry = Path(entry)
        elif entry.shape != spec.shape:  # then it may be NHWC, as for `inference`
            entry = from_nhwc(entry, spec, log)
        entries.append(entry)
    return build.sample_of(entries)


def _pair(error: Error | None) -> str:
    text = f"{error.cosine:.5f} | {error.euclidean:.5f} " if error else ""
    return text.ljust(_PAIR_WIDTH)


def _error_table(analysis: AnalyzeResult) -> str:
    lines = []
    for row in analysis.layers:
        *fused, (op, name) = row.nodes
        lines += [(f"[{each}] {result}", "") for each, result in fused]
        single = _EXACT if row.in_float32 else row.isolated
        numbers = _pair(row.accumulated) + _pair(single) if row.accumulated else ""
        lines.append((f"[{'exDataConvert' if op == _CONVERSION else op}] {name}", numbers))
    heading = [
        ("layer_name", "simulator_error".center(2 * _PAIR_WIDTH - 4)),
        ("", "".join(word.center(17).ljust(_PAIR_WIDTH) for word in ("entire", "single"))),
        ("", "  cos       euc".ljust(_PAIR_WIDTH) * 2),
    ]
    return f"{_LEGEND}\n{_columns(heading, lines)}"


def _file_table(analysis: AnalyzeResult) -> str:
    lines = [(row.tensor, f"{Path(row.file).stem}.txt") for row in analysis.layers if row.file]
    return _columns([("layer_name", "file_name")], lines)


def _columns(heading: list[tuple[str, str]], lines: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in heading + lines) + 4
    texts = [(printable(name).ljust(width) + rest).rstrip() for name, rest in heading + lines]
    texts.insert(len(heading), "-" * max(map(len, texts)))
    return "\n".join(texts) + "\n"
