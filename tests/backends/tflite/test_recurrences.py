"""A whole LSTM or GRU is unrolled for LiteRT."""

import pytest

from knapper.backends.tflite import to_tflite
from tests.backends.tflite.litert import run_litert
from tests.graphs import assert_close
from tests.recurrent import long_layer


@pytest.mark.parametrize("seed", range(7))
@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_float_build_agrees_with_the_source(op, seed):
    g = long_layer(op, seed, steps=10)
    program = g.convert("float16").program
    assert any(layer.op == "recurrence" for layer in program.layers)
    assert_close(run_litert(to_tflite(program), g.arrays), g.expected(), 0.002)
