"""The models and photos that the benchmarks share."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import knapper
from knapper.core.inputs import InputSpec
from knapper.tasks.data.dataset import sample_files
from knapper.tasks.data.images import fit_picture

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("KNAPPER_SHARED", ROOT.parent / "shared"))
CACHE = ROOT / "build" / "benchmarks"


@dataclass(frozen=True)
class Benchmark:
    name: str
    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False
    photos: str = "classify"

    @property
    def source(self) -> Path:
        if (of_the_zoo := SHARED / "zoo" / "trained" / f"{self.name}.onnx").exists():
            return of_the_zoo
        if not self.name.startswith("resnet"):
            return next((SHARED / "models" / "onnx" / self.name).glob("*.onnx"))
        path = CACHE / f"{self.name}.onnx"
        if not path.exists():
            from examples.timm_resnet import write_resnet

            CACHE.mkdir(parents=True, exist_ok=True)
            write_resnet(self.name, path)
        return path

    @property
    def calibration(self) -> list[Path]:
        return sample_files(SHARED / "images" / self.photos / "calibration")

    @property
    def spec(self) -> InputSpec:
        return InputSpec("input", (1, 3, *self.size), 1, self.mean, self.std, self.bgr)

    def pixels(self, photo: Path) -> np.ndarray:
        return fit_picture(photo, self.spec)

    def convert(self, **options) -> knapper.Model:
        options = {"dataset": self.calibration, "inputs": self.spec.shape} | options
        return knapper.convert(self.source, mean=self.mean, std=self.std, bgr=self.bgr, **options)


_IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
MODELS = {
    model.name: model
    for model in (
        Benchmark("resnet18", (224, 224), *_IMAGENET),
        Benchmark("resnet50", (224, 224), *_IMAGENET),
        Benchmark("yolox_nano", (416, 416), (0,) * 3, (1,) * 3, bgr=True, photos="coco"),
        Benchmark("mobilenet_v2", (224, 224), (127.5,) * 3, (127.5,) * 3),
        Benchmark("fastestdet", (352, 352), (0,) * 3, (255,) * 3, bgr=True, photos="coco"),
        Benchmark("ultraface_rfb320", (240, 320), (127,) * 3, (128,) * 3, photos="coco"),
        Benchmark("ppocr_v2_cls", (48, 192), (127.5,) * 3, (127.5,) * 3, bgr=True),
    )
}


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"


def sqnr_db(expected: np.ndarray, found: np.ndarray) -> float:
    return float(20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(found - expected)))
