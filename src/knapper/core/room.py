"""Finds out whether a disk is full, for writers that don't say so."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from knapper.core.errors import OutputError

_PROBE_BYTES = 2**16
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_room(folder: Path, size: int) -> None:
    """Raises the OSError that a file of `size` bytes in this folder would meet if it grew."""
    count = min(size + 1, _PROBE_BYTES)
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.seek(size + 1 - count)
        probe.write(os.urandom(count))  # zeros take no room on some file systems


def check_scratch(folder: Path) -> None:
    """For a temporary folder, whose files another program may have cut short in silence."""
    sizes = [0]
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                sizes.append(Path(parent, name).stat().st_size)
    try:
        check_room(folder, max(sizes))
    except OSError as failure:
        if failure.errno in _NO_ROOM:
            raise _no_scratch(folder, failure) from None


@contextmanager
def reporting_full_scratch(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        if failure.errno in _NO_ROOM:
            raise _no_scratch(folder, failure) from None
        check_scratch(folder)  # NumPy's error has no number
        raise


def _no_scratch(scratch: Path, failure: OSError) -> OutputError:
    folder = scratch.parent
    return OutputError(
        f"Can't write temporary files in {folder}: {failure.strerror}. Free some space there, or "
        "set TMPDIR to another folder."
    )
