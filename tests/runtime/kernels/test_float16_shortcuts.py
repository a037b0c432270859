"""The float16 kernels that skip zeros or slide along rows, against ONNX Runtime."""

import numpy as np
import pytest

from tests.graphs import Graph


def check(g, x):
    g.feeds["x0"] = x
    g.check("float16")


@pytest.mark.parametrize("seed", range(8))
def test_pointwise_convolution_of_mostly_zeros(seed):
    rng, g = np.random.default_rng(seed), Graph()
    depth, channels = int(rng.choice([32, 37, 130])), int(rng.choice([9, 24, 70]))
    shape = (1, depth, int(rng.integers(1, 20)), 13)
    g.returning(g.Conv(g.input(*shape), g.random(channels, depth, 1, 1)))
    x = rng.normal(size=shape) * (rng.random(shape) < 0.1)
    x[..., 3:5, :] = 0  # whole tiles without a step
    check(g, x.astype(np.float32))


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_3x3_convolution(seed):
    rng, g = np.random.default_rng(seed), Graph()
    channels, width = int(rng.choice([3, 16, 43, 72])), int(rng.choice([3, 7, 121]))
    shape, pads = (2, channels, 5, width), rng.integers(0, 3, 4).tolist()
    weights, strides = g.random(channels, 1, 3, 3), [1 + seed % 2] * 2
    y = g.Conv(g.input(*shape), weights, group=channels, strides=strides, pads=pads)
    g.returning([y, g.Relu(y), g.Tanh(y)][seed % 3])
    check(g, rng.normal(size=shape).astype(np.float32))
