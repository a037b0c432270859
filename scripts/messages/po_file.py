"""Reads and rewrites the catalogue."""

import fcntl
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polib

from knapper.core.files import write_file
from knapper.core.translation import CHINESE
from knapper.core.translation.template import placeholders
from scripts.messages.sources import shape

_HEADER = """\
Knapper's messages in Simplified Chinese.
The translations are a language model's, and no native speaker has reviewed them.
docs/internals/extending.md says how to add one."""
_METADATA = {
    "Project-Id-Version": "knapper",
    "Language": "zh_CN",
    "MIME-Version": "1.0",
    "Content-Type": "text/plain; charset=UTF-8",
    "Content-Transfer-Encoding": "8bit",
}
_ASSEMBLED = "A single word, or text that is put together at run time."
_CODE = re.compile(r"`[^`]*`|(?<![\w-])--[a-z][a-z-]*", re.ASCII)


@dataclass
class Entry:
    english: str
    chinese: str
    is_assembled: bool = False  # the source doesn't show it, so it is never obsolete


def read() -> dict[str, Entry]:
    """By their shapes, so that an entry outlives the renaming of a variable."""
    return {
        shape(entry.msgid): Entry(entry.msgid, entry.msgstr, entry.comment == _ASSEMBLED)
        for entry in polib.pofile(str(CHINESE), encoding="utf-8")
    }


def write(entries: Mapping[str, Entry]) -> None:
    catalogue = polib.POFile(wrapwidth=0)
    catalogue.header, catalogue.metadata = _HEADER, _METADATA
    for entry in sorted(entries.values(), key=lambda each: (each.is_assembled, each.english)):
        catalogue.append(
            polib.POEntry(
                msgid=entry.english,
                msgstr=entry.chinese,
                comment=_ASSEMBLED * entry.is_assembled,
                flags=["python-brace-format"] * bool(placeholders(entry.english)),
            )
        )
    write_file(CHINESE, str(catalogue).encode())


@contextmanager
def editing() -> Iterator[dict[str, Entry]]:
    """The lock is on this module, since the catalogue is replaced and not written to."""
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        entries = read()
        yield entries
        write(entries)


def disagreement(english: str, chinese: str) -> str | None:
    """What a translation lacks of its message's placeholders, flags and code."""
    if set(placeholders(english)) != set(placeholders(chinese)):
        return "the placeholders differ"
    if set(_CODE.findall(english)) != set(_CODE.findall(chinese)):
        return "the flags or the code differ"
    return None
