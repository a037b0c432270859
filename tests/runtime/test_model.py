import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import knapper
from tests.samples import picture


@pytest.fixture(scope="module")
def large_knap(classifier, photos, tmp_path_factory):
    """Enough work to be shared among threads."""
    path = tmp_path_factory.mktemp("large") / "m.knap"
    knapper.convert(classifier, dataset=photos, inputs=(1, 3, 256, 256), outputs="features").save(
        path
    )
    return path


def test_knapper_isa_picks_the_kernels(classifier_knap, monkeypatch):
    monkeypatch.setenv("KNAPPER_ISA", "scalar")
    assert knapper.load(classifier_knap)._engine.isa == "scalar"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")  # noqa: PTH112
@pytest.mark.parametrize("count", [1, 3])
def test_knapper_threads_sizes_the_pool(large_knap, monkeypatch, count):
    monkeypatch.setenv("KNAPPER_THREADS", str(count))
    before = set(os.listdir("/proc/self/task"))  # noqa: PTH208
    model = knapper.load(large_knap)
    model.run(np.zeros(model.inputs[0].shape))
    for _ in range(200):  # the first run's own thread takes a moment to end
        added = set(os.listdir("/proc/self/task")) - before  # noqa: PTH208
        if len(added) < count:
            break
        time.sleep(0.01)
    assert len(added) == count - 1


@pytest.mark.parametrize(
    ("name", "value"),
    [("KNAPPER_ISA", "mmx"), ("KNAPPER_THREADS", "0"), ("KNAPPER_THREADS", "two")],
)
def test_a_bad_setting_is_named(classifier_knap, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(knapper.KnapperError, match=f"{name} is '{value}'"):
        knapper.load(classifier_knap)


def test_type_and_memory_order_do_not_matter(large_knap):
    model, view = knapper.load(large_knap), picture(256, 256).transpose(2, 0, 1)[None]
    (expected,) = model.run(view.copy())
    types = ("float16", "float32", "float64", "int64", ">f4")
    for array in (view, np.asfortranarray(view), *map(view.astype, types)):
        np.testing.assert_array_equal(model.run(array)[0], expected)


def test_threads_share_a_model(large_knap):
    model = knapper.load(large_knap, threads=2)
    pictures = [picture(256, 256, seed) for seed in range(4)]
    expected = [model.run_image(each)[0] for each in pictures]
    with ThreadPoolExecutor(4) as pool:
        for index, (found,) in enumerate(pool.map(model.run_image, pictures * 5)):
            assert np.array_equal(found, expected[index % 4])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("busy", [False, True])
def test_a_forked_child_runs_the_model(large_knap, busy):
    model, array = knapper.load(large_knap, threads=2), picture(256, 256).transpose(2, 0, 1)[None]
    (expected,) = model.run(array)
    done = threading.Event()

    def keep_running():
        while busy and not done.is_set():
            model.run(array)

    def check():
        assert np.array_equal(model.run(array)[0], expected)

    thread = threading.Thread(target=keep_running)
    thread.start()
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    done.set()
    thread.join()
    child.join(20)
    child.kill()
    assert child.exitcode == 0
    check()


def test_a_failed_save_keeps_the_old_file(classifier_knap, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "m.knap").write_bytes(b"precious")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(knapper.KnapperError, match="No space left"):
        knapper.load(classifier_knap).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"precious"]
