import json
import shutil

import numpy as np
import pytest

import knapper
from tests.samples import (
    classifier_model,
    difference_model,
    picture,
    relative_error,
    run_float,
    save,
)


def test_convert_ends_with_a_summary(cli, classifier, photos, tmp_path):
    output = tmp_path / "m.knap"
    result = cli("convert", classifier, "-t", "RK3566", "-o", output, "--dataset", photos)
    assert result.returncode == 0
    for words in ("rk3566", "Size", "on the NPU", "int8", "error against float", "scores"):
        assert words in result.stdout
    assert "100%" in result.stderr
    assert knapper.load(output).outputs[0].dtype == "int8"


def test_convert_without_a_dataset_writes_float16_here(cli, classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli(
        "convert", classifier, "--mean", "10,20,30", "--std", "50,60,70", "--bgr", "--json"
    )
    report = json.loads(result.stdout)
    assert {layer["dtype"] for layer in report["layers"]} == {"float16"}
    assert report["size"] == (tmp_path / "model.knap").stat().st_size
    pixels = picture(16, 24)
    fed = ((pixels[..., ::-1] - [10, 20, 30]) / [50, 60, 70]).transpose(2, 0, 1)[None]
    (expected,) = run_float(classifier_model(), image=fed)
    assert relative_error(knapper.load("model.knap").run_image(pixels)[0], expected) < 0.005


def test_convert_cuts_the_graph(cli, classifier, tmp_path):
    cut = ["--input", "features=1x8x4x4", "--output-tensor", "flat", "--output-tensor", "scores"]
    report = json.loads(
        cli("convert", classifier, "-o", tmp_path / "m.knap", *cut, "--json").stdout
    )
    ports = [(port["name"], port["shape"]) for port in report["inputs"] + report["outputs"]]
    assert ports == [("features", [1, 8, 4, 4]), ("flat", [1, 8]), ("scores", [1, 5])]


def test_inspect_lists_the_layers(cli, classifier_knap):
    layers = json.loads(cli("inspect", classifier_knap, "--json").stdout)["layers"]
    macs = {layer["name"]: layer["macs"] for layer in layers if layer["macs"]}
    assert macs == {"stem": 16 * 24 * 8 * 27, "head": 40}
    assert {(layer["dtype"], layer["device"]) for layer in layers} == {("int8", "npu")}
    table = cli("inspect", classifier_knap).stdout
    assert all(layer["name"] in table and layer["op"] in table for layer in layers)


def test_run_takes_pictures_and_arrays(cli, classifier_knap, photos, tmp_path):
    model, array = knapper.load(classifier_knap), picture(16, 24).transpose(2, 0, 1)[None]
    np.save(tmp_path / "x.npy", array)
    files = photos / "0.png", tmp_path / "x.npy"
    result = cli("run", classifier_knap, *files, "--json", "-o", tmp_path / "out.npz")
    runs, saved = json.loads(result.stdout)["runs"], np.load(tmp_path / "out.npz")
    for number, (expected,) in enumerate([model.run_image(files[0]), model.run(array)]):
        assert runs[number]["outputs"][0]["values"] == expected.tolist()
        assert runs[number]["outputs"][0]["top"][0]["index"] == expected.argmax()
        np.testing.assert_array_equal(saved[f"{number}/scores"], expected)


def test_run_takes_one_file_per_input(cli, tmp_path):
    knapper.convert(save(difference_model((1, 4)), tmp_path)).save(tmp_path / "m.knap")
    np.save(tmp_path / "a.npy", [5, 6, 7, 8])
    np.save(tmp_path / "b.npy", [4, 3, 2, 1])
    result = cli("run", tmp_path / "m.knap", tmp_path / "a.npy", tmp_path / "b.npy", "--json")
    assert json.loads(result.stdout)["runs"][0]["outputs"][0]["values"] == [[1, 3, 5, 7]]
    assert "takes 2 inputs" in cli("run", tmp_path / "m.knap", tmp_path / "a.npy").stderr


ENGLISH = ["cat", "dog, hound", "sea lion", "ant", "bee"]
FRENCH = ["crème", "bête", "zèbre", "éléphant", "chèvre"]
CHINESE = ["猫", "狗", "海狮", "蚂蚁", "T恤"]


@pytest.mark.parametrize(
    ("names", "encoding", "newline", "ending"),
    [
        (ENGLISH, "utf-8", "\n", ""),
        (ENGLISH, "utf-8-sig", "\r\n", "\r\n\r\n"),
        (ENGLISH, "utf-16", "\r", "\r"),
        (ENGLISH, "utf-8", "\n\n", "\n\x1a"),
        (FRENCH, "cp1252", "\r\n", ""),
        (CHINESE, "gbk", "\r\n", ""),
    ],
)
def test_run_names_the_classes(
    cli, classifier_knap, photos, tmp_path, names, encoding, newline, ending
):
    classes = tmp_path / "classes.txt"
    classes.write_bytes((newline.join(names) + ending).encode(encoding))
    command = "run", classifier_knap, photos / "0.png", "--classes", classes
    top = json.loads(cli(*command, "--json").stdout)["runs"][0]["outputs"][0]["top"]
    assert {each["index"]: each["class"] for each in top} == dict(enumerate(names))
    assert names[0] in cli(*command).stdout


def test_paths_may_have_spaces_and_any_script(cli, classifier, photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "我的 [photos]")
    source = shutil.copy(classifier, folder / "模型 [v2].onnx")
    assert cli("convert", source, "--dataset", folder, "-o", folder / "模 型.knap").returncode == 0
    assert "scores" in cli("run", folder / "模 型.knap", folder / "0.png").stdout
