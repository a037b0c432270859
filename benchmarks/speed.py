"""The simulator beside ONNX Runtime and OpenVINO: python -m benchmarks.speed [MODEL...]

Every engine gets the same picture as a float32 NCHW array and returns float32 arrays. The engines
take turns in short bursts, so that noise falls on all alike, and a time is the median of all runs.
"""

import argparse
import logging
import os
import statistics
import time
from collections import defaultdict
from functools import partial

import numpy as np

from benchmarks.models import MODELS, Benchmark, machine
from benchmarks.peak import peak_macs_per_second
from benchmarks.peers import (
    Runner,
    float_runner,
    hold_peers_to,
    onnxruntime_runners,
    openvino_runners,
)
from knapper.runtime.engine import Engine
from knapper.runtime.modelfile import decode

ROUNDS, BURST = 15, 8
_YOLO26 = Benchmark("yolo26n_person", (320, 320), (0,) * 3, (255,) * 3, photos="coco")
_READER = Benchmark("ppocr_v4_rec", (48, 320), (127.5,) * 3, (127.5,) * 3, True, "text/lines")
TIMED = MODELS | {model.name: model for model in (_YOLO26, _READER)}
HEADLINE = ("resnet18", "resnet50", "yolox_nano", "mobilenet_v2", _YOLO26.name, _READER.name)


def median_milliseconds(runners: list[Runner], rounds: int = ROUNDS) -> list[float]:
    samples = [[] for _ in runners]
    for _ in range(rounds):
        for run, times in zip(runners, samples, strict=True):
            run()  # refills the caches
            for _ in range(BURST):
                start = time.perf_counter()
                run()
                times.append((time.perf_counter() - start) * 1e3)
    return [statistics.median(times) for times in samples]


def feed_of(model: Benchmark) -> list[np.ndarray]:
    return [np.ascontiguousarray(model.pixels(model.calibration[0]), np.float32)]


def compare_int8(model: Benchmark, threads: int) -> float:
    engine = Engine(model.convert(effort="fast")._session.data, model.name, threads)
    ort, openvino = onnxruntime_runners(model, threads), openvino_runners(model, threads)
    ours, *times = median_milliseconds([partial(engine.run, feed_of(model)), *ort, *openvino])
    peers = min(times[: len(ort)]), min(times[len(ort) :])
    lead = min(peers) / ours
    print(f"| {model.name} | {ours:.2f} | {peers[0]:.2f} | {peers[1]:.2f} | {lead:.2f} |")
    return lead


def compare_with_float(model: Benchmark, threads: int, **options) -> float:
    engine = Engine(model.convert(**options)._session.data, model.name, threads)
    runners = [partial(engine.run, feed_of(model)), float_runner(model, threads)]
    ours, theirs = median_milliseconds(runners)
    print(f"| {model.name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f} |")
    return theirs / ours


def share_out(model: Benchmark, threads: int) -> None:
    """The clock wanders, so each round has its own measure of the peak."""
    data, feed = model.convert(effort="fast")._session.data, feed_of(model)
    engine, layers = Engine(data, model.name, threads), decode(data).layers
    rounds = []
    for _ in range(4 * ROUNDS):
        peak = peak_macs_per_second() * threads
        engine.run(feed)
        start = time.perf_counter()
        engine.run(feed)
        rounds.append(np.array([time.perf_counter() - start, *engine.time_layers()]) * peak)
    whole, *spent = np.median(rounds, axis=0)  # in multiply-adds that the time would have allowed
    kinds = defaultdict(lambda: np.zeros(2))
    for layer, room in zip(layers, spent, strict=True):
        kind = "depthwise" if getattr(layer, "is_depthwise", False) else layer.op
        window = "x".join(map(str, getattr(layer, "kernel", ())))
        kinds[f"{kind} {window}" if layer.macs else "the other layers"] += room, layer.macs
    kinds["all, with input and output"] += whole, sum(layer.macs for layer in layers)
    for kind, (room, macs) in sorted(kinds.items(), key=lambda item: -item[1][0]):
        print(f"| {model.name} | {kind} | {room / whole:.0%} | {macs / room:.0%} |")


_BESIDE_FLOAT = "Knapper | ONNX Runtime, float32 | Times as fast"
TABLES = {
    "int8": (compare_int8, "Knapper | ONNX Runtime | OpenVINO | Times as fast as the faster"),
    "default": (compare_with_float, _BESIDE_FLOAT),
    "float16": (partial(compare_with_float, dataset=None), _BESIDE_FLOAT),
    "peak": (share_out, "Layers | Share of the time | Share of the peak"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=HEADLINE, metavar="MODEL")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--table", choices=TABLES, default="int8")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print_rows, headings = TABLES[arguments.table]
    isa = Engine(MODELS["ppocr_v2_cls"].convert(dataset=None)._session.data, "a probe").isa
    print(f"{machine()}; {isa}; {arguments.threads} thread(s); milliseconds per picture")
    if "KNAPPER_ISA" in os.environ:
        print(hold_peers_to(isa))
    print(f"\n| Model | {headings} |\n{'|---' * (headings.count('|') + 2)}|")
    leads = [print_rows(TIMED[name], arguments.threads) for name in arguments.models]
    if all(leads):
        print(f"\nGeometric mean: {statistics.geometric_mean(leads):.2f}")


if __name__ == "__main__":
    main()
