"""Toolkit 1's spellings, those of tutorials, and the table of arguments."""

import inspect
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from knapper.compat import RKNN
from knapper.compat.arguments import TREATMENTS
from knapper.runtime.modelfile import decode
from scripts.compat_arguments_page import page
from tests.graphs import run_onnx
from tests.native.programs import PIXELS, write_tiny_model


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", PIXELS[None])
    Path("dataset.txt").write_text("x.npy\n")
    return write_tiny_model(tmp_path / "tiny.onnx")


def started(path, *positional, **settings):
    rknn = RKNN()
    assert rknn.config(*positional, **settings) == rknn.load_onnx(path) == 0
    assert rknn.build(False) == rknn.init_runtime() == 0
    return rknn


def parsed(text, path):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), path)
    return path


def test_the_table_has_every_method_and_argument_and_its_page_is_current():
    for name, method in inspect.getmembers(RKNN, inspect.isfunction):
        if not name.startswith("_"):
            arguments = set(inspect.signature(method).parameters) - {"self", "args", "kwargs"}
            assert arguments <= TREATMENTS[name].keys(), name
    assert all(hasattr(RKNN, name) for name in TREATMENTS.keys() - {"RKNN"})
    docs = Path(__file__).parents[2] / "docs" / "reference"
    assert (docs / "compat-arguments.md").read_text(encoding="utf-8") == page() + "\n"


@pytest.mark.parametrize("first_layer", ["Conv", "Neg"])
def test_channels_are_reordered_before_the_mean(tiny, first_layer):
    if first_layer == "Neg":
        tiny = parsed("m (float[1,3,9,7] image) => (float[1,3,9,7] y) { y = Neg(image) }", tiny)
    old = {"channel_mean_value": "10 50 90 20 40 80", "reorder_channel": "1 2 0"}
    found = started(tiny, **old, target_platform=["rk3588"]).inference([PIXELS])[0]
    real = (PIXELS[..., [1, 2, 0]] - [10, 50, 90]) / [20, 40, 80]
    wanted = run_onnx(onnx.load(tiny), {"image": np.float32(real).transpose(2, 0, 1)[None]})[0]
    np.testing.assert_allclose(found, wanted, atol=0.05)


def test_a_whole_old_script(tiny, capsys):
    rknn = RKNN()
    old = {"quantized_dtype": "asymmetric_quantized-u8", "batch_size": 1, "epochs": 1}
    assert rknn.config(channel_mean_value="0 0 0 255", force_builtin_perm=True, **old) == 0
    Path("dataset.txt").write_text("x.npy\nx.npy\n")
    assert rknn.load_onnx(model=tiny) == rknn.build(True, "dataset.txt", True, -1) == 0
    assert rknn.accuracy_analysis("dataset.txt", "snap", True, None, None, "npy") == 0
    assert rknn.export_rknn("m.rknn") == rknn.export_rknn_quant_params("m.rknn") == 0
    assert rknn.init_runtime(None, None, None, True) == 0
    first = rknn.inference([PIXELS], "uint8", "nhwc")
    np.testing.assert_array_equal(
        rknn.inference([PIXELS.tobytes()], data_type="uint8")[0], first[0]
    )
    assert "Conv" in rknn.eval_perf([PIXELS], None, None, False)
    assert rknn.eval_memory()["npu_memory"]["total_allocation"] > 0

    assert decode(Path("m.rknn").read_bytes()).target == "rk1808"
    assert rknn.list_support_target_platform("m.rknn")["support_target_platform"] == ["RK1808"]
    assert json.loads(Path("m.rknn.quant_params.json").read_text())["image"]["dtype"] == "uint8"
    np.testing.assert_array_equal(np.load("snap/entire_qnt/features.npy"), first[0])
    assert "features" in Path("snap/individual_qnt_error_analysis.txt").read_text()
    log = capsys.readouterr().err
    assert "force_builtin_perm has no effect" in log
    assert "identical" not in log  # only the first sample was read


