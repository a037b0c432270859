"""`run`."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from knapper.api.decoding import Decoder
from knapper.api.predicting import PictureRun, Predicting, destinations, is_video
from knapper.api.raw_outputs import RawOutput, RawRun, raw_runs
from knapper.api.watching import LiveSummary, Watching, live_destination
from knapper.core.errors import DataError, OptionError
from knapper.core.files import check_writable, write_file
from knapper.core.guard import guarding, note_earlier, note_inputs
from knapper.core.inputs import InputSpec
from knapper.core.results import as_json, optional
from knapper.runtime.model import Model, session_of
from knapper.tasks.data.dataset import is_picture, sample_files, samples_of, takes_pictures
from knapper.tasks.data.live_source import LiveSource, live_source
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.screening import bad_pictures, refuse_or_skip
from knapper.tasks.recipes.prediction import Prediction

__all__ = [
    "LiveSummary",
    "PictureRun",
    "Prediction",
    "RawOutput",
    "RawRun",
    "RunResult",
    "Until",
    "is_live",
    "run",
]

Show = Callable[[PictureRun | RawRun], object]

_TIMEOUT_SECONDS = 10
_MOST_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class Until:
    """When a run on frames ends."""

    frames: int | None = None
    timeout: float | None = None  # seconds without a frame from a camera or a stream
    should_stop: Callable[[], bool] = field(default=lambda: False)  # asked of those two only


@dataclass(kw_only=True)
class RunResult:
    device: str
    recipe: str | None = optional()  # if the outputs were decoded
    runs: list[Any]  # a PictureRun is kept as its JSON, in which masks take little room
    live: LiveSummary | None = optional()  # of a camera or a stream
    left_out: dict[str, int] | None = optional()  # how many of each kind
    warnings: list[str]


@guarding()
def run(
    model: Model,
    inputs: Sequence[str],
    decoder: Decoder,
    output: Path | None = None,
    raw: bool = False,
    show: Show | None = None,
    until: Until | None = None,
    skip_bad: bool = False,
) -> RunResult:
    """With `show`, each run goes there as it ends, and is kept only for an output that is JSON.

    A live source that ends or stalls raises nothing, so its results are kept. See `live.error`.
    """
    session = session_of(model)
    predictor = session.predictor(decoder.function)
    source, until = _only_live_source(inputs), until or Until()
    paths = [] if source else map(Path, inputs)
    specs, omissions = session.engine.specs, Omissions()
    files = [file for path in paths for file in _files_in(path, specs, not predictor, omissions)]
    note_earlier(session.inputs)
    note_inputs(files, "file")
    decoder.note_inputs()
    files = _screened(files, specs, skip_bad, omissions)
    has_frames = source is not None or any(map(is_video, files))
    _check_until(until, has_frames, source is not None)
    suffixes = {file.suffix.lower() for file in (*files, output) if file}
    result = RunResult(
        device=session.device,
        runs=[],
        left_out=omissions.counts or None,
        warnings=omissions.notices,
    )
    saves_json = output is not None and output.suffix.lower() == ".json"
    runs: Iterable[PictureRun | RawRun]
    if predictor and not raw and not suffixes & {".npy", ".npz"}:
        predictor = decoder.with_names(predictor).tuned(decoder.confidence, decoder.iou)
        stages = decoder.stages_after(predictor)
        if output and saves_json:
            check_writable(output)
        canvas = None if saves_json else output
        drawn = destinations(files, canvas) if canvas and not source else {}
        predicting = Predicting(session, predictor, stages, drawn, result.warnings, until.frames)
        if source:
            result.live, timeout = LiveSummary(), until.timeout or _TIMEOUT_SECONDS
            watching = Watching(predicting, source, timeout, until.should_stop, result.live)
            runs = watching.runs(live_destination(source, canvas) if canvas else None)
        else:
            runs = predicting.runs(files)
        result.recipe = predictor.decoding.recipe
    elif decoder.function or decoder.then or decoder.has_thresholds or has_frames:
        remedy = (
            "Give pictures, and neither --raw nor a .npz." if predictor else session.recipe_hint()
        )
        if source:
            remedy = "Give neither --raw nor a .npz." if predictor else remedy
            raise OptionError(f"A {source.kind} needs decoded outputs. {remedy}")
        raise OptionError(
            f"Videos, --confidence, --iou, --then and --decoder need decoded outputs. {remedy}"
        )
    else:
        runs = raw_runs(session, files, output, decoder.classes)
    for each in runs:
        if show:
            show(each)
        if saves_json or not show:
            result.runs.append(each if isinstance(each, RawRun) else as_json(each))
    if output and saves_json:
        write_file(output, json.dumps(as_json(result), ensure_ascii=False).encode(errors="replace"))
    return result


def is_live(inputs: Sequence[str]) -> bool:
    return any(map(live_source, inputs))


def _only_live_source(inputs: Sequence[str]) -> LiveSource | None:
    source = next(filter(None, map(live_source, inputs)), None)
    if source and len(inputs) > 1:
        raise OptionError(f"The {source} must be the only input. Run the others separately.")
    return source


def _check_until(until: Until, has_frames: bool, has_source: bool) -> None:
    if until.frames is not None:
        if not 1 <= until.frames <= sys.maxsize:
            raise OptionError(f"--frames is {until.frames}. Use a whole number from 1 up.")
        if not has_frames:
            raise OptionError("--frames is for a video, a camera or a stream. Leave it out.")
    if until.timeout is not None:
        if not 0 < until.timeout <= _MOST_TIMEOUT_SECONDS:
            raise OptionError(
                f"--timeout is {until.timeout:g}. Use above 0 and up to {_MOST_TIMEOUT_SECONDS} s."
            )
        if not has_source:
            raise OptionError("--timeout is for a camera or a stream. Leave it out.")


def _files_in(
    path: Path, specs: Sequence[InputSpec], arrays: bool, omissions: Omissions
) -> list[Path]:
    if not path.is_dir():
        return [path]
    if not (files := sample_files(path, specs, omissions, arrays)):
        raise DataError(" ".join([f"The folder {path} holds no pictures.", *omissions.notices]))
    return files


def _screened(
    files: list[Path], specs: Sequence[InputSpec], skip_bad: bool, omissions: Omissions
) -> list[Path]:
    """Without the samples that have a bad picture. A single file is simply tried."""
    if not (files[1:] and takes_pictures(specs)):
        return files
    if not (bad := bad_pictures(f for f in files if is_picture(f) and not is_video(f))):
        return files
    good = [
        file for each in samples_of(files, specs) if bad.keys().isdisjoint(each) for file in each
    ]
    refuse_or_skip(list(bad.values()), len(good), skip_bad, omissions)
    return good
