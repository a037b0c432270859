"""Simulated accuracy against float: python -m benchmarks.accuracy"""

import csv
import logging

import numpy as np
import onnxruntime as ort

from benchmarks.models import MODELS, SHARED, Benchmark, sqnr_db


def float16_error(model: Benchmark) -> float:
    """The largest relative L2 error of an output, against the answer stored with the model."""
    pixels = np.load(model.source.parent / "input.npz")["pixels"]
    expected = np.load(model.source.parent / "reference.npz")
    found = model.convert(dataset=None).run(pixels)
    return max(10 ** (-sqnr_db(expected[f"out{i}"], each) / 20) for i, each in enumerate(found))


def classifier_row(model: Benchmark) -> str:
    folder = SHARED / "images" / "classify"
    with (folder / "labels.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["file"].startswith("test/")]
    session, quantized = ort.InferenceSession(model.source), model.convert(effort="fast")
    expected, found = [], []
    for row in rows:
        pixels = model.pixels(folder / row["file"])
        expected.append(
            session.run(None, {session.get_inputs()[0].name: model.spec.normalize(pixels)})[0][0]
        )
        found.append(quantized.run(pixels)[0][0])
    labels = [int(row["label"]) for row in rows]
    top1 = [np.mean(np.argmax(scores, axis=1) == labels) for scores in (expected, found)]
    sqnr = sqnr_db(np.array(expected), np.array(found))
    return f"| {model.name} | {len(rows)} | {top1[0]:.1%} | {top1[1]:.1%} | {sqnr:.1f} dB |"


def main() -> None:
    logging.disable(logging.WARNING)
    print("| float16 | Relative L2 error |\n|---|---|")
    for name, model in MODELS.items():
        if not name.startswith("resnet"):
            print(f"| {name} | {float16_error(model):.2%} |")
    print("\n| Min-max int8 | Photos | Float top-1 | int8 top-1 | SQNR |\n|---|---|---|---|---|")
    for name in ("resnet18", "resnet50", "mobilenet_v2"):
        print(classifier_row(MODELS[name]))


if __name__ == "__main__":
    main()
