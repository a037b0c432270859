"""A standard output that is full, or that nobody reads any more."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from knapper.core.errors import OutputError


class _Watched:
    """Remembers its failure, which could otherwise be any file's."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._watching(self._stream.write, text)

    def flush(self) -> None:
        self._watching(self._stream.flush)

    def _watching(self, method: Callable[..., Any], *arguments: str) -> Any:
        try:
            return method(*arguments)
        except OSError as failure:
            self.failure = failure
            raise


@contextmanager
def reporting_failed_printing() -> Iterator[None]:
    """A reader that has left, as `head` does, needs no message."""
    if (usual := sys.stdout) is None:
        yield
        return
    sys.stdout = watched = _Watched(usual)
    try:
        try:
            yield
        except SystemExit as ending:
            if not (ending.code or usual.closed):
                watched.flush()
            raise
    except OSError as failure:
        if failure is not watched.failure:
            raise
        discard_printing()
        if isinstance(failure, BrokenPipeError):
            sys.exit(1)
        raise OutputError(f"Can't write to standard output: {failure.strerror}.") from None
    finally:
        sys.stdout = usual
        try:
            if not usual.closed:
                usual.flush()
        except OSError:  # another error is being reported
            discard_printing()


def discard_printing() -> None:
    """From now on, and what is still buffered too."""
    with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())
