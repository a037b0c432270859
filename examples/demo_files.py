"""Fills a folder with what the demo needs: a model, its class names and some photos."""

import argparse
import json
import shutil
from importlib.resources import files
from pathlib import Path

from huggingface_hub import hf_hub_download
from timm_resnet import write_resnet

# These ship inside scikit-image. The cat is kept out of the calibration.
TEST_PHOTO = "chelsea.png"
CALIBRATION_PHOTOS = (
    "astronaut.png",
    "brick.png",
    "camera.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
)


def imagenet_classes() -> list[str]:
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    names = json.loads(config.read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def write_demo_files(folder: Path) -> None:
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    samples = files("skimage") / "data"
    shutil.copy(str(samples / TEST_PHOTO), folder)
    for name in CALIBRATION_PHOTOS:
        shutil.copy(str(samples / name), folder / "photos")
    (folder / "classes.txt").write_text("\n".join(imagenet_classes()) + "\n", encoding="utf-8")
    write_resnet("resnet18", folder / "resnet18.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_demo_files(parser.parse_args().folder)
