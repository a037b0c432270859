"""C and C++ programs, built as users build them, and again under the sanitizers."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

import knapper
from knapper.compat import RKNN
from knapper.runtime.library import library_path
from tests.native import programs
from tests.native.builds import SANITIZERS, sanitized
from tests.native.rknn_api import contract
from tests.native.rknn_api.binding import MODEL_INVALID, compiled

HERE = Path(__file__).parent
PREFIX = library_path().resolve().parents[1]


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr[-4000:]
    return result.stdout


@pytest.mark.parametrize("suffix", [".c", ".cpp"])
def test_the_headers_keep_the_contract(tmp_path, suffix):
    lines = ["#include <assert.h>", "#include <stddef.h>"]
    lines += ['#include "rknn_custom_op.h"', '#include "rknn_matmul_api.h"']
    lines += [f'static_assert({fact}, "");' for fact in contract.facts()]
    lines += ["int main(void) { return get_format_string(RKNN_TENSOR_FORMAT_MAX)[5] != 'W'; }\n"]
    (source := tmp_path / f"contract{suffix}").write_text("\n".join(lines))
    assert output_of(compiled(source, tmp_path)) == ""


def test_float16_converts_as_numpy_does(tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    exact = np.float32(halves[:0x7C00])
    ties = np.append((exact[:-1] + exact[1:]) / 2, np.float32(65520))
    beside = [np.nextafter(ties, np.float32(side)) for side in (0, np.inf)]
    floats = np.concatenate([exact, ties, *beside, np.float32([1e-40, 1e30, np.inf, np.nan])])
    floats = np.concatenate([floats, -floats])
    program = compiled(HERE / "halves.cpp", tmp_path)
    written = subprocess.check_output(program, input=floats.tobytes())
    with np.errstate(over="ignore"):
        assert written[: 2 * floats.size] == np.float16(floats).tobytes()
    np.testing.assert_array_equal(np.frombuffer(written[2 * floats.size :], np.float32), halves)


@pytest.mark.slow
def test_an_install_does_not_shadow_rockchips_library(tiny, tmp_path):
    build, prefix = sanitized("address,undefined"), tmp_path / "prefix"
    output_of("cmake", "--install", build.folder, "--prefix", prefix)
    assert [path.name for path in prefix.glob("lib/*.so*")] == ["libknapper.so"]
    assert [path.name for path in prefix.glob("include/*.h")] == ["knapper.h"]
    assert (prefix / "include/knapper-imitation/Float16.h").exists()
    flags = output_of("pkg-config", "--cflags", "--libs", prefix / "lib/pkgconfig/rknnrt.pc")
    program = compiled(HERE / "misuse.c", tmp_path, *build.options, flags=flags.split())
    assert output_of(*build.launcher, program, tiny()) == ""


class Gain:
    op_type = "cstGain"

    def shape_infer(self, node, in_shapes, in_dtypes):
        return in_shapes, in_dtypes

    def compute(self, node, inputs):
        return [inputs[0] * 2.5]


def custom_model(folder):
    text = """<ir_version: 8, opset_import: ["": 17]> m (float[1,4] x) => (float[1,4] y) {
        r = Relu(x)
        y = cstGain <gain = 2.5, shifts = [1, -300], mode = "fast"> (r)
    }"""
    onnx.save(onnx.parser.parse_model(text), folder / "custom.onnx")
    knapper.register_op(Gain)
    knapper.convert(folder / "custom.onnx").save(folder / "custom.knap")
    return folder / "custom.knap"


@pytest.mark.parametrize("sanitizers", SANITIZERS)
def test_misuse_threads_cycles_and_operators(tiny, tmp_path, sanitizers):
    build = sanitized(sanitizers) if sanitizers else None

    def run(name, *arguments):
        program = compiled(HERE / name, tmp_path, "-pthread", flags=build and build.flags("rknnrt"))
        assert output_of(*(build.launcher if build else ()), program, *arguments) == ""

    run("endurance.cpp", tiny(), "1000" if sanitizers == "thread" else "10000")
    run("endurance.cpp", tiny(inputs=(1, 3, 100, 80), dataset=None, effort=None), "22")  # threaded
    if sanitizers != "thread":
        run("misuse.c", tiny())
        run("operators.cpp", custom_model(tmp_path))


def test_without_onnx_runtime_init_says_so(tmp_path):
    text = (
        '<ir_version: 8, opset_import: ["": 17]> m (float[4] x) => (int64[1,N] y) {y = NonZero(x)}'
    )
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    knapper.convert(tmp_path / "m.onnx").save(tmp_path / "m.knap")
    (source := tmp_path / "load.c").write_text(
        '#include "rknn_api.h"\n'
        'int main(void) { rknn_context c; return -rknn_init(&c, "m.knap", 0, 0, 0); }\n'
    )
    flags = output_of(
        "pkg-config", "--cflags", "--libs", PREFIX / "lib/pkgconfig/rknnrt.pc"
    ).split()
    result = subprocess.run(
        [compiled(source, tmp_path, flags=flags)],
        cwd=tmp_path,
        env=os.environ | {"KNAPPER_ONNXRUNTIME": "absent.so"},
        capture_output=True,
        text=True,
    )
    assert result.returncode not in (0, -MODEL_INVALID)
    assert "needs ONNX Runtime's C library" in result.stderr


def test_cmake_finds_the_library(tiny, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(user C)
        find_package(knapper REQUIRED)
        add_executable(misuse {HERE / "misuse.c"})
        target_link_libraries(misuse knapper::rknnrt)""")
    output_of("cmake", "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={PREFIX}", cwd=tmp_path)
    output_of("cmake", "--build", "build", cwd=tmp_path)
    assert output_of(tmp_path / "build/misuse", tiny()) == ""


