"""Files get in whole, or are named and left out."""

import shutil
import struct

import numpy as np

CFG = """[net]\nwidth=8\nheight=8\nchannels=3\n
[convolutional]\nfilters=2\nsize=1\nstride=1\nactivation=linear\n"""


def names_in(user, kind, picker):
    return user.server.ask("GET", f"/api/{kind}/{user.field(f'{picker}-chosen').input_value()}")[1]


def test_bad_photos_are_named_and_the_rest_kept(user, photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "trip" / "day 1").parent
    shutil.copy(photos / "0.png", folder / "12:30.png")
    for name in ("broken.jpg", "phone.HEIC", "notes.txt", ".DS_Store"):
        (folder / name).write_bytes(b"no picture")
    user.drop("photos", folder)
    told = user.page.inner_text(".left-out")
    assert all(name in told for name in ("broken.jpg", "phone.HEIC", "notes.txt", "Left out: 3"))
    kept = ["trip/12_30.png", *(f"trip/day 1/{n}.png" for n in range(4))]
    assert names_in(user, "photos", "photos") == kept

    user.unfold("Its files")
    user.button("Remove").first.click()
    user.page.locator(".files").get_by_text("12_30").wait_for(state="detached")
    shutil.copy(photos / "1.png", tmp_path / "0.png")
    for file in (photos / "0.png", photos / "0.png", tmp_path / "0.png"):
        user.upload("photos", file)
    assert names_in(user, "photos", "photos") == ["0.png", "0~2.png", *kept[1:]]


def test_a_pair_is_given_in_turn_and_another_model_replaces_it(user, classifier, tmp_path):
    (tmp_path / "net.cfg").write_text(CFG)
    weights = struct.pack("<3IQ", 0, 2, 0, 0) + np.ones(8, np.float32).tobytes()
    (tmp_path / "best.weights").write_bytes(weights)
    user.upload("model", tmp_path / "net.cfg")
    assert user.verdict().startswith("net.cfg needs its .weights file")
    user.upload("model", tmp_path / "best.weights")
    assert "It converts" in user.verdict()
    labels = set()
    for _ in range(2):
        user.upload("model", classifier)
        assert names_in(user, "models", "model") == ["model.onnx"]
        labels.add(user.chosen("model"))
    assert len(labels) == 2
    (tmp_path / "damaged.tflite").write_bytes(b"no model")
    user.upload("model", tmp_path / "damaged.tflite")
    assert names_in(user, "models", "model") == ["damaged.tflite"]


def test_photos_of_one_name_in_one_choice_are_all_kept(user, photos, tmp_path):
    user.upload("photos", photos / "0.png", shutil.copy(photos / "1.png", tmp_path / "0.png"))
    assert names_in(user, "photos", "photos") == ["0.png", "0~2.png"]


def test_a_slow_upload_holds_convert_and_a_broken_one_keeps_nothing(user, build, photos):
    user.field("model-chosen").select_option(str(build["form"]["model"]))
    assert user.button("Convert").is_enabled()
    before, held = user.server.listed("photos"), []
    user.page.route("**/api/batches/*/2.png", lambda route: held.append(route), times=1)
    with user.page.expect_request("**/2.png"):
        user.field("photos").set_input_files(sorted(photos.iterdir()))
    user.sees("Uploading 3 of 4")
    assert user.button("Convert").is_disabled()
    assert user.server.listed("photos") == before

    user.page.context.set_offline(True)
    user.page.route("**/api/batches/*/2.png", lambda route: route.abort(), times=2)
    held[0].abort()
    user.sees("The upload was interrupted")
    user.page.context.set_offline(False)
    assert user.button("Convert").is_disabled()
    assert user.server.listed("photos") == before

    user.page.route("**/api/batches/*/1.png", lambda route: route.abort(), times=1)
    user.button("Try again").click()
    user.sees("Its files", "summary")
    assert names_in(user, "photos", "photos") == [f"{n}.png" for n in range(4)]
