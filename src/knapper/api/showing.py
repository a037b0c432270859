"""An evaluated picture as a page shows it."""

from dataclasses import dataclass
from pathlib import Path

from knapper.reports.scoring import Case
from knapper.tasks.data.images import read_picture
from knapper.tasks.drawing import annotated, data_url
from knapper.tasks.recipes.prediction import Side

_MOST_LISTED = 20


@dataclass
class Listed:
    label: str  # or the text that was read
    score: float


@dataclass
class Shown:
    """Float's results come first, if there are any."""

    name: str
    pictures: list[str]  # as data URLs
    counts: list[int]
    results: list[list[Listed]]


def shown(case: Case) -> Shown | None:
    """None for a sample whose outputs were not decoded."""
    sides = [each for each in (case.float_predictions, case.predictions) if each is not None]
    if not sides:
        return None
    picture = read_picture(file := Path(case.file))
    pictures = [data_url(annotated(picture, side)) for side in sides]
    return Shown(file.name, pictures, list(map(len, sides)), list(map(_listed, sides)))


def _listed(side: Side) -> list[Listed]:
    """A whole picture or an embedding has no class or score to list."""
    named = [each for each in side if each.picture is None and each.embedding is None]
    return [Listed(each.text or each.label, each.score) for each in named[:_MOST_LISTED]]
