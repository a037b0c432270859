"""A converted model's score on many pictures, beside its float original's."""

import builtins
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from knapper.backends import DEVICES
from knapper.core.error_measures import Distance, relative_error
from knapper.core.progress import Progress
from knapper.core.results import optional
from knapper.core.state import Loop
from knapper.runtime.session import Session
from knapper.tasks.data.dataset import Entry, read_sample
from knapper.tasks.data.placement import Placement
from knapper.tasks.data.prefetch import prefetched
from knapper.tasks.data.sequences import steps_of
from knapper.tasks.recipes.chaining import Stage, chained
from knapper.tasks.recipes.prediction import Prediction
from knapper.tasks.recipes.predictor import Predictor
from knapper.tasks.scoring.agreement import Tally
from knapper.tasks.scoring.scorer import ComparedScores, Scorer
from knapper.tasks.vision import are_alike
from knapper.tasks.vision.task import Task

Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


@dataclass
class Case:
    """One of the worst pictures."""

    file: str
    loss: float  # how much worse it is than with float, or without float than perfect
    predictions: list[Prediction] | None = optional()
    float_predictions: list[Prediction] | None = optional()
    drawn: str | None = optional()  # the file that shows them


@dataclass
class OutputNoise:
    name: str
    sqnr_db: float


@dataclass(kw_only=True)
class Evaluation(ComparedScores):
    task: str | None = optional()
    pictures: int
    left_out: dict[str, int] = field(default_factory=dict)  # how many of each kind
    classes_matched_by: str | None = optional()  # the labels' with the model's
    agreement: builtins.float | None = optional()  # with float's results, in percent
    outputs: list[OutputNoise] | None = optional()
    device: str
    simulated: bool
    worst: list[Case]
    warnings: list[str]


@dataclass
class Decoded:
    """How outputs become results, and how those are judged."""

    predictor: Predictor  # with the thresholds for scoring
    stages: Sequence[Stage]
    task: Task
    shown_confidence: float  # from which a user would see a result
    scorer: Scorer | None = None


@dataclass
class Job:
    session: Session
    files: Sequence[Path]
    worst_count: int
    decoded: Decoded | None = None
    reference: Runner | None = None
    # Without decoding: what to read for each of `files`, which then only name the samples.
    entries: Sequence[Sequence[Entry]] = ()


@dataclass
class _Sample:
    arrays: list[np.ndarray]
    picture: np.ndarray | None = None  # kept only for later stages
    placement: Placement | None = None


def evaluate(job: Job, progress: Progress) -> Evaluation:
    distances, decoded = [Distance() for _ in job.session.engine.outputs], job.decoded
    tally, closeness = Tally(), defaultdict[str, list[float]](list)
    worst: list[Case] = []
    results, total = _results(job), len(job.files)
    if job.session.engine.has_state:
        results = _results_in_a_loop(job)
        total = sum(1 for _ in steps_of(job.entries, job.session.engine.specs, set()))
    for file, sample, outputs in progress.track(results, "Evaluating", total):
        error, shown = _compare(distances, outputs) if job.reference else 0.0, []
        if decoded and sample.placement:
            sides = [decoded.predictor.finish(each, sample.placement) for each in outputs]
            if sample.picture is not None:
                sides = [chained(sample.picture, side, decoded.stages) for side in sides]
            if job.reference:
                own = decoded.task.agreement(
                    sides[0], sides[1], decoded.shown_confidence, are_alike
                )
                tally, error = tally + own, 1 - own.share
                for name, value in decoded.task.closeness(sides[0], sides[1]).items():
                    closeness[name].append(value)
            if decoded.scorer:
                ours, *theirs = decoded.scorer.add(file, sample.placement.picture, sides)
                error = (theirs[0] if theirs else 1) - ours
            shown = [[p for p in side if p.score >= decoded.shown_confidence] for side in sides]
        worst = sorted([*worst, _case(file, error, shown)], key=lambda case: -case.loss)
        del worst[job.worst_count :]

    means: dict[str, Any] = {name: float(np.mean(each)) for name, each in closeness.items()}
    scores, warnings = ComparedScores(**means), []
    if decoded and decoded.scorer:
        progress.stage("Scoring")
        scores, warnings = decoded.scorer.scores(), decoded.scorer.notices
    if decoded and job.reference and not tally.total:
        warnings.append("Neither model finds anything in these pictures, so there is no agreement.")
    noises = [
        OutputNoise(info.name, distance.sqnr_db)
        for info, distance in zip(job.session.engine.outputs, distances, strict=True)
        if -1 not in info.shape and distance.count
    ]
    return Evaluation(
        **vars(scores),
        task=decoded.task.name if decoded else None,
        pictures=total,
        agreement=100 * tally.share if tally.total else None,
        outputs=noises if job.reference else None,
        device=job.session.device,
        simulated=DEVICES[job.session.device].simulated,
        worst=worst,
        warnings=warnings,
    )


def _case(file: Path, loss: float, sides: Sequence[list[Prediction]]) -> Case:
    ours, theirs = (*sides, None, None)[:2]
    return Case(str(file), loss, ours, theirs)


def _compare(distances: list[Distance], outputs: list[list[np.ndarray]]) -> float:
    """Returns this picture's largest relative error."""
    found, expected = outputs
    if [each.shape for each in found] != [each.shape for each in expected]:
        return 1.0
    for distance, ours, theirs in zip(distances, found, expected, strict=True):
        distance.add(theirs, ours)
    return max(map(relative_error, expected, found))


def _results(job: Job) -> Iterator[tuple[Path, _Sample, list[list[np.ndarray]]]]:
    """Some threads decode pictures, and the model runs one picture on each core."""
    waiting: deque[_Sample] = deque()
    is_chain = bool(job.decoded and job.decoded.stages)

    def read(number: int) -> _Sample:
        file = job.files[number]
        if not job.decoded:
            entries = job.entries[number] if job.entries else [file]
            return _Sample(read_sample(entries, job.session.engine.specs, origin=str(file)))
        picture = job.decoded.predictor.read(file)
        arrays, placement = job.decoded.predictor.prepare(picture)
        return _Sample(arrays, picture if is_chain else None, placement)

    def samples() -> Iterator[list[np.ndarray]]:
        for sample in prefetched(read, range(len(job.files)), os.cpu_count() or 1):
            waiting.append(sample)
            yield sample.arrays

    runs = map(job.session.run, samples()) if is_chain else job.session.map(samples())
    for outputs, file in zip(runs, job.files, strict=True):
        sample = waiting.popleft()
        yield file, sample, [outputs, job.reference(sample.arrays)] if job.reference else [outputs]


def _results_in_a_loop(job: Job) -> Iterator[tuple[Path, _Sample, list[list[np.ndarray]]]]:
    """Each of the two models goes on from its own state."""
    session, specs = job.session, job.session.engine.specs
    loop = Loop([info.name for info in session.engine.outputs])
    assert job.reference
    for step in steps_of(job.entries, specs, set()):
        arrays = step.read(specs)
        if step.starts:
            session.reset_state()
            loop.reset()
            arrays = step.with_state(arrays, specs)
        loop.keep(expected := job.reference(loop.completed(arrays, specs)), specs)
        yield Path(step.name), _Sample(arrays), [session.run(arrays), expected]
    session.reset_state()
