"""Where the lines of text are, from the map of a DB detector such as PP-OCR's."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np

from knapper.core.errors import DataError
from knapper.tasks.data.placement import Size
from knapper.tasks.decoders.base import Found, Mismatch, Outputs, Setting
from knapper.tasks.recipes.prediction import Side
from knapper.tasks.scoring.agreement import SAME_OBJECT
from knapper.tasks.scoring.pooled import PooledScorer
from knapper.tasks.scoring.scorer import Labels, Scorer
from knapper.tasks.scoring.similarity import outline_overlaps
from knapper.tasks.scoring.text_labels import Line, read_text_labels
from knapper.tasks.vision.rotated_boxes import RotatedBoxes, bounds_of
from knapper.tasks.vision.semantic_masks import planes_of

# PaddleOCR's defaults.
_TEXT_PIXEL = 0.3
_GROWTH = 1.5  # the map shows each line shrunk. It grows by this times its area over its perimeter
_THINNEST = 3


def _db(outputs: Outputs, setting: Setting) -> Found:
    planes = planes_of(outputs[0], setting) if len(outputs) == 1 else None
    if planes is None or planes.shape != (1, *setting.size) or planes.dtype.kind != "f":
        raise Mismatch("one map of probabilities, of the input's size")
    shares = np.ascontiguousarray(setting.scores(planes[0]), np.float32)
    is_text = (shares > _TEXT_PIXEL).astype(np.uint8)
    scores, outlines = [], []
    for contour in cv2.findContours(is_text, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        centre, (width, height), angle = core = cv2.minAreaRect(contour)
        if min(width, height) >= _THINNEST:
            margin = _GROWTH * width * height / (width + height)  # on both sides together
            scores.append(_mean_within(shares, cv2.boxPoints(core)))
            outlines.append(
                upright(cv2.boxPoints((centre, (width + margin, height + margin), angle)))
            )
    corners = np.reshape(outlines, (-1, 4, 2)) + 0.5  # a contour runs through its pixels' centres
    found = Found(np.array(scores), np.zeros(len(scores), int), bounds_of(corners), corners=corners)
    found.class_count, found.is_final, found.is_ordered = 1, True, True
    return found.at(_reading_order(corners))


def _mean_within(shares: np.ndarray, corners: np.ndarray) -> float:
    left, top = np.floor(corners.min(axis=0)).clip(0).astype(int)
    right, bottom = np.ceil(corners.max(axis=0)).astype(int) + 1
    window = shares[top:bottom, left:right]
    inside = np.zeros(window.shape, np.uint8)
    cv2.fillConvexPoly(inside, np.round(corners - (left, top)).astype(np.int32), [1])
    return cv2.mean(window, inside)[0]


def upright(corners: np.ndarray) -> np.ndarray:
    """Clockwise from the top left: the first side is the one that runs most nearly to the right."""
    offsets = corners - corners.mean(axis=0)
    corners = corners[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))]
    sides = np.roll(corners, -1, axis=0) - corners
    return np.roll(corners, -np.abs(np.arctan2(sides[:, 1], sides[:, 0])).argmin(), axis=0)


def _reading_order(corners: np.ndarray) -> np.ndarray:
    """From the top, and from the left among lines whose middles are within half a line."""
    centres, heights = corners.mean(axis=1), np.linalg.norm(corners[:, 3] - corners[:, 0], axis=1)
    rows, first = np.zeros(len(corners)), None
    for index in np.argsort(centres[:, 1]):
        if (
            first is None
            or centres[index, 1] - centres[first, 1] > heights[[first, index]].min() / 2
        ):
            first = index
        rows[index] = centres[first, 1]
    return np.lexsort((centres[:, 0], rows))


def _counts(truth: dict[Path, list[Line]], file: Path, size: Size, side: Side) -> np.ndarray:
    """The lines that are matched, labelled and found. One that can't be read counts nowhere."""
    lines = truth[file]
    overlaps = outline_overlaps(
        np.reshape([each.corners or () for each in side], (-1, 4, 2)),
        np.reshape([each.corners for each in lines], (-1, 4, 2)),
    )
    matched = found = 0
    for row in overlaps:
        if row.max(initial=0) < SAME_OBJECT:
            found += 1
        elif lines[best := int(row.argmax())].is_legible:
            overlaps[:, best], matched, found = 0, matched + 1, found + 1
    return np.array([matched, sum(each.is_legible for each in lines), found])


def _f_score(sums: np.ndarray) -> dict[str, float]:
    return {"lines_found": 200 * float(sums[0] / sums[1:].sum()) if sums[1:].any() else 100.0}


class TextLines(RotatedBoxes):
    name = "text lines"
    decoders = {"ppocr-det": _db}
    is_ranked = False

    def scorer(self, labels: Labels) -> Scorer:
        truth = read_text_labels(labels.path, labels.files, labels.account)
        if any(not line.corners for lines in truth.values() for line in lines):
            raise DataError(
                f"{labels.path} gives the lines' text but not their places. Add --then with a "
                "model that reads them, or give PaddleOCR's labels for detection."
            )
        return PooledScorer(list(truth), "lines_found", partial(_counts, truth), _f_score)
