"""The int8 simulator beside ONNX Runtime and OpenVINO: python -m benchmarks.speed [MODEL...]

Every engine gets the same picture as a float32 NCHW array and returns float32 arrays. The engines
take turns in short bursts, so that noise falls on all alike, and a time is the median of all runs.
"""

import argparse
import logging
import statistics
import time
from collections import defaultdict

import numpy as np

from benchmarks.models import MODELS, Benchmark, machine
from benchmarks.peers import Runner, onnxruntime_runners, openvino_runners
from knapper.modelfile import decode
from knapper.runtime.engine import Engine

ROUNDS, BURST = 15, 8


def median_milliseconds(runners: list[Runner]) -> list[float]:
    samples = [[] for _ in runners]
    for _ in range(ROUNDS):
        for run, times in zip(runners, samples, strict=True):
            run()  # refills the caches
            for _ in range(BURST):
                start = time.perf_counter()
                run()
                times.append((time.perf_counter() - start) * 1e3)
    return [statistics.median(times) for times in samples]


def compare(model: Benchmark, threads: int, layers: bool) -> None:
    data = model.convert(effort="fast")._data
    engine = Engine(data, model.name, threads)
    feed = [np.ascontiguousarray(model.pixels(model.calibration[0]), np.float32)]
    peers = [onnxruntime_runners(model, threads), openvino_runners(model, threads)]
    ours, *times = median_milliseconds([lambda: engine.run(feed), *peers[0], *peers[1]])
    ort, openvino = min(times[: len(peers[0])]), min(times[len(peers[0]) :])
    print(
        f"| {model.name} | {ours:.2f} | {ort:.2f} | {openvino:.2f} | "
        f"{ours / min(ort, openvino):.2f} | {engine.isa} |"
    )
    if layers:
        print_layer_kinds(engine, data)


def print_layer_kinds(engine: Engine, data: bytes) -> None:
    seconds = np.median([engine.time_layers() for _ in range(30)], axis=0)
    kinds = defaultdict(lambda: np.zeros(2))
    for layer, spent in zip(decode(data).layers, seconds, strict=True):
        kind = "depthwise" if getattr(layer, "is_depthwise", False) else layer.op
        kinds[" ".join([kind, "x".join(map(str, getattr(layer, "kernel", ())))])] += (
            spent,
            layer.macs,
        )
    for kind, (spent, macs) in sorted(kinds.items(), key=lambda item: -item[1][0]):
        print(f"    {kind:16} {spent * 1e3:7.3f} ms {macs / spent / 1e9:6.0f} G multiply-adds/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS)[:4], metavar="MODEL")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--layers", action="store_true", help="show our time per kind of layer")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print(f"{machine()}; {arguments.threads} thread(s); milliseconds per picture\n")
    print("| Model | Knapper | ONNX Runtime | OpenVINO | Knapper / faster peer | Kernels |")
    print("|---|---|---|---|---|---|")
    for name in arguments.models:
        compare(MODELS[name], arguments.threads, arguments.layers)


if __name__ == "__main__":
    main()
