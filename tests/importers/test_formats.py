"""Trained models of every format but ONNX, against their frameworks' answers."""

import json
import shutil

import numpy as np
import pytest

import knapper
from benchmarks.formats import shared_models

FLOAT_MODELS = {
    "caffe": "facemask_ssd mtcnn_onet ultraface_rfb320",
    "darknet": "mobilenetv2_yolov3_nano yolo_fastest_1.1 yoloface_500k_v2",
    "mxnet": "mtcnn_onet mtcnn_pnet",  # LFFD has a test of its own, since its reference is wrong
    "paddle": "facemask_ssd pplcnet_textline_ori ppocr_v2_cls ppyoloe_nms ppyoloe_raw",
    "tensorflow": "espcn_x2 facemask_ssd fsrcnn_x2 kws_ds_cnn_s",
    "tflite": "blazeface_fp16 resnet8_cifar10_float selfie_segmentation_fp16 vww_mobilenetv1_float",
    "torchscript": "mtcnn_onet",
}
NAMES = [f"{kind}/{name}" for kind, names in FLOAT_MODELS.items() for name in names.split()]
PAIRS = ["caffe/mtcnn_onet", "darknet/yoloface_500k_v2", "mxnet/mtcnn_pnet", "paddle/ppocr_v2_cls"]


@pytest.fixture(scope="module")
def models(shared):
    return shared_models(shared)


@pytest.mark.parametrize("name", NAMES)
def test_float16_is_within_two_percent(models, name):
    assert models[name].error(models[name].convert()) < 0.02


@pytest.mark.parametrize("name", PAIRS)
def test_a_pair_is_known_by_content_in_either_order(models, name, cli, tmp_path):
    source = models[name]
    files = [shutil.copy(file, tmp_path / f"{n}.bin") for n, file in enumerate(source.files)]
    shape = "x".join(map(str, source.input["shape"]))
    for order, output in ((files, "a.knap"), (files[::-1], "b.knap")):
        assert cli("convert", *order, "--input", shape, "-o", tmp_path / output).returncode == 0
    assert (tmp_path / "a.knap").read_bytes() == (tmp_path / "b.knap").read_bytes()
    facts = json.loads(cli("inspect", tmp_path / "a.knap", "--json").stdout)
    assert facts["metadata"]["framework"].lower() == name.partition("/")[0]


def test_check_and_analyze_take_a_pair(models, cli, tmp_path):
    source = models["caffe/mtcnn_onet"]
    np.save(tmp_path / "face.npy", source.arrays[0])
    assert json.loads(cli("check", *source.files, "--json").stdout)["convertible"]
    report = cli("analyze", *source.files, tmp_path / "face.npy", "--std", "255", "--json")
    assert json.loads(report.stdout)["layers"]


def test_the_output_never_replaces_the_second_file(models, cli, tmp_path):
    graph, weights = (shutil.copy(file, tmp_path) for file in models["caffe/mtcnn_onet"].files)
    assert "is the source model" in cli("convert", graph, weights, "-o", weights).stderr


def test_a_source_of_another_type_is_refused():
    with pytest.raises(knapper.KnapperError, match="a pair of paths"):
        knapper.convert({"weight": 1})
