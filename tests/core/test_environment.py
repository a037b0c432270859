"""A misspelt variable, or a misspelt value, is never silently the default."""

import re

import pytest

import knapper
from knapper.compat import RKNN
from knapper.core.environment import misspelt_variables
from knapper.core.errors import OptionError
from tests.native.programs import ROOT


def test_a_misspelt_name_is_pointed_out(cli, classifier_knap, monkeypatch):
    monkeypatch.setenv("KNAPPER_THREAD", "1")
    monkeypatch.setenv("KNAPPER_OF_MY_OWN", "1")
    result = cli("inspect", classifier_knap)
    assert result.returncode == 0 and result.stderr.count("has no effect") == 1
    assert "Did you mean 'KNAPPER_THREADS'?" in " ".join(result.stderr.split())


def test_each_documented_name_is_known(monkeypatch):
    page = (ROOT / "docs/reference/command-line.md").read_text()
    names = set(re.findall(r"KNAPPER_\w+", page.partition("## Environment variables")[2]))
    for name in names:
        monkeypatch.setenv(name, "1")
    assert misspelt_variables() == []
    for name in names:
        monkeypatch.setenv(name + "X", "1")
    assert {each.split("'")[3] for each in misspelt_variables()} == names


def test_a_bad_thread_count_is_refused_before_the_work(classifier, monkeypatch):
    monkeypatch.setenv("KNAPPER_THREADS", "two")
    with pytest.raises(OptionError, match="KNAPPER_THREADS is 'two'"):
        knapper.check(classifier)


def test_a_switch_is_1_or_0(classifier_knap, monkeypatch, capsys):
    rknn = RKNN()
    assert rknn.load_rknn(classifier_knap) == 0
    monkeypatch.setenv("KNAPPER_SIMULATE", "yes")
    assert rknn.init_runtime(target="rk3588") == -1
    assert "KNAPPER_SIMULATE is 'yes'" in capsys.readouterr().err
