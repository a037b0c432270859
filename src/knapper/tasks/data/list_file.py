"""A dataset's list file: one sample per line, as a path per input or a .npz file."""

import re
from collections.abc import Iterator
from pathlib import Path

from knapper.core.errors import DataError
from knapper.core.files import as_file_name, text_readings
from knapper.tasks.data.named import is_archive

_WORD = re.compile(r"""(?<![^\s,;])(?:"[^"]*"|'[^']*'|“[^”]*”)(?![^\s,;])|\S+""")
_QUOTES = ('""', "''", "“”")


def read_list(path: Path, input_count: int) -> list[list[Path]]:
    samples, faults = list_entries(path, input_count)
    if faults:
        raise DataError("\n".join(faults))
    return samples


def list_entries(
    path: Path, input_count: int, one_is_enough: bool = False, with_state: int = 0
) -> tuple[list[list[Path]], list[str]]:
    """The samples, and what is wrong with each other line.

    Where a file can be read in several ways, the one whose paths exist is meant.
    A line that also gives the model's state has `with_state` paths.
    """
    readings = []
    for text in text_readings(path, "dataset list"):
        lines = list(_lines(text, path, input_count, one_is_enough, with_state))
        faults = [line for line in lines if isinstance(line, str)]
        readings.append(([line for line in lines if isinstance(line, list)], faults))
        if not faults:
            break
    samples, faults = min(readings, key=lambda reading: len(reading[1]))
    if faults and not samples:  # the cause is one for all
        raise DataError(faults[0])
    return samples, faults


def _lines(
    text: str, path: Path, count: int, one_is_enough: bool, with_state: int
) -> Iterator[list[Path] | str]:
    """Each line's files, or its fault."""
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        line = raw.strip()
        if not line:
            continue
        bare = re.sub(r"\s+#.*", "", line)
        files = _split(line, count, path.parent) or _split(bare, count, path.parent)
        if not files and with_state > count:
            files = _split(line, with_state, path.parent) or _split(bare, with_state, path.parent)
        stands_alone = one_is_enough or is_archive(Path(_unquoted(bare)))
        if not files and stands_alone:
            files = _split(line, 1, path.parent) or _split(bare, 1, path.parent)
        if files:
            yield files
        elif not line.startswith("#"):
            meant = 1 if stands_alone and len(_WORD.findall(bare)) == 1 else count
            yield f"{path}, line {number}: {_diagnosis(bare, meant, path.parent)}"


def _split(line: str, count: int, folder: Path) -> list[Path] | None:
    """The `count` existing files that the line names, if it does. Names may hold spaces."""
    if count == 1:
        file = _find(line, folder) or _find(line.rstrip(",; \t"), folder)
        return [file] if file else None
    for gap in re.finditer(r"[\s,;]+", line):
        first = _find(line[: gap.start()], folder)
        if first and (rest := _split(line[gap.end() :], count - 1, folder)):
            return [first, *rest]
    return None


def _unquoted(word: str) -> str:
    return word[1:-1] if len(word) > 1 and word[0] + word[-1] in _QUOTES else word


def _find(word: str, folder: Path) -> Path | None:
    name = as_file_name(_unquoted(word))
    for spelling in (name, name.replace("\\ ", " "), name.replace("\\", "/")):
        try:
            candidate = folder / Path(spelling).expanduser()
            if candidate.is_file():
                return candidate
        except (OSError, RuntimeError, ValueError):
            continue
    return None


def _diagnosis(line: str, count: int, folder: Path) -> str:
    words = _WORD.findall(line)
    found = [word for word in words if _find(word, folder)]
    if len(words) != count and (found or count > 1):
        return (
            f"it has {len(words)} entries and the model has {count} input(s). Give one path "
            "per input."
        )
    missing = line if count == 1 else next((w for w in words if w not in found), line)
    return (
        f"the file {_unquoted(missing)} does not exist. "
        f"Relative paths start at the list's folder, {folder.absolute()}."
    )
