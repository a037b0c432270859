"""`profile`'s reports as tables and as CSV."""

import csv
import io
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from knapper.api.profiling import Estimate, Mode, accuracy_text, band_caveat
from knapper.cli.output import print_table, say, shown, size_text
from knapper.core.errors import shape_text
from knapper.core.text import as_text_cell, printable

_MOST_SHAPES = 2  # of a layer's inputs or outputs, in the table
_CSV_COLUMNS = (
    *("id", "name", "op", "dtype", "device", "input_shapes", "output_shapes", "cycles", "macs"),
    *("time_us", "mac_use", "traffic", "bound", "splittable", "live_bytes"),
)


def print_profile(reports: Sequence[Estimate]) -> None:
    """The totals come last, where a terminal leaves them in view."""
    first = reports[0]
    cores = "split across all cores" if first.cores > 1 else "on one core"
    say(f"Estimated for the {first.target}, {cores}. No board was measured.\n")
    _print_layers(reports)
    print()
    _print_ranking(reports)
    if first.pieces:
        print()
        _print_pieces(reports)
    if first.shape_sets:
        print()
        _print_shape_sets(reports)
    for report in reports:
        if report.advice:
            say(f"\nAdvice for the {report.target}, from estimates")
        for advice in report.advice:
            print(_list_item(printable(advice.text)))
    print()
    _print_totals(reports)
    _print_footnotes(reports)


