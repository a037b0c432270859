"""Each picture's objects, from YOLO's or DOTA's text files, in COCO's terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knapper.core.errors import DataError
from knapper.core.files import text_readings
from knapper.core.yaml_text import read_yaml
from knapper.tasks.recipes.class_names import listed_names, read_class_names
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.class_matching import Account, ModelClasses
from knapper.tasks.scoring.coco_labels import Annotation, count_other_classes
from knapper.tasks.scoring.file_names import NAME_LISTS, companions

# YOLO's labels give no outline of a person. OKS takes this share of the box for the area.
_FILLED_SHARE = 0.53


@dataclass(frozen=True)
class _Row:
    category: int | str  # a number, or DOTA's name
    points: np.ndarray  # a centre and a size, or an outline
    keypoints: np.ndarray | None = None
    in_pixels: bool = False
    is_hard: bool = False

    def as_annotation(self, size: tuple[int, ...]) -> Annotation:
        points = self.points if self.in_pixels else self.points * size[::-1]
        is_box = len(points) == 2
        corner = points[0] - points[1] / 2 if is_box else points.min(axis=0)
        extent = points[1] if is_box else np.ptp(points, axis=0)
        keypoints = np.zeros(0) if self.keypoints is None else self.keypoints * (*size[::-1], 1)
        return {
            "category_id": self.category,
            "bbox": [*corner.tolist(), *extent.tolist()],
            "area": float(extent.prod()) * (_FILLED_SHARE if keypoints.size else 1),
            "iscrowd": int(self.is_hard),
            "segmentation": None if is_box else [points.ravel().tolist()],
            "keypoints": keypoints.ravel().tolist(),
        }


class YoloLabels:
    """A picture without a text file has no objects. A category_id is the model's class."""

    classes = None  # any may occur

    def __init__(
        self, folder: Path, files: Sequence[Path], decoding: Decoding, account: Account
    ) -> None:
        self.files, self._decoding, self._model = list(files), decoding, ModelClasses(decoding)
        texts = companions(folder, files, {".txt"}, "labels", account)
        origin, names = _names_beside(folder) if decoding.classes else (folder, [])
        self._count = len(names or self._model.real)
        rows = {file: self._read(text) for file, text in texts.items()}
        used = {row.category for some in rows.values() for row in some}
        numbers = sorted(each for each in used if isinstance(each, int))
        classes: dict[int | str, int | None] = {}
        if words := sorted(each for each in used if isinstance(each, str)):
            matched = self._model.match(words, folder, account, has_order=False)
            classes.update(zip(words, matched, strict=True))
        if numbers and names:
            matched = self._model.match(names, origin, account, {names[n] for n in numbers})
            classes.update(enumerate(matched))
        elif numbers:
            account.classes_matched_by, real = "number", self._model.real
            classes.update((number, real[number]) for number in numbers)
        self._rows = {
            file: [
                replace(row, category=index)
                for row in some
                if (index := classes[row.category]) is not None
            ]
            for file, some in rows.items()
        }
        others = [r.category for some in rows.values() for r in some if classes[r.category] is None]
        count_other_classes([names[c] if isinstance(c, int) else c for c in others], account)

    def _read(self, path: Path) -> list[_Row]:
        text = text_readings(path, "file of labels")[0] if path.stat().st_size else ""
        rows = []
        for number, line in enumerate(re.split(r"\r*\n|\r", text), start=1):
            words = line.partition("#")[0].split()
            if not words or words[0].startswith(("imagesource:", "gsd:")):  # DOTA's heading
                continue
            try:
                rows.append(self._dota_row(words) or self._yolo_row(_numbers(words)))
            except ValueError:
                shape = "x".join(map(str, self._decoding.keypoint_shape))
                rest = f"and then {shape} for keypoints" if shape else "or a polygon's points"
                raise DataError(
                    f"{path}, line {number}: write one of the model's classes by its number, then "
                    f"the centre, width and height, {rest}, all from 0 to 1."
                ) from None
        return rows

    def _dota_row(self, words: list[str]) -> _Row | None:
        """Four corners in pixels, a class's name, and whether the object is too hard to count."""
        if len(words) not in (9, 10):
            return None
        name = words[8]
        if re.fullmatch(r"[-+\d.,e]+", name) and not (words[9:] and self._model.called(name)):
            return None
        corners = np.reshape(_numbers(words[:8]), (4, 2))
        return _Row(name, corners, in_pixels=True, is_hard=words[9:] not in ([], ["0"]))

    def _yolo_row(self, numbers: list[float]) -> _Row:
        category, values, keypoints = numbers[0], np.array(numbers[1:]), None
        if (shape := self._decoding.keypoint_shape) and len(values) > 4:
            values, keypoints = values[:4], values[4:].reshape(shape[0], -1)
            if keypoints.shape[1] == 2:  # a keypoint that isn't labelled is at 0, 0
                keypoints = np.hstack([keypoints, 2 * (keypoints > 0).any(axis=1, keepdims=True)])
            if keypoints.shape[1] != 3 or not np.all(np.abs(keypoints[:, :2] - 0.5) <= 1):
                raise ValueError
        is_shape = len(values) >= 4 and np.all(np.abs(values - 0.5) <= 0.6)
        if not (is_shape and category.is_integer() and 0 <= category < self._count):
            raise ValueError
        return _Row(int(category), values.reshape(-1, 2), keypoints)

    def objects(self, file: Path, size: tuple[int, ...]) -> list[Annotation]:
        return [row.as_annotation(size) for row in self._rows.get(file, ())]


def _numbers(words: list[str]) -> list[float]:
    return [float(word.replace(",", ".")) for word in words]  # as some locales write


def _names_beside(folder: Path) -> tuple[Path, list[str]]:
    """What the numbers stand for, if a list is where labelling tools put it: in the folder, or
    in the data set around labels/ or labels/val/.
    """
    own = folder.absolute()
    depth = next((n + 1 for n, part in enumerate(own.parts[:-3:-1]) if part == "labels"), 0)
    for place in (folder, *own.parents[:depth]):
        for path in (place / name for name in NAME_LISTS):
            if not (path.is_file() and path.stat().st_size):
                continue
            if path.suffix != ".yaml":
                return path, list(filter(None, read_class_names(path)))
            if entry := read_yaml(path, "class list").fields().get("names"):
                return path, list(listed_names(entry))
    return folder, []
