"""Against the real toolkit."""

import json

import numpy as np
import pytest

import knapper
from benchmarks.models import MODELS
from knapper.backends.rknn import routes
from knapper.backends.rknn.sidecar import belongs_to
from knapper.backends.rknn.strategy import Strategy
from knapper.backends.rknn.table import read_table
from knapper.backends.rknn.verify.compiling import compile_with
from knapper.compiler import quantize
from knapper.reports.selftest import convert_kind
from knapper.reports.selftest.kinds import KINDS
from knapper.runtime.modelfile import decode
from tests.backends.forms import FORMS, picture
from tests.compiler.rewrite.nhwc import Nhwc
from tests.graphs import Graph


def steps_apart(toolkit, model, sample):
    ((theirs, *_),) = routes.simulate(toolkit, decode(model._session.data), [sample])
    return np.abs(theirs - model.run(*sample)[0]).max() / model.outputs[0].scale


@pytest.mark.parametrize("kind", KINDS)
def test_single_int8_layer_is_within_one_step(toolkit, kind):
    model, sample = convert_kind(kind, "rk3588")
    audit = compile_with(toolkit, decode(model._session.data), samples=[sample])
    assert steps_apart(toolkit, model, sample) < 1.01
    if kind == "layer_norm":  # it runs only in float16, and the audit must say so
        assert [(each.planned, each.found) for each in audit.changes] == [("int8", "float16")]
    else:
        assert (audit.findings, audit.repairs) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "effort"),
    [("rk3588", "balanced"), ("rk3576", "fast"), ("rk3566", "fast"), ("rk3588", None)],
)
@pytest.mark.parametrize(
    "name", ["resnet18", "yolox_nano", "ultraface_rfb320", "ppocr_v2_cls", "mobilenet_v2"]
)
def test_real_model_keeps_its_quantization(toolkit, shared, name, target, effort):
    source = MODELS[name]
    dataset = source.calibration[:4] if effort else None
    model = source.convert(target=target, dataset=dataset, effort=effort)
    program = decode(model._session.data)
    audit = compile_with(toolkit, program, samples=[[source.pixels(source.calibration[0])]])
    assert program.compiled[0].data
    assert audit.notes == audit.error_lines == []
    assert name != "yolox_nano" or effort != "fast" or audit.repairs == []
    assert not [each for each in audit.changes if each.op == "exSwish"]
    convolutions = [row for row in audit.rows if row.op.startswith("Conv") and "/Conv" in row.name]
    planned = {(layer.dtype, "npu") for layer in program.layers if layer.op == "conv"}
    assert {(row.dtype, row.device) for row in convolutions} == planned
    assert effort == "balanced" or len(planned) == 1
    assert not [row for row in audit.rows if (row.op, row.device) == ("Slice", "cpu")]
    assert audit.agreements
    assert not any(each.is_worse for each in audit.agreements)


@pytest.mark.parametrize("form", FORMS)
def test_rare_layer_form_builds(toolkit, form):
    g = Graph(opset=23)
    program = g.returning(FORMS[form](g)).convert("int8", optimization_level=0).program
    audit = compile_with(toolkit, program, samples=[g.arrays])
    assert audit.notes == audit.error_lines == []
    assert audit.agreements
    assert not any(each.is_worse for each in audit.agreements)


def mixed(g, x):
    return g.Conv(x, g.random(8, 8, 1, 1), g.random(8))


MIDDLE_LAYERS = {
    "conv": mixed,
    "conv_relu": lambda g, x: g.Relu(mixed(g, x)),
    "conv_silu": lambda g, x: g.Mul(y := mixed(g, x), g.Sigmoid(y)),
}


@pytest.mark.parametrize("float16", [(1,), (0, 2)])
@pytest.mark.parametrize("middle", MIDDLE_LAYERS)
def test_neighbours_of_different_types_come_out_as_planned(toolkit, monkeypatch, middle, float16):
    def choose(program, *arguments):
        return quantize.Precision({program.layers[index] for index in float16})

    monkeypatch.setattr(quantize, "choose_precision", choose)
    g = Graph()
    g.returning(mixed(g, MIDDLE_LAYERS[middle](g, g.Relu(picture(g)))))
    audit = compile_with(
        toolkit, g.convert("int8", optimization_level=0).program, samples=[g.arrays]
    )
    assert (audit.findings, audit.repairs) == ([], [])
    types = {row.name.partition("/")[0]: row.dtype for row in audit.rows if "/Conv" in row.name}
    assert list(types.values()) == ["float16" if index in float16 else "int8" for index in range(3)]


