"""A mistake gets one message and a failing exit code, and the output file stays whole."""

import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.samples import classifier_model, picture, save

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:12ab\nsize 12345\n"


@pytest.fixture(autouse=True)
def _bad_files(tmp_path, monkeypatch, classifier, classifier_knap, photos):
    monkeypatch.chdir(tmp_path)
    source, knap = classifier.read_bytes(), classifier_knap.read_bytes()
    flipped = bytearray(knap)
    flipped[len(knap) // 2] ^= 1
    jpeg, png = (cv2.imencode(kind, picture(64, 64))[1].tobytes() for kind in (".jpg", ".png"))
    files = {
        "good.onnx": source,
        "half.onnx": source[: len(source) // 2],
        "empty.onnx": b"",
        "lfs.onnx": LFS_POINTER,
        "page.onnx": b"<!DOCTYPE html><html>Not found</html>",
        "nan.onnx": classifier_model(first_weight=np.nan).SerializeToString(),
        "dynamic.onnx": classifier_model(("n", 3, "h", "w")).SerializeToString(),
        "good.knap": knap,
        "half.knap": knap[: len(knap) // 2],
        "flipped.knap": flipped,
        "empty.txt": b"",
        "blank.txt": b"\n \r\n",
        "gap.txt": b"0.png\ngone.jpg\n",
        "text.jpg": b"not a picture",
        "half.jpg": jpeg[: len(jpeg) // 2],
        "half.png": png[: len(png) // 2],
        "old.knap": b"precious",
        "old.npz": b"precious",
    }
    for name, data in files.items():
        Path(name).write_bytes(data)
    save(
        classifier_model(), tmp_path, save_as_external_data=True, location="w.bin", size_threshold=0
    )
    Path("w.bin").unlink()
    Path("nothing").mkdir()
    shutil.copy(photos / "0.png", ".")
    np.save("nhwc.npy", np.zeros((1, 16, 24, 3)))
    np.save("nan.npy", np.full((1, 3, 16, 24), np.nan))


def assert_refused(cli, command, cause):
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    result = cli(*command.split())
    assert (result.returncode, result.stdout) == (1, "")
    (message,) = result.stderr.splitlines()
    assert message.startswith("Error: ")
    assert cause in message
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("half.onnx", "truncated"),
        ("empty.onnx", "empty.onnx is empty"),
        ("lfs.onnx", "git lfs pull"),
        ("page.onnx", "not a complete ONNX model"),
        ("gone.onnx", "gone.onnx does not exist"),
        ("good.knap", "already a .knap"),
        ("model.onnx", "w.bin, which is missing"),
        ("nan.onnx", "'kernel' of the layer 'stem' hold NaN"),
        ("dynamic.onnx", "--input image="),
        ("good.onnx --std 1,0,1", "std of the input 'image' holds 0"),
        ("good.onnx --mean 1,2", "2 values"),
        ("good.onnx --mean nan", "finite"),
        ("good.onnx --mean red", "--mean is 'red'"),
        ("good.onnx --dataset nothing", "is empty"),
        ("good.onnx --dataset empty.txt", "is empty"),
        ("good.onnx --dataset blank.txt", "is empty"),
        ("good.onnx --dataset gone/", "does not exist"),
        ("good.onnx --dataset gap.txt", "line 2: the file gone.jpg does not exist"),
        ("good.onnx --dataset text.jpg", "decode the picture text.jpg"),
        ("good.onnx --dataset nhwc.npy", "1x16x24x3"),
        ("good.onnx --dataset nan.npy", "NaN"),
        ("good.onnx -t rk3589", "rk3588"),
        ("good.onnx --input 3x16x24", "4 axes"),
        ("good.onnx --input 1x16x24x3", "1x16x24x3"),
        ("good.onnx --input 1x3x0x24", "below 1"),
        ("good.onnx --input imag=1x3x8x8", "Did you mean 'image'"),
        ("good.onnx --input features=1x9x4x4", "'features' 1x9x4x4"),
        ("good.onnx --input features --bgr", "BGR"),
        ("good.onnx --output-tensor score", "Did you mean 'scores'"),
        ("good.onnx --output-tensor flat --output-tensor flat", "twice"),
        ("good.onnx --effort most", "fast, balanced"),
        ("good.onnx --io int8", "dataset"),
        ("good.onnx -o gone/m.knap", "gone does not exist"),
        ("good.onnx -o good.onnx", "is the source"),
    ],
)
def test_convert(cli, arguments, cause):
    assert_refused(cli, f"convert -o old.knap {arguments}", cause)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gone.jpg", "gone.jpg does not exist"),
        ("text.jpg", "decode the picture text.jpg"),
        ("half.jpg", "half.jpg"),
        ("half.png", "half.png"),
        ("nhwc.npy", "1x3x16x24"),
        ("0.png --classes gap.txt", "names 2 classes"),
    ],
)
def test_run(cli, arguments, cause):
    assert_refused(cli, f"run -o old.npz good.knap {arguments}", cause)


@pytest.mark.parametrize("name", ["half.knap", "flipped.knap", "old.knap", "good.onnx", "lfs.onnx"])
@pytest.mark.parametrize("command", ["inspect {} --json", "run {} 0.png"])
def test_damaged_model_file(cli, command, name):
    assert_refused(cli, command.format(name), name)


def test_a_real_process_prints_no_traceback():
    command = [sys.executable, "-m", "knapper", "convert", "half.onnx"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("Error: half.onnx")
    assert result.stderr.count("\n") == 1
