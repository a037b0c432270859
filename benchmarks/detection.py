"""YOLOX on the COCO photos: letterboxed to 416, best class, confidence 0.001, NMS 0.65."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.models import SHARED

SIZE = 416
FOLDER = SHARED / "images" / "coco"


def letterboxed(photo: Path) -> np.ndarray:
    picture = cv2.imread(str(photo))
    factor = SIZE / max(picture.shape[:2])
    height, width = (int(side * factor) for side in picture.shape[:2])
    canvas = np.full((SIZE, SIZE, 3), 114, np.uint8)
    canvas[:height, :width] = cv2.resize(picture, (width, height))
    return canvas.transpose(2, 0, 1)[None]


def _detections(output: np.ndarray) -> list[tuple[np.ndarray, float, int]]:
    cells = [
        (x, y, stride)
        for stride in (8, 16, 32)
        for y in range(SIZE // stride)
        for x in range(SIZE // stride)
    ]
    grid, rows = np.array(cells), output[0]
    sizes = np.exp(rows[:, 2:4]) * grid[:, 2:]
    boxes = np.hstack([(rows[:, :2] + grid[:, :2]) * grid[:, 2:] - sizes / 2, sizes])
    classes, scores = rows[:, 5:].argmax(axis=1), rows[:, 4] * rows[:, 5:].max(axis=1)
    kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), 0.001, 0.65)
    return [(boxes[i], float(scores[i]), int(classes[i])) for i in kept]


def mean_average_precision(photos: Sequence[Path], outputs: Sequence[np.ndarray]) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(FOLDER / "instances.json")
        images = {Path(image["file_name"]).name: image for image in truth.imgs.values()}
        categories = sorted(truth.getCatIds())
        found = []
        for photo, output in zip(photos, outputs, strict=True):
            image = images[photo.name]
            factor = SIZE / max(image["height"], image["width"])
            found += [
                {
                    "image_id": image["id"],
                    "category_id": categories[label],
                    "bbox": (box / factor).tolist(),
                    "score": score,
                }
                for box, score, label in _detections(output)
            ]
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.params.imgIds = [images[photo.name]["id"] for photo in photos]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[0]
