"""Finds the templates that an English text was made from.

Of the ways to read a text, the one wins whose templates account for most of its characters.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from knapper.core.translation.template import FULL_STOP, Template, inside_quotes, is_prose

# Where text comes apart, from the coarsest: lines, columns and sentences; clauses; a list's items.
_BREAKS = (
    re.compile(r"\n\s*|  +|(?<=[.?]) "),
    re.compile("; |: "),
    re.compile(", "),
)
_WIDE = {"; ": "；", ": ": "：", ", ": "，"}
_WORD = re.compile("[a-z]+")
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,9}$")

# Templates with so few letters also fit text that wasn't made from them.
_WEAK, _TINY = 11, 5
# These keep the time in proportion to the text's length.
_LONGEST = 4000
_MOST_PIECES = 6  # that one template may span
_DEEPEST = 8
_MOST_STEPS = 3000


class _Reading(NamedTuple):
    text: str
    explained: int = 0  # the English characters that templates account for


class Catalogue:
    def __init__(self, pairs: Mapping[str, str]) -> None:
        self.words: dict[str, str] = {}
        templates = []
        for english, chinese in pairs.items():
            if " " in english or english.endswith("."):
                templates.append(Template(english, chinese))
            else:
                self.words[english] = chinese
        # A template is filed under its rarest word.
        words = {template: _whole_words(template) for template in templates}
        counts = Counter(word for each in words.values() for word in each)
        self._index: defaultdict[str, list[Template]] = defaultdict(list)
        for template, own in words.items():
            self._index[min(own, key=counts.__getitem__, default="")].append(template)

    def translate(self, text: str) -> str:
        return _Search(self).read(text, takes_a_word=True, depth=0).text

    def candidates(self, text: str) -> Iterator[Template]:
        for word in dict.fromkeys([*_WORD.findall(text.lower()), ""]):
            yield from self._index.get(word, ())


def _whole_words(template: Template) -> list[str]:
    """A word that touches a placeholder may be only part of a word of the text."""
    return re.findall(r"(?<![a-z\0])[a-z]+(?![a-z\0])", "\0".join(template.literals).lower())


class _Search:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._steps = catalogue, 0
        self._known: dict[tuple[str, bool], _Reading] = {}

    def read(self, text: str, takes_a_word: bool, depth: int) -> _Reading:
        if depth > _DEEPEST or not re.search("[A-Za-z]", text):
            return _Reading(text)
        if (text, takes_a_word) not in self._known:
            found = self._in_pieces(text, takes_a_word, depth, level=0)
            self._known[text, takes_a_word] = found if found.explained else _Reading(text)
        return self._known[text, takes_a_word]

    def _in_pieces(self, text: str, takes_a_word: bool, depth: int, level: int) -> _Reading:
        """Each run of pieces is one template, or a piece that comes apart further."""
        if level == len(_BREAKS):
            return _Reading(text)
        pieces, gaps = _split(text, _BREAKS[level])
        # For each number of pieces: its best score, where its last run starts, and that run.
        best = [(0, 0, _Reading(""))]
        for end in range(1, len(pieces) + 1):
            if depth == level == 0:
                self._steps = 0
            piece = pieces[end - 1]
            finer = self._in_pieces(piece, takes_a_word, depth, level + 1)
            options = []
            for start in range(end - 1, max(end - _MOST_PIECES, 0) - 1, -1):
                piece = piece if start == end - 1 else pieces[start] + gaps[start] + piece
                found = self._whole(piece, takes_a_word, depth)
                if start == end - 1:
                    found = max(found, finer, key=lambda each: each.explained)
                elif not found.explained:
                    continue
                swallowed = sum(map(len, gaps[start : end - 1])) * (level == 0)
                options.append((best[start][0] + found.explained - swallowed, start, found))
            best.append(max(options, key=lambda option: option[0]))
        runs, end = [], len(pieces)
        while end:
            runs.append((best[end][2], gaps[end - 1]))
            end = best[end][1]
        # Commas are everywhere, so they part only a list of what is known.
        if level == 2 and any(not run.explained and is_prose(run.text) for run, _ in runs):
            return _Reading(text)
        return _joined(runs[::-1])

    def _whole(self, text: str, takes_a_word: bool, depth: int) -> _Reading:
        bare, stop = text.removesuffix("."), FULL_STOP * text.endswith(".")
        if takes_a_word and bare in self._catalogue.words:
            return _Reading(self._catalogue.words[bare] + stop, len(bare))
        best = _Reading(text)
        if len(text) > _LONGEST or " " not in text + " " * bool(stop):
            return best
        for template in self._catalogue.candidates(bare):
            if self._steps > _MOST_STEPS:
                break
            for values in template.fits(bare):
                self._steps += 1
                found = self._filled(template, values, takes_a_word, depth)
                if found and found.explained > best.explained:
                    best = _Reading(found.text + stop, found.explained)
        return best

    def _filled(
        self, template: Template, values: dict[str, str], takes_a_word: bool, depth: int
    ) -> _Reading | None:
        # What only joins its values, as "{a} and {b}" does, holds words where words are expected.
        joins = template.letters <= _TINY and "before" in values
        inner = {
            name: _Reading(value)
            if template.is_verbatim(name)
            else self.read(
                value, template.takes_a_word(name) or (joins and takes_a_word), depth + 1
            )
            for name, value in values.items()
        }
        explained = sum(each.explained for each in inner.values())
        if not (template.letters or explained):
            return None
        if values and template.letters <= _WEAK:
            left = {name: values[name] for name, each in inner.items() if not each.explained}
            if _is_chance(template, left, is_nested=depth > 0):
                return None
        text = template.fill({name: each.text for name, each in inner.items()})
        return _Reading(text, template.size + explained)


def _is_chance(template: Template, untranslated: dict[str, str], is_nested: bool) -> bool:
    """Whether a weak template fits what is really a file's name, or another's sentence."""
    is_tiny, has_an_opening, words = template.letters <= _TINY, bool(template.literals[0]), 0
    for name, value in untranslated.items():
        is_a_file = bool(_FILE_NAME.search(value))
        if template.is_verbatim(name) and (is_a_file or "/" in value):
            continue
        if has_an_opening and (template.is_a_path(name) or template.is_set_off(name)):
            continue
        if is_a_file and is_tiny and name == template.names[-1] and not template.literals[-1]:
            return True
        if is_prose(value) and not (is_a_file or template.is_set_off(name)):
            return True
        words += value.isalpha() and not value.isupper()
    is_a_choice = is_nested and "before" in template.names  # such as "stretch or crop"
    return is_tiny and words == len(template.names) and not is_a_choice


def _split(text: str, breaks: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """The pieces, and the gap after each. Quotes and brackets stay whole."""
    whole = inside_quotes(text) if len(text) <= _LONGEST else set()
    if breaks is not _BREAKS[0]:
        whole |= {at for each in re.finditer(r"\([^()]*\)", text) for at in range(*each.span())}
    pieces, gaps, start = [], [], 0
    for gap in breaks.finditer(text):
        if gap.start() not in whole or "\n" in gap[0]:
            pieces.append(text[start : gap.start()])
            gaps.append(gap[0])
            start = gap.end()
    return [*pieces, text[start:]], [*gaps, ""]


def _joined(runs: list[tuple[_Reading, str]]) -> _Reading:
    """The gaps beside Chinese take its punctuation."""
    parts = []
    for (run, gap), (following, _) in zip(runs, [*runs[1:], (_Reading(""), "")], strict=True):
        if gap == " " and run.explained and run.text.endswith((FULL_STOP, "？")):
            gap = ""
        elif run.explained or following.explained:
            gap = _WIDE.get(gap, gap)
        parts += [run.text, gap]
    return _Reading("".join(parts), sum(run.explained for run, _ in runs))
