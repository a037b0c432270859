"""A C++ program on a series of frames."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from knapper.runtime.library import library_path
from tests.native import builds
from tests.native.vision.twins import giving
from tests.tasks import layouts

SOURCE = Path(__file__).with_name("streaming.cpp")
FORMS = ["yolov8 fork", "yolov5 maps", "yolov8-pose cut", "yolov8-obb cut", "yolo26-seg cut"]


def printed_by(build, models, folder):
    program = folder / "streaming"
    subprocess.run(
        ["c++", "-std=c++17", SOURCE, "-o", program, *build.flags("knapper")], check=True
    )
    for model in models:
        result = subprocess.run([*build.launcher, program, model], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        yield list(map(int, result.stdout.split()))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    generator, paths = np.random.default_rng(0), []
    cases = [(form.split()[0], layouts.FORMS[form]) for form in FORMS]
    cases.append(("deeplab", [generator.normal(size=(1, 21, 24, 36))]))
    cases.append(("classify", [generator.normal(0, 4, (1, 1000))]))
    cases.append(("ppocr-det", [np.kron(generator.random((1, 1, 12, 9)), np.ones((16, 32)))]))
    for recipe, outputs in cases:
        giving(outputs, recipe, folder := tmp_path_factory.mktemp(recipe), "int8")
        paths.append(folder / "m.knap")
    return paths


def test_a_frame_allocates_nothing(models, tmp_path):
    build = builds.Build(library_path().parent, ["-DCOUNTING"])
    for model, (found, *allocations) in zip(
        models, printed_by(build, models, tmp_path), strict=True
    ):
        assert found and allocations == [0, 0], model


@pytest.mark.slow
def test_it_is_clean_under_the_sanitizers(models, tmp_path):
    assert all(
        found for found, *_ in printed_by(builds.sanitized("address,undefined"), models, tmp_path)
    )
