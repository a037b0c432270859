"""What all scorers have in common."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from knapper.core.results import optional
from knapper.tasks.recipes.prediction import Side
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.class_matching import Account

BLOCKS, _T95 = 10, 2.262  # Student's t for nine degrees of freedom


@dataclass(frozen=True)
class Labels:
    """What a scorer is made from."""

    path: Path
    files: Sequence[Path]
    decoding: Decoding
    shown_confidence: float = 0.25  # from which a user would see a result
    offset: int = 0
    account: Account = field(default_factory=Account)  # which the readers fill in


@dataclass(kw_only=True)
class Scores:
    """In percent, but for the last two. Those that don't apply to the task are None."""

    top1: float | None = optional()
    top5: float | None = optional()
    map: float | None = optional()
    map50: float | None = optional()
    mask_map: float | None = optional()
    mask_map50: float | None = optional()
    keypoint_map: float | None = optional()  # by OKS
    keypoint_map50: float | None = optional()
    miou: float | None = optional()
    lines_found: float | None = optional()  # the F-score of a text detector
    lines_right: float | None = optional()
    character_error_rate: float | None = optional()
    cosine: float | None = optional()
    psnr_db: float | None = optional()


@dataclass
class Difference:
    """The converted model's score minus float's."""

    metric: str
    points: float
    interval: list[float] | None  # at 95% confidence

    @classmethod
    def of(cls, metric: str, points: float, margin: float | None) -> "Difference":
        return cls(metric, points, None if margin is None else [points - margin, points + margin])


@dataclass(kw_only=True)
class ComparedScores(Scores):
    float: Scores | None = optional()
    difference: Difference | None = optional()


class Scorer(Protocol):
    files: Sequence[Path]  # those that have labels
    notices: list[str]

    def add(self, file: Path, size: tuple[int, ...], sides: Sequence[Side]) -> list[float]:
        """Takes our predictions, then perhaps float's. Returns how right each is, from 0 to 1."""

    def scores(self) -> ComparedScores: ...


def jackknife(without: Callable[[int], float], picture_count: int) -> float | None:
    """The margin of a figure that is no mean over pictures: each tenth is left out in turn."""
    if picture_count < BLOCKS:
        return None
    return _T95 * math.sqrt((BLOCKS - 1) * statistics.pvariance(map(without, range(BLOCKS))))
