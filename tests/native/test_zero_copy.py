"""Zero copy gives the bits of copying, against a stand-in for each of Rockchip's runtimes."""

import dataclasses
import gc
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import knapper
from knapper.core.errors import DeviceError
from knapper.runtime.library import library_path
from knapper.runtime.modelfile.program import decode
from tests.graphs import DTYPES, Graph, assert_identical
from tests.native.builds import SANITIZERS, Build, sanitized
from tests.native.programs import PLANAR_PIXELS, write_tiny_model
from tests.native.rknn_api.binding import compiled
from tests.native.standin import build_standin, segment_of, write_compiled

ZERO_COPY = "npu-zero-copy"
RKNN_FLOAT16, RKNN_INT8, RKNN_UINT8 = 1, 2, 3
CPU, NPU, NPU_ZERO_COPY = range(3)


@pytest.fixture(scope="module")
def reduced_library(tmp_path_factory):
    return build_standin(tmp_path_factory.mktemp("reduced") / "reduced.so", "-DSTANDIN_REDUCED")


@pytest.fixture
def everywhere(standin, reduced_library, monkeypatch):
    """Checks a file on each path, singly and in the pool, against the simulator."""

    def check(path, samples):
        simulator = knapper.load(path)
        models = {device: knapper.load(path, device=device) for device in ("npu", ZERO_COPY)}
        with monkeypatch.context() as patch:
            patch.setenv("KNAPPER_RKNNRT", shutil.copy(reduced_library, f"{path}.so"))
            models["reduced"] = knapper.load(path, device="npu")
        for name, model in models.items():
            for sample, pooled in zip(samples, model.map(samples), strict=True):
                found = {name: model.run(*sample), f"{name}'s pool": pooled}
                assert_identical(found, simulator.run(*sample))
        assert standin.events("create_mem")

    return check


def program_of(source, dtype, sample, target="rk3588", **options):
    if dtype == "int8":
        options |= {"dataset": [sample], "effort": "fast"}
    return decode(knapper.convert(source, target, **options)._session.data)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    source, options = write_tiny_model(folder / "m.onnx"), {"mean": (120, 110, 100), "std": 50}
    programs = {dtype: program_of(source, dtype, PLANAR_PIXELS, **options) for dtype in DTYPES}
    programs["rv1106"] = dataclasses.replace(programs["int8"], target="rv1106")
    return {name: write_compiled(each, folder / f"{name}.knap") for name, each in programs.items()}


def pixels_and_floats(shape):
    """Alternating, so that the input is bound anew each time."""
    generator = np.random.default_rng(0)
    pixels = generator.integers(0, 256, (4, *shape), np.uint8)
    return [(pixels[0],), (np.float32(pixels[1]) / 2,), (pixels[2],), (np.float16(pixels[3]),)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "channels", "plane"),
    [
        ((1, 3, 5, 7), 5, 16),
        ((1, 3, 4, 16), 32, 16),
        ((1, 1, 3, 17), 1, 8),
        ((2, 4, 3, 9), 17, 8),
        ((1, 3, 5, 1), 33, 16),
        ((2, 2, 3, 5), 3, 16),  # the NPU normalizes two channels too, but keeps them in planes
    ],
)
def test_pictures_of_any_size(everywhere, tmp_path, monkeypatch, dtype, shape, channels, plane):
    monkeypatch.setenv("STANDIN_PLANE", str(plane))
    g, samples = Graph(), pixels_and_floats(shape)
    y = g.Conv(g.input(*shape), g.random(channels, shape[1], 3, 3), pads=[1] * 4)
    source = g.returning([y, g.Flatten(g.GlobalAveragePool(y))]).save(tmp_path / "m.onnx")
    mean, std = (120, 110, 100, 90)[: shape[1]], (60, 50, 40, 30)[: shape[1]]
    program = program_of(source, dtype, samples[0], mean=mean, std=std)
    everywhere(write_compiled(program, tmp_path / "m.knap"), samples)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "order"),
    [((1, 6, 7, 3), [0, 3, 1, 2]), ((6, 7, 3), [2, 0, 1]), ((3, 6, 7), [0, 1, 2])],
)
def test_pictures_with_other_axes(everywhere, standin, tmp_path, dtype, shape, order):
    g, samples = Graph(), pixels_and_floats(shape)
    x = g.Reshape(g.Transpose(g.input(*shape), perm=order), [1, 3, 6, 7])
    source = g.returning(g.Conv(x, g.random(5, 3, 3, 3))).save(tmp_path / "m.onnx")
    program = program_of(source, dtype, samples[0], mean=(120, 110, 100), std=(60, 50, 40))
    everywhere(write_compiled(program, tmp_path / "m.knap"), samples)
    assert RKNN_UINT8 in standin.events("bound_type")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 19, 3, 5), (2, 5, 1, 1), (1, 7, 9), (3, 10), (11,)])