@pytest.mark.parametrize(("op", "order"), [("Add", 1), ("Add", -1), ("Mul", 1)])
def test_float16_residual_around_int8_layers_builds(toolkit, monkeypatch, op, order):
    def choose(program, *arguments):
        return quantize.Precision({program.layers[0], program.layers[3]})

    monkeypatch.setattr(quantize, "choose_precision", choose)
    g, silu = Graph(), MIDDLE_LAYERS["conv_silu"]
    skipped = g.Tanh(picture(g))
    g.returning(silu(g, g.node(op, *[silu(g, silu(g, skipped)), skipped][::order])))
    audit = compile_with(
        toolkit, g.convert("int8", optimization_level=0).program, samples=[g.arrays]
    )
    assert (audit.findings, audit.repairs) == ([], [])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.02), ("int8", 0.15)])
def test_mask_rcnn_compiles_in_segments(toolkit, shared, dtype, tolerance):
    folder = shared / "models" / "onnx" / "maskrcnn_small"
    sample = list(np.load(folder / "input.npz").values())
    dataset = [tuple(sample)] if dtype == "int8" else None
    program = decode(
        knapper.convert(folder / "maskrcnn_small.onnx", dataset=dataset, std=255)._session.data
    )
    audit = compile_with(toolkit, program, samples=[sample])
    assert audit.notes == audit.error_lines == []
    assert max(each.between_simulators for each in audit.agreements) < tolerance
    compiled = {
        layer
        for each in program.compiled
        for layer in program.layers[each.first_layer :][: each.layer_count]
    }
    macs = program.macs()
    assert sum(macs[layer] for layer in compiled) > 0.95 * sum(macs.values())


def convolved(g, x):
    return g.Relu(g.Conv(x, g.random(8, 3, 3, 3)))


INPUTS = {
    "chw": ((3, 10, 12), lambda g, x: convolved(g, g.Unsqueeze(x, [0]))),
    "batch": ((2, 3, 10, 12), convolved),
    "six_channels": ((1, 6, 10, 12), lambda g, x: g.Conv(x, g.random(8, 6, 1, 1))),
    "features": ((1, 3), lambda g, x: g.Gemm(x, g.random(3, 8))),
}


@pytest.mark.parametrize("form", INPUTS)
def test_mean_and_std_reach_every_kind_of_input(toolkit, tmp_path, form):
    shape, network = INPUTS[form]
    g = Graph()
    g.returning(network(g, g.input(*shape, low=0, high=255)))
    count = 6 if form == "six_channels" else 3
    mean, std = np.linspace(40, 200, count), np.linspace(30, 90, count)
    model = knapper.convert(g.save(tmp_path / "m.onnx"), mean=mean, std=std)
    audit = compile_with(toolkit, decode(model._session.data), samples=[g.arrays])
    assert audit.agreements[0].between_simulators < 0.002


@pytest.mark.parametrize("shape", [(1, 10, 12, 3), (2, 10, 12, 3), (1, 10, 12, 6)])
def test_an_nhwc_input_is_fed_as_it_is_and_costs_no_transpose(toolkit, tmp_path, shape):
    g, count = Nhwc(), shape[-1]
    y = g.Relu(g.conv(g.input(*shape, low=0, high=255), count, 8))
    g.returning(g.ReduceMean(y, [1, 2], keepdims=0))
    mean, std = np.linspace(40, 200, count), np.linspace(30, 90, count)
    program = decode(knapper.convert(g.save(tmp_path / "m.onnx"), mean=mean, std=std)._session.data)
    audit = compile_with(toolkit, program, samples=[g.arrays])
    assert audit.agreements[0].between_simulators < 0.002
    assert program.compiled[0].input_axes == [3]
    assert "Transpose" not in [row.op for row in audit.rows]


def test_hybrid_route_keeps_our_ranges(toolkit):
    g = Graph()
    g.returning(g.Conv(convolved(g, g.input(1, 3, 12, 12)), g.random(8, 8, 1, 1)))
    model = g.convert("int8").model
    # The vendor calibrates on a far smaller sample, so its own ranges would clip.
    built = routes.build(
        toolkit, decode(model._session.data), Strategy(hybrid=True), [[g.arrays[0] / 10]]
    )
    assert {row.dtype for row in read_table(built.log) if row.op.startswith("Conv")} == {"int8"}
    assert steps_apart(toolkit, model, g.arrays) < 2.01


def test_convert_to_rknn_in_one_step(cli, vendor_python, classifier, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli(
        "convert", classifier, "--dataset", photos, "--std", "255", "-o", "m.rknn", "--json"
    )
    report = json.loads(result.stdout)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.rknn", "m.rknn.knap"]
    assert belongs_to(
        decode((tmp_path / "m.rknn.knap").read_bytes()), (tmp_path / "m.rknn").read_bytes()
    )
    assert {each["op"] for each in report["audit"]["changes"]} <= {"Reshape"}
    assert report["audit"]["outputs"][0]["between_simulators"] < 0.02
