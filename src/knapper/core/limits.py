"""Bounds on what Knapper reads, far above real use (docs/reference/limits.md)."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from knapper.core.errors import ModelError

MODEL_BYTES = 2**32  # of one file, and of all external data
ONNX_BYTES = 2**31  # protobuf's own
DATA_BYTES = 2**30  # of a picture, an array or a text file
NODES = 200_000
NESTING = 24  # subgraphs and functions inside each other
TENSOR_VALUES = 2**30
LIVE_VALUES = 2**31  # in all the tensors that a run holds at once
# The constants that folding holds at once: this many bytes more than so many times their sources.
FOLDED_BYTES, FOLDED_GROWTH = 2**29, 8
PICTURE_PIXELS = 2**28
YAML_VALUES = 5_000_000  # with its aliases expanded


def check_node_count(count: int, origin: object) -> None:
    if count > NODES:
        raise ModelError(f"{origin} has {count:,} nodes, and Knapper's limit is {NODES:,}.")


def bytes_in(paths: Iterable[Path]) -> int:
    """Whoever reads a file says what is wrong with it."""
    total = 0
    for path in paths:
        with suppress(OSError):
            total += path.stat().st_size
    return total


def check_weight_bytes(count: int, origin: object) -> None:
    if count > MODEL_BYTES:
        raise ModelError(
            f"The weights of {origin} take {count / 2**30:.3g} GiB, and Knapper's limit is "
            f"{MODEL_BYTES / 2**30:g} GiB."
        )
