"""Each picture's lines of text, from JSON or from PaddleOCR's lists."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from knapper.core.errors import DataError
from knapper.core.files import text_readings
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.recipes.prediction import Points, as_points
from knapper.tasks.scoring.file_names import (
    PictureFinder,
    count_strays,
    names_a_picture,
    shared_folders,
)

_FORMS = (
    "Give a picture, a tab and its text on each line, as for PaddleOCR; or JSON with each "
    "picture's text or list of lines under its name."
)


@dataclass(frozen=True)
class Line:
    text: str
    corners: Points = ()

    @property
    def is_legible(self) -> bool:
        return self.text != "###"  # the mark of ICDAR's data sets


def read_text_labels(
    path: Path, files: Sequence[Path], omissions: Omissions | None = None
) -> dict[Path, list[Line]]:
    finder, entries = (
        PictureFinder(files, path),
        defaultdict[Path, list[tuple[int, list[Line]]]](list),
    )
    text, strays = text_readings(path, "file of labels")[0], []
    try:
        for name, value in _entries(text, path.suffix.lower()):
            if file := finder.find(name):
                lines = list(map(_line, value if isinstance(value, list) else [value]))
                entries[file].append((shared_folders(name, file), lines))
            elif entries or names_a_picture(name):  # not a heading
                strays.append(name)
    except (ValueError, LookupError, TypeError, RecursionError, csv.Error, cv2.error) as failure:
        raise DataError(f"Can't read the labels in {path}: {failure}. {_FORMS}") from None
    if not entries:
        raise DataError(f"{path} has no text for the pictures, such as {files[0].name}. {_FORMS}")
    count_strays(
        [name for name in strays if name.strip()[:1] not in "#"], path, omissions or Omissions()
    )
    found = {}
    for file in filter(entries.__contains__, files):
        nearest, found[file] = max(entries[file], key=lambda entry: entry[0])
        if any(depth == nearest and lines != found[file] for depth, lines in entries[file]):
            raise DataError(f"{path} gives {file} two different texts. Keep one.")
    return found


def _entries(text: str, suffix: str) -> Iterator[tuple[str, Any]]:
    if suffix == ".json":
        yield from dict(json.loads(text)).items()
        return
    lines = re.split(r"\r*\n|\r", text)
    if suffix == ".csv":
        delimiter = min(",;\t", key=lambda each: (lines[0] + each).index(each))
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    else:
        rows = [line.strip().split("\t" if "\t" in line.strip() else None, 1) for line in lines]
    for name, *rest in filter(None, rows):
        value = "".join(rest[:1]).strip()
        yield name, json.loads(value) if re.match(r'\[\s*(\{\s*"|\]$)', value) else value


def _line(value: Any) -> Line:
    if isinstance(value, str):
        return Line(value.strip())
    points = np.array(value["points"], np.float32).reshape(-1, 2)
    corners = points if len(points) == 4 else cv2.boxPoints(cv2.minAreaRect(points))
    return Line(str(value["transcription"]).strip(), as_points(corners))
