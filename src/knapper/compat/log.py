"""The vendor's way to fail: a line in the log and a return code."""

import functools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

from knapper.errors import KnapperError, OutputError
from knapper.progress import Progress


class Log(Progress):
    def __init__(self, verbose: bool, file: str | None) -> None:
        self.verbose = verbose
        self._file = Path(file) if file else None
        if self._file:
            try:
                self._file.write_text("")
            except OSError as failure:
                raise OutputError(f"Can't write the log {file}: {failure.strerror}.") from None

    def stage(self, description: str, total: int | None = None) -> None:
        self.info(description)

    def info(self, message: str) -> None:
        if self.verbose:
            self._write(f"I {message}")

    def warning(self, message: str) -> None:
        self._write(f"W {message}")

    def error(self, message: str) -> None:
        self._write(f"E {message}")

    def report(self, method: str, summary: str, warnings: Iterable[str]) -> None:
        self.info(f"{method}: {summary}")
        for warning in warnings:
            self.warning(f"{method}: {warning}")

    def _write(self, line: str) -> None:
        print(line, file=sys.stderr)
        if self._file:
            with self._file.open("a", encoding="utf-8") as file:
                print(line, file=file)


Method = TypeVar("Method", bound=Callable[..., Any])


def on_failure(code: int | None) -> Callable[[Method], Method]:
    """Makes a method log a user's mistake to its object's `_log`, and return `code`."""

    def decorate(method: Method) -> Method:
        @functools.wraps(method)
        def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return method(self, *args, **kwargs)
            except KnapperError as error:
                self._log.error(f"{method.__name__}: {error}")
                return code

        return cast(Method, guarded)

    return decorate
