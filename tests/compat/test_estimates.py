import json
import re

import pytest

from knapper.compat import RKNN


@pytest.fixture
def rknn(classifier_knap):
    loaded = RKNN()
    assert loaded.load_rknn(classifier_knap) == 0
    return loaded


def total_ms(text):
    return int(re.search(r"Total Time\(us\): (\d+)", text)[1]) / 1e3


def test_the_simulator_gives_profiles_figures(rknn, cli, classifier_knap, capfd):
    profile = json.loads(cli("profile", classifier_knap, "--json").stdout)
    assert rknn.init_runtime(perf_debug=True, eval_mem=True) == 0
    text, sizes = rknn.eval_perf(is_print=False), rknn.eval_memory(is_print=False)
    assert capfd.readouterr() == ("", "")
    assert total_ms(text) == pytest.approx(profile["latency_ms"], abs=1e-3)
    rows = [line.split() for line in text.splitlines() if line[:1].isdigit()]
    assert [(int(r[0]), r[-1]) for r in rows] == [(x["id"], x["name"]) for x in profile["layers"]]
    assert rows[0][1].startswith("Conv")
    assert sizes.pop("total_memory") == sum(sizes.values()) == profile["memory"]
    assert list(sizes) == ["weight_memory", "internal_memory", "other_memory"]


def test_layers_need_perf_debug_and_all_is_labelled(rknn, capfd):
    assert [rknn.eval_perf(), rknn.eval_memory(), rknn.init_runtime()] == [-1, -1, 0]
    assert "OpType" not in rknn.eval_perf(fix_freq=False)
    rknn.eval_memory()
    out, err = capfd.readouterr()
    assert out.count("Estimated for the rk3588") == 2
    assert "highest clock" in err
    rknn.release()
    assert rknn.eval_perf() == -1


def test_a_simulated_board_sets_the_chip_and_the_cores(rknn, monkeypatch):
    monkeypatch.setenv("KNAPPER_SIMULATE", "1")
    for chip, mask, cores in [("rk3566", 0, 1), ("rk3588", 2, 1), ("rk3576", 0xFFFF, 2)]:
        assert rknn.init_runtime(chip, core_mask=mask) == 0
        assert f"{chip} on {cores} core" in rknn.eval_perf()
    assert rknn.init_runtime("rk3588", core_mask="all") == -1
    assert rknn.eval_perf() == -1
