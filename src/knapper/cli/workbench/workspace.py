"""The folder that holds uploads and builds. No path from a request gets past this module."""

import json
import os
import re
import shutil
import threading
import time
from pathlib import Path
from typing import Any

from knapper.core.errors import OptionError
from knapper.core.files import make_folder, write_file

FORMAT = 1
KINDS = ("models", "photos", "classes", "labels", "builds")
SAMPLE_LIST = "list.txt"  # beside the files of an upload that pairs them up
Item = dict[str, Any]

_MARK, _ABOUT = "workspace.json", "about.json"
_UNSAFE = re.compile(r'[\x00-\x1f\\:*?"<>|]|^\.|[. ]$|^$|^(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)')


class Missing(OptionError):
    """A request names something that the workspace doesn't hold."""


class Workspace:
    def __init__(self, root: Path) -> None:
        make_folder(root)
        self.root, mark = root.resolve(), root / _MARK
        if not mark.exists():
            if any(root.iterdir()):
                raise OptionError(f"{root} is neither a workspace nor empty. Name a new folder.")
            write_file(mark, json.dumps({"format": FORMAT}).encode())
        if _read_json(mark).get("format") != FORMAT:
            raise OptionError(
                f"{mark} is damaged, or from a later Knapper. Upgrade, or name another folder."
            )
        for name in (*KINDS, "scratch"):
            make_folder(root / name)
        self.scratch = self.root / "scratch"
        self.lock = threading.RLock()  # for changes that depend on what is there

    def create(self, kind: str, about: Item) -> int:
        """Numbers are not used twice, since builds refer to uploads by them.

        An item is not listed until it has a name.
        """
        counter = self._kind(kind) / "last"
        with self.lock:
            number = _read_json(counter).get("id", 0) + 1
            while (self._kind(kind) / str(number)).exists():
                number += 1
            write_file(counter, json.dumps({"id": number}).encode())
            make_folder(self._kind(kind) / str(number))
        self.update(kind, number, about | {"created": time.time()})
        return number

    def folder(self, kind: str, number: int) -> Path:
        if not (folder := self._inside(self._kind(kind) / str(number))).is_dir():
            raise Missing("This is no longer in the workspace.")
        return folder

    def about(self, kind: str, number: int) -> Item:
        return _read_json(self.folder(kind, number) / _ABOUT) | {"id": number}

    def update(self, kind: str, number: int, changes: Item) -> None:
        with self.lock:
            about = self.about(kind, number) | changes
            write_file(self.folder(kind, number) / _ABOUT, json.dumps(about).encode())

    def listed(self, kind: str) -> list[Item]:
        """The newest first."""
        with self.lock:
            folders = (each for each in self._kind(kind).iterdir() if not each.is_symlink())
            numbers = [
                int(each.name) for each in folders if re.fullmatch(r"[1-9][0-9]*", each.name)
            ]
            items = [self.about(kind, number) for number in sorted(numbers, reverse=True)]
        return [item for item in items if "name" in item]

    def file(self, kind: str, number: int, name: str) -> Path:
        return self._inside(self.folder(kind, number).joinpath("files", *checked_parts(name)))

    def path_of(self, kind: str, number: int, name: str) -> str:
        """As a job takes it. The name "." stands for all the files."""
        whole = self.folder(kind, number) / "files"
        return self.relative(whole if name == "." else self.file(kind, number, name))

    def names(self, kind: str, number: int) -> list[str]:
        folder = self.folder(kind, number) / "files"
        return [file.relative_to(folder).as_posix() for file in self.files(kind, number)]

    def top_of(self, kind: str, number: int) -> Path:
        """The deepest folder that holds all the files."""
        folders = [file.parent for file in self.files(kind, number)]
        return Path(os.path.commonpath(folders or [self.folder(kind, number) / "files"]))

    def sample_list(self, kind: str, number: int) -> Path | None:
        path = self._inside(self.folder(kind, number) / SAMPLE_LIST)
        return path if path.is_file() else None

    def files(self, kind: str, number: int) -> list[Path]:
        found = (self.folder(kind, number) / "files").rglob("[!.]*")
        return sorted(self._inside(file) for file in found if file.is_file())

    def remove(self, kind: str, number: int) -> None:
        with self.lock:
            shutil.rmtree(self.folder(kind, number))

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _kind(self, kind: str) -> Path:
        if kind not in KINDS:
            raise Missing(f"The workspace has no {kind!r}.")
        return self.root / kind

    def _inside(self, path: Path) -> Path:
        if not path.resolve().is_relative_to(self.root):
            raise Missing(f"{path.name} is a link that leaves the workspace.")
        return path


def checked_parts(name: str) -> list[str]:
    parts = name.split("/")
    if len(parts) > 8 or any(
        _UNSAFE.search(part) or len(part.encode(errors="replace")) > 200 for part in parts
    ):
        raise OptionError(f"The file name {name!r} can't be used. Rename the file.")
    return parts


def usable_name(name: str) -> str:
    """With "_" for the characters that some file systems refuse. Other faults are errors."""
    return "/".join(checked_parts(re.sub(r'[:*?"<>|]', "_", name)))


def _read_json(path: Path) -> Item:
    """A damaged record must not keep the rest from opening."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
