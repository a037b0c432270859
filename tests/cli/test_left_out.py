"""Each command that takes many pictures says what it leaves out."""

import json
import shutil

import cv2
import pytest

import knapper

BAD = ("empty.png", "half.jpg", "text.jpg")


@pytest.fixture
def folder(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (root := tmp_path / "set").mkdir()
    (root / "0").symlink_to(photos)
    (root / "1").mkdir()
    jpeg = cv2.imencode(".jpg", cv2.imread(str(photos / "0.png")))[1].tobytes()
    files = dict(zip(BAD, (b"", jpeg[:-40], b"words"), strict=True))
    for name, data in (files | {"unended.jpg": jpeg[:-2], "phone.heic": b"x"}).items():
        (root / "1" / name).write_bytes(data)
    return root


@pytest.mark.parametrize(
    "command",
    [
        "convert ONNX --dataset set --effort fast -o m.knap",
        "check ONNX --dataset set",
        "analyze ONNX set --worst 0",
        "run KNAP set",
        "eval KNAP set",
    ],
)
def test_bad_pictures_are_named_at_once_or_skipped(
    cli, classifier, classifier_knap, photos, folder, command
):
    words = [{"ONNX": classifier, "KNAP": classifier_knap}.get(w, w) for w in command.split()]
    refused = cli(*words)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert all(each in refused.stderr for each in (*BAD, "3 files", "--skip-bad"))

    result = json.loads(cli(*words, "--skip-bad", "--json").stdout)
    assert all(each in " ".join(result["warnings"]) for each in (*BAD, "phone.heic"))
    if words[0] in ("run", "eval"):
        count = result.get("pictures") or len(result["runs"])
        assert count == len(list(photos.glob("*.png"))) + 1
        assert result["left_out"] == {"files": 1, "bad_files": 3}


def test_skipping_gives_the_model_that_the_good_pictures_give(classifier, photos, folder):
    shutil.rmtree(folder / "1")
    (folder / "bad.jpg").write_text("words")
    knapper.convert(classifier, dataset=photos, effort="fast").save("clean.knap")
    model = knapper.convert(classifier, dataset=folder, effort="fast", skip_bad=True)
    model.save("skipped.knap")
    assert len({path.read_bytes() for path in folder.parent.glob("*.knap")}) == 1
    scores = model.evaluate(folder, original=classifier, skip_bad=True)
    assert scores.left_out == {"bad_files": 1}
    with pytest.raises(knapper.KnapperError, match="--skip-bad is about a dataset"):
        knapper.convert(classifier, skip_bad=True)
