"""Parameters: tensors without names, one after another in one file or each in its own."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from knapper.core.errors import ModelError, shape_text
from knapper.core.files import read_file
from knapper.core.limits import bytes_in, check_weight_bytes
from knapper.importers.paddle.program import Variable
from knapper.importers.paddle.schema import DTYPES, MESSAGES


def read_combined(path: Path, wanted: Mapping[str, Variable]) -> dict[str, np.ndarray]:
    reader = _Reader(path)
    found = {name: reader.tensor(name, wanted[name]) for name in sorted(wanted)}
    reader.check_end()
    return found


def read_separate(folder: Path, wanted: Mapping[str, Variable]) -> dict[str, np.ndarray]:
    for name in wanted:
        if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name:
            raise ModelError(f"{folder}: the parameter {name!r} names no file in this folder.")
    check_weight_bytes(bytes_in(folder / name for name in wanted), folder)
    found = {}
    for name, variable in wanted.items():
        reader = _Reader(folder / name)
        found[name] = reader.tensor(name, variable)
        reader.check_end()
    return found


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._rest = memoryview(read_file(path, "parameter file", ModelError))
        self._name = ""

    def tensor(self, name: str, variable: Variable) -> np.ndarray:
        self._name = name
        version, levels = self._number(4), self._number(8)
        if version or levels > 8:
            raise self._misfit("is not a Paddle tensor")
        for _ in range(levels):
            self._take(self._number(8))
        self._take(4)
        try:
            described = MESSAGES["Tensor"].FromString(bytes(self._take(self._number(4))))
        except DecodeError:
            raise self._misfit("is damaged") from None
        shape, count = tuple(described.dims), math.prod(described.dims[:32])
        if described.type not in DTYPES or len(shape) > 32 or min(shape, default=0) < 0:
            raise self._misfit("has an unknown type or shape")
        declared = tuple(variable.shape)
        if declared != shape and -1 not in declared and not count == math.prod(declared) == 1:
            raise self._misfit(f"is {shape_text(shape)}, but the graph has {shape_text(declared)}")
        dtype = np.dtype(DTYPES[described.type])
        data = np.frombuffer(self._take(count * dtype.itemsize), dtype)
        try:
            return data.reshape(shape)
        except ValueError:
            raise self._misfit(f"can't be {shape_text(shape)}") from None

    def check_end(self) -> None:
        if self._rest:
            raise self._misfit(f"should be the last, but {len(self._rest)} bytes follow")

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "little")

    def _take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise self._misfit("is cut off")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def _misfit(self, finding: str) -> ModelError:
        return ModelError(
            f"{self._path}: the parameter '{self._name}' {finding}. Give the whole file that was "
            "exported with this graph."
        )
