"""Conversion time against the number of nodes: python -m benchmarks.graph_size"""

import gc
import logging
import tempfile
import time
from pathlib import Path

import knapper
from tests.graphs import Graph


def residual_chain(nodes: int) -> Graph:
    """Each block has work for folding, rules and fusion, and one in twenty for the host."""
    g = Graph()
    x = g.input(1, 4, 4, 4)
    while len(g.nodes) < nodes:
        y = g.Conv(g.Pad(x, [0, 0, 1, 1] * 2), g.random(4, 4, 3, 3) / 100)
        y = g.BatchNormalization(y, *g.random(4, 4, low=0.5))
        y = g.Reshape(g.Mul(y, g.Sigmoid(y)), g.Shape(x))
        x = g.Tanh(g.Add(g.Identity(x), y))
        x = g.Sin(x) if g.rng.random() < 0.05 else x
    return g.returning(x)


def best_seconds(path: Path, dataset: list | None) -> float:
    """The faster of two, as the machine's noise only adds."""
    times = []
    for _ in range(2):
        gc.collect()
        start = time.perf_counter()
        knapper.convert(path, dataset=dataset)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    logging.disable(logging.WARNING)
    print("| Build | 2,000 nodes | 20,000 nodes | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        graphs = {count: residual_chain(count) for count in (100, 2_000, 20_000)}
        paths = {
            count: graph.save(Path(folder, f"{count}.onnx")) for count, graph in graphs.items()
        }
        knapper.convert(paths.pop(100))  # pays for the imports
        for dtype in ("float16", "int8"):
            seconds = [
                best_seconds(path, graphs[count].arrays if dtype == "int8" else None)
                for count, path in paths.items()
            ]
            print(
                f"| {dtype} | {seconds[0]:.1f} s | {seconds[1]:.1f} s | "
                f"{seconds[1] / seconds[0]:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
