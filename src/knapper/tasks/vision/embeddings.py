"""A vector that stands for the picture."""

from functools import partial
from pathlib import Path

import numpy as np

from knapper.core.errors import DataError
from knapper.tasks.data.dataset import read_array
from knapper.tasks.data.placement import Size
from knapper.tasks.decoders.base import Found, Mismatch, Outputs, Setting
from knapper.tasks.recipes.prediction import Side
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.agreement import Alike, Tally
from knapper.tasks.scoring.file_names import companions
from knapper.tasks.scoring.pooled import PooledScorer
from knapper.tasks.scoring.scorer import Labels, Scorer
from knapper.tasks.vision.classes import has_unit_length, vector_in
from knapper.tasks.vision.task import Task

_SAME = 0.95  # cosine
_FEWEST_FEATURES = 64


def _embedding(outputs: Outputs, setting: Setting) -> Found:
    """A transformer may give all its tokens too, before or after the pooled vector."""
    vector = next((v for each in outputs if (v := vector_in([each])) is not None), None)
    are_features = all(each.ndim < 4 and each.shape[-1:] >= (_FEWEST_FEATURES,) for each in outputs)
    if vector is None or not (len(outputs) == 1 or are_features):
        raise Mismatch("a vector, perhaps beside a transformer's tokens")
    if setting.strict and vector.min() >= 0 and 0.5 < vector.sum() < 1.1:
        raise Mismatch("a vector that stands for the picture, and this one holds probabilities")
    found = Found(np.ones(1), np.zeros(1, int), embeddings=vector[None].astype(np.float32))
    # Only its length tells it from logits, and few sets of classes have such a round number.
    is_round = vector.size >= 128 and vector.size % 64 == 0
    found.is_final, found.is_far_fetched = True, not (is_round or has_unit_length(vector))
    return found


def _cosine(one: np.ndarray, other: np.ndarray) -> float:
    lengths = float(np.linalg.norm(one)) * float(np.linalg.norm(other))
    return (
        float(one.astype(np.float64) @ other) / lengths if lengths else float(np.all(one == other))
    )


def _counts(files: dict[Path, Path], file: Path, size: Size, side: Side) -> np.ndarray:
    wanted, ours = read_array(files[file]).ravel(), np.ravel(side[0].embedding)  # type: ignore[arg-type]
    if wanted.size != ours.size:
        raise DataError(f"{files[file]} has {wanted.size} values, but the model gives {ours.size}.")
    return np.array([_cosine(ours, wanted), 1])


class Embeddings(Task):
    name = "embeddings"
    field, column = "embedding", "embeddings"
    decoders = {"embedding": _embedding}
    has_boxes = is_ranked = False

    def named(self, decoding: Decoding) -> Decoding:
        return decoding

    def from_json(self, value: list[float]) -> np.ndarray:
        return np.array(value, np.float32)

    def is_alike(self, one: np.ndarray, other: np.ndarray) -> bool:
        return _cosine(one, other) >= _SAME

    def closeness(self, ours: Side, theirs: Side) -> dict[str, float]:
        vectors = [p.embedding for p in (*ours[:1], *theirs[:1]) if p.embedding is not None]
        return {"cosine": _cosine(*vectors) if len(vectors) == 2 else 0.0}

    def agreement(self, ours: Side, theirs: Side, confidence: float, alike: Alike) -> Tally:
        return Tally(max(self.closeness(ours, theirs)["cosine"], 0), 1)

    def scorer(self, labels: Labels) -> Scorer:
        files = companions(labels.path, labels.files, {".npy"}, "vectors", labels.account)
        return PooledScorer(
            list(files), "cosine", partial(_counts, files), lambda s: {"cosine": s[0] / s[1]}, 1
        )
