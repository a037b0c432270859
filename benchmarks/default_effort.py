"""What a default conversion costs and gives: python -m benchmarks.default_effort [MODEL...]

Each is a process of its own, on one thread, with 50 samples. The accuracy is that in Knapper's
simulator, on other samples. With --beside, a second Python's Knapper converts at the same time,
so that both meet the same load.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import knapper
from benchmarks.beside_vendor import (
    COMPARED,
    CONVOLUTIONAL,
    FOLDER,
    LABELS,
    METRICS,
    TRANSFORMERS,
    UNLABELLED,
    closeness,
)
from benchmarks.models import ROOT, machine
from knapper.backends.rknn.verify.timing import estimated_ms
from knapper.runtime.modelfile import decode
from knapper.tasks.data.dataset import open_dataset, sample_files

MODELS = CONVOLUTIONAL | TRANSFORMERS
ONE_THREAD = dict.fromkeys(("KNAPPER_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

SCRIPT = """
import logging, sys
from benchmarks.beside_vendor import CONVOLUTIONAL, TRANSFORMERS
logging.disable(logging.WARNING)
model = (CONVOLUTIONAL | TRANSFORMERS)[sys.argv[1]]()
model.convert(dataset=model.entries("calibration")[:50]).save(sys.argv[2])
"""


def cost_of(child: subprocess.Popen) -> list[str]:
    """CPU seconds and peak megabytes."""
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The conversion failed.")
    return [f"{usage.ru_utime + usage.ru_stime:.1f}", f"{usage.ru_maxrss * 1024 / 1e6:.0f}"]


def accuracies(name: str, paths: list[Path], photos: int | None) -> list[list[str]]:
    """Each file's estimated time, SQNR, cosine and score."""
    shipped = MODELS[name]()
    entries = sample_files(shipped.folder("test")) if shipped.pictures else shipped.entries("test")
    specs = [port.spec for port in decode(paths[0].read_bytes()).inputs]
    samples, session = list(open_dataset(entries[:COMPARED], specs)), shipped.float_session()
    feeds = ({s.name: s.normalize(x) for s, x in zip(specs, e, strict=True)} for e in samples)
    exact, rows = [session.run(None, each) for each in feeds], []
    for path in paths:
        model, score = knapper.load(path), ""
        found = closeness(exact, [model.run(*each) for each in samples])
        if shipped.pictures and name not in UNLABELLED and photos != 0:
            scores = model.evaluate(entries[:photos], LABELS[shipped.pictures])
            metric = next(each for each in METRICS if getattr(scores, each) is not None)
            score = f"{getattr(scores, metric):.1f} {METRICS[metric]}"
        time = estimated_ms(decode(path.read_bytes()))
        rows.append([f"{time:.2f}", f"{found['sqnr_db']:.2f}", f"{found['cosine']:.4f}", score])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--beside", metavar="PYTHON", help="one that has another Knapper")
    parser.add_argument("--photos", type=int, help="how many test photos to score")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "person.txt").write_text("person")
    pythons = {"this": sys.executable} | ({"other": options.beside} if options.beside else {})
    columns = "Model|Knapper|CPU seconds|Peak MB|Estimated ms|SQNR, dB|Cosine|Score".split("|")
    print(f"{machine()}\n\n| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    names = options.names or ["resnet50", "yolox_nano", "dinov2"]
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: [Path(folder, f"{name}.{each}.knap") for each in pythons] for name in names}
        costs = {}
        for name in names:  # all come first, since a child's peak starts from its parent's size
            MODELS[name]().source.stat()  # which may have to be made
            children = [
                subprocess.Popen(
                    [python, "-c", SCRIPT, name, path], cwd=ROOT, env=os.environ | ONE_THREAD
                )
                for python, path in zip(pythons.values(), paths[name], strict=True)
            ]
            costs[name] = list(map(cost_of, children))
        for name in names:
            rows = accuracies(name, paths[name], options.photos)
            for label, cost, row in zip(pythons, costs[name], rows, strict=True):
                print(f"| {' | '.join([name, label, *cost, *row])} |", flush=True)


if __name__ == "__main__":
    main()
