"""A write that fails says why, and leaves the old output whole."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import pytest

import knapper
from knapper.core.errors import OutputError
from knapper.core.files import write_together
from knapper.tasks.data.video import CODECS, video_writer
from tests.backends.rknn.stand_in import export  # noqa: F401
from tests.samples import picture

FRAMES = [picture(48, 64, seed) for seed in range(12)]


@contextmanager
def room_for(size):
    """For each file, as on a disk that fills up."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def record(path, frames=FRAMES):
    with video_writer(path, 25) as write:
        for frame in frames:
            write(frame)


def frame_count(path):
    capture = cv2.VideoCapture(str(path))
    return sum(1 for _ in iter(lambda: capture.read()[0], False))


def command(*arguments, **keywords):
    line = [sys.executable, "-m", "knapper", *map(str, arguments)]
    return subprocess.run(line, stderr=subprocess.PIPE, text=True, timeout=60, **keywords)


@pytest.fixture(scope="module")
def with_recipe(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "m.knap"
    knapper.convert(classifier, recipe="classify").save(path)
    return path


@pytest.mark.parametrize("suffix", CODECS)
def test_a_video_that_is_cut_short_anywhere_is_an_error(tmp_path, suffix):
    record(path := tmp_path / f"o{suffix}")
    assert frame_count(path) == len(FRAMES)
    size, before = path.stat().st_size, contents(tmp_path)
    for limit in (0, size // 4, size // 2, size - 300, size - 1):
        with pytest.raises(OutputError, match="File too large"), room_for(limit):
            record(path)
        assert contents(tmp_path) == before


def test_a_video_on_a_full_device_is_an_error(tmp_path):
    (path := tmp_path / "o.avi").symlink_to("/dev/full")
    with pytest.raises(OutputError, match="No space left"):
        record(path)


def test_a_failed_deployment_leaves_the_last_one(cli, classifier, with_recipe, tmp_path):
    with room_for(10_000):
        result = cli("deploy", with_recipe, "-o", tmp_path / "app")
    assert "File too large" in result.stderr and not contents(tmp_path)
    assert cli("deploy", with_recipe, "-o", tmp_path / "app").returncode == 0
    knapper.convert(classifier, "rk3566", recipe="classify").save(other := tmp_path / "n.knap")
    before = contents(tmp_path)
    with room_for((tmp_path / "app/.knapper-deploy.json").stat().st_size - 1):
        result = cli("deploy", other, "-o", tmp_path / "app")
    assert "File too large" in result.stderr and contents(tmp_path) == before


def test_an_export_replaces_all_its_files_or_none(cli, export, tmp_path):  # noqa: F811
    assert export("none").returncode == 0
    Path("m.rknn.knap").write_bytes(b"old")
    Path("m.rknn").unlink()
    Path("m.rknn").symlink_to("/dev/full")
    result = cli("export", "m.knap", "-o", "m.rknn")
    assert "m.rknn: No space left" in result.stderr and Path("m.rknn.knap").read_bytes() == b"old"
    with room_for(1000):
        result = cli("export", "m.knap", "-o", "n.rknn")
    assert "Can't write temporary files" in result.stderr and not list(tmp_path.glob("*n.rknn*"))


def test_ctrl_c_waits_until_files_that_match_are_all_in_place(tmp_path, monkeypatch):
    def interrupted(draft, path):
        os.replace(draft, path)  # noqa: PTH105
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "replace", interrupted)
    files = {tmp_path / "a": b"1", tmp_path / "b": b"2"}
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            write_together(files)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert contents(tmp_path) == files


@pytest.mark.parametrize("arguments", [["inspect"], ["inspect", "--json"], ["--version"]])
def test_a_full_standard_output_is_named(classifier_knap, arguments):
    with Path("/dev/full").open("w") as full:
        result = command(*arguments, classifier_knap, stdout=full)
    assert result.returncode == 1
    assert result.stderr == "Error: Can't write to standard output: No space left on device.\n"


def test_a_reader_that_leaves_does_not_cost_the_video(with_recipe, tmp_path):
    record(video := tmp_path / "v.avi", FRAMES * 10)
    reading, writing = os.pipe()
    os.close(reading)
    saving = command("run", with_recipe, video, "-o", tmp_path / "o.avi", stdout=writing)
    printing = command("run", with_recipe, video, stdout=writing)
    os.close(writing)
    assert (saving.returncode, saving.stderr, frame_count(tmp_path / "o.avi")) == (0, "", 120)
    assert (printing.returncode, printing.stderr) == (1, "")
