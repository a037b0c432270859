"""Records of named fields, behind a header with a checksum."""

import struct
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

MAGIC = b"\x89KNAP\r\n\x1a"
# A file has the lowest version that knows all of its fields that a reader must not ignore.
_FIRST_VERSION, _VERSIONS_BY_FIELD = 1, {"fed_by": 2}

_HEADER = struct.Struct("<8sIIQII32x")  # magic, version, checksum, size, records, fields
_RECORD = struct.Struct("<16sII")  # kind, first field, fields
_FIELD = struct.Struct("<20sIQQ")  # name, type, offset, count
_INTS, _FLOATS, _TEXT, _BYTES = range(4)
_ALIGNMENTS = {_INTS: 8, _FLOATS: 4, _TEXT: 1, _BYTES: 64}
_SMALLEST_SHARED = 64  # bytes; equal values of this size or more are stored once
_NUMBER_TYPES = {_INTS: "<i8", _FLOATS: "<f4"}


# Gives `size` bytes from `offset` on.
Reader = Callable[[int, int], bytes | memoryview]


class Header(NamedTuple):
    magic: bytes
    version: int
    checksum: int
    size: int
    record_count: int
    field_count: int


@dataclass
class Record:
    """A field is text, a memoryview of bytes, or numbers, which come back as a 1-D array."""

    kind: str
    fields: dict[str, Any]


def write_records(records: list[Record]) -> bytes:
    field_count = sum(len(record.fields) for record in records)
    position = _HEADER.size + _RECORD.size * len(records) + _FIELD.size * field_count
    entries: list[bytes] = []
    fields: list[bytes] = []
    payloads: list[bytes | memoryview] = []
    stored: dict[tuple[int, int], tuple[int, bytes | memoryview]] = {}
    for record in records:
        entries.append(_RECORD.pack(record.kind.encode(), len(fields), len(record.fields)))
        for name, value in record.fields.items():
            assert len(name) <= 20, name
            kind, count, payload = _encoded(value)
            offset = position + -position % _ALIGNMENTS[kind]
            if len(payload) >= _SMALLEST_SHARED:
                earlier, twin = stored.setdefault((kind, zlib.crc32(payload)), (offset, payload))
                if earlier != offset and bytes(twin) == bytes(payload):
                    fields.append(_FIELD.pack(name.encode(), kind, earlier, count))
                    continue
            fields.append(_FIELD.pack(name.encode(), kind, offset, count))
            payloads += [bytes(offset - position), payload]
            position = offset + len(payload)
    body = [*entries, *fields, *payloads]
    names = {name for record in records for name in record.fields}
    version = max(
        (_VERSIONS_BY_FIELD.get(name, _FIRST_VERSION) for name in names), default=_FIRST_VERSION
    )
    header = _HEADER.pack(MAGIC, version, 0, position, len(records), field_count)
    checksum = checksum_of(header, *body)
    return b"".join(
        [_HEADER.pack(MAGIC, version, checksum, position, len(records), field_count), *body]
    )


def _encoded(value: Any) -> tuple[int, int, bytes | memoryview]:
    if isinstance(value, str):
        text = value.encode(errors="replace")
        return _TEXT, len(text), text
    if isinstance(value, bytes | memoryview):
        view = memoryview(value).cast("B")
        return _BYTES, len(view), view
    numbers = np.asarray(value)
    kind = _FLOATS if numbers.dtype.kind == "f" and numbers.size else _INTS
    return kind, numbers.size, numbers.astype(_NUMBER_TYPES[kind]).tobytes()


def checksum_of(start: bytes, *rest: bytes | memoryview) -> int:
    """Of a file that is given in pieces. It covers every byte but its own."""
    checksum = zlib.crc32(start[:12])
    for piece in (memoryview(start)[16:], *rest):
        checksum = zlib.crc32(piece, checksum)
    return checksum


def reader_of(data: bytes) -> Reader:
    view = memoryview(data)
    return lambda offset, size: view[offset : offset + size]


def read_header(read: Reader) -> Header:
    """Raises struct.error if the file is too short."""
    return Header(*_HEADER.unpack(read(0, _HEADER.size)))


def last_record_kind(read: Reader) -> str:
    offset = _HEADER.size + _RECORD.size * (read_header(read).record_count - 1)
    return _text(_RECORD.unpack(read(offset, _RECORD.size))[0])


def read_records(source: bytes | Reader, only: Collection[str] | None = None) -> list[Record]:
    """For a file that the native runtime has accepted, and so checked. `only` names the kinds of
    record to read.
    """
    read = reader_of(source) if isinstance(source, bytes) else source
    entries = read(_HEADER.size, _RECORD.size * read_header(read).record_count)
    table, records = _HEADER.size + len(entries), []
    for padded, first, count in _RECORD.iter_unpack(entries):
        kind = _text(padded)
        if only is None or kind in only:
            rows = _FIELD.iter_unpack(read(table + first * _FIELD.size, count * _FIELD.size))
            fields = {_text(name): _decoded(read, *place) for name, *place in rows}
            records.append(Record(kind, fields))
    return records


def fingerprints_in(model: dict[str, Any]) -> tuple[tuple[int, int], ...]:
    """Of the source's files, from a `model` record's fields."""
    found = model.get("sources")
    numbers = found.tolist() if isinstance(found, np.ndarray) else []
    return tuple(zip(numbers[::2], numbers[1::2], strict=False))


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _decoded(read: Reader, kind: int, offset: int, count: int) -> Any:
    if kind in _NUMBER_TYPES:
        dtype = np.dtype(_NUMBER_TYPES[kind])
        return np.frombuffer(read(offset, count * dtype.itemsize), dtype)
    payload = memoryview(read(offset, count))
    return payload if kind == _BYTES else _text(bytes(payload))
