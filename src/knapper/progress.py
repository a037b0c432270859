"""How long work tells a front end where it is."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class Progress:
    """Reports nothing. Front ends override `stage` and `advance`."""

    def stage(self, description: str, total: int | None = None) -> None:
        pass

    def advance(self) -> None:
        pass

    def track(self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        self.stage(description, total)
        for item in items:
            yield item
            self.advance()
