import random
import subprocess
import sys

import pytest

from knapper.core.errors import OptionError, listed, suggestion
from knapper.core.translation import chosen_language, translate, translate_fields
from knapper.core.translation.template import Template


@pytest.mark.parametrize(
    ("english", "chinese"),
    [
        (
            "Error: Can't load m.knap: layer 'stem' is invalid: its shapes don't agree.",
            "错误：无法加载 m.knap：层 'stem' 无效：它的形状不一致。",
        ),
        (
            f"There is no rule 'fold'.{suggestion('fold', ['fold_a', 'folds'])}",
            "没有规则 'fold'。是否想用 'folds' 或 'fold_a'？",
        ),
        (
            f"The mask before {listed('abcde')} was clamped to fit the NPU's types.",
            "'a', 'b', 'c' 及另外 2 个之前的掩码已被限幅以适应 NPU 的类型。",
        ),
        ("The model has no output 'y'.\n  Check the path.", "模型没有输出 'y'。\n  请检查路径。"),
        ("number of axes: up to 4", "维数：最多 4"),
        ("On the CPU: 2 gather layers, 0.1 ms (8%).", "在 CPU 上：2 个 gather 层，0.1 ms（8%）。"),
        ("boxes: 99.0% the same, 85.5% smoothed", "检测框：99.0% 相同，平滑后 85.5%"),
        ("padding: up to 15", "填充：最多 15"),
        ("Fish swim. Check the path.", "Fish swim. 请检查路径。"),
    ],
)
def test_nested_messages_lists_and_sentences(english, chinese):
    assert translate(english, "zh") == chinese
    assert translate(english, "en") == english


@pytest.mark.parametrize(
    "name",
    ["output", "the model", "cats and dogs.jpg", "v1. Check the path. x", "a  b: 3 layers", "{0}"],
)
def test_the_users_text_is_kept(name):
    assert translate(f"The picture {name} is empty.", "zh") == f"图片 {name} 是空的。"
    assert translate(f"The input '{name}' is given twice.", "zh") == f"输入 '{name}' 指定了两次。"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "class 1.jpg",
        "core dumped",
        "This is an invalid model.",
        "could not convert string to float",
        "Dimension mismatch between 8 and 9",
        "Input channels C is not equal to kernel channels * group.",
        "rain, the model, and other things that we don't know",
    ],
)
def test_another_programs_text_is_kept(text):
    assert translate(text, "zh") == text
    assert translate(f"ONNX Runtime says: {text}.", "zh") == f"ONNX Runtime 报告：{text}。"


def test_the_work_grows_no_faster_than_the_text(monkeypatch):
    fits, tries = Template.fits, []
    monkeypatch.setattr(Template, "fits", lambda *given: tries.append(1) or fits(*given))
    words = ["and", "or", "is", "of", "a", "the", "to", "on", "1,", "x:", "(", ")", "'"]
    for count in (300, 3000):
        text = " ".join(random.Random(0).choices(words, k=count))
        assert translate(f"{text}. Check the path.", "zh").endswith("请检查路径。")
    assert len(tries) < 20_000


def test_only_the_named_fields_are_translated():
    result = {"rows": [{"name": "Layer", "warnings": ["Check the path."], "action": None}]}
    assert translate_fields(result, {"warnings", "action"}, "zh") == {
        "rows": [{"name": "Layer", "warnings": ["请检查路径。"], "action": None}]
    }


@pytest.mark.parametrize(
    ("value", "language"), [("", "en"), ("en_GB", "en"), ("zh_CN.UTF-8", "zh"), ("ZH-Hans", "zh")]
)
def test_a_locale_names_the_language(monkeypatch, value, language):
    monkeypatch.setenv("KNAPPER_LANG", value)
    assert chosen_language() == language


def test_an_unknown_language_is_refused():
    with pytest.raises(OptionError, match="'fr'"):
        translate("Layer", "fr")


def test_english_reads_no_catalogue():
    program = "import sys, knapper.cli; knapper.cli.output.say('Layer'); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert printed[0] == "Layer" and "polib" not in printed
