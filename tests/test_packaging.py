"""Knapper as others install it. Each test compiles the native library once."""

import email
import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import venv
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import knapper
from tests.native import programs
from tests.native.vision.twins import assert_same, giving
from tests.tasks import layouts

pytestmark = pytest.mark.slow

STRAY_LIBRARY = "src/knapper/lib/libstray.so"


def run(*command, cwd):
    environment = {
        name: value
        for name, value in os.environ.items()
        if name != "PYTHONPATH" and not name.startswith("GIT_")
    }
    # Unoptimized and in one piece, it compiles far sooner.
    environment["SKBUILD_CMAKE_BUILD_TYPE"] = "None"
    environment["CMAKE_ARGS"] = "-DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0"
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the working tree, with a leftover library that must not be shipped."""
    copy = tmp_path / "source"
    for name in ("native", "packaging", "src"):
        shutil.copytree(programs.ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(programs.ROOT / name, copy)
    (copy / STRAY_LIBRARY).parent.mkdir(exist_ok=True)
    (copy / STRAY_LIBRARY).write_text("stale")
    return copy


def install(requirement, folder):
    """Into a new environment that borrows this one's dependencies. Returns its site-packages."""
    prefix = folder / "venv"
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": prefix}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    pip = (prefix / "bin" / "python", "-m", "pip", "install", "--ignore-installed")
    run(*pip, "--no-deps", "--no-index", "--no-build-isolation", requirement, cwd=folder)
    return packages


def check_contents(packages):
    package = packages / "knapper"
    libraries = sorted(path.stem for path in (package / "lib").iterdir())
    assert libraries == ["cmake", "libknapper", "librknnrt", "pkgconfig"]
    assert (package / "py.typed").exists()
    (info,) = packages.glob("knapper-*.dist-info")
    metadata = email.message_from_bytes((info / "METADATA").read_bytes())
    assert metadata["License-Expression"] == "Apache-2.0"
    assert "Not affiliated with Rockchip" in metadata["Summary"]
    assert "Apache License" in (info / "licenses" / "LICENSE").read_text()


def check_running(packages, folder):
    python, command = (folder / "venv" / "bin" / name for name in ("python", "knapper"))
    where = "from knapper.runtime.library import library_path; print(library_path())"
    assert Path(run(python, "-c", where, cwd=folder).strip()).is_relative_to(packages)

    model = programs.write_tiny_model(folder / "tiny.onnx")
    np.save(folder / "x.npy", programs.PLANAR_PIXELS)
    run(command, "convert", model, "--dataset", "x.npy", cwd=folder)
    run(command, "run", "tiny.knap", "x.npy", "-o", "y.npz", cwd=folder)
    outputs = knapper.load(folder / "tiny.knap").run(programs.PLANAR_PIXELS)
    expected = b"".join(output.tobytes() for output in outputs)
    with np.load(folder / "y.npz") as found:
        assert found["features"].tobytes() + found["pooled"].tobytes() == expected

    package = packages / "knapper"
    example = programs.compile_c(programs.EXAMPLE, package / "include", package / "lib", folder)
    assert programs.run_example(example, folder / "tiny.knap", folder) == expected
    assert run(command, "c-flags", "--prefix", cwd=folder).strip() == str(package.resolve())
    assert (package / "backends/rknn/codegen/project/src/main.cc").exists()
    assert (package / "cli/workbench/static/index.html").exists()
    assert (package / "core/translation/zh_CN.po").exists()


def test_a_wheel_built_from_the_sdist_runs_outside_the_checkout(source, tmp_path):
    dist = tmp_path / "dist"
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, cwd=source)
    shutil.rmtree(source)
    (sdist,), (wheel,) = dist.glob("*.tar.gz"), dist.glob("*-py3-none-*.whl")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if "/src/knapper/lib" in name]
    packages = install(wheel, tmp_path)
    check_contents(packages)
    check_running(packages, tmp_path)


def test_an_install_from_a_git_url_runs_outside_the_checkout(source, tmp_path):
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com")
    run(*git, "init", cwd=source)
    run(*git, "add", ".", cwd=source)
    run(*git, "commit", "--no-gpg-sign", "--message", "Test", cwd=source)
    packages = install(f"git+{source.as_uri()}", tmp_path)
    shutil.rmtree(source)
    check_contents(packages)
    check_running(packages, tmp_path)


RUNTIME_PROGRAM = """
import dataclasses, json, knapper, numpy as np
model, frames = knapper.load("m.knap"), np.load("frames.npy")
found = [model.predict(frames[0]), *model.predict_many(frames)]
assert isinstance(model, knapper.Model) and len(model.run_image(frames[0])) == len(model.outputs)
assert not hasattr(knapper, "convert")
try:
    model.predict("photo.jpg")
except knapper.KnapperError as error:
    print(json.dumps([str(error), [list(map(dataclasses.asdict, each)) for each in found]]))
"""


def test_the_runtime_wheel_predicts_with_numpy_alone(source, tmp_path):
    dist, project = tmp_path / "dist", source / "packaging/runtime"
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", dist, cwd=project)
    shutil.rmtree(source)
    packages = install(*dist.glob("knapper_runtime-*-py3-none-*.whl"), tmp_path)
    (packages / "dependencies.pth").unlink()
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    (info,) = packages.glob("knapper_runtime-*.dist-info")
    metadata = email.message_from_bytes((info / "METADATA").read_bytes())
    assert metadata["Version"] == version("knapper")
    assert [each for each in metadata.get_all("Requires-Dist") if ";" not in each] == [
        "numpy>=1.21"
    ]
    assert "Apache License" in (info / "licenses" / "LICENSE").read_text()

    model = giving(layouts.FORMS["yolov8-pose cut"], "yolov8-pose", tmp_path, "int8")
    np.save(tmp_path / "frames.npy", frames := np.zeros((3, 120, 160, 3), np.uint8))
    printed = run(tmp_path / "venv/bin/python", "-c", RUNTIME_PROGRAM, cwd=tmp_path)
    error, found = json.loads(printed)
    assert "takes Pillow" in error and len(found) == 4 and all(found)
    for each in found:
        assert_same([knapper.Prediction(**fields) for fields in each], model.predict(frames[0]))
