import json
from pathlib import Path

import pytest

from knapper import KnapperError
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.class_labels import read_class_labels
from knapper.tasks.scoring.class_matching import Account
from knapper.tasks.scoring.coco_labels import CocoLabels
from knapper.tasks.scoring.text_labels import read_text_labels
from knapper.tasks.scoring.yolo_labels import YoloLabels

SIZE = 64, 96


def coco(names):
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(len(names))],
        "categories": [{"id": n + 9, "name": name} for n, name in enumerate(names)],
        "annotations": [
            {"image_id": n, "category_id": n + 9, "bbox": [1, 2, 3, 4]} for n in range(len(names))
        ],
    }


def read(form, folder, names, ours):
    """Picture n has the class names[n]. Returns the model's class for each."""
    decoding, account = Decoding("", "", ours, len(ours)), Account()
    files = [folder / name / f"{n}.jpg" for n, name in enumerate(names)]
    if form in ("csv", "folders"):
        for file in files:
            file.parent.mkdir()
        (path := folder / "l.csv").write_text("\n".join(f"{f.name},{f.parent.name}" for f in files))
        found = read_class_labels(path if form == "csv" else folder, files, decoding, account)
        return [found[file] for file in files], account
    if form == "coco":
        (path := folder / "l.json").write_text(json.dumps(coco(names)))
        labels = CocoLabels(path, files, decoding, account)
    else:
        (path := folder / "labels/val").mkdir(parents=True)
        for n, name in enumerate(names):
            dota = f"0 0 9 0 9 9 0 9 {name.replace(' ', '-')} 0"
            (path / f"{n}.txt").write_text(dota if form == "dota" else f"{n} .5 .5 .1 .1")
        if form == "yolo":
            (path / "classes.txt").write_text("\n".join(names))
        if form == "yaml":
            (folder / "data.yaml").write_text(f"names: {list(names)}")
        labels = YoloLabels(path, files, decoding, account)
    return [each["category_id"] for file in files for each in labels.objects(file, SIZE)], account


ORDERED = ["coco", "yolo", "yaml", "csv", "folders"]


@pytest.mark.parametrize("form", [*ORDERED, "dota"])
def test_names_match_however_they_are_joined(tmp_path, form):
    found, account = read(
        form, tmp_path, ("Bird", "cat", "tabby_dog"), ("tabby dog", "bird", "cat")
    )
    assert (found, account.classes_matched_by, account.notices) == ([1, 2, 0], "name", [])


@pytest.mark.parametrize("form", ORDERED)
def test_order_is_announced(tmp_path, form):
    found, account = read(form, tmp_path, ("bird", "cat", "hound"), ("bird", "cat", "dog"))
    assert (found, account.classes_matched_by) == ([0, 1, 2], "order")
    assert "by their order: 'hound' = 'dog'" in account.notices[0]


@pytest.mark.parametrize("form", [*ORDERED, "dota"])
def test_a_partial_match_against_the_order_is_refused(tmp_path, form):
    with pytest.raises(KnapperError, match=r"'dogg', which the model doesn't.*Did you mean 'dog'"):
        read(form, tmp_path, ("bird", "cat", "dogg"), ("dog", "bird", "cat"))


@pytest.mark.parametrize("form", ["coco", "yolo", "dota"])
def test_objects_of_other_classes_are_counted(tmp_path, form):
    found, account = read(form, tmp_path, ("bird", "cat", "dog"), ("dog", "bird"))
    assert (found, account.counts) == ([1, 0], {"objects_of_other_classes": 1})


def test_numbers_in_strings_are_numbers_and_orphans_are_counted(tmp_path):
    whole, files = coco("abc"), [Path("0.jpg"), Path("1.jpg")]
    whole["images"][1] |= {"width": "96", "height": "64.0"}
    whole["categories"] = [{"id": str(each["id"])} for each in whole["categories"]]
    whole["annotations"][0]["image_id"] = 77
    whole["annotations"][1] |= {"image_id": "1", "iscrowd": "0", "segmentation": [list("112233")]}
    (tmp_path / "l.json").write_text(json.dumps(whole))
    labels = CocoLabels(tmp_path / "l.json", files, Decoding("", "", (), 3), account := Account())
    (found,) = labels.objects(files[1], SIZE)
    assert (found["category_id"], found["segmentation"]) == (1, [[1, 1, 2, 2, 3, 3]])
    assert account.counts == {"labels_without_picture": 1, "objects_without_picture": 1}


def test_rows_without_a_picture_are_counted_but_headings_are_not(tmp_path):
    (path := tmp_path / "l.csv").write_text("file,label\ngone.jpg,1\n0.jpg,1\n\nlost,0")
    read_class_labels(path, [Path("0.jpg")], Decoding("", "", (), 2), account := Account())
    read_text_labels(path, [Path("0.jpg")], other := Account())
    assert account.counts == other.counts == {"labels_without_picture": 2}
