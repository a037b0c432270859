"""Matches the classes that labels name with a model's. Every reader of labels does it this way."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from knapper.core.errors import DataError, listed, suggestion
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.recipes.recipe import Decoding


@dataclass
class Account(Omissions):
    """What reading the labels left out, and how it matched their classes."""

    classes_matched_by: str | None = None  # "name", "order" or "number"


@dataclass
class ModelClasses:
    decoding: Decoding
    _by_name: dict[str, list[int]] = field(init=False, default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        for index, name in enumerate(self.decoding.classes):
            if name:
                self._by_name[_plain(name)].append(index)

    @property
    def real(self) -> Sequence[int]:
        """Without the background and the unused ids. Endless if the outputs show no count."""
        first, names = self.decoding.first_class, self.decoding.classes
        if names:
            return [index for index in range(first, len(names)) if names[index]]
        return range(first, self.decoding.class_count or 2**31)

    def called(self, name: str) -> list[int]:
        """Case, spaces, hyphens and underscores count only where they tell classes apart."""
        alike = self._by_name.get(_plain(name), [])
        return [index for index in alike if self.decoding.classes[index] == name] or alike

    def hint(self, name: str) -> str:
        return suggestion(name, self.decoding.classes) or " Give the names with --classes."

    def match(
        self,
        names: Sequence[str],
        origin: object,
        account: Account,
        used: Collection[str] | None = None,
        has_order: bool = True,
    ) -> list[int | None]:
        """The model's class for each of the labels' names, or None if it has no such class.

        Names decide if those of one side are all on the other; of the labels', only the `used`
        ones matter. Otherwise order does, if the counts are equal and no name contradicts it.
        """
        found, real = list(map(self.called, names)), self.real
        is_countless = not (self.decoding.class_count or self.decoding.classes)
        fits = has_order and (is_countless or len(real) == len(names))
        in_order = list(zip(names, found, real, strict=False))
        against = [(name, place) for name, own, place in in_order if own and place not in own]
        strangers = [name for name, own in zip(names, found, strict=True) if not own]
        covered = {index for own in found for index in own}
        matter = [name for name in strangers if used is None or name in used]

        if fits and strangers and not against:
            account.classes_matched_by = "order"
            pairs = [f"'{n}' = '{self.decoding.label(at)}'" for n, own, at in in_order if not own]
            examples = ", ".join(pairs[:3] + ["..."] * (len(pairs) > 3))
            account.notices.append(
                f"{len(strangers)} of the {len(names)} class names in {origin} are not the "
                f"model's, so the classes are matched by their order: {examples}. If that is "
                "wrong, give the model's names with --classes."
            )
            return list(real[: len(names)])
        if not matter or (covered and covered.issuperset(real)):
            account.classes_matched_by = "name"
            if fits and not against:  # order settles a name that two classes have
                return list(real[: len(names)])
            return [_only(name, own, origin) for name, own in zip(names, found, strict=True)]
        if fits:
            name, place = against[0]
            raise DataError(
                f"{origin} names {listed(matter)}, which the model doesn't. Order can't decide "
                f"either, since it would make '{name}' the model's '{self.decoding.label(place)}'. "
                f"Spell the names alike.{self.hint(matter[0])}"
            )
        if not has_order:
            raise DataError(
                f"{origin} names {listed(matter)}, which the model doesn't.{self.hint(matter[0])}"
            )
        raise DataError(
            f"The model has {len(real)} classes and {origin} has {len(names)} categories, among "
            f"them {listed(matter)}, which the model doesn't name.{self.hint(matter[0])}"
        )


def _only(name: str, indices: Sequence[int], origin: object) -> int | None:
    if indices[1:]:
        raise DataError(
            f"{origin} names '{name}', which could be the model's class {indices[0]} or "
            f"{indices[1]}. Give those different names with --classes."
        )
    return indices[0] if indices else None


def _plain(name: str) -> str:
    return re.sub(r"[-_\s]", "", unicodedata.normalize("NFKC", name)).casefold()
