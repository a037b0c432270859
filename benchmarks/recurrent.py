"""CPU time against an LSTM's or GRU's number of steps: python -m benchmarks.recurrent"""

import argparse
import ctypes
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import knapper
from knapper.core.error_measures import relative_error
from tests.graphs import run_onnx
from tests.recurrent import stack

# The operator, its directions, and how many are stacked.
NETWORKS = {
    "LSTM": ("LSTM", 1, 1),
    "GRU": ("GRU", 1, 1),
    "2 bidirectional LSTMs": ("LSTM", 2, 2),
    "2 bidirectional GRUs": ("GRU", 2, 2),
}
SAMPLES = 20
PR_SET_CHILD_SUBREAPER = 36
Result = TypeVar("Result")


def timed(action: Callable[[], Result]) -> tuple[Result, float]:
    """The CPU time includes the toolkit's, whose builds are orphans when it is stopped."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    start = sum(os.times()[:4])
    result = action()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return result, sum(os.times()[:4]) - start


def measure(
    folder: Path, name: str, steps: int, dtype: str, unrolled: bool
) -> tuple[list[float], str]:
    """The times to convert and, unless it is unrolled, to export; and the outcome."""
    op, directions, depth = NETWORKS[name]
    g = stack(op, steps, directions, depth)
    source, (input_name,) = g.save(folder / "model.onnx"), g.feeds
    unseen, *samples = (g.random(*g.arrays[0].shape) for _ in range(1 + SAMPLES))
    dataset = samples if dtype == "int8" else None
    disabled = ["keep_recurrence_whole"] * unrolled
    model, seconds = timed(
        lambda: knapper.convert(source, dataset=dataset, disabled_rules=disabled)
    )
    (expected,) = run_onnx(g.proto(), {input_name: unseen})
    error = f"{relative_error(expected, model.run(unseen)[0]):.2%} from float"
    if unrolled:
        return [seconds], error
    exported, exporting = timed(lambda: model.export(folder / "model.rknn", dataset=samples))
    return [seconds, exporting], f"{error}, {exported.verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--steps", type=int, default=50, help="and ten times as many")
    parser.add_argument("--unrolled", action="store_true", help="convert chains of layers instead")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    few, many = arguments.steps, 10 * arguments.steps
    stages = ["Convert"] if arguments.unrolled else ["Convert", "Export"]
    titles = ["Network", "Build", *(f"{each}, {few} and {many} steps" for each in stages)]
    print("|", " | ".join([*titles, f"At {many} steps"]), "|\n" + "|---" * (len(titles) + 1) + "|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        measure(folder, "GRU", 2, "int8", unrolled=True)  # pays for the imports
        for name in arguments.networks:
            for dtype in ("float16", "int8"):
                (short, _), (long, outcome) = (
                    measure(folder, name, steps, dtype, arguments.unrolled) for steps in (few, many)
                )
                pairs = zip(short, long, strict=True)
                cells = [f"{a:.2f} s, {b:.2f} s: {b / a:.1f}x" for a, b in pairs]
                print("|", " | ".join([name, dtype, *cells, outcome]), "|", flush=True)


if __name__ == "__main__":
    main()
