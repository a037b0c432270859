"""The form builds what it shows, and shows what it would build."""

import re
import shutil

import numpy as np
import onnx
from onnx import helper

import knapper
from tests.samples import classifier_model, difference_model, model_of, save


def knap_of(server, build):
    return knapper.load(server.workspace / f"builds/{build['id']}/files/model.knap")


def test_typing_outlasts_the_check_and_goes_with_its_model(user, classifier, tmp_path):
    held = []
    user.page.route("**/api/check*", lambda route: held.append(route), times=1)
    with user.page.expect_request("**/api/check*"):
        user.upload("model", classifier)
    user.unfold("Pictures and classes")
    user.field("colours").select_option("bgr")
    user.field("mean").press_sequentially("1, 3")
    user.field("mean").press("ArrowLeft")
    assert "The mean has 2 values" in user.verdict()
    user.page.keyboard.type("2, ")  # the focus and the caret have stayed
    assert user.field("mean").input_value() == "1, 2, 3"
    assert re.search(r"Mean\s+1, 2, 3.*BGR", user.verdict(), re.DOTALL)
    assert user.field("recipe").input_value() == "classify"
    user.field("std").fill("0.229, 0.224, 0.225")
    user.sees("multiply it and the mean by 255")

    (names := tmp_path / "names.txt").write_text("cat\ndog\n")
    user.upload("classes", names)
    assert "2 classes are named, but the model has 5. Give its names with “Class" in user.verdict()
    assert "names.txt" in user.chosen("classes")
    assert user.button("Convert").is_disabled()

    user.upload("model", save(classifier_model(first_weight=0.2), tmp_path))
    assert [user.field(name).input_value() for name in ("mean", "std", "colours")] == [""] * 3
    user.button("Convert").dblclick()  # before the check has found the recipe
    build = user.finished()
    (port,) = knap_of(user.server, build).inspect().inputs
    assert (port.bgr, round(port.mean[0], 3), build["form"]["classes"]) == (False, 123.675, None)
    assert (
        sum(b["form"]["model"] == build["form"]["model"] for b in user.server.listed("builds")) == 1
    )


def test_the_verdict_follows_the_chip_and_the_recipe(user, build):
    user.field("model-chosen").select_option(str(build["form"]["model"]))
    user.field("recipe").select_option("yolov8")
    assert re.search("Try “Recipe” classify", user.verdict())
    user.field("recipe").select_option("classify")
    user.unfold("Quantization")
    user.field("quantized_type").select_option("w8a8")
    assert "will be float16" in user.verdict()
    user.field("target").select_option("rv1106")
    assert "has no float16" in user.verdict()
    assert user.button("Convert").is_disabled()
    assert not user.page.locator(".good").count()


def test_of_two_models_the_chosen_one_is_built_and_titled_by_its_types(user, tmp_path):
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["xq"]),
        helper.make_node("DequantizeLinear", ["xq", "s", "z"], ["xd"]),
        helper.make_node("DequantizeLinear", ["w", "s", "z"], ["wd"]),
        helper.make_node("Conv", ["xd", "wd"], ["c"]),
        helper.make_node("QuantizeLinear", ["c", "s", "z"], ["cq"]),
        helper.make_node("DequantizeLinear", ["cq", "s", "z"], ["y"]),
    ]
    model = model_of(nodes, {"x": (1, 3, 8, 8)}, ["y"], {"s": np.array(0.05)})
    for name, value in (("z", np.zeros((), np.int8)), ("w", np.ones((4, 3, 1, 1), np.int8))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(model, tmp_path / "quantized.onnx")
    user.upload("model", save(classifier_model(), tmp_path), tmp_path / "quantized.onnx")
    user.sees("Choose which model")
    assert user.button("Convert").is_disabled()
    user.field("source").select_option(label="quantized.onnx")
    assert "quantized already" in user.verdict()
    user.button("Convert").click()
    assert knap_of(user.server, user.finished()).inputs[0].name == "x"
    assert re.search(r"quantized.onnx\s+rk3588 · int8 ·", user.page.inner_text(".heading"))


def test_two_dynamic_inputs_are_built_in_int8_from_arrays(user, tmp_path):
    user.upload("model", save(difference_model(("n", 3, "h", "w")), tmp_path))
    assert "as in “Input shapes” a=" in user.verdict()
    user.unfold("Inputs, outputs")
    user.field("inputs").fill("a=[1, 3, 4, 6] b=1\uff0c3\uff0c4\uff0c6")
    generator = np.random.default_rng(0)
    for name in ("a0", "b0"):
        np.save(tmp_path / f"{name}.npy", generator.random((1, 3, 4, 6), np.float32))
    (tmp_path / "list.txt").write_text("/data/a0.npy /data/b0.npy\n")
    user.upload("photos", tmp_path / "list.txt")
    user.sees("aren't here")
    user.upload("photos", *tmp_path.glob("*.npy"))
    user.sees("The list gives 1 sample")
    user.field("effort").select_option("fast")
    user.button("Convert").click()
    assert user.finished()["types"] == "int8"


def test_options_stay_with_their_model_as_files_come_and_go(user, classifier, tmp_path):
    other = shutil.copy(classifier, tmp_path / "other.onnx")
    np.save(tmp_path / "scale.npy", np.ones(2))
    user.upload("model", classifier, other)
    user.field("source").select_option(label="other.onnx")
    user.unfold("Pictures and classes")
    user.field("mean").fill("7")
    user.upload("model", tmp_path / "scale.npy")
    assert [user.field(name).input_value() for name in ("source", "mean")] == ["1", "7"]
    user.unfold("Its files")
    user.page.locator(".files li", has_text="other.onnx").get_by_role("button").click()
    user.field("source").wait_for(state="detached")
    assert user.field("mean").input_value() == ""
