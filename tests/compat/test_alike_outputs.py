"""The vendor's C demos take the type of every output from the first."""

import numpy as np
import onnx
import pytest

import knapper
from knapper.backends.rknn.toolkit.process import Toolkit
from knapper.compat import RKNN

HEAD = """m (float[1,4,6,6] x) => (float[1,4,6,6] plain, float[1,8,6,6] head)
    <float far = {640}, float[4,1,1,1] w = {%s, 2, 3, 4}> {
    plain = Conv <group = 4> (x, w)
    boxes = Mul(x, far) scores = Sigmoid(x) head = Concat <axis = 1> (boxes, scores) }"""
OFFSET = """m (float[1,4,6,6] x) => (float[1,4,6,6] plain, float[1,4,6,6] steep) {
    plain = Relu(x) cube = Mul(x, x) steep = Exp(cube) }"""
PARTLY_QUANTIZED = """m (float[1,4,6,6] x) => (float[1,4,6,6] plain, float[1,4,6,6] other)
    <float s = {0.05}, int8 z = {0}> {
    q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) r = Relu(d)
    rq = QuantizeLinear(r, s, z) plain = DequantizeLinear(rq, s, z) other = Sigmoid(d) }"""
MOVED = """m (float[1,4,6,6] x) => (float[1,4,36] plain, float[1,8,6,6] head)
    <float far = {640}, float[4,1,1,1] w = {1, 2, 3, 4}, int64[3] shape = {1, 4, 36}> {
    sums = Conv <group = 4> (x, w) plain = Reshape(sums, shape)
    boxes = Mul(x, far) scores = Sigmoid(x) head = Concat <axis = 1> (boxes, scores) }"""
X = np.random.default_rng(0).normal(size=(1, 4, 6, 6)).astype(np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    (tmp_path / "dataset.txt").write_text("x.npy\n")


def loaded(text, chip="rk3588"):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), "m.onnx")
    rknn = RKNN()
    assert rknn.config(target_platform=chip) == rknn.load_onnx("m.onnx") == 0
    return rknn


def types(model):
    if isinstance(model, RKNN):
        assert model.export_rknn("m.knap") == 0
        model = knapper.load("m.knap")
    return [port.dtype for port in model.outputs]


@pytest.mark.parametrize(
    ("text", "dataset"),
    [(HEAD % 1, "dataset.txt"), (PARTLY_QUANTIZED, None)],
    ids=["head", "given"],
)
def test_one_float16_output_takes_the_others_along(text, dataset, capsys):
    rknn = loaded(text)
    assert rknn.build(bool(dataset), dataset) == 0
    assert types(rknn) == ["float16"] * 2
    assert "so are the others ('plain')" in capsys.readouterr().err
    converted = knapper.convert("m.onnx", dataset=dataset)
    assert types(converted) == ["int8", "float16"]
    assert rknn.init_runtime() == 0
    np.testing.assert_allclose(rknn.inference([X], "nchw")[0], converted.run(X)[0], atol=0.1)


def test_so_does_one_that_the_search_widens(monkeypatch):
    def only_the_last_is_noisy(self, codings, share=1):
        return [{t: float(t.name == "steep") for t in each} for each in codings]

    search = "knapper.compiler.quantize.search"
    monkeypatch.setattr(f"{search}.trials.Search._excess", 2)
    monkeypatch.setattr(f"{search}.sensitivity.SensitivityProbe.effects", only_the_last_is_noisy)
    rknn = loaded(OFFSET)
    assert rknn.build(dataset="dataset.txt") == 0
    assert types(rknn) == ["float16"] * 2
    program = knapper.load("m.knap")._session.program()
    assert all(program.producers()[port.tensor].op != "convert" for port in program.outputs)
    assert types(knapper.convert("m.onnx", dataset="dataset.txt")) == ["int8", "float16"]


def test_the_hybrid_steps_keep_them_alike():
    rknn = loaded(HEAD % 1)
    assert rknn.hybrid_quantization_step1("dataset.txt") == 0
    assert (rknn := RKNN()).hybrid_quantization_step2(
        "m.model", "m.data", "m.quantization.cfg"
    ) == 0
    assert types(rknn) == ["float16"] * 2


def test_int8_outputs_stay_so_where_none_is_float16():
    rknn = loaded(HEAD % 1, "rv1106")
    assert rknn.build(dataset="dataset.txt") == 0
    assert types(rknn) == ["int8"] * 2


def test_an_output_beyond_float16_is_left_and_announced(capsys):
    rknn = loaded(HEAD % 60000)
    assert rknn.build(dataset="dataset.txt") == 0
    assert types(rknn) == ["int8", "float16"]
    assert "'plain' exceeds float16's 65504" in capsys.readouterr().err


@pytest.mark.parametrize("text", [HEAD % 1, MOVED], ids=["computed", "moved"])
def test_the_vendors_compiler_keeps_them_alike(vendor_python, monkeypatch, text):
    def close(toolkit):
        rows.extend(line for line in toolkit.log.splitlines() if " OutputOperator " in line)
        original(toolkit)

    rows, original = [], Toolkit.close
    monkeypatch.setattr(Toolkit, "close", close)
    rknn = loaded(text)
    assert rknn.build(dataset="dataset.txt") == rknn.export_rknn("m.rknn") == 0
    assert len(rows) >= 2
    assert all("FLOAT16" in row for row in rows)