def test_codegens_project_builds_and_runs(tiny, tmp_path):
    rknn, project = RKNN(), tmp_path / "app"
    cv2.imwrite(str(tmp_path / "x.png"), programs.PIXELS[..., ::-1])
    rknn.config(std_values=[[255] * 3], target_platform="rk3588")
    assert rknn.load_onnx(tiny.source) == rknn.build(False) == 0
    assert rknn.codegen(project) == -1
    assert rknn.export_rknn(tmp_path / "m.rknn") == rknn.codegen(project) == 0
    assert rknn.codegen(project, [tmp_path / "x.png"]) == -1
    assert rknn.codegen(project, [tmp_path / "x.png"], overwrite=True) == rknn.init_runtime() == 0
    output_of(project / "build_linux.sh")
    assert output_of(project / "run.sh").startswith("features (FP16): [")
    for index, wanted in enumerate(rknn.inference([programs.PIXELS])):
        assert (project / f"data/outputs/{index}.bin").read_bytes() == wanted.tobytes()


@pytest.mark.parametrize(("io", "stored"), [("int8", "INT8"), ("float16", "FP16")])
def test_yolox_finds_the_same_from_python_and_cpp(shared, cli, tmp_path, io, stored):
    examples, model = programs.ROOT / "examples/yolox", tmp_path / "m.knap"
    photos = sorted((shared / "images/coco/calibration").glob("*.jpg"))[:4]
    (tmp_path / "photos.txt").write_text("\n".join(map(str, photos)))
    (source,) = (shared / "models/onnx/yolox_nano").glob("*.onnx")
    options = "--bgr", "--dataset", tmp_path / "photos.txt", "--io", io, "--effort", "fast"
    summary = cli("convert", source, *options, "-o", model).stdout
    assert f"Output output 1x3549x85 {io}" in " ".join(summary.split())
    photo = cv2.imread(str(photos[1]))
    scale = 416 / max(photo.shape)  # so that the two need not resize, and get the same pixels
    cv2.imwrite(str(ppm := tmp_path / "photo.ppm"), cv2.resize(photo, None, fx=scale, fy=scale))

    python = output_of(
        sys.executable, "-m", "knapper", "script", examples / "detect.py", model, ppm
    )
    program = compiled(examples / "detect.cpp", tmp_path)
    cpp = subprocess.run([program, model, ppm], capture_output=True, text=True, check=True)
    assert f"The output is {stored}" in cpp.stderr
    assert python
    rows = [
        sorted(np.loadtxt(text.splitlines(), ndmin=2).tolist()) for text in (python, cpp.stdout)
    ]
    np.testing.assert_allclose(*rows, atol=0.11)
