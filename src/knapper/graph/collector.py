"""Keeps Python's cycle collector from walking a large graph again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_RARELY = 10_000


@contextmanager
def without_full_collections() -> Iterator[None]:
    """Young objects are still collected, so memory doesn't grow with the number of samples."""
    before = gc.get_threshold()
    if before[2] == _RARELY:  # an outer call, or another thread's, will restore it
        yield
        return
    gc.set_threshold(*before[:2], _RARELY)
    try:
        yield
    finally:
        gc.set_threshold(*before)