@pytest.mark.parametrize(("chip", "axes"), [("rk1808", (0, 3, 1, 2)), ("rk3588", (0, 1, 2, 3))])
def test_a_calibration_array_that_fits_both_ways(tiny, chip, axes):
    model = parsed("m (float[1,3,3,3] x) => (float[1,3,3,3] y) { y = Relu(x) }", tiny)
    np.save("x.npy", sample := np.arange(27.0).reshape(1, 3, 3, 3))
    rknn = RKNN()
    rknn.config(target_platform=chip)
    assert rknn.load_onnx(model) == rknn.build(dataset="dataset.txt") == 0
    np.testing.assert_array_equal(rknn._build._conversion.sample[0], sample.transpose(axes))


def test_an_old_caffe_model_is_reversed(shared):
    folder = shared / "models/caffe/mtcnn_onet"
    files, answers = [next(folder.glob(f"*.{s}")) for s in ("prototxt", "caffemodel")], []
    face = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    for settings, loading, pixels in (
        ({"channel_mean_value": "0 0 0 255"}, (files[0], "caffe", files[1]), face),
        ({"std_values": [255] * 3}, files, face[..., ::-1]),
    ):
        rknn = RKNN()
        rknn.config(target_platform="rk3588", **settings)
        assert rknn.load_caffe(*loading) == rknn.build(False) == rknn.init_runtime() == 0
        answers.append(rknn.inference([pixels])[0])
    np.testing.assert_allclose(*answers, atol=2e-3)


def test_early_positions_and_one_dict(tiny):
    wanted = started(tiny, std_values=[9] * 3, target_platform="rk3566").inference([PIXELS])[0]
    early = None, [9] * 3, "asymmetric_quantized-8", "normal", "channel", "rk3566"
    for positional in (early, [{"std_values": [9] * 3, "target_platform": "rk3566"}]):
        np.testing.assert_array_equal(started(tiny, *positional).inference([PIXELS])[0], wanted)


def test_tutorials_spellings_keep_the_exact_result(tiny, capsys):
    pool = "m (float[1,3,9,7] x) => (float[1,3,7,5] y) { r = Relu(x) y = MaxPool "
    model = parsed(pool + "<kernel_shape = [2, 2], dilations = [2, 2]> (r) }", tiny)
    rknn = RKNN()
    status = rknn.config(
        target_platform="rk3588",
        quantized_method="channel_wise",
        onnx_opset_version=12,
        custom_op_map={"MaxPool": {"dilations": [1, 1]}},
        custom_quantize_cfg={"MaxPool": {"quantize": False, "symmetric": True}, "Erf": {}},
    )
    assert status == rknn.load_onnx(model) == rknn.build(dataset="dataset.txt") == 0
    assert rknn.init_runtime() == 0
    wanted = run_onnx(onnx.load(model), {"x": np.float32(PIXELS).transpose(2, 0, 1)[None]})[0]
    np.testing.assert_allclose(rknn.inference([PIXELS])[0], wanted, atol=1)
    assert "float16" in {layer.dtype for layer in rknn._model.inspect().layers}
    log = capsys.readouterr().err
    assert all(word in log for word in ("custom_op_map", "onnx_opset_version", "symmetric"))


def test_refusals_give_their_reason(tiny, capsys):
    rknn = RKNN()
    assert rknn.config(caffe_mean_file="mean.binaryproto") == rknn.register_op("a.rknnop") == -1
    assert rknn.load_rknn("m.rknn", True) == rknn.config(reorder_channel="0 0 1") == -1
    assert rknn.export_encrypted_rknn_model("m.rknn") == -1
    reasons = ["mean_values", "reg_custom_op", "this computer", "'2 1 0'", "vendor install"]
    for line, reason in zip(capsys.readouterr().err.splitlines(), reasons, strict=True):
        assert reason in line


def test_a_first_generation_export_is_the_same_beside_the_toolkit(tiny, monkeypatch, capsys):
    rknn = RKNN()
    assert rknn.config(target_platform="rv1126") == rknn.load_onnx(tiny) == 0
    assert rknn.build(True, "dataset.txt") == rknn.export_rknn("without.rknn") == 0
    capsys.readouterr()
    monkeypatch.setenv("KNAPPER_VENDOR_PYTHON", sys.executable)  # it is never started
    assert rknn.export_rknn("with.rknn") == 0
    assert "rv1126 is a first-generation chip" in capsys.readouterr().err
    assert Path("with.rknn").read_bytes() == Path("without.rknn").read_bytes()
