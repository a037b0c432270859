"""A sum or a conversion in a convolution's epilogue gives the bits of the layers run apart."""

import numpy as np
import pytest

from knapper.core.inputs import InputSpec
from knapper.device.layers import Activation, Input, Output, Program, Tensor
from knapper.device.layers.arithmetic import Add
from knapper.device.layers.convolution import Conv
from knapper.device.layers.movement import Convert
from knapper.device.plan import plan
from knapper.device.targets import find_target
from knapper.runtime import modelfile
from knapper.runtime.engine import Engine
from tests.graphs import instruction_sets

CLIP, SILU = Activation("clip", -0.7, 1.3), Activation("silu")


class Chain:
    def __init__(self, seed):
        self.rng, self.layers = np.random.default_rng(seed), []
        self.shape = (self.pick(1, 2), self.pick(7, 16, 24, 64), *self.pick((5, 9), (23, 26)))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def tensor(self, dtype):
        tensor = Tensor(f"t{self.rng.integers(10**9)}", self.shape, dtype)
        if dtype == "int8":
            tensor.scale = self.rng.uniform(0.01, 0.03, 1).astype(np.float32)
            tensor.zero_point = self.rng.integers(-60, 60, 1)
        return tensor

    def then(self, kind, inputs, dtype, **attributes):
        name, output = f"layer{len(self.layers)}", self.tensor(dtype)
        self.layers.append(kind(name=name, inputs=inputs, outputs=[output], **attributes))
        return output

    def conv(self, x):
        channels, side = self.shape[1], self.pick(1, 3)
        groups = self.pick(1, 1, channels)
        codes = self.rng.integers(-128, 128, (channels, channels // groups, side, side), np.int8)
        scale = np.full(channels, 0.01 / np.sqrt(codes[0].size), np.float32)
        w = Tensor(f"w{len(self.layers)}", codes.shape, "int8", codes, scale, np.arange(channels))
        bias = np.arange(channels, dtype=np.int32)
        if x.dtype == "float16":
            w, bias = Tensor.constant(w.name, np.float16(codes * scale[0])), np.float32(bias / 50)
        return self.then(
            Conv,
            [x, w, Tensor.constant(f"b{len(self.layers)}", bias)],
            x.dtype,
            activation=self.pick(None, CLIP, SILU),
            strides=(1, 1),
            dilations=(1, 1),
            pads=(side // 2,) * 4,
            groups=groups,
        )

    def encode(self, x, outputs):
        ports = [Output(tensor.name, tensor) for tensor in outputs]
        program = Program("rk3588", [Input(InputSpec("x", x.shape), x)], ports, self.layers)
        plan(program, find_target("rk3588"))
        return modelfile.encode(program)


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("adds", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_joined_layers_give_the_same_bits(dtype, adds, seed):
    chain = Chain([seed, adds, len(dtype)])
    x = chain.tensor(dtype)
    skipped = chain.conv(x)
    passed = chain.conv(chain.conv(skipped))
    if adds:
        operands = chain.pick([passed, skipped], [skipped, passed])
        y = chain.then(Add, operands, dtype, activation=chain.pick(None, CLIP))
    else:
        y = chain.then(Convert, [passed], "float16" if dtype == "int8" else "int8")
    files = chain.encode(x, [y]), chain.encode(x, [y, passed])  # an output must be stored
    feed = [chain.rng.normal(size=x.shape).astype(np.float32)]
    for isa in instruction_sets():
        joined, apart = (Engine(data, "the chain", 1 + seed % 2, isa) for data in files)
        np.testing.assert_array_equal(joined.run(feed)[0], apart.run(feed)[0], isa)
        assert joined.time_layers()[-1] == 0 < apart.time_layers()[-1]
