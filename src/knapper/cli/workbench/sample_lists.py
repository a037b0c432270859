"""An uploaded list of samples, with a file per input on each line.

Its paths are those of the user's disk. They are matched with the uploaded files, and never opened.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from knapper.api import catalog
from knapper.core.errors import DataError
from knapper.core.files import text_readings

SUFFIX = ".txt"


def read_lines(path: Path) -> list[list[str]]:
    endings = "|".join(map(re.escape, catalog.sample_suffixes()))
    entry = re.compile(rf"""[\s,;"']*(.+?(?:{endings}))(?=[\s,;"']|$)""", re.IGNORECASE)
    lines = [line.strip()[:4000] for line in text_readings(path, "dataset list")[0].splitlines()]
    found = [_entries(entry, line) for line in lines if line and not line.startswith("#")]
    if not found or min(map(len, found)) < 2:
        raise DataError(f"{path.name} is no list with a file for each of several inputs.")
    return found


def _entries(entry: re.Pattern[str], line: str) -> list[str]:
    found, start = [], 0
    while match := entry.match(line, start):
        found.append(re.sub(r'[:*?"<>|]', "_", match[1].replace("\\", "/")))
        start = match.end()
    return found


def matched(lines: Sequence[Sequence[str]], names: Sequence[str]) -> tuple[str, list[str]]:
    """The text of a list beside the folder `files`, and the entries that match no one file."""
    by_ending = defaultdict(list)
    for name in names:
        parts = name.split("/")
        for start in range(len(parts)):
            by_ending["/".join(parts[start:])].append(name)

    def find(entry: str) -> str | None:
        parts = entry.split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        found = next((by_ending[each] for each in endings if each in by_ending), [])
        return found[0] if len(found) == 1 else None

    missing = [entry for line in lines for entry in line if find(entry) is None]
    whole = [line for line in lines if all(map(find, line))]
    return "".join(" ".join(f'"files/{find(e)}"' for e in line) + "\n" for line in whole), missing
