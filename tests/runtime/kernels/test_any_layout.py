"""The layers without weights against NumPy, on tensors whose axes lie in any order, with gaps."""

import math

import numpy as np
import pytest

from knapper.core.inputs import InputSpec
from knapper.device.layers import LAYER_TYPES, Activation, Input, Output, Program, Tensor
from knapper.runtime import modelfile
from tests.graphs import assert_identical, run_everywhere

SIZES = (1, 2, 3, 7, 15, 16, 17, 24, 32, 33, 64, 85, 257)


class Draw:
    def __init__(self, seed):
        self.rng, self.arena_size = np.random.default_rng(seed), 0
        self.dtype = self.pick("int8", "int8", "float16")

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self):
        return self.pick(1, 3, 5), self.pick(*SIZES), self.pick(*SIZES)

    def tensor(self, shape, scales=(0.02, 0.031, 0.05), dtype=None):
        """Now and then it is of another type than the rest."""
        dtype = dtype or self.pick(*[self.dtype] * 9, "int8", "float16", "int16")
        tensor = Tensor(f"at_{self.arena_size}", tuple(shape), dtype)
        if dtype != "float16":
            tensor.scale = np.float32([self.pick(*scales)])
            tensor.zero_point = np.int64([self.pick(0, -128, 5, 90)])
        axes = range(len(shape))
        strides, size = [0] * len(shape), 1
        for axis in self.pick(axes[::-1], self.rng.permutation(axes)):
            strides[axis] = size
            size *= shape[axis] + self.pick(0, 0, 0, 3)
        tensor.offset, tensor.strides = self.arena_size, tuple(strides)
        self.arena_size += -(-size // 32) * 64
        return tensor

    def operand(self, shape):
        tensor = self.tensor(shape)
        return tensor, stored(self.rng.normal(0, 2, shape), tensor)

    def run(self, op, operands, result, specs=None, **attributes):
        """The result, which every engine must agree on."""
        tensors, arrays = zip(*operands, strict=True)
        specs = specs or [InputSpec(tensor.name, tensor.shape) for tensor in tensors]
        layer = LAYER_TYPES[op](name=op, inputs=list(tensors), outputs=[result], **attributes)
        inputs = [Input(*pair) for pair in zip(specs, tensors, strict=True)]
        program = Program("rk3588", inputs, [Output("y", result)], [layer])
        program.arena_size = self.arena_size
        results = run_everywhere(modelfile.encode(program), list(arrays))
        assert_identical(results, results["scalar", 1])
        return results["scalar", 1][0]


def stored(values, tensor):
    values = np.float32(values)
    if tensor.dtype == "float16":
        return np.float32(np.float16(values))
    limits = np.iinfo(tensor.dtype)
    codes = np.clip(
        np.rint(values * (1 / tensor.scale)) + tensor.zero_point, limits.min, limits.max
    )
    return np.float32(codes - tensor.zero_point) * tensor.scale


def ordered_sum(values):
    """Of the last axis: in 16 chains, then those from first to last, then what is left over."""
    whole = values.shape[-1] // 16 * 16
    runs = values[..., :whole].reshape(*values.shape[:-1], -1, 16)
    chains = np.cumsum(runs, -2)[..., -1, :] if whole else values[..., :0]
    return np.cumsum(np.concatenate([chains, values[..., whole:]], -1), -1)[..., -1:]


@pytest.fixture(params=range(60))
def draw(request):
    return Draw([request.param, *request.node.name.encode()])


@pytest.mark.parametrize("op", ["add", "sub", "mul", "max"])
def test_broadcasts(draw, op):
    shape = draw.shape()
    smaller = draw.pick(shape, (1, 1, 1), [draw.pick(1, size) for size in shape])
    operands = [draw.operand(shape), draw.operand(smaller)][:: draw.pick(1, -1)]
    result, clip = draw.tensor(shape), draw.pick(None, Activation("clip", -0.5, 3.0))
    function = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}[op]
    expected = function(*(values for _, values in operands))
    expected = np.clip(expected, clip.alpha, clip.beta) if clip else expected
    found = draw.run(op, operands, result, activation=clip)
    np.testing.assert_array_equal(found, stored(expected, result))


def test_functions_of_one_tensor(draw):
    x, values = draw.operand(draw.shape())
    result, leaky = draw.tensor(x.shape), Activation("leaky_relu", 0.25)
    found = draw.run("activation", [(x, values)], result, activation=leaky)
    np.testing.assert_array_equal(found, stored(np.maximum(values, values / 4), result))


