"""The loaders of other formats than ONNX, on trained models."""

import numpy as np
import pytest

from benchmarks.formats import shared_models
from knapper.compat import RKNN
from tests.samples import relative_error

LOADS = {
    "caffe/mtcnn_onet": lambda r, files: r.load_caffe(model=files[0], blobs=files[1]),
    "darknet/yoloface_500k_v2": lambda r, files: r.load_darknet(model=files[0], weight=files[1]),
    "mxnet/mtcnn_onet": lambda r, files: r.load_mxnet(*files, input_size_list=[[3, 48, 48]]),
    "paddle/ppocr_v2_cls": lambda r, files: r.load_paddle(
        files[0].parent, input_size_list=[[1, 3, 48, 192]]
    ),
    "tensorflow/espcn_x2": lambda r, files: r.load_tensorflow(
        files[0], ["IteratorGetNext:0"], [[64, 64, 1]], ["NHWC_output:0"]
    ),
    "tflite/resnet8_cifar10_float": lambda r, files: r.load_tflite(model=files[0]),
    "torchscript/mtcnn_onet": lambda r, files: r.load_pytorch(files[0], [[1, 3, 48, 48]]),
}


@pytest.fixture(scope="module")
def models(shared):
    return shared_models(shared)


def configured(source):
    rknn = RKNN()
    assert rknn.config([source.input["mean"]], [source.input["std"]], target_platform="rk3588") == 0
    return rknn


@pytest.mark.parametrize("name", LOADS)
def test_each_loader_gives_the_frameworks_answer_under_either_layout(models, name):
    source = models[name]
    rknn = configured(source)
    assert LOADS[name](rknn, source.files) == 0
    assert rknn.build(do_quantization=False) == rknn.init_runtime() == 0
    (pixels,) = source.arrays
    nchw = pixels.transpose(0, 3, 1, 2) if source.input["layout"] == "NHWC" else pixels
    results = rknn.inference([nchw.transpose(0, 2, 3, 1)])
    for expected in source.references:
        (found,) = (each for each in results if each.shape == expected.shape)
        assert relative_error(found, expected) < 0.02
    for found, expected in zip(rknn.inference([nchw], data_format="nchw"), results, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_calibration_arrays_of_an_nhwc_model_may_be_nchw(models, tmp_path):
    source, results = models["tflite/resnet8_cifar10_float"], []
    for array in (source.arrays[0].transpose(0, 3, 1, 2), source.arrays[0]):
        np.save(tmp_path / "sample.npy", array)
        (tmp_path / "dataset.txt").write_text("sample.npy")
        rknn = RKNN()
        rknn.config(target_platform="rk3588", quantized_algorithm="normal")
        assert rknn.load_tflite(source.files[0]) == 0
        assert rknn.build(dataset=tmp_path / "dataset.txt") == rknn.init_runtime() == 0
        results.append(rknn.inference(source.arrays)[0])
    np.testing.assert_array_equal(*results)
    assert relative_error(results[0], source.references[0]) < 0.15


def test_a_loader_refuses_another_format_by_name(models, capfd):
    source = models["tflite/resnet8_cifar10_float"]
    assert configured(source).load_onnx(source.files[0]) == -1
    assert "is a TFLite model" in capfd.readouterr().err
