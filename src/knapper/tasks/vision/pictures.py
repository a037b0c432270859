"""A picture from a picture, as in super-resolution and denoising."""

import base64
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from knapper.core.errors import DataError, shape_text
from knapper.tasks.data.images import PICTURE_SUFFIXES, encoded, read_picture
from knapper.tasks.data.placement import Placement, Size
from knapper.tasks.decoders.base import Found, Mismatch, Outputs, Setting, sum_to_one
from knapper.tasks.recipes.prediction import Side
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.agreement import Alike, Tally
from knapper.tasks.scoring.file_names import companions
from knapper.tasks.scoring.pooled import PooledScorer
from knapper.tasks.scoring.scorer import Labels, Scorer
from knapper.tasks.vision.task import Task

_SAME_LEVEL = 2  # of 255
_IDENTICAL_DB = 100


def _picture(outputs: Outputs, setting: Setting) -> Found:
    """The output is taken to be normalized as the input is, with its colours in the same order."""
    spec, first = setting.spec, outputs[0]
    values = first[0] if first.ndim == 4 and len(first) == 1 else first
    if len(outputs) == 1 and values.ndim == 3 and values.dtype.kind in "fu":
        for pixels in (np.moveaxis(values, 0, 2), values)[:: -1 if setting.channels_last else 1]:
            down, across = np.divide(pixels.shape[:2], setting.size)
            if pixels.shape[2] in (3, spec.shape[spec.channel_axis or 0]) and down == across >= 1:
                return _as_found(pixels, setting)
    raise Mismatch("one picture with the input's colours and shape, at least as large")


def _as_found(pixels: np.ndarray, setting: Setting) -> Found:
    spec = setting.spec
    if setting.strict and pixels.shape[2] > 1 and sum_to_one(pixels):
        raise Mismatch("a picture, and these are the probabilities of classes")
    levels = pixels if pixels.dtype.kind == "u" else pixels * np.array(spec.std) + spec.mean
    if setting.strict and np.mean((levels < -64) | (levels > 320)) > 0.5:
        raise Mismatch("a picture that is normalized as the input is, and this one is far outside")
    levels = np.rint(np.nan_to_num(levels[..., :3])).clip(0, 255).astype(np.uint8)
    shown = levels[..., 0] if levels.shape[2] == 1 else levels[..., :: -1 if spec.bgr else 1]
    return Found(np.ones(1), np.zeros(1, int), pictures=shown[None], is_final=True)


def _psnr(one: np.ndarray, other: np.ndarray) -> float:
    return min(cv2.PSNR(one, other), _IDENTICAL_DB)


def _counts(files: dict[Path, Path], file: Path, size: Size, side: Side) -> np.ndarray:
    wanted, ours = read_picture(files[file]), np.asarray(side[0].picture)
    wanted = cv2.cvtColor(wanted, cv2.COLOR_RGB2GRAY) if ours.ndim == 2 else wanted
    if wanted.shape != ours.shape:
        raise DataError(
            f"{files[file]} is {shape_text(wanted.shape[:2])}, but the model gives "
            f"{shape_text(ours.shape[:2])}. Convert it for the pictures' size, with --input."
        )
    return np.array([_psnr(ours, wanted), 1])


class Pictures(Task):
    name = "pictures"
    field, column = "picture", "pictures"
    decoders = {"picture": _picture}
    has_boxes = is_ranked = False

    def named(self, decoding: Decoding) -> Decoding:
        return decoding

    def to_picture(self, found: Found, placement: Placement) -> list[np.ndarray]:
        """It keeps the model's resolution, and loses a letterbox's bars."""
        assert found.pictures is not None
        factors = np.divide(found.pictures.shape[1:3], placement.input)
        rows, columns = (
            slice(round(span.start * factor), round(span.stop * factor))
            for span, factor in zip(placement.target, factors, strict=True)
        )
        return [np.ascontiguousarray(each[rows, columns]) for each in found.pictures]

    def to_json(self, value: np.ndarray) -> dict[str, Any]:
        png = base64.b64encode(encoded(value, ".png")).decode()
        return {"size": list(value.shape[:2]), "png": png}

    def from_json(self, value: dict[str, Any]) -> np.ndarray:
        data = np.frombuffer(base64.b64decode(value["png"]), np.uint8)
        pixels = np.asarray(cv2.imdecode(data, cv2.IMREAD_UNCHANGED))
        return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)

    def closeness(self, ours: Side, theirs: Side) -> dict[str, float]:
        return {"psnr_db": _psnr(np.asarray(ours[0].picture), np.asarray(theirs[0].picture))}

    def agreement(self, ours: Side, theirs: Side, confidence: float, alike: Alike) -> Tally:
        gaps = cv2.absdiff(np.asarray(ours[0].picture), np.asarray(theirs[0].picture))
        return Tally(int(np.sum(gaps <= _SAME_LEVEL)), gaps.size)

    def scorer(self, labels: Labels) -> Scorer:
        files = companions(
            labels.path, labels.files, PICTURE_SUFFIXES, "wanted results", labels.account
        )
        return PooledScorer(
            list(files), "psnr_db", partial(_counts, files), lambda s: {"psnr_db": s[0] / s[1]}
        )