@pytest.mark.parametrize("options", [{}, {"mean": 100, "std": 30}], ids=["raw", "normalized"])
def test_other_inputs_stay_raw(everywhere, tmp_path, monkeypatch, dtype, shape, options):
    monkeypatch.setenv("STANDIN_HALVES", "1" if options else "0")
    g, samples = Graph(), pixels_and_floats(shape)
    source = g.returning(g.Mul(g.input(*shape), g.random(*shape))).save(tmp_path / "m.onnx")
    program = program_of(source, dtype, samples[0], **options)
    everywhere(write_compiled(program, tmp_path / "m.knap"), samples)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_split_between_npu_and_cpu(everywhere, standin, tmp_path, dtype):
    g = Graph()
    x, y = g.input(1, 4, 6, 5), g.input(1, 10)
    first = g.Relu(g.Conv(x, g.random(19, 4, 3, 3), pads=[1] * 4))
    part = g.Slice(first, [1], [8], [1], [2])
    joined = g.Concat(g.Add(part, x), first, axis=1)
    turned = g.Transpose(g.Conv(joined, g.random(2, 23, 1, 1)), perm=[0, 2, 1, 3])
    g.returning([g.Mul(g.Reshape(turned, [6, 10]), y), part])
    program = decode(g.convert(dtype).model._session.data)
    samples = [tuple(g.arrays), tuple(-array for array in g.arrays)]
    count = len(program.layers)
    splits = [[(i, i + 1) for i in range(count)]]
    splits += [[(i, i + 1) for i in range(start, count, 2)] for start in (0, 1)]
    splits += [[(0, i), (i + 1, count)] for i in range(1, count - 1)]
    for number, split in enumerate(splits):
        segments = [segment_of(program, *each) for each in split]
        everywhere(write_compiled(program, tmp_path / f"{number}.knap", segments), samples)
    gc.collect()
    assert standin.open_contexts() == standin.open_memories() == 0


@pytest.mark.parametrize(("dtype", "stored"), [("int8", RKNN_INT8), ("float16", RKNN_FLOAT16)])
def test_memory_is_made_and_bound_once(tiny, standin, dtype, stored):
    model = knapper.load(tiny[dtype], device=ZERO_COPY)
    for array in [PLANAR_PIXELS] * 3 + [np.float32(PLANAR_PIXELS)] * 3:
        model.run(array)
    assert (model.device, len(standin.events("create_mem"))) == (ZERO_COPY, 3)
    assert (standin.events("bound_type"), standin.events("type")) == ([RKNN_UINT8, stored], [])


def test_copying_is_the_default(tiny, standin):
    knapper.load(tiny["int8"], device="npu").run(PLANAR_PIXELS)
    assert standin.events("type") and not standin.events("create_mem")


def test_the_reduced_runtime_is_never_asked_to_copy(
    tiny, standin, standin_library, tmp_path, monkeypatch
):
    monkeypatch.setenv("KNAPPER_RKNNRT", shutil.copy(standin_library, f"{tmp_path}/librknnmrt.so"))
    list(knapper.load(tiny["rv1106"], device="npu").map([PLANAR_PIXELS] * 3))
    assert standin.events("create_mem") and not standin.events("type") + standin.events("dup")


@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("FAIL", "rknn_create_mem", "rknn_create_mem gave no memory"),
        ("FAIL", "rknn_set_io_mem", "rknn_set_io_mem returned -6"),
        ("SHRINK", "1", "native layout of 'input' doesn't hold its shape"),
    ],
)
def test_a_failure_is_named_and_leaks_nothing(tiny, standin, monkeypatch, setting, value, words):
    monkeypatch.setenv(f"STANDIN_{setting}", value)
    with pytest.raises(DeviceError, match=words):
        knapper.load(tiny["int8"], device=ZERO_COPY)
    assert standin.open_contexts() == standin.open_memories() == 0


def test_an_old_runtime_is_to_be_replaced(tiny, standin, monkeypatch):
    monkeypatch.setenv("STANDIN_FAIL", "rknn_init")
    with pytest.raises(DeviceError, match=r"replace /usr/lib/librknnrt\.so.*rknpu2/runtime"):
        knapper.load(tiny["int8"], device="npu")


def test_the_command_line_says_where_it_ran(cli, tiny, standin, photos):
    result = cli("run", tiny["int8"], photos / "0.png", "--device", ZERO_COPY, "--cores", "1")
    assert "on the NPU with zero copy" in result.stdout
    assert standin.events("ran_on") == [2] and standin.events("create_mem")


@pytest.mark.parametrize("sanitizers", SANITIZERS)
def test_a_callers_buffer(tiny, standin, tmp_path, monkeypatch, sanitizers):
    build = sanitized(sanitizers) if sanitizers else Build(library_path().parent, [])
    source = Path(__file__).with_name("bound_input.c")
    program = compiled(source, tmp_path, flags=build.flags("knapper"))
    full, reduced = (
        build_standin(tmp_path / name, *build.options, *options, folder=build.folder)
        for name, options in (("full.so", []), ("reduced.so", ["-DSTANDIN_REDUCED"]))
    )
    for library, model, device, stride in [
        (full, "int8", CPU, 7 * 3),
        (full, "int8", NPU, 7 * 3),
        (full, "int8", NPU_ZERO_COPY, 16 * 3),
        (full, "float16", NPU_ZERO_COPY, 8 * 3),
        (reduced, "rv1106", NPU, 16 * 3),
        (reduced, "int8", NPU, 16 * 3),  # three workers take turns with its one context
    ]:
        monkeypatch.setenv("KNAPPER_RKNNRT", str(library))
        standin.log.write_text("")
        command = [*build.launcher, program, tiny[model], str(device), str(stride)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", ""), command
        assert bool(standin.events("from_fd")) == (stride != 7 * 3)
        assert standin.open_contexts() == standin.open_memories() == 0
