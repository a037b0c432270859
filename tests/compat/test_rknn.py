import inspect
import json

import cv2
import numpy as np
import pytest
from onnx import helper

import knapper
from knapper.compat import RKNN
from tests.samples import (
    classifier_model,
    difference_model,
    echo_model,
    model_of,
    picture,
    relative_error,
    run_float,
    save,
)

HWC = picture(4, 6)
NCHW = HWC.transpose(2, 0, 1)[None]


def loaded(path, load=None, **config):
    rknn = RKNN()
    assert rknn.config(target_platform="RK3588", **config) == 0
    assert rknn.load_onnx(model=str(path), **load or {}) == 0
    return rknn


def running(path, dataset=None, load=None, **config):
    rknn = loaded(path, load, **config)
    assert rknn.build(do_quantization=dataset is not None, dataset=dataset) == 0
    assert rknn.init_runtime() == 0
    return rknn


@pytest.fixture
def echo(tmp_path):
    return save(echo_model(NCHW.shape), tmp_path)


@pytest.fixture
def dataset(tmp_path, photos):
    (path := tmp_path / "dataset.txt").write_text("\n".join(map(str, sorted(photos.iterdir()))))
    return str(path)


@pytest.mark.parametrize(
    ("method", "expected"),
    {
        "__init__": "verbose=False verbose_file=None",
        "config": "mean_values=None std_values=None quantized_dtype='w8a8' "
        "quantized_algorithm='normal' quantized_method='channel' quantized_hybrid_level=0 "
        "target_platform=None quant_img_RGB2BGR=False float_dtype='float16' optimization_level=3 "
        "custom_string=None remove_weight=False compress_weight=False inputs_yuv_fmt=None "
        "single_core_mode=False dynamic_input=None model_pruning=False op_target=None "
        "quantize_weight=False remove_reshape=False sparse_infer=False mini_rknn=False "
        "enable_flash_attention=False auto_hybrid_cos_thresh=0.98 auto_hybrid_euc_thresh=None "
        "memory_plan_strategy='BestFit' compute_order='WidthFirst' compiler_control_file=None "
        "**kwargs",
        "load_onnx": "model inputs=None input_size_list=None input_initial_val=None outputs=None",
        "build": "do_quantization=True dataset=None rknn_batch_size=None auto_hybrid=False",
        "hybrid_quantization_step1": "dataset='dataset.txt' rknn_batch_size=None proposal=False "
        "proposal_dataset_size=1 custom_hybrid=None",
        "accuracy_analysis": "inputs output_dir='./snapshot' target=None device_id=None",
        "export_rknn": "export_path **kwargs",
        "load_rknn": "path",
        "init_runtime": "target=None device_id=None perf_debug=False eval_mem=False "
        "async_mode=False core_mask=0 fallback_prior_device='cpu'",
        "inference": "inputs data_format=None inputs_pass_through=None get_frame_id=False",
        "eval_perf": "is_print=True fix_freq=True",
        "eval_memory": "is_print=True",
        "get_sdk_version": "",
        "list_devices": "",
        "release": "",
    }.items(),
)
def test_signatures_are_the_vendors(method, expected):
    parameters = inspect.signature(getattr(RKNN(), method)).parameters.values()
    parameters = [each for each in parameters if each.kind != each.KEYWORD_ONLY]  # Toolkit 1's
    assert [str(each.replace(annotation=each.empty)) for each in parameters] == expected.split()


