"""How soon Knapper is ready, as whole processes that take turns: python -m benchmarks.startup"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.models import MODELS, machine

REPEATS = 25


def seconds(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        MODELS["mobilenet_v2"].convert().save(path := Path(folder, "m.knap"))
        commands = {
            "knapper --help": ["-m", "knapper", "--help"],
            "import knapper, and load": ["-c", f"import knapper; knapper.load({str(path)!r})"],
            "import onnxruntime, onnx": ["-c", "import onnxruntime, onnx"],
        }
        rounds = [list(map(seconds, commands.values())) for _ in range(REPEATS)]
    print(f"{machine()}\n\n| Command | Milliseconds |\n|---|---|")
    for name, times in zip(commands, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(times) * 1e3:.0f} |")


if __name__ == "__main__":
    main()
