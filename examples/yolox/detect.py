"""Finds objects with YOLOX, written as for the vendor's toolkit.

knapper script examples/yolox/detect.py MODEL PHOTO

MODEL comes from: knapper convert yolox_nano.onnx --bgr --dataset photos/
"""

import sys

import cv2
import numpy as np
from rknnlite.api import RKNNLite

SIZE, STRIDES, GREY = 416, (8, 16, 32), 114
LEAST_SCORE, MOST_OVERLAP = 0.4, 0.45


def letterboxed(photo: np.ndarray) -> tuple[np.ndarray, float]:
    scale = SIZE / max(photo.shape[:2])
    height, width = (int(side * scale) for side in photo.shape[:2])
    canvas = np.full((SIZE, SIZE, 3), GREY, np.uint8)
    canvas[:height, :width] = cv2.resize(photo, (width, height))
    return canvas, scale


def detections(rows: np.ndarray) -> list[tuple[int, float, np.ndarray]]:
    """A row has a box relative to its cell, an objectness, and a probability per class."""
    cells = np.array(
        [(x, y, s) for s in STRIDES for y in range(SIZE // s) for x in range(SIZE // s)]
    )
    sizes = np.exp(rows[:, 2:4]) * cells[:, 2:]
    corners = (rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sizes / 2
    classes, scores = rows[:, 5:].argmax(axis=1), rows[:, 4] * rows[:, 5:].max(axis=1)
    boxes = np.hstack([corners, sizes])
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores, classes, LEAST_SCORE, MOST_OVERLAP)
    return [(classes[i], scores[i], np.hstack([corners[i], corners[i] + sizes[i]])) for i in kept]


def main(model: str, photo: str) -> None:
    rknn = RKNNLite()
    if rknn.load_rknn(model) != 0 or rknn.init_runtime() != 0:
        sys.exit(1)
    if (pixels := cv2.imread(photo)) is None:
        sys.exit(f"Can't read {photo}")
    canvas, scale = letterboxed(pixels)
    (output,) = rknn.inference([canvas[None]])
    for label, score, box in detections(output[0]):
        print(label, f"{score:.3f}", *(f"{side:.1f}" for side in box / scale))
    rknn.release()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