def _list_item(text: str) -> str:
    """Chinese has too few spaces to break at, so the terminal breaks it."""
    if shown(text) != text:
        return f"- {shown(text)}"
    return textwrap.fill(
        text,
        100,
        initial_indent="- ",
        subsequent_indent="  ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def _shapes(shapes: Sequence[Sequence[int]], most: int | None = None) -> str:
    words = [shape_text(tuple(shape)) if shape else "scalar" for shape in shapes]
    return " ".join(words if most is None else words[:most] + ["..."] * (len(words) > most))


def _time_headings(reports: Sequence[Estimate], unit: str) -> list[str]:
    return [f"{r.target} {unit}" for r in reports] if reports[1:] else [f"Time {unit}"]


def _print_layers(reports: Sequence[Estimate]) -> None:
    measured = reports[0].measured is not None
    times = [*_time_headings(reports, "us"), *["This CPU us"] * measured]
    rows = [
        (
            *(row.id, row.op, row.dtype, row.device),
            _shapes(row.input_shapes, _MOST_SHAPES),
            _shapes(row.output_shapes, _MOST_SHAPES),
            f"{row.cycles:,}" if row.cycles else "",
            *(f"{report.layers[index].time_us:,.0f}" for report in reports),
            *([f"{row.measured_us:,.0f}"] if measured else []),
            f"{row.mac_use:.0%}" if row.macs and row.device == "npu" else "",
            size_text(row.traffic) if row.traffic else "",
            shown(row.bound),
            row.name,
        )
        for index, row in enumerate(reports[0].layers)
    ]
    headings = ["ID", "Operator", "Type", "Device", "Inputs", "Output", "Cycles", *times]
    headings += ["MAC use", "Traffic", "Bound", "Layer"]
    print_table(headings, rows, right=[0, *range(6, len(headings) - 2)])


def _print_ranking(reports: Sequence[Estimate]) -> None:
    times = [{row.op: row.time_us for row in report.operators} for report in reports]
    rows = [
        (
            row.op,
            row.count,
            *(f"{each[row.op] / 1e3:,.2f}" for each in times),
            f"{row.share:.1%}",
        )
        for row in reports[0].operators
    ]
    headings = ["Operator", "Layers", *_time_headings(reports, "ms"), "Share"]
    print_table(headings, rows, right=range(1, len(headings)))


def _print_pieces(reports: Sequence[Estimate]) -> None:
    rows = [
        (
            index + 1,
            *(f"{report.pieces[index].time_ms:,.2f}" for report in reports),
            piece.first_layer,
            piece.last_layer,
        )
        for index, piece in enumerate(reports[0].pieces)
    ]
    headings = ["Piece", *_time_headings(reports, "ms"), "From", "To"]
    print_table(headings, rows, right=range(len(reports) + 1))


def _print_shape_sets(reports: Sequence[Estimate]) -> None:
    rows = [
        (
            _shapes(each.input_shapes),
            *(f"{report.shape_sets[index].latency_ms:,.2f}" for report in reports),
            shown("shown here") * (each.input_shapes == reports[0].input_shapes),
        )
        for index, each in enumerate(reports[0].shape_sets)
    ]
    headings = ["Shape set", *_time_headings(reports, "ms"), ""]
    print_table(headings, rows, right=range(1, len(reports) + 1))


def _print_totals(reports: Sequence[Estimate]) -> None:
    def line(label: str, cell: Callable[[Estimate], str]) -> list[str]:
        return [shown(text) for text in (label, *map(cell, reports))]

    def mode(label: str, key: str) -> list[str]:
        return line(label, lambda report: _mode_text(report.modes[key], key))

    def part(key: str) -> list[str]:
        return line(f"  {key}", lambda report: size_text(report.memory_parts[key]))

    rows = [mode("One core", "one_core")]
    if any(report.modes["split"].cores > 1 for report in reports):
        rows += [mode("Split across cores", "split"), mode("One copy per core", "copy_per_core")]
    rows.append(line("Multiply-adds on the NPU", lambda r: _share_text(r.npu_share)))
    rows.append(line("Time on the NPU", lambda r: _share_text(r.npu_time_share)))
    rows.append(line("Kind of model", lambda r: r.model_kind))
    rows += [line("Error band", _band_text), line("Memory", lambda r: size_text(r.memory))]
    rows += map(part, reports[0].memory_parts)
    headings = line("Estimated", lambda report: report.target)
    print_table(headings, rows, right=range(1, len(headings)))


def _share_text(share: float) -> str:
    return "unknown" if math.isnan(share) else f"{share:.1%}"


def _mode_text(mode: Mode, key: str) -> str:
    if key != "one_core" and mode.cores == 1:
        return "has one core"
    return f"{mode.latency_ms:,.2f} ms, {mode.fps:,.1f} FPS"


def _band_text(report: Estimate) -> str:
    if (band := report.error_band) is None:
        return accuracy_text(report)
    time = report.modes["one_core"].latency_ms
    return f"{band:.0%}: {time * (1 - band):,.2f} to {time * (1 + band):,.2f} ms"


def _print_footnotes(reports: Sequence[Estimate]) -> None:
    first, lines = reports[0], [""]
    if any(report.calibrated for report in reports):
        lines.append(
            "The band is the median error against published timings of this kind of model: half "
            "fell outside."
        )
    lines += filter(None, map(band_caveat, reports))
    if names := [report.target for report in reports if not report.calibrated]:
        lines.append(f"Uncalibrated, and possibly far off: {', '.join(names)}.")
    if names := [report.target for report in reports if not report.native_layout]:
        lines.append(
            f"Memory is counted without padding, which is unknown, on: {', '.join(names)}."
        )
    if peak := first.peak:
        lines.append(
            f"Live tensors peak at {size_text(peak.bytes)} on the {first.target}, in layer "
            f"{peak.id} ({peak.name})."
        )
    if count := len(first.unsized_tensors):
        lines.append(
            f"The host's share leaves out {count} tensor(s) whose size only a run decides."
        )
    if measured := first.measured:
        lines.append(
            f"Measured in the simulator on this CPU ({measured.isa}), with made-up inputs: "
            f"{measured.latency_ms:,.2f} ms."
        )
    say(*map(printable, lines))


def csv_bytes(reports: Sequence[Estimate]) -> bytes:
    """A row per chip and layer. The byte order mark makes spreadsheets read names as UTF-8."""
    columns = [*_CSV_COLUMNS, *["measured_us"] * (reports[0].measured is not None)]
    writer = csv.writer(text := io.StringIO())
    headings = ["estimated_time_us" if name == "time_us" else name for name in columns]
    writer.writerow(["target", "calibrated", *headings])
    for report in reports:
        for row in report.layers:
            cells = [_cell(getattr(row, name)) for name in columns]
            writer.writerow([report.target, report.calibrated, *cells])
    return text.getvalue().encode("utf-8-sig")


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = _shapes(value)
        return f"'{value}" if value.startswith("-") else value
    if isinstance(value, str):
        return as_text_cell(value)
    return round(value, 4) if isinstance(value, float) else value
