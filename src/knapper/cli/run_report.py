"""`run`'s results, printed as each run ends."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from knapper.api.catalog import DEVICES
from knapper.api.running import LiveSummary, PictureRun, Prediction, RawOutput, RawRun
from knapper.cli.output import print_table, say, shown
from knapper.core.errors import shape_text
from knapper.core.text import printable

_LISTED_COUNT = 10
# A summary of each further field. The JSON has them whole.
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "mask": ("Mask", lambda mask: shown(f"{mask.mean():.1%} of the picture")),
    "keypoints": (
        "Keypoints",
        lambda points: shown(f"{sum(p[2] >= 0.5 for p in points)} of {len(points)}"),
    ),
    "corners": ("Corners", lambda points: " ".join(f"{x:.0f},{y:.0f}" for x, y in points)),
    "embedding": ("Embedding", lambda vector: shown(f"{vector.size} values")),
    "picture": ("Picture", lambda pixels: shape_text(pixels.shape[1::-1])),
    "text": ("Text", str),
}


def print_run(run: PictureRun | RawRun, device: str) -> None:
    files = " ".join(run.inputs)
    if isinstance(run, RawRun):
        verb = "simulated" if DEVICES[device].simulated else "ran"
        time = shown(f"({verb} in {run.milliseconds:.1f} ms {DEVICES[device].where})")
        print(printable(f"{files}  {time}"))
        for output in run.outputs:
            _print_output(output)
    elif run.frame is None:
        print(printable(f"{files}  {run.width}x{run.height}"))
        _print_predictions(run.predictions)
    else:
        line = "  ".join([files, shown(f"frame {run.frame}"), _tally(run.predictions)])
        if run.pace:
            line += f"  ({shown(_pace_text(run.pace.fps, run.pace.dropped))})"
        print(printable(line), flush=run.pace is not None)


def print_live_summary(summary: LiveSummary, device: str) -> None:
    verb = "Simulated" if DEVICES[device].simulated else "Ran"
    frames = f"{summary.frames} frame{'s' * (summary.frames != 1)}"
    say(f"{verb} {frames} {DEVICES[device].where}: {_pace_text(summary.fps, summary.dropped)}.")


def _pace_text(fps: float | None, dropped: int) -> str:
    return ("" if fps is None else f"{fps:.1f} FPS, ") + f"{dropped} dropped"


def _tally(found: list[Prediction]) -> str:
    if texts := [each.text for each in found if each.text]:
        return " | ".join(texts)
    if found and found[0].box is None and found[0].mask is None:
        return f"{found[0].label} {found[0].score:.2f}"
    counts = Counter(each.label for each in found).most_common()
    return ", ".join(f"{count} {label}" for label, count in counts) or shown("nothing")


def _print_predictions(found: list[Prediction]) -> None:
    if not found:
        say("  Nothing reaches the confidence.")
        return
    edges = ("Left", "Top", "Right", "Bottom") if found[0].box else ()
    shown = [name for name in _COLUMNS if any(getattr(each, name) is not None for each in found)]
    rows = [
        (
            *(" ", each.label, f"{each.score:.3f}", *(round(edge) for edge in each.box or ())),
            *("" if (v := getattr(each, name)) is None else _COLUMNS[name][1](v) for name in shown),
        )
        for each in found
    ]
    headings = "", "Class", "Score", *edges, *(_COLUMNS[name][0] for name in shown)
    print_table(headings, rows, right=range(2, 3 + len(edges)))


def _summary(array: np.ndarray) -> str:
    if not array.size:
        return "empty"
    if array.dtype.kind == "f":
        return f"min {array.min():.4g}  mean {array.mean():.4g}  max {array.max():.4g}"
    if array.size <= _LISTED_COUNT:
        return f"{array.dtype}  {' '.join(map(str, array.ravel().tolist()))}"
    if array.dtype.kind == "b":
        return f"bool  {np.count_nonzero(array)} true"
    return f"{array.dtype}  min {array.min()}  max {array.max()}"


def _print_output(output: RawOutput) -> None:
    figures = shown(f"{shape_text(output.shape)}  {_summary(output.values)}")
    print(printable(f"  {output.name}  {figures}"))
    if top := output.top:
        rows = [(" ", each["index"], f"{each['value']:.4f}", each.get("class", "")) for each in top]
        print_table(
            ("", "Index", "Value", "Class" if "class" in top[0] else ""), rows, right=[1, 2]
        )
