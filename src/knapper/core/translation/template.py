"""One entry of the catalogue: how an English text fits it, and the Chinese that results."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from string import Formatter

# An apostrophe inside a word opens and closes nothing.
QUOTED = re.compile(r"""(?<![\w'])'(?:[^']|(?<=\w)'(?=\w)){0,300}?'(?!\w)|`[^`]*`|"[^"]{0,300}\"""")
FULL_STOP = "。"
_HAN = re.compile("[\u4e00-\u9fff]")
_ORDINARY_WORD = re.compile(r"\(?([A-Za-z][a-z]+|a)('[a-z]+|(-[a-z]+)+|\(s\))?[),.:;?]*")
_WIDE_MARKS = "、。（），：；？"

# A placeholder's name says what it holds: the user's own text, or one of Knapper's single words.
_USERS_PATH = re.compile(r"(.*_)?(path|file|folder|output)\d*")
_USERS_OWN = re.compile(rf"(.*_)?(name|suffix|key|op|op_type)\d*|{_USERS_PATH.pattern}")
_OUR_WORD = re.compile(r"(.*_)?(by|kind|role|side|subject|task|what|word)\d*")
_MOST_TRIES = 200
_MOST_PLACES = 24  # at which one literal is tried


def inside_quotes(text: str) -> set[int]:
    return {at for span in QUOTED.finditer(text) for at in range(span.start() + 1, span.end())}


def placeholders(template: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(template) if name is not None]


def is_prose(text: str) -> bool:
    """Whether an ordinary word stands beside something else, outside quotes and code."""
    parts = QUOTED.sub("0", text).split()
    return len(parts) > 1 and any(map(_ORDINARY_WORD.fullmatch, parts))


class Template:
    """Its full stop is left off, as a sentence may become a clause of another."""

    def __init__(self, english: str, chinese: str) -> None:
        self.chinese = chinese.removesuffix(FULL_STOP)
        self.literals = [""]  # before, between and after the placeholders
        self.names: list[str] = []
        for literal, name, _, _ in Formatter().parse(english.removesuffix(".")):
            self.literals[-1] += literal
            if name is not None:
                self.names.append(name)
                self.literals.append("")
        self.size = sum(map(len, self.literals))
        self.letters = sum(map(str.isalpha, "".join(self.literals)))
        quotes = "".join(QUOTED.findall(english))
        self._quoted = {name for name in self.names if f"{{{name}}}" in quotes}

    def is_verbatim(self, name: str) -> bool:
        return name in self._quoted or bool(_USERS_OWN.fullmatch(name))

    def is_a_path(self, name: str) -> bool:
        return bool(_USERS_PATH.fullmatch(name))

    def takes_a_word(self, name: str) -> bool:
        return bool(_OUR_WORD.fullmatch(name))

    def is_set_off(self, name: str) -> bool:
        """By a colon or brackets, so that it may be in English without spoiling the rest."""
        return self.literals[self.names.index(name)].endswith((": ", "("))

    def may_fit(self, text: str) -> bool:
        return len(text) >= self.size and all(each[1:] in text for each in self.literals)

    def fits(self, text: str) -> Iterator[dict[str, str]]:
        """The ways to fill the placeholders that give `text`, but for its first letter's case."""
        first, last = self.literals[0], self.literals[-1]
        start = text[: len(first)]
        if start[:1].lower() + start[1:] != first[:1].lower() + first[1:]:
            return
        if not self.names:
            yield from [{}] * (len(text) == self.size)
            return
        if len(text) < self.size or not text.endswith(last):
            return
        quotes = inside_quotes(text)
        for spans in self._spans(text, len(first), len(text) - len(last)):
            values: dict[str, str] = {}
            for name, (begin, end) in zip(self.names, spans, strict=True):
                cuts_a_quote = name not in self._quoted and (begin in quotes or end in quotes)
                if cuts_a_quote or values.setdefault(name, text[begin:end]) != text[begin:end]:
                    break
            else:
                yield values

    def _spans(self, text: str, begin: int, end: int) -> Iterator[list[tuple[int, int]]]:
        pending: list[tuple[int, list[tuple[int, int]]]] = [(begin, [])]
        for _ in range(_MOST_TRIES):
            if not pending:
                return
            start, spans = pending.pop()
            if len(spans) == len(self.names) - 1:
                yield [*spans, (start, end)]
                continue
            literal = self.literals[len(spans) + 1]
            places = list(islice(_places(literal, text, start, end), _MOST_PLACES))
            pending += [(at + len(literal), [*spans, (start, at)]) for at in reversed(places)]

    def fill(self, values: Mapping[str, str]) -> str:
        """A space parts a value from Chinese characters, unless it is Chinese itself."""
        text = ""
        for literal, name, _, _ in Formatter().parse(self.chinese):
            for part in (literal, values[name] if name else ""):
                text = _spaced(text, part) if text and part else text + part
        return text if all(values.values()) else text.strip(" ")


def _places(literal: str, text: str, start: int, end: int) -> Iterator[int]:
    while (start := text.find(literal, start, end)) >= 0:
        yield start
        start += 1


def _spaced(left: str, right: str) -> str:
    bare_left, bare_right = left.removesuffix(" "), right.removeprefix(" ")
    ends = bare_left[-1:], bare_right[:1]
    if not all(ends):
        return left + right
    chinese = sum(bool(_HAN.match(end)) for end in ends)
    if chinese == 2 or any(end in _WIDE_MARKS for end in ends):
        return bare_left + bare_right
    return f"{bare_left} {bare_right}" if chinese else left + right
