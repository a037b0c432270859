"""The inputs' means and stds, which the native library applies but doesn't show."""

import os
import struct

import numpy as np

from knapper.runtime.precompiled import PrecompiledFile

_HEADER = struct.Struct("<24xI36x")  # records
_RECORD = struct.Struct("<16sII")  # kind, first field, fields
_FIELD = struct.Struct("<20s4xQQ")  # name, offset, count


def read_normalization(file: bytes | PrecompiledFile) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each input of each set of shapes in turn, from a file that the library has accepted."""

    def read(offset: int, size: int) -> bytes:
        if isinstance(file, PrecompiledFile):
            return os.pread(file.descriptor, size, offset)
        return file[offset : offset + size]

    (record_count,) = _HEADER.unpack(read(0, _HEADER.size))
    records = read(_HEADER.size, record_count * _RECORD.size)
    found = []
    for kind, first, count in _RECORD.iter_unpack(records):
        if kind.startswith(b"input\0"):
            table = read(_HEADER.size + len(records) + first * _FIELD.size, count * _FIELD.size)
            places: dict[bytes, tuple[int, int]] = {}
            for name, offset, length in _FIELD.iter_unpack(table):
                places.setdefault(name.partition(b"\0")[0], (offset, 4 * length))
            mean, std = (np.frombuffer(read(*places[key]), "<f4") for key in (b"mean", b"std"))
            found.append((mean, std))
    return found
