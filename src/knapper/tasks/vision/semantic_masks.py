"""A class for every pixel. Each class that the picture shows is one result, with its mask."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from knapper.core.errors import DataError, shape_text
from knapper.tasks.data.images import read_indices
from knapper.tasks.data.placement import Placement, Size
from knapper.tasks.decoders.base import (
    Found,
    Mismatch,
    Outputs,
    Setting,
    are_probabilities,
    softmax,
    sum_to_one,
)
from knapper.tasks.recipes.class_names import CITYSCAPES, VOC, fitted_to
from knapper.tasks.recipes.prediction import Side
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.agreement import Alike, Tally
from knapper.tasks.scoring.file_names import companions
from knapper.tasks.scoring.pooled import PooledScorer
from knapper.tasks.scoring.scorer import Labels, Scorer
from knapper.tasks.vision.instance_masks import InstanceMasks

_IGNORED = 255  # a label's value for a pixel that doesn't count
_COARSEST = 8  # a detector's single head is coarser


def _is_aligned(plane: Size, size: Size) -> bool:
    """As DeepLab's 65 samples are with 513 pixels: the first and last lie on the corners."""
    return all(
        1 < n < side and (side - 1) % (n - 1) == 0 and side % n
        for n, side in zip(plane, size, strict=True)
    )


def planes_of(output: np.ndarray, setting: Setting) -> np.ndarray | None:
    """Channels x rows x columns, if the output is a map over the input."""
    if output.ndim not in (3, 4) or len(output) != 1 or not output.size:
        return None
    layouts = [output] if output.ndim == 3 else [output[0], np.moveaxis(output[0], 2, 0)]
    for planes in layouts[:: -1 if setting.channels_last else 1]:
        down, across = np.divide(setting.size, planes.shape[1:])
        is_even = down == across and down % 1 == 0 and down <= _COARSEST
        if is_even or _is_aligned(planes.shape[1:], setting.size):
            return planes
    return None


def _semantic(outputs: Outputs, setting: Setting) -> Found:
    planes = planes_of(outputs[0], setting)
    if planes is None or any(planes_of(each, setting) is None for each in outputs[1:]):
        raise Mismatch("a map of each class's scores over the input, or a map of classes")
    is_unusual = False
    if planes.dtype.kind != "f":
        if len(planes) > 1 or planes.min() < 0:
            raise Mismatch("a single map of classes, numbered from 0")
        classes = np.unique(planes).astype(int)
        scores, count = np.ones(len(classes)), 0
    else:
        if len(planes) == 1:
            foreground = setting.scores_or_logits(planes)
            planes = np.concatenate([1 - foreground, foreground])
        are_shares = sum_to_one(np.moveaxis(planes, 0, 2))
        # A picture's three colours would fit too.
        is_unusual = setting.strict and not are_shares and are_probabilities(planes)
        winners, count = planes.argmax(axis=0).ravel(), len(planes)
        best = (planes if are_shares else softmax(planes, 0)).max(axis=0).ravel()
        classes = np.unique(winners)
        scores = np.bincount(winners, best)[classes] / np.bincount(winners)[classes]
    found = Found(scores, classes, masks=classes, planes=planes, class_count=count)
    return replace(found, is_final=True, is_ordered=True, is_unusual=is_unusual)


def _class_map(side: Side, size: Size) -> np.ndarray:
    """-1 where no result has the pixel."""
    classes = np.full(size, -1, np.int32)
    for each in side:
        classes[each.mask] = each.class_id
    return classes


def _overlaps(
    files: dict[Path, Path], count: int, file: Path, size: Size, side: Side
) -> np.ndarray:
    """For each class, the pixels of its intersection and of its union."""
    truth = read_indices(files[file])
    if truth.shape != size:
        raise DataError(
            f"{files[file]} is {shape_text(truth.shape)}, but {file} is {shape_text(size)}."
        )
    counted = truth != _IGNORED
    truth, ours = truth[counted], _class_map(side, size)[counted]
    if (highest := truth.max(initial=0)) >= count:
        raise DataError(
            f"{files[file]} has the class {highest}, but the model's end at {count - 1}."
        )
    shared, wanted, given = (
        np.bincount(each, minlength=count)[:count]
        for each in (truth[truth == ours], truth, ours[ours >= 0])
    )
    return np.stack([shared, wanted + given - shared])


def _mean_iou(sums: np.ndarray) -> dict[str, float]:
    shared, united = sums[:, sums[1] > 0]
    return {"miou": 100 * float(np.mean(shared / united)) if united.size else 0.0}


class SemanticMasks(InstanceMasks):
    name = "semantic masks"
    decoders = {"semantic": _semantic}
    has_boxes = is_ranked = False

    def named(self, decoding: Decoding) -> Decoding:
        usual = {len(each): each for each in (VOC, CITYSCAPES, ("background", "foreground"))}
        return fitted_to(decoding, usual.get(decoding.class_count, ()))

    def to_picture(self, found: Found, placement: Placement) -> list[np.ndarray]:
        if (planes := found.planes) is None:
            return super().to_picture(found, placement)
        aligned = _is_aligned(planes.shape[1:], placement.input)
        enlarged = partial(placement.resampled, window=placement.source, aligned=aligned)
        classes = np.full(placement.picture, -1, np.int32)
        if planes.dtype.kind != "f":
            classes[placement.source] = enlarged(planes[0], nearest=True)
        else:  # a class at a time, since all of them at the picture's size may not fit in memory
            best = np.full(classes[placement.source].shape, -np.inf, np.float32)
            for index in np.unique(planes.argmax(axis=0)):
                scores = enlarged(planes[index])
                classes[placement.source][scores > best] = index
                np.maximum(best, scores, out=best)
        return [classes == index for index in found.classes]

    def agreement(self, ours: Side, theirs: Side, confidence: float, alike: Alike) -> Tally:
        """By pixels. Those that both give to the background don't count, as they would swamp it."""
        masks = [each.mask for each in (*ours, *theirs) if each.mask is not None]
        if not masks:
            return Tally()
        one, other = (_class_map(side, masks[0].shape) for side in (ours, theirs))
        counted = (one > 0) | (other > 0)
        return Tally(int(np.sum((one == other) & counted)), int(counted.sum()))

    def scorer(self, labels: Labels) -> Scorer:
        files = companions(labels.path, labels.files, {".png"}, "maps of classes", labels.account)
        count = partial(_overlaps, files, labels.decoding.class_count or _IGNORED)
        return PooledScorer(list(files), "miou", count, _mean_iou)
