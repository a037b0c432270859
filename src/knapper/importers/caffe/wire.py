"""Walks a .caffemodel's outer fields, which works on a truncated one too."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

NEW_LAYER, OLD_LAYER = 100, 2
_NET_FIELDS = range(1, 32)
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    number: int  # 0 where the bytes make no sense
    content: memoryview
    whole: bool = True


def _varint(data: memoryview, place: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[place : place + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, place + count + 1
    return 0, len(data) + 1


def fields(data: memoryview) -> Iterator[Field]:
    place = 0
    while place < len(data):
        tag, place = _varint(data, place)
        size, kind = _FIXED_SIZES.get(tag & 7, 0), tag & 7
        if kind in (0, 2):
            value, place = _varint(data, place)
            size = value if kind else 0
        if tag < 8 or kind not in (0, 1, 2, 5):
            yield Field(0, data[:0], whole=False)
            return
        yield Field(tag >> 3, data[place : place + size], place + size <= len(data))
        place += size


def _is_text(content: memoryview) -> bool:
    return len(content) < 1024 and min(content, default=32) >= 32


def layer_name(layer: Field) -> str:
    """ "" if it has none that can be read."""
    for inner in islice(fields(layer.content), 1000):
        if (layer.number, inner.number) == (OLD_LAYER, 1):  # the oldest form wraps another message
            return layer_name(inner._replace(number=NEW_LAYER))
        if inner.number == (1 if layer.number == NEW_LAYER else 4) and _is_text(inner.content):
            return bytes(inner.content).decode(errors="replace")
    return ""


def is_caffemodel(head: bytes) -> bool:
    for each in islice(fields(memoryview(head)), 100):
        if each.number in (NEW_LAYER, OLD_LAYER):
            return bool(layer_name(each))
        if each.number not in _NET_FIELDS or (each.number in (1, 3) and not _is_text(each.content)):
            break
    return False
