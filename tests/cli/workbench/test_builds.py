"""A finished build's tabs."""

import base64
import shutil
import zipfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from onnx import helper

import knapper
from knapper.cli.workbench.server import make_app
from knapper.cli.workbench.workspace import Workspace
from tests.cli.workbench.driver import HOSTILE, Driver
from tests.samples import model_of, save

RELEASED = Path(__file__).parents[2] / "released/format_1/reported_workspace"


def is_in_view(page, selector):
    box, window = page.locator(selector).bounding_box(), page.viewport_size
    return box["y"] >= 0 and box["y"] + box["height"] <= window["height"]


def find_in_graph(user, name):
    user.tab("Graph")
    user.page.get_by_role("searchbox").fill(name)
    return user.field("layer")


def types_in(server, build):
    model = knapper.load(server.workspace / f"builds/{build['id']}/files/model.knap")
    return {layer.name: layer.dtype for layer in model.inspect().layers}


def test_ticks_last_and_rebuild_both_ways_through_an_outage(user, build, classifier):
    page = user.page
    user.open(build, "accuracy")
    page.locator("button.point").last.click()
    assert is_in_view(page, ".rebuild")
    assert find_in_graph(user, "onerror").is_checked()
    assert page.inner_text(".details h3") == HOSTILE
    user.button("Clear").click()
    assert not user.field("layer").is_checked()
    user.field("layer").check()

    user.button("New build").click()
    user.button("中文").click()
    user.open(build, "time")
    page.reload()
    user.button("English").click()
    user.sees("1 layer will get 16 bits.")
    ahead = user.server.stuck_build(classifier)
    user.button("Rebuild").dblclick()
    user.sees("Waiting to start")
    page.context.set_offline(True)
    user.sees("doesn't answer", "body")
    user.server.cancel(ahead)
    page.context.set_offline(False)
    wider = user.finished()
    assert not page.locator(".outage").count()
    assert wider["id"] == ahead["id"] + 1
    assert user.field("compared").input_value() == str(build["id"])
    user.sees(HOSTILE)
    assert types_in(user.server, wider)[HOSTILE] == "float16"

    user.tab("Accuracy")
    user.field("narrow").first.check()
    assert find_in_graph(user, "onerror").is_checked()
    user.button("Rebuild").click()
    user.sees(f"rebuilt from #{wider['id']}")
    assert types_in(user.server, user.finished()) == types_in(user.server, build)


def test_an_export_runs_once_and_keeps_its_verdict(vendor_python, user, build, tmp_path):
    route, card = f"/api/builds/{build['id']}/export/rknn", ".offer[data-key=rknn]"
    user.server.ask("POST", route, {"time_limit": 0.001})
    user.open(build, "download")
    user.page.locator(f"{card} .error").first.wait_for()
    user.tab("Time")
    user.tab("Download")
    assert "“Time limit”" in user.page.inner_text(card)

    user.page.locator(card).get_by_role("button", name="Make it").click()
    task = user.server.build(build["id"], lambda b: b["tasks"]["rknn"]["state"] == "running")
    user.server.ask("POST", route, {})
    user.page.reload()
    user.sees("Verified.", card)
    assert (
        user.server.build(build["id"])["tasks"]["rknn"]["started"]
        == task["tasks"]["rknn"]["started"]
    )
    file = user.download(user.page.locator(f"{card} a").first, tmp_path)
    assert file.name == f"model-rk3588-int8-b{build['id']}.rknn"
    assert file.read_bytes().startswith(b"RKNN")


def test_a_score_is_that_of_the_api(user, build, photos, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("".join(f"{n}.png,{n}\n" for n in range(4)))
    user.open(build, "score")
    user.upload("tests", *photos.iterdir())
    user.upload("labels", labels)
    user.button("Score this build").click()
    user.sees("Simulated on 4 photo")
    model = knapper.load(user.server.workspace / f"builds/{build['id']}/files/model.knap")
    row = user.page.locator(".measures tr", has_text="Top-1").inner_text().split()
    assert row[-1] == f"{model.evaluate(photos, labels).top1:.1f}"
    assert user.page.locator(".case img").count() == 8


def test_a_model_that_makes_a_picture_shows_that(user, tmp_path):
    model = model_of(
        [helper.make_node("Sub", ["one", "x"], ["y"])],
        {"x": (1, 3, 16, 16)},
        ["y"],
        {"one": np.array(1.0)},
    )
    number = user.server.upload("models", save(model, tmp_path))
    user.open(user.server.built(model=number, recipe="picture"), "photo")
    cv2.imwrite(str(black := tmp_path / "black.png"), np.zeros((16, 16, 3), np.uint8))
    user.field("photo").set_input_files(black)
    drawn = user.page.locator(".case img").last.get_attribute("src").partition(",")[2]
    assert cv2.imdecode(np.frombuffer(base64.b64decode(drawn), np.uint8), 1).min() > 250


@pytest.fixture
def released(serve, page, classifier, photos, tmp_path):
    """A workspace that the workbench of commit d7fb6a4 saved, with copies of its one build.

    Its report is cut down to the facts, and its settings' paths are changed to /elsewhere.
    """
    workspace = shutil.copytree(RELEASED, tmp_path / "workspace")
    shutil.copy(classifier, workspace / "models/1/files")
    shutil.copytree(photos, workspace / "photos/1/files")
    for number in range(2, 25):
        shutil.copytree(workspace / "builds/1", workspace / f"builds/{number}")
    return Driver(page, serve())


def test_a_released_workspace_opens_whole(released, photos, tmp_path):
    user, page = released, released.page
    user.open({"id": 1})
    assert is_in_view(page, ".entry.current") and is_in_view(page, ".tabs")
    page.set_viewport_size({"width": 390, "height": 700})
    assert is_in_view(page, ".tabs")
    for tab in ("Overview", "Accuracy", "Time", "Memory", "Rewrites", "Compare"):
        user.tab(tab)
        page.locator(".kept .card").first.wait_for()
        assert page.evaluate("() => document.documentElement.scrollWidth") == 390, tab

    find_in_graph(user, "head").check()
    user.button("Rebuild").click()
    user.sees("rebuilt from #1")
    assert types_in(user.server, user.finished())["head"] == "float16"
    user.tab("Try a photo")
    user.field("photo").set_input_files(photos / "0.png")
    user.sees("eel", ".case")
    user.button("Change the settings").click()
    assert "ticked for #25 are not kept" in user.verdict()

    user.open({"id": 1}, "download")
    knap = user.download(page.locator(".offer[data-key=knap] a"), tmp_path)
    assert knap.name == "model-rk3588-int8-b1.knap"
    assert knap.read_bytes() == (RELEASED / "builds/1/files/model.knap").read_bytes()
    exported = onnxruntime.InferenceSession(user.make("onnx", tmp_path))
    assert exported.get_outputs()[0].name == "scores"
    names = zipfile.ZipFile(user.make("zip", tmp_path)).namelist()
    assert {f"{knap.stem}/CMakeLists.txt", f"{knap.stem}/model.knap"} <= set(names)


def test_released_class_names_that_no_build_used_are_kept(classifier, tmp_path):
    root = shutil.copytree(
        RELEASED, tmp_path / "workspace", ignore=shutil.ignore_patterns("builds")
    )
    shutil.copy(classifier, root / "models/1/files")
    for _ in range(2):
        make_app(workspace := Workspace(root), "token", 1)
    (item,) = workspace.listed("classes")
    assert workspace.files("classes", item["id"])[0].read_text().split()[-1] == "eel"
