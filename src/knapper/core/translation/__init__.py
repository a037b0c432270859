"""Messages in the reader's language.

Results, exceptions and saved files hold English, which is translated where it is shown. So stored
messages and those of the C++ library are translated like any other.
"""

import os
from collections.abc import Collection
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knapper.core.errors import OptionError

if TYPE_CHECKING:
    from knapper.core.translation.catalogue import Catalogue

CHINESE = Path(__file__).with_name("zh_CN.po")


def translate(text: str, language: str) -> str:
    """`text` in the language "en" or "zh". What the catalogue lacks stays as it is."""
    if language == "en":
        return text
    if language != "zh":
        raise OptionError(f"The language is {language!r}. Give en or zh.")
    return _in_chinese(text)


def translate_fields(data: Any, fields: Collection[str], language: str) -> Any:
    """A copy of JSON data, with the text or list of texts under each of these keys translated."""

    def copy(value: Any, is_message: bool) -> Any:
        if isinstance(value, dict):
            return {key: copy(each, key in fields) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [copy(each, is_message) for each in value]
        return translate(value, language) if is_message and isinstance(value, str) else value

    return copy(data, False)


def chosen_language() -> str:
    """The language that KNAPPER_LANG names, alone or as a locale such as zh_CN.UTF-8."""
    value = os.environ.get("KNAPPER_LANG", "")
    language = value.lower().replace("-", "_").replace(".", "_").partition("_")[0] or "en"
    if language not in ("en", "zh"):
        raise OptionError(f"KNAPPER_LANG is {value!r}. Give en or zh.")
    return language


@lru_cache(maxsize=4096)
def _in_chinese(text: str) -> str:
    return _chinese().translate(text)


@cache
def _chinese() -> "Catalogue":
    import polib

    from knapper.core.translation.catalogue import Catalogue

    entries = polib.pofile(str(CHINESE), encoding="utf-8").translated_entries()
    return Catalogue({entry.msgid: entry.msgstr for entry in entries})
