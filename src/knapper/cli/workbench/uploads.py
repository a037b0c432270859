"""Files on their way into the workspace.

They wait in a batch until all have come, so an interrupted upload leaves no item. An item never
changes, since builds depend on it: adding or removing a file makes a new one.
"""

import filecmp
import os
import secrets
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from knapper.api import catalog, surveying
from knapper.cli.workbench import sample_lists
from knapper.cli.workbench.workspace import SAMPLE_LIST, Item, Missing, Workspace, usable_name
from knapper.core.errors import DataError, KnapperError, OptionError
from knapper.core.files import make_folder, write_file

Kind = Literal["models", "photos", "classes", "labels"]
Files = dict[str, Path]  # by their names in an item

_MOST_FILES = 20_000
_ABANDONED_AFTER = 24 * 3600  # seconds


class TooLarge(OptionError):
    """An upload passes a limit."""


@dataclass
class Batch:
    kind: Kind
    folder: Path
    places: dict[str, Path] = field(default_factory=dict)  # by the names that they were sent under
    sizes: dict[str, int] = field(default_factory=dict)  # of those that have come whole
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    def place_for(self, name: str) -> Path:
        """A file that is sent again takes the same place."""
        if name not in self.places:
            if len(self.places) >= _MOST_FILES:
                raise TooLarge(f"An upload may have {_MOST_FILES:,} files.")
            free = _free_name(usable_name(name), lambda each: (self.folder / each).exists())
            self.places[name] = self.folder / free
        return self.places[name]

    def take(self, name: str) -> None:
        path = self.places[name]
        self.sizes[name] = path.stat().st_size
        try:
            if self.kind == "photos":
                _check_sample(path)
        except KnapperError as fault:
            self.left_out[name] = str(fault).replace(f"{self.folder}{os.sep}", "")
            path.unlink()

    def files(self) -> Files:
        kept = (self.places[name] for name in self.sizes if name not in self.left_out)
        return {path.relative_to(self.folder).as_posix(): path for path in kept}


class Uploads:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._batches: dict[str, Batch] = {}
        for folder in workspace.scratch.glob("upload-*"):
            if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(folder, ignore_errors=True)

    def begin(self, kind: Kind) -> str:
        key = secrets.token_hex(8)
        self._batches[key] = Batch(kind, self._workspace.scratch / f"upload-{key}")
        return key

    def batch(self, key: str) -> Batch:
        if key not in self._batches:
            raise Missing("The upload was interrupted, so none of it was kept.")
        return self._batches[key]

    def abandon(self, key: str) -> None:
        if batch := self._batches.pop(key, None):
            shutil.rmtree(batch.folder, ignore_errors=True)

    def finish(self, key: str, count: int, base: int | None) -> Item:
        """The files join those of the item `base`, unless they are another model."""
        batch = self.batch(key)
        try:
            if len(batch.sizes) != count:
                raise OptionError("The upload was interrupted, so none of it was kept.")
            files, number = batch.files(), None
            earlier = {} if base is None else self._files_of(batch.kind, base)
            if batch.kind == "models" and not surveying.belong_together(
                list(earlier.values()), list(files.values())
            ):
                earlier, base = {}, None
            if files:
                joined = _joined(earlier, files, replaces=batch.kind != "photos")
                number = self._store(batch.kind, joined, base)
            left_out = [{"name": name, "error": why} for name, why in batch.left_out.items()]
            return {"id": number, "added": base is not None, "left_out": left_out}
        finally:
            self.abandon(key)

    def without(self, kind: Kind, number: int, name: str) -> int | None:
        files = {each: path for each, path in self._files_of(kind, number).items() if each != name}
        if files:
            return self._store(kind, files, number)
        self._retire(kind, number)
        return None

    def remove(self, kind: Kind, number: int) -> None:
        with self._workspace.lock:
            if build := self._user_of(kind, number):
                raise OptionError(f"Build {build} uses this. Delete that build first.")
            self._workspace.remove(kind, number)

    def _files_of(self, kind: Kind, number: int) -> Files:
        workspace = self._workspace
        return dict(zip(workspace.names(kind, number), workspace.files(kind, number), strict=True))

    def _store(self, kind: Kind, files: Files, base: int | None) -> int:
        number = self._workspace.create(kind, {})
        try:
            for name, path in files.items():
                make_folder((place := self._workspace.file(kind, number, name)).parent)
                try:
                    os.link(path, place)
                except OSError:
                    shutil.copyfile(path, place)
            self._workspace.update(kind, number, described(self._workspace, kind, number))
        except BaseException:
            self._workspace.remove(kind, number)
            raise
        if base is not None:
            self._retire(kind, base)
        return number

    def _retire(self, kind: Kind, number: int) -> None:
        with suppress(OptionError):  # a build still needs it
            self.remove(kind, number)

    def _user_of(self, kind: Kind, number: int) -> int | None:
        key = "model" if kind == "models" else kind
        for build in self._workspace.listed("builds"):
            tasks = [task for task in build.get("tasks", {}).values() if task["state"] == "running"]
            if any(each.get("form", {}).get(key) == number for each in (build, *tasks)):
                return build["id"]
        return None


def described(workspace: Workspace, kind: str, number: int) -> Item:
    """What the page and the builds need to know of an upload."""
    files, names = workspace.files(kind, number), workspace.names(kind, number)
    size = sum(file.stat().st_size for file in files)
    about: Item = {"name": names[0].partition("/")[0], "count": len(files), "size": size}
    if kind == "models":
        folder = workspace.folder(kind, number) / "files"
        models = surveying.models_among(files)
        about["models"] = [[each.relative_to(folder).as_posix() for each in m] for m in models]
        about["name"] = ", ".join(dict.fromkeys(paths[0] for paths in about["models"][:3]))
        about["name"] = "saved_model.pb" if about["name"] == "." else about["name"]
    elif kind == "photos":
        about["folders"] = len({file.parent for file in files})
        if lists := [file for file in files if file.suffix.lower() == sample_lists.SUFFIX]:
            lines = [line for each in lists for line in sample_lists.read_lines(each)]
            text, missing = sample_lists.matched(lines, names)
            write_file(workspace.folder(kind, number) / SAMPLE_LIST, f"# samples\n{text}".encode())
            about |= {"listed": text.count("\n"), "missing": missing[:100]}
    return about


def _check_sample(path: Path) -> None:
    if path.suffix.lower() == sample_lists.SUFFIX:
        sample_lists.read_lines(path)
    elif path.suffix.lower() in catalog.sample_suffixes():
        surveying.check_sample(path)
    else:
        raise DataError(f"{path.name} is neither a picture nor an array.")


def _joined(earlier: Mapping[str, Path], later: Files, replaces: bool) -> Files:
    """Two cameras may both have made a 0001.jpg."""
    files = dict(earlier)
    for name, path in later.items():
        if not replaces and name in files and not filecmp.cmp(files[name], path, shallow=False):
            name = _free_name(name, lambda each: each in files or each in later)
        files[name] = path
    return files


def _free_name(name: str, is_taken: Callable[[str], bool]) -> str:
    path, count = PurePosixPath(name), 1
    while is_taken(name):
        count += 1
        name = str(path.with_stem(f"{path.stem}~{count}"))
    return name
