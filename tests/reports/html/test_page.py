"""The standalone report, and the views that it shares with the workbench, in real Chromium."""

import copy
import json
import re
import shutil

import pytest

from knapper.api import converting
from knapper.api.request import Request
from knapper.core.options import LayerRule, Settings
from knapper.reports import html
from tests.compiler.quantize.networks import random_network, samples
from tests.needs import lacks_tool
from tests.samples import classifier_model, save

HOSTILE = "</script><img src=x onerror=alert(1)>=1+1"
ENGLISH = re.compile(r"(?<![-\w])[A-Za-z]{2,} [a-z]{2,}\b")  # two words, but no flag and its value


def facts_of(source, **given):
    path = source.with_suffix(".html")
    converting.convert(Request(source, given=given), converting.Files(report=path))
    return json.loads(html.facts_in(path.read_bytes()))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Of a build with layers of both widths."""
    g = random_network(1, depth=4)
    source = g.save(tmp_path_factory.mktemp("mixed") / "m.onnx")
    settings = Settings(layers=[LayerRule("layer", g.nodes[-1].name, "float16")])
    return facts_of(source, dataset=samples(g, range(8)), effort="fast", settings=settings)


@pytest.fixture(scope="module")
def pictured(tmp_path_factory, photos):
    model = classifier_model()
    model.graph.node[0].name = HOSTILE
    return facts_of(save(model, tmp_path_factory.mktemp("pictured")), dataset=photos)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        lacks_tool("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=chromium))
        browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens facts as a report. The test fails on any console error or further request."""
    problems, context = [], browser.new_context(locale="en-US")

    def open_page(facts, width=1200):
        (path := tmp_path / "r.html").write_bytes(html.page_of(facts))
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda asked: asked.url.startswith("http") and problems.append(asked))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert problems == []


def ticked(page, dtype):
    return set(re.findall(rf'output: "(.*)", type: {dtype}', page.inner_text(".bar")))


def compared(page, ours, theirs):
    """Each row of the comparison, by its label."""
    rows = page.evaluate(
        """(sides) => [...el("div", compareView(...sides)).querySelectorAll("tr")]
             .map((row) => [...row.cells].map((cell) => cell.textContent))""",
        [{"label": "#2"} | ours, {"label": "#1"} | theirs],
    )
    return {label: cells for label, *cells in rows}