def test_a_whole_script(classifier, dataset, photos, tmp_path, capsys):
    rknn = running(classifier, dataset, mean_values=[[128] * 3], std_values=[[64] * 3])
    pixels = cv2.resize(cv2.imread(str(photos / "0.png"))[..., ::-1], (24, 16))
    (found,) = rknn.inference(inputs=[pixels])
    (expected,) = run_float(
        classifier_model(), image=(pixels.transpose(2, 0, 1)[None] - 128.0) / 64
    )
    assert found.dtype == np.float32
    assert relative_error(found, expected) < 0.03

    assert rknn.export_rknn(str(tmp_path / "m.knap")) == 0
    assert knapper.load(tmp_path / "m.knap").outputs[0].dtype == "int8"
    assert rknn.export_rknn(str(tmp_path / "m.rknn")) == 0
    assert "Rockchip's runtime won't load it" in capsys.readouterr().err
    rknn.release()
    rknn.release()
    assert rknn.inference([pixels]) is None
    assert (rknn.load_rknn(str(tmp_path / "m.rknn")), rknn.init_runtime()) == (0, 0)
    np.testing.assert_array_equal(rknn.inference([pixels])[0], found)


def test_layouts_and_types(echo):
    rknn = running(echo, mean_values=[1, 2, 3], std_values=[[1, 2, 4], [9]])
    expected = ((HWC - [1, 2, 3]) / [1, 2, 4]).transpose(2, 0, 1)[None]
    types = ("uint16", "int16", "int32", "int64", "float16", "float32", "float64")
    for arguments in [
        ([HWC[None]],),
        (HWC,),
        ([HWC, HWC], "NHWC"),
        ([NCHW], "nchw"),
        ([NCHW[0]], ["NCHW"]),
        ([np.float32(expected)], None, [1]),
        *(([HWC.astype(name)],) for name in types),
    ]:
        np.testing.assert_array_equal(-rknn.inference(*arguments)[0], expected)


@pytest.mark.parametrize("dtype", ["int8", "bool"])
def test_small_types_keep_their_values(echo, dtype):
    (found,) = running(echo).inference([HWC.astype(dtype)])
    np.testing.assert_array_equal(-found, NCHW.astype(dtype))


def test_pass_through_skips_normalization_in_int8(echo, dataset):
    rknn = running(echo, dataset, mean_values=[[100, 120, 140]], std_values=[[50, 60, 70]])
    pixels = HWC // 2 + 64
    normalized = np.float32((pixels - [100, 120, 140]) / [50, 60, 70]).transpose(2, 0, 1)[None]
    for (found,) in (rknn.inference([pixels]), rknn.inference([normalized], None, [1])):
        assert relative_error(-found, normalized) < 0.03


@pytest.mark.parametrize(
    "array", [NCHW, HWC.ravel(), HWC[None, None], HWC[:2], np.stack([HWC, HWC]), HWC.tolist()]
)
def test_layout_and_size_are_never_guessed(echo, array, capsys):
    assert running(echo).inference([array]) is None
    assert "E inference: " in capsys.readouterr().err


def test_an_nhwc_model_takes_its_own_array_and_the_vendors(tmp_path):
    rknn = running(save(echo_model((1, 4, 6, 3)), tmp_path), mean_values=[[1, 2, 3]])
    for arguments in [([HWC],), ([HWC], "nchw"), ([HWC[None].transpose(0, 2, 3, 1)],)]:
        np.testing.assert_array_equal(-rknn.inference(*arguments)[0], HWC[None] - [1, 2, 3])


def test_each_input_has_its_own_format_and_mean(tmp_path):
    rknn = running(save(difference_model(), tmp_path), mean_values=[[5, 5, 5]])
    assert (rknn.inference([HWC, NCHW], ["nhwc", "nchw"])[0] == -5).all()
    assert rknn.inference([HWC, HWC], ["nhwc"]) is None


def test_a_float_build_rounds_to_float16(tmp_path):
    rknn = loaded(save(echo_model((1, 2)), tmp_path))
    assert (rknn.build(False, "missing.txt"), rknn.init_runtime()) == (0, 0)
    assert rknn.inference([np.float32([2049, 1e5])])[0].tolist() == [[-2048, -np.inf]]


