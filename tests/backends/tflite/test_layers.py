"""Each layer in LiteRT's reference kernels, against the simulator."""

import numpy as np
import onnx
import pytest

from knapper.backends.tflite import to_tflite
from knapper.compiler import pipeline
from knapper.core.errors import ModelError
from knapper.core.options import BuildOptions, ImportOptions
from knapper.reports.selftest.kinds import KINDS, Sketch
from tests.backends.forms import FORMS
from tests.backends.tflite.litert import BUILDS, assert_within_steps
from tests.backends.tflite.mesa import File
from tests.graphs import Graph


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_within_one_step(kind, build, tmp_path):
    KINDS[kind](sketch := Sketch())
    onnx.save(sketch.model(), path := tmp_path / "m.onnx")
    arrays = sketch.sample()
    options = BuildOptions(dataset=[tuple(arrays)], effort="fast", **BUILDS[build])
    conversion = pipeline.convert(path, ImportOptions(), options)
    # A curve after a convolution is a layer of its own, and stretches the step before it.
    is_pair = any(layer.op == "activation" for layer in conversion.program.layers[1:])
    steps = 6 if kind == "lstm" else 3 if is_pair else 1  # unrolled, its roundings add up
    exported = assert_within_steps(conversion, arrays, steps)
    if build == "mainline":
        File(exported.data).check_rules()


@pytest.mark.parametrize(
    ("form", "build"),
    [(form, build) for form in FORMS for build in BUILDS if (form, build) != ("batch", "mainline")],
)
def test_rare_forms(form, build):
    g = Graph()
    conversion = g.returning(FORMS[form](g)).convert("int8", **BUILDS[build])
    exported = assert_within_steps(conversion, g.arrays, steps=2)  # most are two layers
    if build == "mainline":
        File(exported.data).check_rules()


FUNCTIONS = {
    **{name: lambda g, x, name=name: g.node(name, x) for name in ("Exp", "Abs", "Erf", "Softplus")},
    **{name: lambda g, x, name=name: g.node(name, x) for name in ("Mish", "HardSigmoid", "Elu")},
    **{name: lambda g, x, name=name: g.node(name, x) for name in ("LeakyRelu", "HardSwish")},
    "SiLU": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "Log": lambda g, x: g.Log(g.Add(x, 4.0)),
    "Sqrt": lambda g, x: g.Sqrt(g.Add(x, 4.0)),
    "Pow": lambda g, x: g.Pow(g.Add(x, 4.0), 1.5),
    "Clip": lambda g, x: g.Clip(x, 0.5, 1.5),
    "Gelu": lambda g, x: g.Gelu(x, approximate="tanh"),
}


@pytest.mark.parametrize("build", ["symmetric", "mainline"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions(function, build):
    g = Graph(opset=20)
    g.returning(FUNCTIONS[function](g, g.input(1, 4, 8, 8, low=-3, high=3)))
    exported = assert_within_steps(g.convert("int8", **BUILDS[build]), g.arrays)
    if build == "mainline":
        File(exported.data).check_rules()


@pytest.mark.parametrize("seed", range(30))
def test_any_window(seed):
    g = Graph(seed=seed)
    pick = g.rng.integers
    kernel, groups = pick(1, 6, 2).tolist(), int(g.rng.choice([1, 2, 8]))
    y = g.Conv(
        g.input(1, 8, *pick(12, 18, 2).tolist()),
        g.random(int(g.rng.choice([8, 16])), 8 // groups, *kernel),
        group=groups,
        strides=pick(1, 4, 2).tolist(),
        dilations=pick(1, 3, 2).tolist() if seed % 4 == 0 else [1, 1],
        pads=[int(pick(size)) for size in kernel * 2],
    )
    build = list(BUILDS)[seed % 3]
    exported = assert_within_steps(g.returning(y).convert("int8", **BUILDS[build]), g.arrays)
    if build == "mainline":
        File(exported.data).check_rules()


def test_a_float16_build_becomes_a_float_file():
    g = Graph()
    g.returning(g.Mish(g.Conv(g.input(1, 3, 8, 8), g.random(4, 3, 3, 3), pads=[1, 0, 2, 1])))
    assert assert_within_steps(g.convert("float16"), g.arrays).outputs[0].qparams.dtype == "float32"


def test_a_build_that_does_not_fit_is_told_the_option():
    g = Graph()
    g.returning(g.Conv(g.input(1, 3, 8, 8), g.random(4, 3, 3, 3) + np.float32(0.5)))
    with pytest.raises(ModelError, match=r"--type w8a8_symmetric.*-t rk3588-mainline"):
        to_tflite(g.convert("int8").program)


def test_a_host_layer_is_named():
    g = Graph()
    g.returning(g.Sin(g.Conv(g.input(1, 3, 8, 8), g.random(4, 3, 3, 3))))
    with pytest.raises(ModelError, match="'Sin1' runs in ONNX Runtime"):
        to_tflite(g.convert("int8", **BUILDS["symmetric"]).program)
