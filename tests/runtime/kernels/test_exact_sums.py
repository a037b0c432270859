"""The int8 kernels against NumPy: sums in int64, then one float32 multiply, rounded to even."""

import itertools

import numpy as np
import pytest

from knapper.core.inputs import InputSpec
from knapper.device.layers import Activation, Input, Output, Program, Tensor
from knapper.device.layers.convolution import Conv, Linear, MatMul
from knapper.device.plan import plan
from knapper.device.targets import find_target
from knapper.runtime import modelfile
from tests.graphs import Graph, assert_identical, run_everywhere

RELU = Activation("clip", 0.0, np.inf)


def coded(name, shape, scale, zero_point, data=None):
    scale, zero_point = np.array(scale, np.float32, ndmin=1), np.array(zero_point, ndmin=1)
    return Tensor(name, tuple(map(int, shape)), "int8", data, scale, zero_point)


def run_layer(layer, *codes):
    """The layer's output codes, from every engine."""
    sources = layer.inputs[: len(codes)]
    inputs = [Input(InputSpec(tensor.name, tensor.shape), tensor) for tensor in sources]
    program = Program("rk3588", inputs, [Output("y", layer.output)], [layer])
    plan(program, find_target("rk3588"))
    arrays = [np.float32(c - t.zero_point) * t.scale for c, t in zip(codes, sources, strict=True)]
    y = layer.output
    return {
        engine: [np.rint(values / y.scale) + y.zero_point]
        for engine, (values,) in run_everywhere(modelfile.encode(program), arrays).items()
    }


class Draw:
    """Random operands of one style."""

    def __init__(self, style, seed):
        self.style, self.rng = style, np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def codes(self, *shape, is_input=False):
        if self.style == "uniform":
            return np.full(shape, self.pick(-128, 127))
        if self.style == "extreme" or (self.style == "spiky" and not is_input):
            return self.rng.choice([-128, 127], shape)
        if self.style == "spiky":  # as activations are, which AVX2's byte products depend on
            spread = self.rng.normal(0, self.pick(4, 15, 25, 40), shape)
            codes = self.pick(-128, -100, 0, 127) + np.where(
                self.rng.random(shape) < 0.003, self.rng.integers(-255, 256, shape), spread
            )
            return np.clip(codes, -128, 127).astype(np.int64)
        return self.rng.integers(*((-2, 3) if self.style == "ties" else (-128, 128)), shape)

    def scales(self, count=1):
        return np.full(count, 0.5) if self.style == "ties" else self.rng.uniform(0.01, 0.02, count)

    def operand(self, name, *shape):
        return coded(name, shape, self.scales(), self.codes(1)), self.codes(*shape, is_input=True)

    def parameters(self, *shape):
        data = self.codes(*shape).astype(np.int8)
        weights = coded("w", shape, self.scales(shape[0]), self.codes(shape[0]), data)
        limit = 5 if self.style == "ties" else 5000
        return weights, Tensor.constant("b", self.rng.integers(-limit, limit, shape[0], np.int32))

    def check(self, kind, inputs, codes, sums, sum_scale, **attributes):
        scale = 0.5 if self.style == "ties" else max(np.abs(sums * sum_scale).max(), 0.01) / 150
        y = coded("y", sums.shape, scale, self.pick(-128, -7, 0, 127))
        activation = self.pick(None, RELU) if kind.takes_activation else None
        steps = np.rint(sums.astype(np.float32) * (sum_scale / y.scale))
        expected = np.clip(steps + y.zero_point, y.zero_point if activation else -128, 127)
        layer = kind(name="layer", inputs=inputs, outputs=[y], activation=activation, **attributes)
        assert_identical(run_layer(layer, *codes), [expected])


@pytest.fixture(
    params=itertools.product(("random", "extreme", "uniform", "ties", "spiky"), range(12)), ids=str
)
def draw(request):
    style, seed = request.param
    return Draw(style, [seed, *style.encode()])


def centred(weights):
    return (weights.data.T.astype(np.int64) - weights.zero_point).T


def convolve(x, w, strides, dilations, pads, groups):
    x = np.pad(x, [(0, 0), (0, 0), pads[0::2], pads[1::2]])
    span = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    w = w.reshape(groups, -1, *w.shape[1:]).astype(np.float64)  # exact, and far quicker
    sums = np.einsum("ngchwij,gocij->ngohw", windows, w, optimize=True).astype(np.int64)
    return sums.reshape(len(x), -1, *sums.shape[3:])


def check_convolution(draw, groups, inputs, outputs, kernel=None, size=None, **fixed):
    kernel = kernel or draw.pick((1, 1), (3, 3), (3, 3), (5, 5), (7, 7), (2, 3), (1, 7))
    window = {
        "strides": draw.pick((1, 1), (1, 1), (2, 2), (1, 3)),
        "dilations": draw.pick((1, 1), (1, 1), (1, 1), (2, 1)),
        "pads": draw.pick((0, 0, 0, 0), (1, 1, 1, 1), (2, 0, 1, 3)),
        "groups": groups,
    } | fixed
    size = size or draw.pick((15, 7), (14, 13), (23, 29))
    x, codes = draw.operand("x", draw.pick(1, 1, 2), groups * inputs, *size)
    w, b = draw.parameters(groups * outputs, inputs, *kernel)
    sums = convolve(codes - x.zero_point, centred(w), **window) + b.data[:, None, None]
    draw.check(Conv, [x, w, b], [codes], sums, (x.scale * w.scale)[:, None, None], **window)