@pytest.mark.parametrize("bgr", [False, True, [True]])
def test_rgb2bgr_affects_calibration_only(tmp_path, bgr):
    node = helper.make_node("Conv", ["x", "w"], ["y"])
    weights = {"w": np.reshape([1, 0.1, 0.1], (1, 3, 1, 1))}
    path = save(model_of([node], {"x": NCHW.shape}, ["y"], weights), tmp_path)
    cv2.imwrite(str(tmp_path / "blue.png"), np.full((4, 6, 3), [250, 0, 0], np.uint8))
    (tmp_path / "list.txt").write_text("blue.png")
    rknn = running(path, tmp_path / "list.txt", quant_img_RGB2BGR=bgr, quantized_algorithm="normal")
    (found,) = rknn.inference([np.full((4, 6, 3), [200, 0, 0], np.uint8)])
    # Read as RGB, the calibration photo never takes the output past 25.
    np.testing.assert_allclose(found, 200 if bgr else 25, atol=1.5)


@pytest.mark.parametrize(
    ("config", "types"), [({}, {"int8", "float16"}), ({"quantized_algorithm": "normal"}, {"int8"})]
)
def test_normal_when_passed_is_all_int8(cli, tmp_path, dataset, config, types):
    nodes = [
        helper.make_node("Sigmoid", ["x"], ["scores"]),
        helper.make_node("Concat", ["x", "scores"], ["y"], axis=1),
    ]
    path = save(model_of(nodes, {"x": NCHW.shape}, ["y"]), tmp_path)
    running(path, dataset, mean_values=[[128] * 3], **config).export_rknn(tmp_path / "m.knap")
    report = json.loads(cli("inspect", tmp_path / "m.knap", "--json").stdout)
    assert {each["dtype"] for each in report["inputs"] + report["layers"]} == types


def test_load_onnx_resizes_and_cuts(classifier):
    load = {"inputs": ["image"], "input_size_list": [[1, 3, 4, 6]], "outputs": ["flat", "sums"]}
    results = running(classifier, load=load).inference([HWC])
    assert [each.shape for each in results] == [(1, 8), (1, 8, 4, 6)]


@pytest.mark.parametrize("sizes", [[[3, 4, 6]], [[1, 3, 8, 8]]])
def test_sizes_without_names_leave_a_fixed_shape(echo, sizes, capsys):
    rknn = running(echo, load={"input_size_list": sizes})
    np.testing.assert_array_equal(-rknn.inference([HWC])[0], NCHW)
    assert "keeps its own input shapes" in capsys.readouterr().err


def test_sizes_without_names_fix_a_dynamic_shape(tmp_path):
    path = save(echo_model(("n", 3, "h", "w")), tmp_path)
    rknn = running(path, load={"input_size_list": [[1, 3, 4, 6]]})
    np.testing.assert_array_equal(-rknn.inference([HWC])[0], NCHW)


def test_the_simulator_accepts_async_mode_and_says_so(echo, capsys):
    assert running(echo).init_runtime(async_mode=True) == 0
    assert "async_mode has no effect" in capsys.readouterr().err


def test_calls_out_of_order_fail(echo, tmp_path):
    rknn = RKNN()
    assert [rknn.load_onnx(echo), rknn.build(False), rknn.init_runtime()] == [-1] * 3
    rknn = loaded(echo)
    assert [rknn.export_rknn(tmp_path / "m.knap"), rknn.build(), rknn.build(dataset="x.txt")] == [
        -1
    ] * 3
    assert [rknn.build(False), rknn.build(False), rknn.inference([HWC])] == [0, -1, None]
    assert [rknn.export_rknn(tmp_path / "no" / "m.knap"), rknn.load_rknn(echo)] == [-1] * 2


@pytest.mark.parametrize(
    "given",
    [
        {"opset": 12},
        {"quantized_method": "row"},
        {"float_dtype": "bfloat16"},
        {"random_flip": True},
        {"target_platform": None},
    ],
)
def test_a_bad_setting_is_named(given, capsys):
    assert RKNN().config(**{"target_platform": "rk3588"} | given) == -1
    assert next(iter(given)) in capsys.readouterr().err
