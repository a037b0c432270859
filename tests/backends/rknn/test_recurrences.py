"""A long LSTM or GRU is one layer in the real toolkit, whatever its number of steps."""

import pytest

from knapper.backends.rknn.verify.compiling import compile_with
from tests.graphs import DTYPES
from tests.recurrent import long_layer, stack


def compiled_rows(toolkit, g, dtype, **options):
    program = g.convert(dtype, **options).program
    audit = compile_with(toolkit, program, samples=[g.arrays])
    assert (audit.verdict, audit.repairs, audit.faults, audit.findings) == ("verified", [], [], [])
    return audit.rows


def recurrent_devices(rows):
    return [row.device for row in rows if row.onnx_op in ("LSTM", "GRU")]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("op", "seed"), [("LSTM", n) for n in range(7)] + [("GRU", n) for n in range(4)]
)
def test_random_layer_is_one_on_the_npu(toolkit, op, seed, dtype):
    rows = compiled_rows(toolkit, long_layer(op, seed, steps=12), dtype)
    assert recurrent_devices(rows) == ["npu"]


@pytest.mark.parametrize(("op", "target"), [("LSTM", "rk3566"), ("GRU", "rk3576")])
def test_more_steps_make_no_more_layers(toolkit, op, target):
    few, many = (
        compiled_rows(toolkit, stack(op, steps, 2, 2), "int8", target=target, effort="balanced")
        for steps in (10, 100)
    )
    assert recurrent_devices(many) == ["npu", "npu"]
    assert len(many) <= len(few) + 2