def test_transposes(draw):
    x, values = draw.operand(draw.shape())
    order = tuple(draw.rng.permutation(3).tolist())
    result = draw.tensor(values.transpose(order).shape)
    if draw.pick(True, False) and result.dtype == x.dtype:
        result.scale, result.zero_point = x.scale, x.zero_point
    found = draw.run("transpose", [(x, values)], result, perm=order)
    np.testing.assert_array_equal(found, stored(values.transpose(order), result))


def test_pictures_are_normalized(draw):
    channels = draw.pick(1, 3, 3, 4)
    x = draw.tensor((1, channels, draw.pick(1, 9, 40), draw.pick(*SIZES)))
    mean = draw.pick(np.zeros(channels), np.full(channels, 127.5), 100 + np.arange(channels))
    std = draw.pick(np.ones(channels), np.full(channels, 58.4), 57.1 + np.arange(channels))
    pixels = draw.rng.integers(0, 256, x.shape).astype(draw.pick(np.uint8, np.float32))
    if draw.pick(True, False):
        pixels = np.moveaxis(np.moveaxis(pixels, 1, -1).copy(), -1, 1)
    spec = InputSpec(x.name, x.shape, 1, tuple(map(float, mean)), tuple(map(float, std)))
    result = draw.tensor(x.shape)
    expected = (pixels - np.float32(mean)[:, None, None]) / np.float32(std)[:, None, None]
    found = draw.run("convert", [(x, pixels)], result, [spec])
    np.testing.assert_array_equal(found, stored(stored(expected, x), result))


def test_reductions(draw):
    (x, values), axis = draw.operand(draw.shape()), draw.pick(0, 1, 2)
    rows, function = np.moveaxis(values, axis, -1), draw.pick("sum", "mean", "max", "min", "l2")
    expected = {
        "sum": ordered_sum(rows),
        "mean": ordered_sum(rows) / np.float32(rows.shape[-1]),
        "max": rows.max(-1, keepdims=True),
        "min": rows.min(-1, keepdims=True),
        "l2": np.sqrt(ordered_sum(rows * rows)),
    }[function]
    expected = np.moveaxis(expected, -1, axis)
    result = draw.tensor(expected.shape, (0.05, 0.4))
    found = draw.run("reduce", [(x, values)], result, axes=(axis,), function=function)
    np.testing.assert_array_equal(found, stored(expected, result))


def test_norms(draw):
    shape, axis, centre = draw.shape(), draw.pick(1, 2), draw.pick(True, False)
    each = [size if index == draw.pick(axis, 1) else 1 for index, size in enumerate(shape)]
    operands = [draw.operand(shape), draw.operand(each), draw.operand(each)]
    x, scale, bias = (np.moveaxis(values, axis, -1) for _, values in operands)
    length = np.float32(shape[axis])
    x = x - ordered_sum(x) / length if centre else x
    expected = x * (1 / np.sqrt(ordered_sum(x * x) / length + np.float32(1e-3))) * scale + bias
    result = draw.tensor(shape)
    found = draw.run("norm", operands, result, axes=(axis,), centre=centre, epsilon=1e-3)
    np.testing.assert_array_equal(found, stored(np.moveaxis(expected, -1, axis), result))


def test_softmaxes(draw):
    (x, values), axis, log = draw.operand(draw.shape()), draw.pick(1, 2), draw.pick(True, False)
    expected = values - np.log(np.exp(np.float64(values)).sum(axis, keepdims=True))
    expected, step = (expected, 0.02) if log else (np.exp(expected), 0.001)
    result = draw.tensor(x.shape, [step])
    found = draw.run("softmax", [(x, values)], result, axes=(axis,), log=log)
    np.testing.assert_allclose(found, stored(expected, result), atol=1.01 * step)


def test_products(draw):
    """The values are such that float32 sums are exact, too."""
    (batch, rows, depth), cols = draw.shape(), draw.pick(*SIZES)
    operands = []
    for shape in ((batch, rows, depth), (draw.pick(1, batch), depth, cols)):
        tensor = draw.tensor(shape, [1 / 16], draw.dtype)
        operands.append((tensor, stored(draw.rng.integers(-32, 32, shape) / 16, tensor)))
    scale = 2.0 ** math.ceil(math.log2(depth) / 2 - 4)
    result = draw.tensor((batch, rows, cols), [scale], draw.dtype)
    expected = operands[0][1] @ operands[1][1]
    np.testing.assert_array_equal(draw.run("matmul", operands, result), stored(expected, result))
