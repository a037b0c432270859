"""The classes of a whole picture."""

import numpy as np

from knapper.tasks.decoders.base import Found, Mismatch, Outputs, Setting, softmax
from knapper.tasks.recipes.prediction import Side
from knapper.tasks.scoring.agreement import Alike, Tally
from knapper.tasks.scoring.scorer import Labels, Scorer
from knapper.tasks.vision.task import Task


def vector_in(outputs: Outputs) -> np.ndarray | None:
    first = outputs[0]
    is_vector = first.dtype.kind == "f" and sum(size > 1 for size in first.shape) == 1
    return first.ravel() if is_vector and first.size else None


def has_unit_length(vector: np.ndarray) -> bool:
    return bool(vector.size >= 32 and vector.min() < 0 and abs(np.linalg.norm(vector) - 1) < 0.01)


def _classify(outputs: Outputs, setting: Setting) -> Found:
    if (vector := vector_in(outputs)) is None:
        raise Mismatch("a score for each class")
    if setting.strict and has_unit_length(vector):
        raise Mismatch("a score for each class, and this vector has the length 1 of an embedding")
    scores = vector.astype(np.float64)
    # Rounding to int8 drops the small probabilities, so their sum may fall well short of 1.
    if scores.min() < -0.01 or scores.max() > 1.01:
        scores = softmax(scores)
    found = Found(scores, np.arange(scores.size), class_count=scores.size, is_final=True)
    found.is_far_fetched = len(outputs) > 1
    return found


class Classes(Task):
    name = "classes"
    decoders = {"classify": _classify}
    has_boxes = is_ranked = False

    def agreement(self, ours: Side, theirs: Side, confidence: float, alike: Alike) -> Tally:
        return Tally([p.class_id for p in ours[:1]] == [p.class_id for p in theirs[:1]], 1)

    def scorer(self, labels: Labels) -> Scorer:
        from knapper.tasks.scoring.class_labels import read_class_labels
        from knapper.tasks.scoring.class_scores import ClassScorer

        by_file = read_class_labels(labels.path, labels.files, labels.decoding, labels.account)
        shifted = {file: by_file[file] + labels.offset for file in labels.files if file in by_file}
        return ClassScorer(shifted, labels.decoding.class_count)
