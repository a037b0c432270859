"""Trained models, against the references that come with them."""

import json

import numpy as np
import pytest

import knapper
from tests.samples import relative_error

NAMES = ["fastestdet", "mobilenet_v2", "ppocr_v2_cls", "ultraface_rfb320", "yolox_nano"]


class Trained:
    def __init__(self, shared, name):
        manifest = json.loads((shared / "models/manifest.json").read_text(encoding="utf-8"))
        (entry,) = (each for each in manifest["models"] if each["dir"] == f"onnx/{name}")
        folder = shared / "models" / entry["dir"]
        self.source, self.input = folder / entry["files"][0]["file"], entry["input"]
        self.pixels = np.load(folder / "input.npz")["pixels"]
        references = np.load(folder / "reference.npz")
        self.references = [references[output["key"]] for output in entry["outputs"]]

    def convert(self, **options):
        return knapper.convert(
            self.source,
            inputs=self.input["shape"],
            mean=self.input["mean"],
            std=self.input["std"],
            bgr=self.input["color"] == "BGR",
            **options,
        )


@pytest.fixture(params=NAMES)
def trained(shared, request):
    return Trained(shared, request.param)


def test_float16_is_within_two_percent(trained):
    results = trained.convert().run(trained.pixels)
    for found, expected in zip(results, trained.references, strict=True):
        assert relative_error(found, expected) < 0.02


def test_fast_int8_gives_the_same_bits_everywhere(trained, shared, cli, tmp_path, monkeypatch):
    photos = sorted((shared / "images/coco/calibration").iterdir())[:3]
    path = tmp_path / "m.knap"
    trained.convert(dataset=[*photos, trained.pixels], effort="fast").save(path)
    report = json.loads(cli("inspect", path, "--json").stdout)
    assert {each["dtype"] for key in ("inputs", "layers", "outputs") for each in report[key]} == {
        "int8"
    }

    monkeypatch.setenv("KNAPPER_ISA", "scalar")
    expected = knapper.load(path, threads=1).run(trained.pixels)
    # Only keeps equal nonsense from passing: ONNX Runtime's min-max puts YOLOX-nano 50% off.
    for found, reference in zip(expected, trained.references, strict=True):
        assert relative_error(found, reference) < 0.6
    for isa, threads in [
        (isa, n) for isa in ("scalar", "avx2", "avxvnni", "avx512") for n in (1, 2)
    ][1:]:
        monkeypatch.setenv("KNAPPER_ISA", isa)
        try:
            model = knapper.load(path, threads=threads)
        except knapper.KnapperError as error:
            assert "this CPU has only" in str(error)
            continue
        for found, wanted in zip(model.run(trained.pixels), expected, strict=True):
            np.testing.assert_array_equal(found, wanted, f"{isa}, {threads} threads")


def test_the_comparison_sees_yolox_lose_its_scores(shared, caplog):
    photos = sorted((shared / "images/coco/calibration").iterdir())[:3]
    Trained(shared, "yolox_nano").convert(dataset=photos, effort="fast")
    assert "Output 'output', in its part" in caplog.text


def test_model_of_raw_pixels_is_checked_on_pixels(shared, caplog):
    knapper.convert(shared / "models" / "onnx" / "yolox_nano" / "yolox_nano.onnx", bgr=True)
    assert caplog.messages == []