def test_names_stay_text_and_only_what_is_in_view_is_drawn(show, pictured):
    page = show(pictured)
    assert HOSTILE in page.inner_text("#Accuracy")
    assert page.locator("#Samples img").count() == page.locator("img").count() == 8

    port, layer = pictured["nodes"][:2]
    layers = [layer | {"name": f"n{n}", "sources": [n, n // 40 * 40]} for n in range(2000)]
    page = show(pictured | {"nodes": [port, *layers]})
    page.evaluate("""() => {
      const pen = CanvasRenderingContext2D.prototype, write = pen.fillText;
      window.written = [];
      pen.fillText = function (...all) { written.push(all[0]); write.apply(this, all); };
    }""")
    page.get_by_role("searchbox").fill("n1999")
    page.wait_for_function("() => written.includes('n1999')")
    assert page.inner_text(".details h3") == "n1999"
    assert page.evaluate("() => written.filter((text) => /^n\\d/.test(text)).length") < 100


def test_suggestions_the_curve_and_the_graph_share_their_ticks(show, mixed):
    page, advice = show(mixed), mixed["advice"]
    first, second = (set(each["tensors"]) for each in advice["suggestions"][:2])
    suggestions = page.locator("input[name=suggestion]")
    suggestions.nth(1).check()
    assert suggestions.first.is_checked()
    assert ticked(page, "float16") == (first | second) - {"<inputs and outputs>"}
    suggestions.nth(1).uncheck()
    assert page.locator("button.point[aria-pressed=true]:not(.own)").count() == 1

    page.get_by_role("searchbox").fill(tensor := min(ticked(page, "float16")))
    page.locator("input[name=layer]").uncheck()
    assert tensor not in ticked(page, "float16") and not suggestions.first.is_checked()

    page.locator("button.point").first.click()
    page.get_by_role("button", name="中文").click()
    assert not ticked(page, "float16")
    assert ticked(page, "int8") == set(advice["curve"][0]["narrow"]) != set()
    assert page.locator("input[name=narrow]:checked").count() == len(ticked(page, "int8"))
    page.locator("button.point.own").press("Enter")
    assert page.inner_text(".bar") == ""


def test_time_and_memory_state_their_answers(show, mixed):
    page, layers = show(mixed), [node for node in mixed["nodes"] if node["device"] != "port"]
    slowest, fullest = (max(layers, key=lambda e: e[key]) for key in ("time_us", "live_bytes"))
    assert f"The slowest layer is {slowest['name']}," in page.inner_text("#Time .answer")
    assert f"peak at {fullest['live_bytes'] / 1e3:.1f} kB" in page.inner_text("#Memory .answer")
    page.click("#Memory .answer button")
    assert page.inner_text(".details h3") == fullest["name"]


def test_the_graph_finds_fused_nodes_and_leaves_the_wheel_to_the_page(show, mixed):
    page = show(mixed)
    fused = [
        (each["name"], node["name"])
        for node in mixed["nodes"]
        for each in node.get("source_nodes", ())
        if each["name"] != node["name"]
    ]
    assert len(fused) > 3
    for name, layer in fused:
        page.get_by_role("searchbox").fill(name)
        assert page.inner_text(".details h3") == layer
    page.hover("canvas.graph")
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 200)
    page.wait_for_function("(before) => scrollY > before + 100", arg=before)


def test_compare_speaks_in_the_tasks_measure(show, mixed):
    page = show(mixed)
    agreement = {"task": "boxes", "sample_count": 8, "samples_key": 1}
    ours, theirs = ({"facts": mixed | {"agreement": agreement | {"percent": p}}} for p in (90, 60))
    agreeing = "Results that agree with float"
    assert compared(page, ours, theirs)[agreeing] == ["90.0%", "60.0%", "+30.0%"]
    ours["score"], theirs["score"] = ({"map": each, "pictures": 9} for each in (14.0, 28.3))
    rows = compared(page, ours, theirs)
    assert rows["mAP"] == ["14.0", "28.3", "−14.3"] and agreeing not in rows  # noqa: RUF001
    assert rows["File size"][2] == "the same"


def test_facts_of_the_first_workspaces_are_shown_whole(show, mixed):
    old = copy.deepcopy(mixed)
    for key in ("types", "agreement", "advice", "npu_time_share", "unsized_layers"):
        del old[key]
    del old["estimate"]["caveat"], old["estimate"]["model_kind"]
    for node in old["nodes"]:
        for key in ("returnable", "effect_db", "source_nodes"):
            node.pop(key, None)
    page = show(old)
    page.get_by_role("searchbox").fill(next(e["name"] for e in old["nodes"] if e.get("switchable")))
    page.check("input[name=layer]")
    text = page.inner_text("#page") + str(compared(page, {"facts": mixed}, {"facts": old}))
    assert "Convert the model again" in text and "1 layer will get 16 bits." in text
    assert "int8 + float16" in page.inner_text("h1") and not re.search("undefined|NaN|null", text)


@pytest.mark.parametrize("build", ["mixed", "pictured"])
def test_in_chinese_no_english_remains_and_a_narrow_window_holds_it(show, build, request):
    page = show(request.getfixturevalue(build), width=380)
    page.get_by_role("button", name="中文").click()
    page.get_by_role("searchbox").fill("conv")
    page.locator("button.point").last.press("Enter")
    lines = page.inner_text("main").replace(HOSTILE, "").splitlines()
    assert list(filter(ENGLISH.search, lines)) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_every_label_of_the_views_has_its_chinese():
    scripts = "".join(file.read_text(encoding="utf-8") for file in html.STATIC.glob("*.js"))
    used = set(re.findall(r'(?:\bt\(|\bcard\(|label: )"([^"]+)"', scripts))
    for headings in re.findall(r"[tT]able\(\[(.*?)\]", scripts):
        used.update(filter(None, re.findall(r'"([^"]*)"', headings)))
    assert len(used) > 100
    assert [text for text in used if not re.search(re.escape(f'"{text}":'), scripts)] == []
