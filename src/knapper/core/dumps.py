"""Files for tensors, whose names may hold anything."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from knapper.core.files import drafting, make_folder

_LONGEST_STEM = 120  # bytes
_RESERVED = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)  # on Windows


def file_stems(names: Iterable[str]) -> list[str]:
    """Distinct even where the file system ignores case."""
    stems, taken = [], set()
    for name in names:
        plain = re.sub(r"[^\w-]", "_", name).encode()[-_LONGEST_STEM:].decode(errors="ignore")
        stem, number = plain, 1
        while not stem or stem.casefold() in taken or _RESERVED.fullmatch(stem):
            number += 1
            stem = f"{plain}_{number}"
        taken.add(stem.casefold())
        stems.append(stem)
    return stems


def write_dump(path: Path, data: bytes) -> None:
    """There are thousands, and waiting for the disk each time would take minutes."""
    make_folder(path.parent)
    with drafting(path, sync=False) as draft:
        draft.write_bytes(data)


def write_array(path: Path, values: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, np.asarray(values, order="C"))
    write_dump(path, buffer.getvalue())
