"""Each picture's class, from a CSV file, a text list or folders."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from knapper.core.errors import DataError
from knapper.core.files import text_readings
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.class_matching import Account, ModelClasses
from knapper.tasks.scoring.file_names import PictureFinder, count_strays, names_a_picture

_HEADINGS = (
    "label labelid classid classindex truelabel class category categoryid target y 标签 类别 分类"
).split()
_WHOLE = re.compile(r"\+?(\d{1,9})(?:[.,]0{1,2})?")  # a spreadsheet may write 7.0

Labelled = dict[Path, tuple[str, str]]  # the label as it is written, and where


def read_class_labels(
    path: Path, files: Sequence[Path], decoding: Decoding, account: Account | None = None
) -> dict[Path, int]:
    account = account or Account()
    if path.is_dir():
        labelled = _from_folders(path, files)
    else:
        finder = PictureFinder(files, path)
        tables = [
            list(_rows(text, delimiter))
            for text in text_readings(path, "file of labels")
            for delimiter in (",", ";", "\t", "|", "\uff0c", " ")
        ]
        # The reading that names the most pictures is the one meant.
        best = max(tables, key=lambda rows: finder.column_in(cells for _, cells in rows)[0][::-1])
        labelled = _from_table(best, finder, path, account)
    if not labelled:
        raise DataError(
            f"{path} gives a class to none of the pictures, such as {files[0].name}. Give a CSV "
            "or text file with a picture and its class on each line, or a folder of class folders."
        )
    return _numbered(labelled, ModelClasses(decoding), path, account)


def _from_folders(root: Path, files: Sequence[Path]) -> Labelled:
    """A class's folder may be a link, and a picture's path may go through it or not."""
    folders = [each for each in sorted(root.iterdir()) if each.is_dir()]
    names = {each.resolve(): each.name for each in folders}
    names |= {_spelt_out(each): each.name for each in folders}
    labelled = {}
    for file in files:
        around = (*_spelt_out(file).parents, file.parent.resolve())
        if name := next(filter(None, map(names.get, (*around, *around[-1].parents))), None):
            labelled[file] = name, str(file.parent)
    return labelled


def _spelt_out(path: Path) -> Path:
    """In full, without following links."""
    return Path(os.path.normpath(path.absolute()))


Rows = list[tuple[int, list[str]]]  # with their line numbers


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = re.sub(r"\r+\n?", "\n", text).replace("\u00a0", " ").split("\n")
    if delimiter == " ":  # a path may hold spaces
        for number, line in enumerate(lines, start=1):
            yield (
                number,
                [word.strip("\"'") for word in line.partition(" #")[0].strip().rsplit(None, 1)],
            )
        return
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip().removeprefix("'") for cell in cells]
    except csv.Error:
        return


def _from_table(rows: Rows, finder: PictureFinder, path: Path, account: Account) -> Labelled:
    _, file_column = finder.column_in(cells for _, cells in rows)
    named = [
        (number, file, cells)
        for number, cells in rows
        if len(cells) > max(file_column, 1) and (file := finder.find(cells[file_column]))
    ]
    if not named:
        return {}
    known = {number for number, *_ in named}
    strays = [
        name
        for number, cells in rows
        if number not in known and len(cells) > max(file_column, 1)
        if (name := cells[file_column]) and not cells[0].startswith("#")
        if number > named[0][0] or names_a_picture(name)  # not a heading
    ]
    count_strays(strays, path, account)
    column = _label_column(
        [cells for n, cells in rows if n < named[0][0]], file_column, named, path
    )
    labelled: Labelled = {}
    for number, file, cells in named:
        label, origin = "".join(cells[column : column + 1]), f"{path}, line {number}"
        if labelled.setdefault(file, (label, origin))[0] != label:
            raise DataError(f"{origin}: {file.name} already has the class {labelled[file][0]}.")
    return labelled


def _label_column(
    above: list[list[str]], file_column: int, named: list[tuple[int, Path, list[str]]], path: Path
) -> int:
    for cells in above:
        headings = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
        for heading in _HEADINGS:
            if len(cells) > 1 and heading in headings and headings.index(heading) != file_column:
                return headings.index(heading)
    table = [cells for *_, cells in named]
    filled = [
        column
        for column in range(max(map(len, table)))
        if column != file_column and any("".join(cells[column : column + 1]) for cells in table)
    ]
    numeric = [c for c in filled if all(_WHOLE.fullmatch("".join(row[c : c + 1])) for row in table)]
    if len(choices := numeric or filled) != 1:
        raise DataError(
            f"{path}, line {named[0][0]}: it is not clear which column holds the class. Give that "
            "column the heading `label`."
        )
    return choices[0]


def _numbered(
    labelled: Labelled, model: ModelClasses, path: Path, account: Account
) -> dict[Path, int]:
    """A class is a number or a name. The order of names is the sorted one, as in training."""
    words = sorted({label for label, _ in labelled.values()})
    numbers = {word: int(whole[1]) for word in words if (whole := _WHOLE.fullmatch(word))}
    if all(map(model.called, words)):  # names may be digits
        numbers = {}
    names = [word for word in words if word not in numbers]
    has_order = all(words) and not numbers and len(names) == model.decoding.class_count
    for label, origin in labelled.values():
        if not (has_order or label in numbers or model.called(label)):
            raise DataError(
                f"{origin}: the class '{label}' is neither a number nor one of the model's names."
                + model.hint(label)
            )
    matched = model.match(names, path, account, has_order=has_order) if names else []
    if numbers:
        account.classes_matched_by = "number"
    known = numbers | {
        n: index for n, index in zip(names, matched, strict=True) if index is not None
    }
    return {file: known[label] for file, (label, _) in labelled.items() if label in known}
