import os
import subprocess
import sys
from pathlib import Path

import cv2
import pytest

import knapper
from knapper.backends.rknn.toolkit.environment import (
    find_python,
    installed_versions,
    python_in,
    toolkits_folder,
)
from knapper.cli import main
from tests.backends.rknn.toolkit.stand_ins import Bench
from tests.needs import lacks_shared_folder, lacks_tool
from tests.samples import classifier_model, picture, save

SHARED = Path(__file__).resolve().parents[2] / "shared"
INSTALLED_VENDOR_PYTHON = find_python()
INSTALLED_TOOLKITS = {each: python_in(toolkits_folder() / each) for each in installed_versions()}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Only a test that uses `vendor_python` finds the toolkit. This precedes every fixture."""
    os.environ["KNAPPER_HOME"] = str(Path(os.devnull) / "knapper")
    os.environ.pop("KNAPPER_LANG", None)
    os.environ.pop("KNAPPER_SIMULATE", None)
    os.environ.pop("KNAPPER_VENDOR_PYTHON", None)
    if INSTALLED_VENDOR_PYTHON and "vendor_python" in getattr(item, "fixturenames", ()):
        os.environ["KNAPPER_VENDOR_PYTHON"] = str(INSTALLED_VENDOR_PYTHON)


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and photos, which a plain clone doesn't have."""
    if not (SHARED / "models").is_dir():
        lacks_shared_folder("needs the models and photos in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of four colourful pictures, each of another size."""
    folder = tmp_path_factory.mktemp("photos")
    for seed in range(4):
        cv2.imwrite(str(folder / f"{seed}.png"), picture(20 + 7 * seed, 45 - 9 * seed, seed))
    return folder


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """A small ONNX file: 'image' (1x3x16x24), 'features', then five 'scores'."""
    return save(classifier_model(), tmp_path_factory.mktemp("classifier"))


@pytest.fixture(scope="session")
def classifier_knap(classifier, photos):
    path = classifier.with_suffix(".knap")
    knapper.convert(classifier, dataset=photos, mean=128, std=64).save(path)
    return path


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs the command line in this process. An exception that would be a traceback escapes."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["knapper", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        code = stop.value.code
        if isinstance(code, str):
            code, err = 1, f"{err}{code}\n"
        return subprocess.CompletedProcess(arguments, code or 0, out, err)

    return call


@pytest.fixture(scope="session")
def vendor_python():
    """The Python that has Rockchip's toolkit."""
    if INSTALLED_VENDOR_PYTHON is None:
        lacks_tool("needs Rockchip's toolkit: run `knapper vendor install`")
    return INSTALLED_VENDOR_PYTHON


@pytest.fixture(scope="session")
def older_vendor_python():
    """That of the toolkit which most boards' runtimes match."""
    if "2.3.2" not in INSTALLED_TOOLKITS:
        lacks_tool("needs Rockchip's toolkit 2.3.2: run `knapper vendor install --version 2.3.2`")
    return INSTALLED_TOOLKITS["2.3.2"]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """A fake adb with no board attached, and on request a stand-in for the toolkit."""
    return Bench(tmp_path / "bench", monkeypatch)
