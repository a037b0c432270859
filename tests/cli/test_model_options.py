import json

import numpy as np
import pytest

import knapper
from tests.importers.typed import written

SCALE = "(float[n,c] x, float[1,2] gain) => (float[n,c] y) { y = Mul(x, gain) }"


@pytest.fixture
def convert(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *options: cli("convert", written(tmp_path, SCALE), *options)


@pytest.mark.parametrize("constant", ["2,3", "2.0, 3", "gain.npy"])
def test_a_constant_and_a_batch(convert, constant):
    np.save("gain.npy", [[2, 3]])
    convert("--input", "1x2", "--constant", f"gain={constant}", "--batch-size", 2)
    assert knapper.load("m.knap").run([[1.0, 1], [2, 2]])[0].tolist() == [[2, 3], [4, 6]]


def test_shape_sets(convert):
    convert("--shape-set", "1x2 1x2", "--shape-set", "x=3, 2; gain=1x2")
    model = knapper.load("m.knap")
    for rows in (1, 3):
        assert model.run(np.ones((rows, 2)), [[2.0, 3.0]])[0].tolist() == [[2, 3]] * rows


def test_op_target(convert):
    report = json.loads(convert("--input", "1x2", "--op-target", "Mul=cpu", "--json").stdout)
    assert {layer["device"] for layer in report["layers"]} == {"host"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--shape-set big", "a shape per input"),
        ("--constant gain", "a name and a value"),
        ("--constant gain=1 --constant gain=2", "'gain' twice"),
        ("--constant gain=none.npy", "none.npy"),
        ("--op-target Mul=gpu", "'cpu', 'npu'"),
        ("--optimization-level 7", "0, 1, 2 or 3"),
        ("--input 1x2 --disable-rule nonsense", "no rule 'nonsense'"),
    ],
)
def test_a_bad_option_is_named(convert, options, cause):
    result = convert(*options.split())
    assert result.returncode == 1
    assert cause in result.stderr
