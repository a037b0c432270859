"""The files in and below a folder, through links."""

import os
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Contents:
    files: list[Path] = field(default_factory=list)  # sorted, with links that lead nowhere
    closed: list[Path] = field(default_factory=list)  # folders that may not be read
    revisits: list[Path] = field(default_factory=list)  # links to a folder around, or one seen


def contents_of(root: Path) -> Contents:
    """Without hidden files, like macOS's ._x.jpg. Each folder is entered once.

    Links wait until the end, so a folder that can be reached without one keeps its own name.
    """
    found, seen, waiting = Contents(), set[Path](), deque([root])
    around = set(root.resolve().parents)
    while waiting:
        folder = waiting.popleft()
        real = folder.resolve()
        leads_up = folder != root and (real in around or real in folder.parent.resolve().parents)
        if real in seen or leads_up:
            found.revisits.append(folder)
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            found.closed.append(folder)
            continue
        for entry in entries:
            if entry.name.startswith("."):
                continue
            path = folder / entry.name
            if entry.is_dir(follow_symlinks=False):
                waiting.appendleft(path)
            elif entry.is_symlink() and os.path.isdir(path):  # noqa: PTH112, as it never raises
                waiting.append(path)
            else:
                found.files.append(path)
    found.files.sort()
    return found


def repeats_among(files: Sequence[Path]) -> list[Path]:
    """The links that lead to a file which is there already."""
    links = [file for file in files if os.path.islink(file)]  # noqa: PTH114
    if not links:
        return []
    seen, repeats = set(map(os.path.realpath, set(files).difference(links))), []
    for link in links:
        if (real := os.path.realpath(link)) in seen:
            repeats.append(link)
        seen.add(real)
    return repeats
