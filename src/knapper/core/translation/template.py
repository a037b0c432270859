"""One entry of the catalogue: how an English text fits it, and the Chinese that results."""

import re
from collections.abc import Iterator, Mapping
from string import Formatter

# An apostrophe inside a word opens and closes nothing.
QUOTED = re.compile(r"""(?<!\w)'(?:[^']|(?<=\w)'(?=\w)){0,300}?'(?!\w)|`[^`]*`|"[^"]{0,300}\"""")
HAN = "\u4e00-\u9fff"
WIDE_MARKS = "\u3001\u3002\uff08\uff09\uff0c\uff1a\uff1b\uff1f"

# The values of placeholders with such names are the user's own text.
_USERS_OWN = re.compile(r"(.*_)?(name|path|file|folder|directory|suffix|key|op|op_type|type)\d*")
_MOST_TRIES = 200


def inside_quotes(text: str) -> set[int]:
    return {at for span in QUOTED.finditer(text) for at in range(span.start() + 1, span.end())}


def placeholders(template: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(template) if name is not None]


class Template:
    """Its full stop is left off, as a sentence may become a clause of another."""

    def __init__(self, english: str, chinese: str) -> None:
        self.chinese = chinese.removesuffix("\u3002")
        self.literals = [""]  # before, between and after the placeholders
        self.names: list[str] = []
        for literal, name, _, _ in Formatter().parse(english.removesuffix(".")):
            self.literals[-1] += literal
            if name is not None:
                self.names.append(name)
                self.literals.append("")
        self.quoted = {
            name for span in QUOTED.findall(english) for name in self.names if f"{{{name}}}" in span
        }
        self.size = sum(map(len, self.literals))

    def is_verbatim(self, name: str) -> bool:
        return name in self.quoted or bool(_USERS_OWN.fullmatch(name))

    def fits(self, text: str) -> Iterator[dict[str, str]]:
        """The ways to fill the placeholders that give `text`, but for its first letter's case."""
        first, last = self.literals[0], self.literals[-1]
        if text[:1].lower() != first[:1].lower() and first:
            return
        if not text.startswith(first[1:], 1 if first else 0) or len(text) < self.size:
            return
        if not self.names:
            if len(text) == self.size:
                yield {}
            return
        if not text.endswith(last):
            return
        end, quotes = len(text) - len(last), inside_quotes(text)
        pending: list[tuple[int, list[tuple[int, int]]]] = [(len(first), [])]
        for _ in range(_MOST_TRIES):
            if not pending:
                return
            start, spans = pending.pop()
            if len(spans) < len(self.names) - 1:
                literal = self.literals[len(spans) + 1]
                found = re.compile(f"(?={re.escape(literal)})").finditer(text, start, end)
                stops = [match.start() for match, _ in zip(found, range(20), strict=False)]
                pending += [(at + len(literal), [*spans, (start, at)]) for at in reversed(stops)]
                continue
            values: dict[str, str] = {}
            for name, (a, b) in zip(self.names, [*spans, (start, end)], strict=True):
                cuts_a_quote = name not in self.quoted and (a in quotes or b in quotes)
                if cuts_a_quote or values.setdefault(name, text[a:b]) != text[a:b]:
                    break
            else:
                yield values

    def fill(self, values: Mapping[str, str]) -> str:
        text = ""
        for literal, name, _, _ in Formatter().parse(self.chinese):
            text = _join(text, literal, len(literal) - len(literal.lstrip(" ")))
            if name is not None:
                text = _join(text, values[name], 0)
        return text.strip(" ") if not all(values.values()) else text


def _join(left: str, right: str, spaces: int) -> str:
    """A template sets a value off with spaces, which go if the value is Chinese too."""
    wide = f"[{HAN}{WIDE_MARKS}]"
    if re.fullmatch(
        f"{wide} ?{wide}",
        left[-2:].lstrip()[-2 if left.endswith(" ") else -1 :] + right[: spaces + 1],
    ):
        return left.rstrip(" ") + right[spaces:]
    return left + right
