"""Each picture's objects, from COCO's JSON."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from knapper.core.errors import DataError, listed
from knapper.core.files import text_readings
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.class_matching import Account, ModelClasses
from knapper.tasks.scoring.file_names import PictureFinder, count_strays, shared_folders

Annotation = dict[str, Any]  # category_id, bbox, area, iscrowd, segmentation and keypoints
Id = int | str


class CocoLabels:
    """An annotation's category_id is the model's class."""

    def __init__(
        self, path: Path, files: Sequence[Path], decoding: Decoding, account: Account
    ) -> None:
        self._path, self._account = path, account
        whole = _parsed(path)
        try:
            names = {_id(each["id"]): str(each.get("name", "")) for each in whole["categories"]}
            self._sizes: dict[Path, tuple[float, float]] = {}
            by_id = self._pictures(whole["images"], PictureFinder(files, path))
            objects = [(_id(each["image_id"]), _annotation(each)) for each in whole["annotations"]]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as failure:
            raise DataError(
                f"{path} is not in COCO's form ({failure!r}). It needs `images` with file_name and "
                "id, `categories`, and `annotations` with image_id, category_id and bbox."
            ) from None
        self.files = [file for file in files if file in self._sizes]
        if not self.files:
            raise DataError(f"{path} lists none of the pictures, such as {files[0].name}.")
        if orphans := [str(image) for image, _ in objects if image not in by_id]:
            account.add(
                "objects_without_picture",
                len(orphans),
                f"{len(orphans)} annotation(s) in {path} don't count, since no entry of `images` "
                f"has their image_id: {listed(orphans)}.",
            )
        used = {each["category_id"] for _, each in objects}
        if unlisted := sorted(map(str, used - names.keys())):
            raise DataError(
                f"{path} has annotations with the category_id {listed(unlisted)}, which "
                "`categories` doesn't list."
            )
        ids = sorted(names, key=lambda key: (isinstance(key, str), key))
        matched = ModelClasses(decoding).match(
            [names[key] for key in ids], path, account, {names[key] for key in used}
        )
        classes, others = dict(zip(ids, matched, strict=True)), []
        self.classes = set(matched)
        self._objects: defaultdict[Path, list[Annotation]] = defaultdict(list)
        for image, each in objects:
            if file := by_id.get(image):
                if (index := classes[each["category_id"]]) is None:
                    others.append(names[each["category_id"]])
                else:
                    self._objects[file].append(each | {"category_id": index})
        count_other_classes(others, account)

    def _pictures(self, images: Iterable[Any], finder: PictureFinder) -> dict[Id, Path | None]:
        """By id. None is a picture that isn't among ours."""
        entries: dict[Id, Any] = {}
        for each in images:
            if entries.setdefault(_id(each["id"]), each)["file_name"] != each["file_name"]:
                raise DataError(f"{self._path} gives two pictures the id {each['id']}.")
        claims: defaultdict[Path, dict[Id, int]] = defaultdict(dict)
        for key, each in entries.items():
            if file := finder.find(each["file_name"]):
                claims[file][key] = shared_folders(each["file_name"], file)
        by_id: dict[Id, Path | None] = dict.fromkeys(entries)
        for file, depths in claims.items():
            keys = [key for key, depth in depths.items() if depth == max(depths.values())]
            if len(names := {entries[key]["file_name"] for key in keys}) > 1:
                raise DataError(
                    f"{file} could be any of {listed(sorted(names))} in {self._path}. Keep the "
                    "pictures in the folders that it names."
                )
            by_id |= dict.fromkeys(keys, file)
            height, width = (float(entries[keys[0]].get(side) or 0) for side in ("height", "width"))
            self._sizes[file] = height, width
        strays = [entries[key]["file_name"] for key, file in by_id.items() if not file]
        count_strays(strays, self._path, self._account)
        return by_id

    def objects(self, file: Path, size: tuple[int, ...]) -> list[Annotation]:
        height, width = (said or own for said, own in zip(self._sizes[file], size, strict=True))
        if (height, width) != size:
            raise DataError(
                f"{file} is {size[1]} wide and {size[0]} high, but {self._path} says {width:g} "
                f"and {height:g}. Use the pictures that were labelled."
            )
        return self._objects[file]


def count_other_classes(names: Sequence[str], account: Account) -> None:
    """`names` has the class of each object that the model can't find."""
    if names:
        account.add(
            "objects_of_other_classes",
            len(names),
            f"{len(names)} labelled object(s) don't count, since the model has no class "
            f"{listed(names)}.",
        )


def _parsed(path: Path) -> Any:
    try:
        return json.loads(text_readings(path, "file of labels")[0])
    except json.JSONDecodeError as failure:
        raise DataError(
            f"{path}, line {failure.lineno}: this is not valid JSON: {failure.msg}. A detector "
            "takes COCO's JSON, or a folder of YOLO's text files."
        ) from None
    except (RecursionError, ValueError) as failure:
        raise DataError(f"Can't read the labels in {path}: {failure}.") from None


def _id(value: Any) -> Id:
    """1, 1.0 and "1" are one id."""
    whole = re.fullmatch(r"(-?[0-9]+)(\.0*)?", text := str(value).strip())
    return int(whole[1]) if whole else text


def _annotation(each: Any) -> Annotation:
    _, _, width, height = box = _floats(each["bbox"])
    area, crowd = each.get("area"), str(each.get("iscrowd") or 0).lower()
    return {
        "category_id": _id(each["category_id"]),
        "bbox": box,
        "area": width * height if area in (None, "") else float(area),
        "iscrowd": int(float({"true": "1", "false": "0"}.get(crowd, crowd))),
        "segmentation": _outlines(each.get("segmentation")),
        "keypoints": _floats(each.get("keypoints") or ()),
    }


def _outlines(given: Any) -> Any:
    """Polygons, or run lengths."""
    if isinstance(given, dict):
        counts = given["counts"]
        return {
            "size": list(map(int, _floats(given["size"]))),
            "counts": counts if isinstance(counts, str) else list(map(int, _floats(counts))),
        }
    if given and not isinstance(given[0], list):  # a single polygon
        given = [given]
    return [_floats(polygon) for polygon in given or () if polygon] or None


def _floats(values: Any) -> list[float]:
    if isinstance(values, str):
        values = re.findall(r"[^\s,\[\]]+", values)
    numbers = [float(value) for value in values]
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{numbers[:8]} holds NaN or infinity")
    return numbers
