"""Conversion beside the vendor's toolkit: python -m benchmarks.conversion

KNAPPER_VENDOR_PYTHON names a Python that has rknn-toolkit2. Each figure is of a whole process, from
start to written file. The same script then times each toolkit's simulator on all cores.
With --simulators, only those are timed, on each toolkit's default build.
With --mmse, Knapper's default stands beside the vendor's mmse, which takes minutes a model.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.models import MODELS, Benchmark, machine

REPEATS = 3

SCRIPT = """
import importlib, json, statistics, sys, time
import numpy as np
job = json.loads(sys.argv[1])
toolkit = importlib.import_module(job["module"]).RKNN()
toolkit.config(mean_values=[job["mean"]], std_values=[job["std"]], target_platform="rk3588",
               quant_img_RGB2BGR=job["bgr"], **job["options"])
assert toolkit.load_onnx(job["source"]) == 0
assert toolkit.build(do_quantization=True, dataset="photos.txt") == 0
assert toolkit.export_rknn("model.knap") == 0
if job["simulate"]:
    assert toolkit.init_runtime() == 0
    pixels = np.random.default_rng(0).integers(0, 256, (1, *job["size"], 3), np.uint8)
    times = []
    for _ in range(30):
        start = time.perf_counter()
        toolkit.inference([pixels], data_format="nhwc")
        times.append(time.perf_counter() - start)
    print("\\nmilliseconds", statistics.median(times) * 1e3)
"""


def run_script(
    python: str,
    module: str,
    model: Benchmark,
    copies: int = 1,
    simulate: bool = False,
    algorithm: str | None = "normal",
) -> tuple[float, float, str]:
    """Seconds, peak megabytes and what was printed."""
    job = vars(model) | {"module": module, "source": str(model.source), "simulate": simulate}
    job["options"] = {"quantized_algorithm": algorithm} if algorithm else {}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        Path(folder, "photos.txt").write_text("\n".join(map(str, model.calibration * copies)))
        start = time.perf_counter()
        child = subprocess.Popen(
            [python, "-c", SCRIPT, json.dumps(job)], cwd=folder, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        printed = log.read()
    if status:
        sys.exit(f"{module} failed:\n{printed}")
    return seconds, usage.ru_maxrss * 1024 / 1e6, printed


def simulator_time(python: str, module: str, model: Benchmark, algorithm: str | None) -> float:
    printed = run_script(python, module, model, simulate=True, algorithm=algorithm)[2]
    return float(printed.split("\nmilliseconds")[1].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "yolox_nano"], metavar="MODEL")
    parser.add_argument("--mmse", action="store_true")
    parser.add_argument("--simulators", action="store_true")
    options = parser.parse_args()
    models = [MODELS[name] for name in options.models]
    if not (vendor := os.environ.get("KNAPPER_VENDOR_PYTHON")):
        parser.error("set KNAPPER_VENDOR_PYTHON")
    toolkits = {"Knapper": (sys.executable, "knapper.compat"), "Vendor": (vendor, "rknn.api")}
    if options.simulators:
        print("| Model | Knapper, ms | Vendor, ms | Ratio |\n|---|---|---|---|")
        for model in models:
            ours, theirs = (simulator_time(*each, model, None) for each in toolkits.values())
            print(f"| {model.name} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.1f} |", flush=True)
        return
    if options.mmse:
        print("| Model | Toolkit | Seconds | Peak MB |\n|---|---|---|---|")
        for model in models:
            for (name, toolkit), algorithm in zip(toolkits.items(), (None, "mmse"), strict=True):
                seconds, peak, _ = run_script(*toolkit, model, algorithm=algorithm)
                print(f"| {model.name} | {name} | {seconds:.1f} | {peak:.0f} |", flush=True)
        return
    print(f"{machine()}; median of {REPEATS}\n")
    print(
        "| Model | Toolkit | Photos | Seconds | Peak MB | Simulator, ms "
        "|\n|---|---|---|---|---|---|"
    )
    for model in models:
        runs = [
            [run_script(*toolkit, model) for toolkit in toolkits.values()] for _ in range(REPEATS)
        ]
        count = len(model.calibration)
        for index, (name, toolkit) in enumerate(toolkits.items()):
            seconds, peak = (statistics.median(run[index][i] for run in runs) for i in (0, 1))
            simulator = simulator_time(*toolkit, model, "normal")
            print(
                f"| {model.name} | {name} | {count} | {seconds:.1f} | {peak:.0f} | "
                f"{simulator:.1f} |"
            )
        seconds, peak, _ = run_script(*toolkits["Knapper"], model, copies=10)
        print(f"| {model.name} | Knapper | {count * 10} | {seconds:.1f} | {peak:.0f} | |")


if __name__ == "__main__":
    main()
