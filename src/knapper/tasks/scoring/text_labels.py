"""Each picture's lines of text, from JSON or from PaddleOCR's lists."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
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
_HEADINGS = "text transcription words label gt 文本 文字 内容 标签".split()
# A text may have quotes of its own, but only a spreadsheet doubles them, or quotes a file's name.
_FROM_A_SPREADSHEET = re.compile(r'^"[^"\t]*\.\w{3,4}"\t|(^|\t)"[^"\t]*""|^"\w+"\t"', re.MULTILINE)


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
        for name, value in _entries(text.replace("\u00a0", " "), path.suffix.lower(), finder):
            if file := finder.find(name):
                lines = list(map(_line, value if isinstance(value, list) else [value]))
                entries[file].append((shared_folders(name, file), lines))
            elif entries or names_a_picture(name):  # not a heading
                strays.append(name)
    except (ValueError, LookupError, TypeError, RecursionError, csv.Error, cv2.error) as failure:
        raise DataError(f"Can't read the labels in {path}: {failure}. {_FORMS}") from None
    if not any(
        line.text or line.corners
        for some in entries.values()
        for _, lines in some
        for line in lines
    ):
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


def _entries(text: str, suffix: str, finder: PictureFinder) -> Iterator[tuple[str, Any]]:
    if suffix == ".json":
        yield from dict(json.loads(text)).items()
        return
    tables = _tables(re.sub(r"\r+\n?", "\n", text), suffix)
    rows = max(tables, key=lambda each: finder.column_in(each)[0][::-1])
    _, names = finder.column_in(rows)
    rows = [cells for cells in rows if "".join(cells[names : names + 1])]
    texts = _text_column(rows, names, finder)
    for cells in rows:
        value = "".join(cells[texts : texts + 1])
        yield cells[names], json.loads(value) if re.match(r'\[\s*(\{\s*"|\]$)', value) else value


def _tables(text: str, suffix: str) -> Iterator[list[list[str]]]:
    """Each way to read it, the likeliest first."""
    lines = text.split("\n")

    def quoted(delimiter: str) -> Iterator[list[list[str]]]:
        with suppress(csv.Error):
            rows = csv.reader((f"{n}\n" for n in lines), delimiter=delimiter, skipinitialspace=True)
            yield [[re.sub(r"[\t\n]", " ", cell).strip() for cell in cells] for cells in rows]

    if "\t" in text and _FROM_A_SPREADSHEET.search(text):
        yield from quoted("\t")
    if suffix != ".csv" or "\t" in text:
        split = (
            line.strip().split("\t") if "\t" in line else line.split(None, 1) for line in lines
        )
        yield [[cell.strip() for cell in cells] for cells in split]
    for delimiter in ",;":
        yield from quoted(delimiter)


def _text_column(rows: list[list[str]], names: int, finder: PictureFinder) -> int:
    ours = [cells for cells in rows if finder.may_know(cells[names])]
    if not ours:
        return names + 1
    filled = {n for cells in ours for n, cell in enumerate(cells) if cell} - {names}
    for cells in rows[: rows.index(ours[0])]:
        headings = [cell.casefold() for cell in cells]
        known = [headings.index(each) for each in _HEADINGS if each in headings]
        if known and max(filled, default=0) < len(cells):
            return known[0]
    if len(filled) > 1:
        raise ValueError(
            "it is not clear which column holds the text: head that one `text`, and put quotes "
            "around a text that has a separator in it"
        )
    return min(filled, default=names + 1)


def _line(value: Any) -> Line:
    if isinstance(value, str):
        return Line(value.strip())
    if not isinstance(value, dict):
        raise ValueError(f"{json.dumps(value)[:40]} is not a text in quotes")
    points = np.array(value["points"], np.float32).reshape(-1, 2)
    corners = points if len(points) == 4 else cv2.boxPoints(cv2.minAreaRect(points))
    return Line(str(value["transcription"]).strip(), as_points(corners))
