"""Finds the templates that an English text was made from.

Of the ways to read a text, the one wins whose templates account for most of its characters.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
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
    is_complete: bool = True  # no English prose is left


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

    def candidates(self, text: str) -> list[Template]:
        """The longest first, but one that opens with a placeholder may be inside another."""
        words = dict.fromkeys([*_WORD.findall(text.lower()), ""])
        filed = (template for word in words for template in self._index.get(word, ()))
        possible = [template for template in filed if template.may_fit(text)]
        return sorted(possible, key=lambda each: (not each.literals[0], -each.size))


def _whole_words(template: Template) -> list[str]:
    """A word that touches a placeholder may be only part of a word of the text."""
    return re.findall(r"(?<![a-z\0])[a-z]+(?![a-z\0])", "\0".join(template.literals).lower())


class _Search:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._steps = catalogue, 0
        self._known: dict[tuple[str, bool], _Reading] = {}

    def read(self, text: str, takes_a_word: bool, depth: int, level: int = 0) -> _Reading:
        """Each run of pieces is one template, or a piece that comes apart at the next level."""
        if depth > _DEEPEST or level == len(_BREAKS) or not re.search("[A-Za-z]", text):
            return _unchanged(text)
        pieces, gaps = _split(text, _BREAKS[level])
        # For each number of pieces: its best score, where its last run starts, and that run.
        best = [(0, 0, _Reading(""))]
        for last, piece in enumerate(pieces):
            if depth == level == 0:
                self._steps = 0
            found = self._as_one(piece, takes_a_word, depth)
            if not (found.explained and found.is_complete):
                finer = self.read(piece, takes_a_word, depth, level + 1)
                found = max(found, finer, key=lambda each: (each.explained, each.is_complete))
            options = [(best[last][0] + found.explained, last, found)]
            # A path may hold a full stop, but not between two sentences that are known.
            is_settled = level == 0 and all(
                each.explained and each.is_complete for each in (found, best[last][2])
            )
            for first in [] if is_settled else range(last - 1, max(last - _MOST_PIECES, -1), -1):
                piece = pieces[first] + gaps[first] + piece
                if (found := self._as_one(piece, takes_a_word, depth)).explained:
                    swallowed = sum(map(len, gaps[first:last])) * (level == 0)
                    options.append((best[first][0] + found.explained - swallowed, first, found))
            best.append(max(options, key=lambda option: option[0]))
        runs, end = [], len(pieces)
        while end:
            runs.append((best[end][2], gaps[end - 1]))
            end = best[end][1]
        # Commas are everywhere, so they part only a list of what is known.
        if level == 2 and not all(run.is_complete for run, _ in runs):
            return _unchanged(text)
        return _joined(runs[::-1])

    def _as_one(self, text: str, takes_a_word: bool, depth: int) -> _Reading:
        bare, stop = text.removesuffix("."), FULL_STOP * text.endswith(".")
        if takes_a_word and bare in self._catalogue.words:
            return _Reading(self._catalogue.words[bare] + stop, len(bare))
        if len(text) > _LONGEST or not (" " in text or stop):
            return _unchanged(text)
        if (key := (bare, takes_a_word)) not in self._known:
            self._known[key] = self._best_fit(bare, takes_a_word, depth)
        found = self._known[key]
        return found._replace(text=found.text + stop) if found.explained else _unchanged(text)

    def _best_fit(self, text: str, takes_a_word: bool, depth: int) -> _Reading:
        best = _Reading(text)
        for template in self._catalogue.candidates(text) if self._steps < _MOST_STEPS else ():
            for values in template.fits(text):
                self._steps += 1
                found = self._filled(template, values, takes_a_word, depth)
                if found and found.explained > best.explained:
                    best = found
            if best.explained and best.is_complete:
                break
        return best

    def _filled(
        self, template: Template, values: dict[str, str], takes_a_word: bool, depth: int
    ) -> _Reading | None:
        # What only joins its values, as "{a} and {b}" does, holds words where words are expected.
        joins_words = takes_a_word and template.letters <= _TINY and "before" in values
        if template.letters <= _WEAK and _cuts_across(template, values):
            return None
        inner = {}
        for name, value in values.items():
            if template.is_verbatim(name):
                inner[name] = _unchanged(value)
            else:
                inner[name] = self.read(
                    value, joins_words or template.takes_a_word(name), depth + 1
                )
            is_known = inner[name].explained and inner[name].is_complete
            if template.letters <= _WEAK and not is_known and _is_misread(template, name, value):
                return None
        explained = sum(each.explained for each in inner.values())
        if not explained and values and _says_too_little(template, values, is_nested=depth > 0):
            return None
        text = template.fill({name: each.text for name, each in inner.items()})
        is_complete = all(each.is_complete for each in inner.values())
        return _Reading(text, template.size + explained, is_complete)


def _unchanged(text: str) -> _Reading:
    return _Reading(text, 0, not is_prose(text))


def _cuts_across(template: Template, values: dict[str, str]) -> bool:
    """Brackets and colons part a text more strongly than a few small words do."""
    if template.names and template.literals[1].startswith("%") and " " in values[template.names[0]]:
        return True
    has_a_colon = any(":" in literal for literal in template.literals)
    return any(
        value.count("(") != value.count(")") or (": " in value and not has_a_colon)
        for name, value in values.items()
        if not (template.is_set_off(name) or (template.literals[0] and template.is_verbatim(name)))
    )


def _is_misread(template: Template, name: str, value: str) -> bool:
    """Whether a weak template's value is really the rest of a file's name, or of a sentence."""
    is_a_file = bool(_FILE_NAME.search(value))
    if template.is_verbatim(name) and (is_a_file or "/" in value) and ": " not in value:
        return False
    if template.literals[0] and (template.is_a_path(name) or template.is_set_off(name)):
        return False
    if is_a_file:
        return (
            template.letters <= _TINY and name == template.names[-1] and not template.literals[-1]
        )
    is_a_pronoun = value in ("This", "That", "It", "There")
    return is_a_pronoun or (is_prose(value) and not template.is_set_off(name))


def _says_too_little(template: Template, values: dict[str, str], is_nested: bool) -> bool:
    """As "core {number}" does about "core dumped"."""
    if not template.letters:
        return True
    is_a_choice = is_nested and "before" in values  # such as "stretch or crop"
    is_a_path = template.literals[0] and any(map(template.is_a_path, values))
    only_words = all(value.isalpha() and not value.isupper() for value in values.values())
    return template.letters <= _TINY and only_words and not (is_a_choice or is_a_path)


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
    explained = sum(run.explained for run, _ in runs)
    return _Reading("".join(parts), explained, all(run.is_complete for run, _ in runs))
