"""`eval`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from knapper.api.decoding import Decoder
from knapper.api.request import Request, read_constants
from knapper.core.errors import DataError, OptionError
from knapper.core.files import make_folder, write_file
from knapper.core.guard import guarding, note_earlier, note_output
from knapper.core.options import DatasetSource, ImportOptions, check_count
from knapper.core.progress import SILENT, Progress
from knapper.reports import scoring
from knapper.reports.scoring import Case, Evaluation
from knapper.runtime.model import Model, session_of
from knapper.runtime.session import Session
from knapper.tasks.data.dataset import Entry, is_picture, open_dataset
from knapper.tasks.data.images import encoded, read_picture
from knapper.tasks.drawing import side_by_side
from knapper.tasks.recipes.predictor import Predictor
from knapper.tasks.scoring.class_matching import Account
from knapper.tasks.scoring.scorer import Labels
from knapper.tasks.vision import task_giving
from knapper.tasks.vision.boxes import Boxes
from knapper.tasks.vision.task import Task
from knapper.tasks.vision.text import Text

__all__ = ["Evaluation", "Truth", "evaluate"]

# A detector's mAP counts even its faintest guesses.
_SCORING_CONFIDENCE, _SCORING_IOU = 0.001, 0.65


@dataclass(frozen=True)
class Truth:
    """What a model is held against."""

    labels: Path | None = None
    label_offset: int = 0
    original: Request | None = None  # only its files count
    constants: Mapping[str, Any] = field(default_factory=dict)  # of the original


@guarding()
def evaluate(
    model: Model,
    images: DatasetSource,
    truth: Truth,
    decoder: Decoder,
    worst: int = 5,
    output: Path | None = None,
    progress: Progress = SILENT,
    skip_bad: bool = False,
) -> Evaluation:
    check_count("worst", worst)
    session = session_of(model)
    note_earlier(session.inputs)
    decoder.note_inputs()
    predictor = session.predictor(decoder.function) or session.plain_classifier()
    needs_recipe = truth.labels or output or decoder.classes or decoder.then
    if predictor is None and (needs_recipe or decoder.has_thresholds):
        raise OptionError(
            f"{session.origin} has no recipe to decode its outputs. {session.recipe_hint()}"
        )
    if predictor and session.engine.has_state:
        raise OptionError("A model with state is evaluated on its outputs. Leave out the decoder.")
    account = Account()
    dataset = open_dataset(images, session.engine.specs, skip_bad=skip_bad, omissions=account)
    entries = dataset.entries
    asks_for_results = needs_recipe or decoder.has_thresholds or decoder.function
    if not (asks_for_results or any(is_picture(each[0]) for each in entries)):
        predictor = None  # arrays' outputs are compared as they are
    files = (
        _pictures(images, entries)
        if predictor
        else [Path(dataset.name_of_entry(n)) for n in range(len(entries))]
    )
    if not (truth.labels or truth.original):
        truth = _found_truth(truth, session.path, images, files, predictor)
    if truth.label_offset and not (truth.labels and predictor and predictor.decoding.classifies):
        raise OptionError("--label-offset is for a classifier's labels. Leave it out.")
    if truth.constants and not truth.original:
        raise OptionError("--constant is for the model that --float names. Leave it out.")

    job = scoring.Job(session, files, worst, entries=entries)
    if predictor:
        predictor = decoder.with_names(predictor)
        job.decoded = _decoded(session, predictor, decoder, files, truth, account)
    if job.decoded and job.decoded.scorer:
        job.files = job.decoded.scorer.files
        if skipped := sorted(set(files) - set(job.files)):
            notice = f"{len(skipped)} picture(s) have no label, such as {skipped[0]}."
            account.add("pictures_without_label", len(skipped), notice)
    if output:
        _check_drawings(output, files, worst)
        make_folder(output)
    job.reference = _original(truth, session)
    result = scoring.evaluate(job, progress)
    result.warnings = account.notices + result.warnings
    result.left_out, result.classes_matched_by = account.counts, account.classes_matched_by
    if output:
        for rank, case in enumerate(result.worst, start=1):
            _draw(case, output / f"{rank}-{Path(case.file).stem}.jpg")
    return result


def _pictures(images: DatasetSource, entries: Sequence[Sequence[Entry]]) -> list[Path]:
    name = str(images) if isinstance(images, str | Path) else "The list of images"
    if any(len(entry) > 1 for entry in entries):
        raise DataError(f"{name} has several files on a line. Evaluation takes one picture each.")
    paths = [entry[0] for entry in entries if isinstance(entry[0], Path)]
    if len(paths) < len(entries):
        raise DataError(f"{name} holds arrays. Give files, since labels and results go by name.")
    if not (files := list(filter(is_picture, dict.fromkeys(paths)))):
        raise DataError(f"{name} holds no pictures.")
    return files


def _found_truth(
    truth: Truth,
    model: Path | None,
    images: DatasetSource,
    files: Sequence[Path],
    predictor: Predictor | None,
) -> Truth:
    """Pictures in a folder per class are their own labels. An ONNX file may lie by the model."""
    folders = {file.parent for file in files}
    root = Path(images) if isinstance(images, str | Path) else None
    is_sorted = root and root.is_dir() and len(folders) > 1 and root not in folders
    if predictor and predictor.decoding.classifies and is_sorted:
        return replace(truth, labels=root)
    if model:
        model = model.with_suffix("") if model.name.endswith(".rknn.knap") else model
        if (beside := model.with_suffix(".onnx")).is_file():
            return replace(truth, original=Request(beside))
    raise OptionError(
        "There is nothing to hold the model against. Give --labels, or the source model with "
        "--float (in Python, original), or both."
    )


def _decoded(
    session: Session,
    predictor: Predictor,
    decoder: Decoder,
    files: Sequence[Path],
    truth: Truth,
    account: Account,
) -> scoring.Decoded:
    """With the thresholds for scoring, which may be below those from which users see results."""
    task, stages = _task_of(session, predictor, files), decoder.stages_after(predictor)
    predictor = predictor.tuned(decoder.confidence, decoder.iou)
    shown = predictor.decoding.confidence
    if predictor.decoding.classifies:
        predictor, shown = replace(predictor, decoding=replace(predictor.decoding, limit=5)), 0
    elif task.has_boxes and not truth.labels:
        predictor = predictor.tuned(shown / 2, None)
    # The labels are about what the last model reads, if it reads text.
    scored = next(
        (s.predictor.task for s in stages[-1:] if isinstance(s.predictor.task, Text)), task
    )
    if not truth.labels:
        return scoring.Decoded(predictor, stages, task, shown)
    if scored.is_ranked:
        predictor = predictor.tuned(_SCORING_CONFIDENCE, _SCORING_IOU)
        predictor = predictor.tuned(decoder.confidence, decoder.iou)
    labels = Labels(truth.labels, files, predictor.decoding, shown, truth.label_offset, account)
    return scoring.Decoded(predictor, stages, task, shown, scored.scorer(labels))


def _task_of(session: Session, predictor: Predictor, files: Sequence[Path]) -> Task:
    """A user's own decoder shows its task by the fields of its first results."""
    if predictor.task:
        return predictor.task
    for file in files:
        found = predictor.decode(session.run(predictor.prepare(file)[0]))
        if len(found.scores) or found.boxes is not None:
            return task_giving(found)
    return Boxes()


def _original(truth: Truth, session: Session) -> scoring.Runner | None:
    if truth.original is None:
        return None
    from knapper.reports.scoring.original import open_original  # which imports the converter

    options = ImportOptions(
        partner=truth.original.partner, constants=read_constants(truth.constants)
    )
    return open_original(truth.original.source, options, session.program())


def _check_drawings(folder: Path, files: Sequence[Path], count: int) -> None:
    """Any picture may turn out to be among the worst."""
    stems = {file.stem for file in files}
    for path in folder.glob("*-*.jpg"):
        rank, _, stem = path.stem.partition("-")
        if rank.isdecimal() and 1 <= int(rank) <= count and stem in stems:
            note_output(path)


def _draw(case: Case, path: Path) -> None:
    sides = [each for each in (case.float_predictions, case.predictions) if each is not None]
    write_file(path, encoded(side_by_side(read_picture(Path(case.file)), *sides)))
    case.drawn = str(path)
