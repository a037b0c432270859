"""Matrix products against NumPy. The layouts are spelled out here from the contract."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

from knapper.compat import Matmul
from knapper.core.errors import DataError, OptionError
from knapper.runtime.matmul import _TYPES
from tests.native.rknn_api.binding import LIBRARY, PARAM_INVALID

M, K, N = 13, 96, 128


def values(rng, kind, *shape):
    if kind == "float16":
        return rng.uniform(-1, 1, shape).astype(np.float16)
    limit = 8 if kind == "int4" else 128
    return rng.integers(-limit, limit, shape, np.int8)


def in_planes(matrix, run):
    return matrix.reshape(len(matrix), -1, run).transpose(1, 0, 2)


def in_blocks(b, n, k):
    return b.reshape(len(b) // k, k, -1, n).transpose(2, 0, 3, 1)


@pytest.fixture(params=["scalar", "avx2", ""])
def isa(request, monkeypatch):
    monkeypatch.setenv("KNAPPER_ISA", request.param)
    try:
        Matmul(1, 32, 32)
    except OptionError:
        pytest.skip("this CPU lacks those kernels")


@pytest.mark.parametrize("types", _TYPES, ids="-".join)
def test_each_type_in_each_layout(types, isa):
    rng = np.random.default_rng(0)
    a, b = values(rng, types[0], M, K), values(rng, types[1], K, N)
    exact = a.astype(float) @ b.astype(float)
    if types[2] == "int8":
        exact = np.rint(exact / 999 - 3).clip(-128, 127)
    wanted = exact.astype(ml_dtypes.bfloat16 if types[2] == "bfloat16" else types[2]).astype(float)
    for b_layout, ac_layout in (("normal",) * 2, ("native",) * 2, ("transposed", "normal")):
        product = Matmul(M, K, N, types, b_layout=b_layout, ac_layout=ac_layout)
        product.set_quant_params("C", 999, -3)
        left, right, result = a, b.T if b_layout == "transposed" else b, wanted
        if b_layout == "native":
            run, n, k = ({"int8": 16, "float16": 8, "int4": 32}[types[0]], *product.shapes[1][2:])
            assert (n, k) == ({"int8": 32, "float16": 16, "int4": 64}[types[1]], 32)
            left, right = in_planes(a, run), in_blocks(b, n, k)
            result = in_planes(wanted, 8 if types[2] == "int16" else 4)
            np.testing.assert_array_equal(product.native_b(b), right)
        slack = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}.get(types[2], 0)
        np.testing.assert_allclose(product.run(left, right), result, slack, slack * 10)


@pytest.mark.parametrize("a_type", ["int8", "float16"])
@pytest.mark.parametrize("group", [None, 32])
def test_scales_and_zero_points(a_type, group, isa):
    rng, groups = np.random.default_rng(1), K // (group or K)
    a, b = values(rng, a_type, M, K), values(rng, "int8", K, N)
    scales, zeros = rng.uniform(0.01, 0.1, (groups, N)), rng.integers(-9, 9, (groups, N))
    product = Matmul(M, K, N, (a_type, "int8", "float32"), per_channel=True, group_size=group)
    product.set_quant_params("B", scales, zeros)
    real = a.astype(float)
    if a_type == "int8":
        product.set_quant_params("A", 0.5, 7)
        real = (real - 7) * 0.5
    weights = (b - zeros.repeat(K // groups, 0)) * scales.repeat(K // groups, 0)
    np.testing.assert_allclose(product.run(a, b), real @ weights, 1e-4, 1e-2)


def test_a_change_to_b_is_noticed_and_a_deep_b_has_segments():
    rng = np.random.default_rng(2)
    a, b = values(rng, "int8", 200, 4160), values(rng, "int8", 4160, 64)
    product = Matmul(200, 4160, 64, b_layout="native", target="rk3576")
    for _ in range(2):
        native = product.native_b(b)
        parts = [in_blocks(part, 32, 32).ravel() for part in (b[:4096], b[4096:])]
        np.testing.assert_array_equal(native.ravel(), np.concatenate(parts))
        np.testing.assert_array_equal(product.run(a, native), a.astype(float) @ b.astype(float))
        b[-1, -1] ^= 1


def test_mistakes_are_named():
    with pytest.raises(
        OptionError, match="K is 40, and the rk3588 needs a positive multiple of 32"
    ):
        Matmul(1, 40, 32)
    with pytest.raises(OptionError, match="rk3566 has no such"):
        Matmul(1, 32, 64, ("int4", "int4", "int16"), target="rk3566")
    with pytest.raises(OptionError, match="B takes 1 scale"):
        Matmul(1, 32, 32).set_quant_params("B", [1, 2])
    with pytest.raises(DataError, match="whole numbers from -128 to 127"):
        Matmul(1, 32, 32).run(np.full((1, 32), 0.5), np.ones((32, 32), int))


@pytest.mark.parametrize(("name", "code"), [("RK3566", 0), ("rk3855", PARAM_INVALID)])
def test_the_target_variable_must_name_a_chip(monkeypatch, capfd, name, code):
    monkeypatch.setenv("KNAPPER_TARGET", name)
    context, attributes = ctypes.c_uint64(), ctypes.create_string_buffer(4096)
    info = (ctypes.c_int32 * 64)(4, 32, 32, 1)
    assert LIBRARY.rknn_matmul_create(ctypes.byref(context), info, attributes) == code
    assert ("KNAPPER_TARGET is 'rk3855'. Use one of: rk3588" in capfd.readouterr().err) == bool(
        code
    )
    assert code or LIBRARY.rknn_matmul_destroy(context) == 0
