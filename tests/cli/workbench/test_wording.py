"""In Chinese no English is left, and in either language no flag."""

import re
from pathlib import Path

import numpy as np
from onnx import helper

import knapper
from tests.cli.workbench.driver import HOSTILE
from tests.samples import model_of, save

# Three words in a row, two of them in lower case, or two words that end a sentence.
SENTENCE = re.compile(r"\b[A-Za-z]+,? [a-z]+ [a-z]+\b|\b[A-Za-z]+ [a-z]{2,}[.:。](?![a-z])")
FLAG = re.compile(r"(?<![\w-])--[a-z]")
TEXTS = """() => [document.body.innerText,
  ...[...document.querySelectorAll("[placeholder], [title], [aria-label], [alt]")]
    .flatMap((each) => [each.placeholder, each.title, each.ariaLabel, each.alt])].join("\\n")"""


def faults_on(page):
    page.locator(".waiting").first.wait_for(state="detached")
    lines = re.sub("`[^`]*`", "", page.evaluate(TEXTS).replace(HOSTILE, "")).splitlines()
    return {line for line in lines if SENTENCE.search(line) or FLAG.search(line)}


def test_no_view_has_an_english_sentence_in_chinese(user, build, classifier, photos, tmp_path):
    page, server = user.page, user.server
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["wide"], "strided", strides=[9, 9]),
        helper.make_node("Det", ["wide"], ["y"], "odd"),
    ]
    model = model_of(nodes, {"x": (1, 3, 36, 36)}, ["y"], {"w": np.ones((4, 3, 9, 9)) / 99})
    user.upload("model", save(model, tmp_path))
    for name in ("broken.jpg", "phone.heic"):
        (tmp_path / name).write_bytes(b"x")
    user.upload("photos", photos / "0.png", tmp_path / "broken.jpg", tmp_path / "phone.heic")
    for title in ("Pictures and", "Inputs, outputs", "Quantization"):
        user.unfold(title)
    user.verdict()
    user.sees("What you can do")
    assert len(faults_on(page)) > 20  # English is noticed

    page.context.set_offline(True)  # the language changes without the server
    user.button("中文").click()
    faults = faults_on(page)
    page.context.set_offline(False)
    for name, text in (("mean", "abc"), ("time_budget", "abc"), ("mean", "1" * 2001)):
        user.field(name).fill(text)
        user.verdict()
        faults |= faults_on(page)
    user.field("mean").fill("")
    user.field("time_budget").fill("")
    user.button("开始转换").click()
    odd = user.finished()
    assert odd["state"] == "done"
    user.open(server.stuck_build(classifier))
    page.locator(".stage").wait_for()
    faults |= faults_on(page)
    user.button("取消").click()
    user.sees("已取消。")
    faults |= faults_on(page)

    for each in (odd, build):
        user.open(each)
        for tab in page.get_by_role("tab").all():
            tab.click()
            faults |= faults_on(page)
    failed = server.ask("POST", "/api/builds", {"model": build["form"]["model"], "std": "x"})[1]
    user.open(server.build(failed))
    assert faults | faults_on(page) == set()


def test_every_text_of_the_page_has_its_chinese():
    package = Path(knapper.__file__).parent
    known = "".join(file.read_text() for file in package.glob("*/*/static/strings.js"))
    files = [f for f in (package / "cli/workbench/static").glob("*.js") if f.name != "strings.js"]
    code = re.sub(r"(?m)^ *//.*", "", "".join(file.read_text() for file in files))
    used = set(re.findall(r'"((?:\d\. |\{0\} )?[A-Z][a-z ][^"\n]*|\{0\} [a-z][^"\n]*)"', code))
    assert len(used) > 150
    missing = {text for text in used if not re.search(re.escape(f'"{text}":') + r'\s+"', known)}
    assert missing == {"Box", "Rotated", "Files", "Content-Type", "Softmax=cpu"}
