"""Threads on an idle and on a busy machine: python -m benchmarks.threads [MODEL...]

The engines take turns of a quarter of a second. A time is the mean over the turns, since a busy
machine makes single runs either fast or very slow. A MODEL may also be a .knap file.
"""

import argparse
import logging
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.models import machine
from benchmarks.speed import HEADLINE, TIMED, feed_of
from knapper.runtime.engine import Engine

TURN_SECONDS = 0.25
# It ends by itself when its parent does.
_SPINNER = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"

Case = tuple[bytes, list[np.ndarray]]


def case_of(name: str) -> Case:
    if name in TIMED:
        return TIMED[name].convert(effort="fast")._session.data, feed_of(TIMED[name])
    data = Path(name).read_bytes()
    return data, [np.ones(spec.shape, spec.dtype) for spec in Engine(data, name, 1).specs]


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", _SPINNER]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def turn_milliseconds(engine: Engine, feed: list[np.ndarray]) -> float:
    runs, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < TURN_SECONDS:
        engine.run(feed)
        runs += 1
    return spent / runs * 1e3


def print_table(cases: dict[str, Case], threads: int, turns: int) -> None:
    """The ceiling is what separate runs at once gain: a machine's cores may be halves of one."""
    print(f"| Model | 1 thread | {threads} threads | Speed-up | Ceiling |\n|---|---|---|---|---|")
    for name, (data, feed) in cases.items():
        shared, *singles = [Engine(data, name, count) for count in (threads, *[1] * threads)]
        for engine in (shared, *singles):
            engine.run(feed)
        turn, times = partial(turn_milliseconds, feed=feed), []
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(turns):
                apart = 1 / sum(1 / each for each in pool.map(turn, singles))
                times.append((turn(singles[0]), turn(shared), apart))
        one, more, apart = np.mean(times, axis=0)
        figures = (f"{each:.2f}" for each in (one, more, one / more, one / apart))
        print(f"| {name} | {' | '.join(figures)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=HEADLINE, metavar="MODEL")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--table", choices=("idle", "busy"), help="only this one")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    cases = {name: case_of(name) for name in arguments.models}
    print(f"{machine()}; milliseconds per picture")
    for table, others in (("idle", 0), ("busy", arguments.threads)):
        if arguments.table in (None, table):
            print(f"\nBeside {others} busy processes\n")
            with busy_processes(others):
                print_table(cases, arguments.threads, arguments.turns)


if __name__ == "__main__":
    main()
