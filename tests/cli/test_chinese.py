"""The command line under KNAPPER_LANG=zh, on what real commands print."""

import json
import re

import pytest
from rich.cells import cell_len
from typer.main import get_command

import knapper
from knapper.cli import app
from knapper.compat import RKNN

# Two plain words in a row, outside quotes, code and paths.
ENGLISH = re.compile(r"(?<![\w./=-])[A-Za-z][a-z']* [a-z]+(?![\w./=(-])")


@pytest.fixture
def chinese(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("KNAPPER_LANG", "zh")
    monkeypatch.chdir(tmp_path)
    return cli


def assert_chinese(result):
    text = re.sub(
        r"`[^`]*`|<int range>|knapper [a-z-]+( install| status)?", "", result.stdout + result.stderr
    )
    assert re.search("[\u4e00-\u9fff]", text)
    assert [line for line in text.splitlines() if ENGLISH.search(line)] == []


def test_reports(chinese, classifier, classifier_knap, photos):
    for command in (
        ("convert", classifier, "--dataset", photos, "--curve", "--recipe", "classify"),
        ("check", classifier, "--op-target", "stem=cpu"),
        ("inspect", classifier_knap),
        ("profile", classifier_knap, "--measure"),
        ("analyze", classifier, "--dataset", photos, "--effort", "fast"),
        ("run", classifier_knap, photos / "0.png"),
        ("eval", "model.knap", photos, "--float", classifier),
        ("bench", classifier_knap, "--runs", 1),
        ("segment", classifier_knap, "-o", "cut.knap", "--after", "stem"),
        ("export", classifier_knap, "--format", "onnx"),
        ("vendor", "status"),
    ):
        result = chinese(*command)
        assert result.returncode == 0, result.stderr
        assert_chinese(result)


def test_errors(chinese, classifier, classifier_knap, tmp_path):
    (tmp_path / "half.knap").write_bytes(classifier_knap.read_bytes()[:999])
    for status, *command in (
        (1, "inspect", "half.knap"),
        (1, "convert", "absent.onnx"),
        (1, "convert", classifier, "-t", "rk3589"),
        (1, "convert", classifier, "--mean", "1,2"),
        (1, "convert", classifier, "--recipe", "yolox"),
        (2, "convert"),
        (2, "convert", classifier, "--datset", "x"),
        (2, "conver"),
    ):
        result = chinese(*command)
        assert result.returncode == status
        assert_chinese(result)


@pytest.mark.parametrize("command", ["", *get_command(app).commands])
def test_help_is_whole(chinese, command):
    result = chinese(*command.split(), "--help")
    assert_chinese(result)
    assert not re.search("[\u4e00-\u9fff] ?…", result.stdout)


def test_columns_line_up(chinese, classifier_knap):
    headings, *rows = chinese("inspect", classifier_knap).stdout.partition("\n\n")[0].splitlines()
    assert {cell_len(row[: row.index("npu")]) for row in rows} == {
        cell_len(headings[: headings.index("设备")])
    }


def test_json_files_and_exceptions_stay_english(chinese, classifier, tmp_path, monkeypatch):
    def results():
        printed = chinese("check", classifier, "--op-target", "stem=cpu", "--json").stdout
        chinese("convert", classifier, "--save-settings", "s.yaml")
        return json.loads(printed), [path.read_bytes() for path in sorted(tmp_path.iterdir())]

    with pytest.raises(knapper.KnapperError, match="does not exist"):
        knapper.load("absent.knap")
    found = results()
    monkeypatch.delenv("KNAPPER_LANG")
    assert found[0]["findings"] and found == results()


def test_a_scripts_log_is_shown_in_chinese_and_saved_in_english(chinese, tmp_path, capfd):
    assert RKNN(verbose_file="log.txt").build() == -1
    assert "加载模型" in capfd.readouterr().err
    assert (tmp_path / "log.txt").read_text("utf-8").isascii()


def test_an_unknown_language_is_refused(cli, monkeypatch):
    monkeypatch.setenv("KNAPPER_LANG", "fr")
    result = cli("--help")
    assert (result.returncode, result.stderr) == (
        1,
        "Error: KNAPPER_LANG is 'fr'. Give en or zh.\n",
    )
