"""Finds the picture that a file of labels means by a name."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from knapper.core.errors import DataError, listed
from knapper.core.files import as_file_name
from knapper.core.guard import note_inputs
from knapper.tasks.data.folders import contents_of
from knapper.tasks.data.images import PICTURE_SUFFIXES
from knapper.tasks.data.omissions import Omissions

NAME_LISTS = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")  # among YOLO's labels


class PictureFinder:
    """A name may lack folders or its suffix."""

    def __init__(self, files: Sequence[Path], labels: Path) -> None:
        self._labels = labels
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for file in files:
            for key in (file.name, file.stem):
                self._by_name[_key(key)].append(file)

    def may_know(self, name: str) -> bool:
        return _key(_parts(name)[-1]) in self._by_name

    def column_in(self, rows: Iterable[Sequence[str]]) -> tuple[tuple[int, int], int]:
        """How well a table's best column names pictures, and its index.

        Suffixes count first, since a column of classes may match pictures called 1.jpg and 2.jpg.
        """
        columns = zip_longest(*(cells[:16] for cells in rows if len(cells) > 1), fillvalue="")
        merits = [
            (sum(map(names_a_picture, column)), sum(map(self.may_know, set(column))))
            for column in columns
        ] or [(0, 0)]
        return max(merits), merits.index(max(merits))

    def find(self, name: str) -> Path | None:
        """None if it is no picture of ours."""
        *folders, last = parts = _parts(name)
        candidates = self._by_name.get(_key(last), [])
        with suppress(OSError, ValueError):
            if (
                candidates
                and folders
                and (exact := self._labels.parent / "/".join(parts)).is_file()
            ):
                if same := [file for file in candidates if file.samefile(exact)]:
                    return same[0]
                # Another file of that name, unless ours are copies.
                size = exact.stat().st_size
                candidates = [file for file in candidates if file.stat().st_size == size]
        for depth, folder in enumerate(reversed(folders), start=2):
            if len(candidates) > 1:
                candidates = [f for f in candidates if f.absolute().parts[-depth:][0] == folder]
        if len(candidates) > 1:
            raise DataError(
                f"{self._labels} names '{name}', which could be {candidates[0]} or "
                f"{candidates[1]}. Give its folder and suffix too."
            )
        return candidates[0] if candidates else None


def names_a_picture(name: str) -> bool:
    return name[name.rfind(".") :].lower() in PICTURE_SUFFIXES


def shared_folders(name: str, file: Path) -> int:
    """How many of the name's folders the file's path has too."""
    return len(set(_parts(name)[:-1]) & {*file.absolute().parts, *file.resolve().parts})


def companions(
    folder: Path, files: Sequence[Path], suffixes: Collection[str], what: str, omissions: Omissions
) -> dict[Path, Path]:
    """For each picture that has one, the file in the folder that is named as it is."""
    finder, found = PictureFinder(files, folder / "labels"), dict[Path, list[Path]]()
    strays = []
    for each in contents_of(folder).files:
        if each.suffix.lower() in suffixes:
            if file := finder.find(each.relative_to(folder).with_suffix("").as_posix()):
                found.setdefault(file, []).append(each)
            elif each.name not in NAME_LISTS:
                strays.append(each)
    if not found:
        example = files[0].stem + (".png" if ".png" in suffixes else min(suffixes))
        raise DataError(f"{folder} is no folder of {what} for the pictures, such as {example}.")
    note_inputs((each for some in found.values() for each in some), "label")
    chosen = {file: _nearest(found[file], file, folder) for file in files if file in found}
    strays += [each for file, some in found.items() for each in some if each != chosen[file]]
    count_strays([str(each.relative_to(folder)) for each in strays], folder, omissions)
    return chosen


def _nearest(candidates: Sequence[Path], file: Path, folder: Path) -> Path:
    """As labels/val/1.txt is to images/val/1.jpg, beside labels/train/1.txt."""
    if not candidates[1:]:
        return candidates[0]
    merits = {
        each: (shared_folders(str(each.relative_to(folder)), file), -len(each.parts))
        for each in candidates
    }
    best, *rivals = (each for each in candidates if merits[each] == max(merits.values()))
    if rivals:
        raise DataError(f"Both {best} and {rivals[0]} could be the label of {file}. Keep one.")
    return best


def count_strays(names: Sequence[str], labels: Path, omissions: Omissions) -> None:
    """`names` are of labelled pictures that are not among ours."""
    if names := list(dict.fromkeys(names)):
        omissions.add(
            "labels_without_picture",
            len(names),
            f"{labels} has labels for {len(names)} picture(s) that are not scored, since they are "
            f"missing or left out: {listed(names)}.",
        )


def _key(name: str) -> str:
    """macOS stores an accent as a character of its own."""
    text = name.encode(errors="surrogateescape").decode(errors="replace")
    return unicodedata.normalize("NFC", text).casefold()


def _parts(name: str) -> list[str]:
    return as_file_name(name).strip().replace("\\", "/").split("/")
