"""Reading and writing users' files."""

import codecs
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from knapper.core import limits
from knapper.core.errors import DataError, KnapperError, ModelError, OptionError, OutputError
from knapper.core.guard import MODEL_FILE, note_input, note_output, note_written
from knapper.core.stopping import holding_signals

PathLike = str | os.PathLike[str]

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

_drafts: set[Path] = set()  # that are being written
_publishing = threading.Lock()


def as_path(name: str, value: object) -> Path:
    """The value of a Python argument."""
    if not isinstance(value, str | os.PathLike):
        raise OptionError(f"{name} is {value!r}. Give the path of a file.")
    return Path(value)


def optional_path(name: str, value: object) -> Path | None:
    return None if value is None else as_path(name, value)


def read_file(path: Path, what: str, error: type[KnapperError], limit: int = 0) -> bytes:
    """The bytes of a file that must hold something. `what` says what it was meant to be."""
    note_input(path, what, is_source=error is ModelError and what != MODEL_FILE)
    limit = limit or (limits.DATA_BYTES if error is DataError else limits.MODEL_BYTES)
    too_large = error(f"The {what} {path} is larger than Knapper's limit of {limit / 2**30:g} GiB.")
    try:
        if path.is_char_device():
            raise error(f"The {what} {path} is a device, not a file.")
        if path.stat().st_size > limit:
            raise too_large
        with path.open("rb") as file:
            data = file.read() if path.is_file() else _read_pipe(file, limit)
        if len(data) > limit:
            raise too_large
    except FileNotFoundError:
        raise error(f"The {what} {path} does not exist. Check the path.") from None
    except OSError as failure:
        raise error(f"Can't read the {what} {path}: {failure.strerror}.") from None
    if not data:
        raise error(f"The {what} {path} is empty.")
    if data.startswith(b"version https://git-lfs"):
        raise error(
            f"{path} is a Git LFS pointer, not the {what} itself. "
            "Run `git lfs pull` to fetch the real file."
        )
    return data


def _read_pipe(pipe: BinaryIO, limit: int) -> bytes:
    data = bytearray()
    while len(data) <= limit and (more := pipe.read(2**20)):
        data += more
    return bytes(data)


def text_readings(path: Path, what: str) -> list[str]:
    """A text file in each encoding that can decode it, likeliest first."""
    data = read_file(path, what, DataError)
    encodings = [name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data:
        encodings = ["utf-16-le" if data.index(b"\0") % 2 else "utf-16-be"]
    readings = []
    for encoding in encodings or ["utf-8", *_legacy_encodings(data)]:
        with suppress(UnicodeDecodeError):
            # Joined files have marks inside, and DOS ends a file with Ctrl-Z.
            readings.append(data.decode(encoding).replace("\ufeff", "").rstrip("\x1a\r\n"))
    readings = [text for text in dict.fromkeys(readings) if "\0" not in text]
    if not readings:
        raise DataError(f"The {what} {path} is not a text file. Save it as UTF-8.")
    return readings


def _legacy_encodings(data: bytes) -> list[str]:
    """Western accents mostly stand alone among ASCII, while Chinese takes two bytes a character."""
    runs = re.findall(rb"[\x80-\xff]+", data)
    western = 2 * sum(len(run) == 1 for run in runs) > len(runs)
    return ["cp1252", "gb18030"] if western else ["gb18030", "cp1252"]


def as_file_name(text: str) -> str:
    """A name from a text file. File names are UTF-8 even in the C locale."""
    is_ascii = sys.getfilesystemencoding() == "ascii"
    return os.fsdecode(text.encode(errors="surrogateescape")) if is_ascii else text


def model_name(source: Path) -> str:
    """A name for what is made from a source model. Paddle's files leave it to their folder."""
    source = source.resolve() if source.is_dir() else source
    if source.stem.startswith("__") or source.stem == "saved_model":
        source = source.resolve().parent
    return (source.name if source.is_dir() else source.stem.removesuffix("-symbol")) or "model"


def check_writable(path: Path, updates: str | None = None) -> None:
    """Fails before the work, not after it. `updates` is as for `note_output`."""
    try:
        if path.is_dir():
            raise OutputError(f"Can't write {path}: it is a folder. Name a file.")
        if not path.absolute().parent.is_dir():
            raise OutputError(f"Can't write {path}: the folder {path.parent} does not exist.")
    except OSError as failure:
        raise OutputError(f"Can't write {path}: {failure.strerror}.") from None
    note_output(path, updates)


class _Draft:
    """A file that is to take the place of `path`."""

    def __init__(self, path: Path, suffix: str = "") -> None:
        check_writable(path)
        self._path, self._final = path, Path(os.path.realpath(path))
        # A pipe or device must not be replaced.
        self._is_direct = path.exists() and not path.is_file()
        name = f".{self._final.name[:50]}.{os.urandom(4).hex()}.part{suffix}"
        self.file = path if self._is_direct else self._final.with_name(name)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Afterwards it is removed, unless it has taken its place."""
        if self._is_direct:
            yield
            return
        try:
            _drafts.add(self.file)
            yield
        finally:
            with suppress(OSError):
                self.file.unlink()
            _drafts.discard(self.file)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as failure:
            raise OutputError(f"Can't write {self._path}: {failure.strerror or failure}.") from None

    def sync(self) -> None:
        if not self._is_direct:
            with self.file.open("r+b") as file:
                os.fsync(file.fileno())

    def publish(self) -> None:
        if not self._is_direct:
            note_written(self._path)
            self.file.replace(self._final)


@contextmanager
def drafting(path: Path, suffix: str = "", sync: bool = True) -> Iterator[Path]:
    """The path of a file that takes the place of `path` only once it is complete."""
    draft = _Draft(path, suffix)
    with draft.kept(), draft.reporting():
        yield draft.file
        if sync:
            draft.sync()
        draft.publish()


def write_together(contents: Mapping[Path, bytes], obsolete: Iterable[Path] = ()) -> None:
    """Files that must match. None is replaced or removed until all are complete."""
    drafts = list(map(_Draft, contents))
    with ExitStack() as stack:
        for draft, data in zip(drafts, contents.values(), strict=True):
            stack.enter_context(draft.kept())
            with draft.reporting():
                draft.file.write_bytes(data)
                draft.sync()
        with holding_signals(), _publishing:
            for path in obsolete:
                try:
                    path.unlink(missing_ok=True)
                except OSError as failure:
                    raise OutputError(f"Can't remove {path}: {failure.strerror}.") from None
            for draft in drafts:
                with draft.reporting():
                    draft.publish()


def abandon_drafts() -> None:
    """For a process that is about to end at once."""
    _publishing.acquire()
    for file in list(_drafts):
        with suppress(OSError):
            file.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with drafting(path) as draft, draft.open("wb") as file:
        yield file


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as failure:
        raise OutputError(
            f"Can't make the folder {path}: {failure.strerror}. Name another."
        ) from None


def data_folder() -> Path:
    """Where Knapper keeps what is this user's."""
    if home := os.environ.get("KNAPPER_HOME"):
        return Path(home).expanduser().absolute()
    variable, default = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_DATA_HOME", "~/Library/Application Support"),
    }.get(sys.platform, ("XDG_DATA_HOME", "~/.local/share"))
    return Path(os.environ.get(variable) or default).expanduser().absolute() / "knapper"


def write_file(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
