"""Reads a flatbuffer by the schema, checking every offset, which generated readers don't."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from knapper.importers.tflite.schema import ENUMS, TABLES, UNIONS

# Parts may be shared, so a small file could otherwise unfold without bound.
_MOST_UNFOLDING = 16


class Damaged(Exception):
    """Says what is wrong with the file."""


def read_model(data: bytes) -> SimpleNamespace:
    """Tables have their fields as attributes. Vectors of numbers are views of `data`."""
    reader = _Reader(data)
    return reader.table("Model", reader.follow(0))


def default_table(kind: str) -> SimpleNamespace:
    return _Reader(b"").table(kind, None)


def item(items: Any, index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise Damaged(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._budget = _MOST_UNFOLDING * len(data)

    def follow(self, at: int) -> int:
        return at + self._number("uint32", at)

    def table(self, kind: str, at: int | None) -> SimpleNamespace:
        places = {} if at is None else self._places(at)
        found = SimpleNamespace(kind=kind)
        for field in TABLES[kind]:
            place, member = places.get(field.slot), field.kind
            if member in UNIONS:
                tag = places.get(field.slot - 1)
                member = UNIONS[member].get(self._number("uint8", tag) if tag else 0, "")
            value: Any
            if field.is_vector:
                value = self._vector(member, place)
            elif member == "string":
                value = self._vector("char", place).tobytes().decode(errors="replace")
            elif member in ENUMS:
                code = self._number("uint8", place) if place else 0
                value = item(ENUMS[member], code, f"the {member.lower()} of number")
            elif member in TABLES or not member:
                value = self.table(member, self.follow(place)) if place and member else None
            else:
                value = self._number(member, place) if place else field.default
            setattr(found, field.name, value)
        return found

    def _places(self, table: int) -> dict[int, int]:
        layout = table - self._number("int32", table)
        size = self._number("uint16", layout)
        self._spend(16 + size)
        offsets = self._numbers("uint16", layout + 4, max(size - 4, 0) // 2).tolist()
        return {slot: table + offset for slot, offset in enumerate(offsets) if offset}

    def _vector(self, kind: str, place: int | None) -> Any:
        start = self.follow(place) + 4 if place else 0
        count = self._number("uint32", start - 4) if place else 0
        if kind in TABLES:
            offsets = self._numbers("uint32", start, count).tolist()
            return [self.table(kind, start + 4 * i + offset) for i, offset in enumerate(offsets)]
        numbers = self._numbers("uint8" if kind == "char" else kind, start, count)
        self._spend(0 if kind == "uint8" else count)
        return numbers

    def _number(self, kind: str, at: int) -> Any:
        return self._numbers(kind, at, 1).item()

    def _numbers(self, kind: str, at: int, count: int) -> np.ndarray:
        dtype = np.dtype(kind)
        if at < 0 or at + count * dtype.itemsize > len(self._data):
            raise Damaged(f"it refers to data beyond its {len(self._data)} bytes")
        return np.frombuffer(self._data, dtype, count, at)

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise Damaged("its tables overlap")
