"""A warning about a large error names its likeliest cause first."""

import numpy as np
import pytest

import knapper
from tests.graphs import Graph


def cancelling(folder, shape=(1, 64)):
    """The small difference of two large products, which any rounding spoils."""
    g = Graph()
    x, weights = g.input(*shape), g.random(shape[-1], 64)
    near = weights + 1e-4 * g.random(*weights.shape)
    y = g.Sub(g.Abs(g.MatMul(x, weights)), g.Abs(g.MatMul(g.Neg(x), near)))
    return g.returning(y).save(folder / "m.onnx")


def samples(count, shape=(1, 64), scale=1):
    return list(scale * np.random.default_rng(0).random((count, *shape), np.float32))


def advice(source, **options):
    warnings = knapper.convert(source, **options).conversion.warnings
    (found,) = (each for each in warnings if "differs from the float model" in each)
    return found.partition(". ")[2]


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ({}, "A layer may need more digits than float16 has"),
        ({"target": "rk3576", "quantized_type": "w4a16"}, "The weights are rounded to 4 bits"),
        ({"dataset": samples(8), "effort": "fast"}, "--effort fast"),
        ({"dataset": samples(8), "effort": "fast", "per_channel": False}, "With --per-layer"),
        ({"dataset": samples(1) * 8, "effort": "fast"}, "The warning about the calibration"),
        ({"dataset": samples(2), "target": "rv1106"}, "The dataset has only 2"),
        ({"dataset": samples(8), "target": "rv1106"}, "Check the mean, std and colour order"),
    ],
)
def test_the_first_cause(tmp_path, options, first):
    found = advice(cancelling(tmp_path), **options)
    assert found.startswith(first)
    assert "dataset" in options or not ("dataset" in found or "samples" in found)
    assert ("--effort" in found) == ("effort" in options)


def test_a_missing_mean_and_std_are_named_only_if_they_are_missing(tmp_path):
    source = cancelling(tmp_path, shape := (1, 3, 16, 16))
    options = {"dataset": samples(8, shape, 255), "effort": "fast"}
    assert "'x0' has no mean or std" in advice(source, **options)
    assert "has no mean or std" not in advice(source, std=255, **options)
