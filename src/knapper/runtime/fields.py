"""The fields of a model file that the native library doesn't show."""

import os
import struct
from collections.abc import Iterator

import numpy as np

from knapper.runtime.precompiled import PrecompiledFile

_HEADER = struct.Struct("<24xI36x")  # records
_RECORD = struct.Struct("<16sII")  # kind, first field, fields
_FIELD = struct.Struct("<20s4xQQ")  # name, offset, count


def read_normalization(file: bytes | PrecompiledFile) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each input of each set of shapes in turn, from a file that the library has accepted."""
    means, stds = (
        [np.frombuffer(data, "<f4") for data in _fields(file, "input", name, 4)]
        for name in (b"mean", b"std")
    )
    return list(zip(means, stds, strict=True))


def read_texts(file: bytes | PrecompiledFile, kind: str, field: str) -> list[str]:
    """From each record of that kind. Empty where it lacks the field."""
    return [data.decode(errors="replace") for data in _fields(file, kind, field.encode(), 1)]


def _fields(
    file: bytes | PrecompiledFile, of_kind: str, wanted: bytes, item_size: int
) -> Iterator[bytes]:
    def read(offset: int, size: int) -> bytes:
        if isinstance(file, PrecompiledFile):
            return os.pread(file.descriptor, size, offset)
        return file[offset : offset + size]

    (record_count,) = _HEADER.unpack(read(0, _HEADER.size))
    records = read(_HEADER.size, record_count * _RECORD.size)
    for kind, first, count in _RECORD.iter_unpack(records):
        if kind.partition(b"\0")[0] == of_kind.encode():
            table = read(_HEADER.size + len(records) + first * _FIELD.size, count * _FIELD.size)
            places = [
                (offset, item_size * length)
                for name, offset, length in _FIELD.iter_unpack(table)
                if name.partition(b"\0")[0] == wanted
            ]
            yield read(*places[0]) if places else b""
