"""Cross-compiled. Emulation shows that the bits are right, and nothing about speed."""

import os
import shutil
import subprocess

import numpy as np
import pytest

import knapper
from benchmarks.models import MODELS
from tests.native import zoo
from tests.native.builds import built
from tests.native.programs import EXAMPLE, ROOT
from tests.needs import lacks_tool

pytestmark = pytest.mark.slow


def tool(name):
    if not shutil.which(name):
        lacks_tool(f"needs {name}")
    return name


def cross_built(system, processor, compiler, *options):
    settings = f"-DCMAKE_SYSTEM_NAME={system}", f"-DCMAKE_SYSTEM_PROCESSOR={processor}"
    return built(
        f"{system}-{processor}",
        ["-Werror", *options],
        *settings,
        f"-DCMAKE_CXX_COMPILER={tool(compiler)}",
    )


def test_whole_models_give_the_same_bits_on_arm(shared, tmp_path):
    folder = cross_built("Linux", "aarch64", "aarch64-linux-gnu-g++", "-O2")
    linking = f"-L{folder}", f"-Wl,-rpath,{folder}", "-lknapper"
    program = tmp_path / "run_model"
    subprocess.run(
        ["aarch64-linux-gnu-gcc", f"-I{ROOT}/native/include", EXAMPLE, "-o", program, *linking],
        check=True,
    )

    def emulated(cpu, isa):
        files = [tmp_path / name for name in ("m.knap", "pixels", "outputs")]
        command = [
            tool("qemu-aarch64"),
            "-L",
            "/usr/aarch64-linux-gnu",
            "-cpu",
            cpu,
            program,
            *files,
        ]
        result = subprocess.run(
            command, env=os.environ | {"KNAPPER_ISA": isa}, capture_output=True, text=True
        )
        return result.stderr or np.fromfile(files[2], np.float32)

    models = zoo.layer_kinds() | zoo.networks()
    for name in ("resnet18", "mobilenet_v2", "yolox_nano"):
        real = MODELS[name]
        smaller = {"inputs": (1, 3, 64, 64)} if name == "resnet18" else {}
        models[name] = real.convert(
            dataset=real.calibration[:1], effort="fast", **smaller
        )._session.data
    for name, data in models.items():
        (tmp_path / "m.knap").write_bytes(data)
        if len((model := knapper.load(tmp_path / "m.knap")).inputs) > 1:
            continue
        interleaved, array = zoo.pixels_for(data)
        interleaved.tofile(tmp_path / "pixels")
        expected = np.concatenate([each.ravel() for each in model.run(array)])
        for core in (("cortex-a76", "dotprod"), ("cortex-a53", "neon")):
            if name in ("float16", "mixed", "int4"):
                np.testing.assert_allclose(emulated(*core), expected, rtol=0.03, atol=0.03)
            else:
                assert np.array_equal(emulated(*core), expected), (name, core)
    assert "has only: scalar, neon" in emulated("cortex-a53", "dotprod")


def test_the_libraries_build_for_windows():
    folder = cross_built("Windows", "AMD64", "x86_64-w64-mingw32-g++-posix", "-Wa,-mbig-obj")
    for library, function in (("libknapper", "knapper_run"), ("librknnrt", "rknn_init")):
        command = ["x86_64-w64-mingw32-objdump", "-p", folder / f"{library}.dll"]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert f"] {function}\n" in listing
        assert "DLL Name: lib" not in listing  # only Windows's own
