"""A log in the vendor's manner."""

import sys
from collections.abc import Iterable
from pathlib import Path

from knapper.core.errors import OutputError
from knapper.core.progress import Progress
from knapper.core.translation import chosen_language, translate


class Log:
    def __init__(self, verbose: bool, file: str | None) -> None:
        self.verbose = verbose
        self._language = chosen_language()
        self.progress = Progress(self._announce)
        self._file = Path(file) if file else None
        if self._file:
            try:
                self._file.write_text("")
            except OSError as failure:
                raise OutputError(f"Can't write the log {file}: {failure.strerror}.") from None

    def info(self, message: str) -> None:
        if self.verbose:
            self._write("I", message)

    def warning(self, message: str) -> None:
        self._write("W", message)

    def error(self, message: str) -> None:
        self._write("E", message)

    def report(self, method: str, summary: str, warnings: Iterable[str]) -> None:
        self.info(f"{method}: {summary}")
        for warning in warnings:
            self.warning(f"{method}: {warning}")

    def _announce(self, stage: str, done: int, total: int | None) -> None:
        if not done:
            self.info(stage)

    def _write(self, level: str, message: str) -> None:
        print(level, translate(message, self._language), file=sys.stderr)
        if self._file:
            try:
                with self._file.open("a", encoding="utf-8") as file:
                    print(level, message, file=file)
            except OSError as failure:
                log_file, self._file = self._file, None
                self.warning(f"Can't write the log {log_file}: {failure.strerror}.")
