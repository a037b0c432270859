"""An answer brings its messages' Chinese along, so the page can change its language at once."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from knapper.api import pages
from knapper.core.translation import translate

_FIELDS = {"error", "description", "refusal", "summary", "warnings"}


def with_chinese(answer: dict[str, Any], report: Any = None) -> dict[str, Any]:
    """`report` is a part of it that the report's views will show."""
    chinese = {} if report is None else pages.chinese_for(report)
    return answer | {"chinese": chinese | {text: _chinese(text) for text in _messages(answer)}}


@lru_cache(maxsize=4096)  # each poll repeats the last one's
def _chinese(text: str) -> str:
    return translate(text, "zh")


def _messages(value: Any, is_message: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _messages(each, key in _FIELDS)
    elif isinstance(value, list):
        for each in value:
            yield from _messages(each, is_message)
    elif is_message and isinstance(value, str):
        yield value
