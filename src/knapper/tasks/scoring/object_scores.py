"""COCO's mean average precision: of boxes, masks, keypoints and rotated boxes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from knapper.core.errors import DataError
from knapper.tasks.recipes.prediction import Prediction, Side
from knapper.tasks.scoring.agreement import matches
from knapper.tasks.scoring.coco_labels import Annotation, CocoLabels
from knapper.tasks.scoring.run_lengths import run_lengths
from knapper.tasks.scoring.scorer import (
    BLOCKS,
    ComparedScores,
    Difference,
    Labels,
    Scores,
    jackknife,
)
from knapper.tasks.scoring.similarity import outline_overlaps, sigmas_for
from knapper.tasks.scoring.yolo_labels import YoloLabels

_MOST_RESULTS = {"bbox": 100, "segm": 100, "keypoints": 20, "rotated": 300}  # for a picture


class ObjectScorer:
    def __init__(self, labels: Labels, field: str = "box") -> None:
        """`field` is the one of the predictions that their task is about."""
        reader = YoloLabels if labels.path.is_dir() else CocoLabels
        self._labels: CocoLabels | YoloLabels = reader(
            labels.path, labels.files, labels.decoding, labels.account
        )
        self._field, self._shown_confidence = field, labels.shown_confidence
        self._images: list[dict[str, int]] = []
        self._truth: list[Annotation] = []
        self._found: list[list[Annotation]] = []  # by side
        self.files: Sequence[Path] = self._labels.files
        self.notices: list[str] = []

    def add(self, file: Path, size: tuple[int, ...], sides: Sequence[Side]) -> list[float]:
        image = len(self._images) + 1
        self._images.append({"id": image, "height": size[0], "width": size[1]})
        objects = self._labels.objects(file, size)
        for each in objects:
            self._truth.append(each | {"id": len(self._truth) + 1, "image_id": image})
        self._found = self._found or [[] for _ in sides]
        wanted = [_as_prediction(each) for each in objects if not each["iscrowd"]]
        qualities, labelled = [], self._labels.classes
        for found, side in zip(self._found, sides, strict=True):
            new = [
                _as_annotation(each) | {"image_id": image, "category_id": each.class_id}
                for each in side
                if labelled is None or each.class_id in labelled
            ]
            found += new
            shown = [
                _as_prediction(each) for each in new if each["score"] >= self._shown_confidence
            ]
            total = len(shown) + len(wanted)
            qualities.append(2 * matches(shown, wanted) / total if total else 1.0)
        return qualities

    def scores(self) -> ComparedScores:
        if not self._truth:
            raise DataError("The labels have no objects in these pictures, so there is no mAP.")
        kinds = self._kinds()
        ours, *theirs = (self._all_scores(found, kinds) for found in self._found)
        if not theirs:
            return ComparedScores(**ours)
        metric = "keypoint_map" if "keypoint_map" in kinds else "map"

        def change_without(block: int) -> float:
            one, other = (self._precision(each, kinds[metric], block)[0] for each in self._found)
            return one - other

        margin = jackknife(change_without, len(self._images))
        change = Difference.of(metric, ours[metric] - theirs[0][metric], margin)
        return ComparedScores(**ours, float=Scores(**theirs[0]), difference=change)

    def _kinds(self) -> dict[str, str]:
        """By each score's name, the kind of overlap that it is about."""
        firsts = [each for side in self._found for each in side[:1]]
        kinds = {"map": "rotated" if self._field == "corners" else "bbox"}
        if any("segmentation" in each for each in firsts):
            if all(each["segmentation"] for each in self._truth):
                kinds["mask_map"] = "segm"
            else:
                self.notices.append(
                    "Not every labelled object has a mask, so only boxes are scored."
                )
        if counts := {len(each["keypoints"]) for each in firsts if "keypoints" in each}:
            labelled = {len(each["keypoints"]) for each in self._truth} - {0}
            if labelled == counts:
                kinds["keypoint_map"] = "keypoints"
            elif labelled:
                raise DataError(
                    f"The labels have {max(labelled - counts) // 3} keypoints for an object, but "
                    f"the model has {max(counts) // 3}."
                )
            else:
                self.notices.append("The labels have no keypoints, so only boxes are scored.")
        return kinds

    def _all_scores(self, found: list[Annotation], kinds: dict[str, str]) -> dict[str, Any]:
        scores = {}
        for name, kind in kinds.items():
            scores[name], scores[f"{name}50"] = self._precision(found, kind)
        return scores

    def _precision(self, found: list[Annotation], kind: str, without: int = -1) -> list[float]:
        """Over all thresholds of overlap, and at 0.5."""
        truth, found = (
            [dict(each) for each in some if each["image_id"] % BLOCKS != without]
            for some in (self._truth, found)
        )
        if not truth or not found:
            return [0.0, 0.0]
        categories = [{"id": key} for key in sorted({each["category_id"] for each in truth})]
        for number, each in enumerate(found, start=1):
            each["id"] = number
        options: dict[str, Any] = {"print_function": lambda *_: None}
        if kind == "keypoints":
            count = len(found[0]["keypoints"])
            options["kpt_oks_sigmas"] = sigmas_for(count // 3).tolist()
            for each in truth:
                each["keypoints"] = each["keypoints"] or [0] * count
                each["num_keypoints"] = sum(seen > 0 for seen in each["keypoints"][2::3])
        labelled, predicted = (
            COCO({"images": self._images, "annotations": some, "categories": categories})
            for some in (truth, found)
        )
        coco_kind = "bbox" if kind == "rotated" else kind
        evaluation = COCOeval_faster(labelled, predicted, coco_kind, **options)
        if kind == "rotated":
            evaluation.computeIoU = _RotatedOverlaps(truth, found)
        evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
        evaluation.params.maxDets = [_MOST_RESULTS[kind]]
        evaluation.evaluate()
        evaluation.accumulate()
        table = evaluation.eval["precision"]  # IoU x recall x category x ...; -1 where undefined
        return [100 * float(t[t >= 0].mean()) if t.max() >= 0 else 0.0 for t in (table, table[0])]


class _RotatedOverlaps:
    """For a picture and a category: the IoU of each result, best first, with each object."""

    def __init__(self, truth: list[Annotation], found: list[Annotation]) -> None:
        self._truth, self._found = defaultdict(list), defaultdict(list)
        for each in truth:
            self._truth[each["image_id"], each["category_id"]].append(_corners_of(each))
        for each in sorted(found, key=lambda each: -each["score"]):
            self._found[each["image_id"], each["category_id"]].append(each["corners"])

    def __call__(self, image: int, category: int) -> Any:
        truth, found = self._truth.get((image, category)), self._found.get((image, category))
        if not truth or not found:
            return []
        return outline_overlaps(np.array(found[: _MOST_RESULTS["rotated"]]), np.array(truth))


def _corners_of(annotation: Annotation) -> np.ndarray:
    """Its outline if that has four points, or else the least rectangle around it."""
    left, top, width, height = annotation["bbox"]
    points = (left, top) + np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width, height)
    if isinstance(outlines := annotation["segmentation"], list) and outlines:
        points = np.hstack(outlines).reshape(-1, 2)
    if len(points) == 4 and cv2.isContourConvex(points.astype(np.float32)):
        return points
    return cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32)))


def _as_annotation(prediction: Prediction) -> Annotation:
    left, top, right, bottom = prediction.box or ()
    width, height = right - left, bottom - top
    facts: Annotation = {"bbox": [left, top, width, height], "area": width * height}
    if prediction.mask is not None:
        facts["segmentation"] = run_lengths(prediction.mask)
    if prediction.keypoints:
        facts["keypoints"] = [value for point in prediction.keypoints for value in point]
    return facts | {"score": prediction.score, "corners": prediction.corners}


def _as_prediction(annotation: Annotation) -> Prediction:
    left, top, width, height = annotation["bbox"]
    return Prediction(annotation["category_id"], "", 1, (left, top, left + width, top + height))
