"""Finds all bad pictures before the work starts."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from knapper.core.errors import DataError, OptionError
from knapper.tasks.data.frames import is_frame
from knapper.tasks.data.images import check_picture
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.prefetch import prefetched

_MOST_THREADS = 4


def check_skip_bad(skip_bad: bool, dataset: object) -> None:
    if skip_bad and dataset is None:
        raise OptionError("--skip-bad is about a dataset's pictures. Give one, or leave it out.")


def bad_pictures(pictures: Iterable[Path]) -> dict[Path, str]:
    """What is wrong with each."""
    files = list(dict.fromkeys(pictures))
    faults = prefetched(_fault_of, files, min(os.cpu_count() or 1, _MOST_THREADS))
    return {file: fault for fault, file in zip(faults, files, strict=True) if fault}


def _fault_of(file: Path) -> str | None:
    try:
        if not (is_frame(file) or _is_pipe(file)):
            check_picture(file)
    except DataError as fault:
        return str(fault)
    return None


def _is_pipe(file: Path) -> bool:
    """It can be read only once."""
    return os.path.exists(file) and file.is_fifo()  # noqa: PTH110, as it never raises


def refuse_or_skip(faults: Sequence[str], good: int, skip_bad: bool, omissions: Omissions) -> None:
    """`good` is how many samples would remain."""
    if not faults:
        return
    if skip_bad and good:
        omissions.add("bad_files", len(faults), f"{len(faults)} bad file(s) are left out.")
        omissions.notices += faults
        return
    if len(faults) == 1:
        remedy = ["--skip-bad (in Python, skip_bad=True) goes on without it."] * bool(good)
        raise DataError(" ".join([*faults, *remedy]))
    heading = (
        f"{len(faults)} files can't be used. --skip-bad (in Python, skip_bad=True) goes on "
        "without them."
        if good
        else f"None of the {len(faults)} files can be used."
    )
    raise DataError("\n".join([heading, *faults]))