def test_convolution(draw):
    sizes = draw.pick(1, 3, 4, 17, 32, 66), draw.pick(1, 7, 16, 33, 70)
    check_convolution(draw, draw.pick(1, 1, 1, 2), *sizes)


def test_wide_convolution(draw):
    depth, kernel = draw.pick(24, 27, 32, 45, 130), draw.pick((1, 1), (1, 1), (2, 3))
    check_convolution(draw, draw.pick(1, 1, 2), depth, draw.pick(48, 52, 72, 200), kernel)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("sharers", [1, 2, 4, 8])
def test_byte_products_at_the_edge_of_saturation(sign, sharers):
    """The inputs that meet in an int16 lane total about 128, against the largest weights."""
    draw, lane = Draw("random", sharers), [0, 1, 4, 5, 8, 9, 12, 13][:sharers]
    codes = np.full((190, 64), -100 * sign)
    for row, total in enumerate([*range(124, 134), 226]):
        shares = draw.rng.multinomial(total, [1 / sharers] * sharers)
        codes[17 * row + 1, np.add(lane, draw.pick(0, 2, 16, 50))] += sign * shares
    x = coded("x", codes.shape, 1, 0)
    w = coded("w", (48, 64), [1] * 48, [126] * 48, np.full((48, 64), 127, np.int8))
    b = Tensor.constant("b", np.full(48, 6400 * sign, np.int32))
    y = coded("y", (190, 48), 1, -110 * sign)
    results = run_layer(Linear(name="layer", inputs=[x, w, b], outputs=[y]), codes)
    assert_identical(results, [codes @ centred(w).T + b.data + y.zero_point])


def test_convolution_that_suits_winograd(draw):
    """1827 channels are the most whose sums it can hold."""
    depth = draw.pick(16, 17, 40, 64, 1827, 1828)
    size = (9, 10) if depth > 64 else draw.pick((9, 10), (14, 13), (23, 29))
    plain = {"strides": (1, 1), "dilations": (1, 1)}
    check_convolution(
        draw, 1, depth, draw.pick(16, 48) if depth < 99 else 16, (3, 3), size, **plain
    )


def test_convolution_that_suits_large_winograd_tiles(draw):
    """Beyond 114 channels it depends on the weights whether they can hold its sums."""
    depth, plain = draw.pick(64, 67, 114, 115, 240), {"strides": (1, 1), "dilations": (1, 1)}
    check_convolution(draw, 1, depth, 64, (3, 3), draw.pick((24, 26), (23, 29)), **plain)


def test_depthwise_3x3_convolution(draw):
    size, channels = draw.pick((3, 3), (5, 30), (4, 61)), draw.pick(3, 17, 48, 64, 131)
    check_convolution(draw, channels, 1, 1, (3, 3), size, dilations=(1, 1))


def test_depthwise_convolution(draw):
    check_convolution(draw, draw.pick(2, 15, 16, 33, 64, 131), 1, 1)


def test_linear(draw):
    depth = draw.pick(1, 5, 64, 255, 2051)
    x, codes = draw.operand("x", draw.pick(1, 2, 13, 50), depth)
    w, b = draw.parameters(draw.pick(1, 9, 48, 65, 301), depth)
    sums = (codes - x.zero_point) @ centred(w).T + b.data
    draw.check(Linear, [x, w, b], [codes], sums, x.scale * w.scale)


def test_matmul(draw):
    batch, depth = draw.pick(1, 3), draw.pick(1, 6, 64, 515)
    a, left = draw.operand("a", batch, draw.pick(1, 7, 61), depth)
    b, right = draw.operand("b", draw.pick(1, batch), depth, draw.pick(1, 17, 64, 99))
    sums = (left - a.zero_point) @ (right - b.zero_point)
    draw.check(MatMul, [a, b], [left, right], sums, a.scale * b.scale)


def test_fused_silu_sees_the_unrounded_sum():
    """The sums go far below the output's range, and are finer than any int8 grid over them."""
    codes = np.arange(-128, 128).reshape(-1, 1)
    x, y = coded("x", codes.shape, 0.1, 100), coded("y", (256, 3), 0.004, -50)
    w = coded("w", (3, 1), [0.01] * 3, [0] * 3, np.int8([[127], [31], [7]]))
    b = Tensor.constant("b", np.int32([3, 11, -17]))
    real = ((codes - 100) @ centred(w).T + b.data) * 0.001
    exact = np.clip(real / (1 + np.exp(-real)) / 0.004 - 50, -128, 127)
    layer = Linear(name="layer", inputs=[x, w, b], outputs=[y], activation=Activation("silu"))
    results = run_layer(layer, codes)
    assert_identical(results, results["scalar", 1])
    assert np.abs(results["scalar", 1][0] - exact).max() < 0.51


def test_float16_sums_in_float32_and_overflows_when_stored():
    g = Graph()
    weights = np.float32([[300, -300, 300, 1], [300, -300, -300, 1]])
    model = g.returning(g.MatMul(g.input(1, 2), weights)).convert("float16").model
    results = run_everywhere(model._session.data, [np.float32([[300, 300]])])
    assert_identical(results, [np.float32([[np.inf, -np.inf, 0, 600]])])
