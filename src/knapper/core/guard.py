"""Keeps a job's outputs from replacing its inputs.

Inside `guarding`, readers note their files and writers theirs. Whichever comes second is refused.
"""

import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from knapper.core.errors import OutputError

SOURCE_MODEL, MODEL_FILE, SETTINGS_FILE = "source model", "model file", "settings file"
_SAMPLED_BYTES = 2**20  # at each end of a file

# A file's size and checksum. It tells nothing of its name or folder, and survives a move.
Fingerprint = tuple[int, int]
# A file's device and inode, which links share; and its path, which outlasts an editor's saving.
_Key = tuple[int, int] | str


class _Input(NamedTuple):
    path: Path
    what: str
    is_source: bool


@dataclass
class Inputs:
    """What a job has read."""

    files: dict[_Key, _Input] = field(default_factory=dict)
    sources: set[Fingerprint] = field(default_factory=set)  # of the models that it has loaded

    def add(self, other: "Inputs") -> None:
        self.files = other.files | self.files
        self.sources |= other.sources

    def fingerprints(self) -> tuple[Fingerprint, ...]:
        """Of the source model's files."""
        paths = {each.path for each in self.files.values() if each.is_source}
        return tuple(sorted(set(filter(None, map(_fingerprint, paths)))))


@dataclass
class _Job:
    inputs: Inputs = field(default_factory=Inputs)
    outputs: dict[_Key, Path] = field(default_factory=dict)  # those that exist already
    updated: set[_Key] = field(default_factory=set)  # inputs that are meant to be replaced


_jobs: ContextVar[tuple[_Job, ...]] = ContextVar("jobs", default=())  # the outermost first


@contextmanager
def guarding(*earlier: Inputs) -> Iterator[Inputs]:
    """Gives what is read inside it. `earlier` is what the job's models were made from."""
    job = _Job()
    for each in earlier:
        job.inputs.add(each)
    token = _jobs.set((*_jobs.get(), job))
    try:
        yield job.inputs
    finally:
        _jobs.reset(token)


def all_inputs() -> Inputs:
    """So far, for a model to remember."""
    found = Inputs()
    for job in _jobs.get():
        found.add(job.inputs)
    return found


def note_input(path: Path, what: str, is_source: bool = False) -> None:
    jobs = _jobs.get()
    if not (jobs and (keys := _keys(path))):
        return
    noted = _Input(path.absolute(), what, is_source)
    for job in jobs:
        for key in keys:
            if key not in job.inputs.files or is_source > job.inputs.files[key].is_source:
                job.inputs.files[key] = noted
    for job in jobs:
        output = job.outputs.get(keys[0])
        if output and same_file(output, path) and not _is_updated(keys[0]):
            raise _refusal(output, job.inputs.files[keys[0]])


def note_inputs(entries: Iterable[object], what: str) -> None:
    """Those that are paths, before any is read."""
    for entry in entries if _jobs.get() else ():
        if isinstance(entry, str | os.PathLike):
            note_input(Path(entry), what)


def note_earlier(inputs: Inputs) -> None:
    """What one of the job's models was made from."""
    for job in _jobs.get():
        job.inputs.add(inputs)


def note_output(path: Path, updates: str | None = None) -> None:
    """`updates` is the kind of input that it may replace, since it holds all that that did."""
    jobs = _jobs.get()
    if not (jobs and (keys := _keys(path))) or _is_updated(keys[0]):
        return
    for read in (job.inputs.files.get(key) for job in jobs for key in keys):
        if read and same_file(read.path, path):
            if read.what != updates:
                raise _refusal(path, read)
            jobs[-1].updated.add(keys[0])
    sources = {each for job in jobs for each in job.inputs.sources}
    if path.stat().st_size in dict(sources) and _fingerprint(path) in sources:
        raise OutputError(
            f"The output {path} is the source model that this one was converted from, or a copy "
            "of one of its files. Name another file."
        )
    jobs[-1].outputs[keys[0]] = path


def note_outputs_in(folder: Path, *patterns: str) -> None:
    """For outputs whose names only the work will show."""
    for pattern in patterns:
        for path in folder.glob(pattern):
            note_output(path)


def note_written(path: Path) -> None:
    """What is there from now on is the job's own, which it may read."""
    for key in _keys(path)[:1]:
        for job in _jobs.get():
            job.outputs.pop(key, None)


def same_file(first: Path, second: Path) -> bool:
    """Or the same place for one."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def _is_updated(key: _Key) -> bool:
    return any(key in job.updated for job in _jobs.get())


def _keys(path: Path) -> tuple[_Key, ...]:
    """None for a pipe or a device, which a write doesn't destroy."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := path.stat()).st_mode):
            return (found.st_dev, found.st_ino), str(path.absolute())
    return ()


def _fingerprint(path: Path) -> Fingerprint | None:
    with suppress(OSError), path.open("rb") as file:
        head, size = file.read(_SAMPLED_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLED_BYTES, len(head)))
        return size, zlib.crc32(file.read(), zlib.crc32(head))
    return None


def _refusal(output: Path, read: _Input) -> OutputError:
    if read.what == SOURCE_MODEL:
        return OutputError(f"The output {output} is the source model. Name another file.")
    what, input_name = read.what, read.path.name
    return OutputError(
        f"The output {output} would overwrite the {what} {input_name}, which is an input. "
        "Name another place."
    )
