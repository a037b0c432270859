import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapely import Polygon

from knapper import KnapperError, Prediction
from knapper.tasks.recipes.class_names import COCO_BY_ID
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.class_matching import Account
from knapper.tasks.scoring.coco_labels import CocoLabels
from knapper.tasks.scoring.object_scores import ObjectScorer
from knapper.tasks.scoring.run_lengths import run_lengths
from knapper.tasks.scoring.scorer import Labels
from knapper.tasks.scoring.yolo_labels import YoloLabels

SIZE, IDS = (60, 80), (3, 7, 20)
FILES = [Path(f"val/{number}.jpg") for number in range(20)]
DECODING = Decoding("", "maskrcnn", class_count=3)


@pytest.fixture(scope="module")
def scene():
    """COCO's labels, and by picture some guesses near them."""
    generator, annotations, guesses = np.random.default_rng(0), [], []
    for image in range(len(FILES)):
        guesses.append([])
        for _ in range(generator.integers(0, 4)):
            (x, y), (w, h) = generator.uniform(3, 25, 2), generator.uniform(10, 30, 2)
            index, outline = int(generator.integers(3)), [x, y, x + w, y, x + w, y + h, x, y + h]
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image,
                    "category_id": IDS[index],
                    "iscrowd": 0,
                }
                | {"bbox": [x, y, w, h], "area": w * h, "segmentation": [outline]}
            )
            for _ in range(2):
                box = np.array([x, y, x + w, y + h]) + generator.uniform(-3, 3, 4)
                mask = np.zeros(SIZE, bool)
                mask[int(box[1]) : int(box[3]), int(box[0]) : int(box[2])] = True
                guesses[-1].append(Prediction(index, "", generator.random(), tuple(box), mask))
    images = [
        {"id": n, "file_name": f.name, "height": 60, "width": 80} for n, f in enumerate(FILES)
    ]
    categories = [{"id": key, "name": f"c{key}"} for key in IDS]
    return {
        "info": {},
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }, guesses


def scores_of(path, guesses, decoding=DECODING, field="box"):
    scorer = ObjectScorer(Labels(path, FILES, decoding), field)
    for file, found in zip(FILES, guesses, strict=True):
        scorer.add(file, SIZE, [found])
    return vars(scorer.scores())


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_boxes_and_masks_score_as_in_pycocotools(scene, tmp_path, form):
    whole, guesses = scene
    (tmp_path / "l.json").write_text(json.dumps(whole), encoding="utf-8-sig")
    for each in whole["annotations"]:
        points = np.array(each["segmentation"][0]) / ([80, 60] * 4)
        with (tmp_path / f"{each['image_id']}.txt").open("a", newline="\r\n") as file:
            print(IDS.index(each["category_id"]), *points, file=file)
    (tmp_path / "classes.txt").write_text("a\nb\nc")
    ours = scores_of(tmp_path / "l.json" if form == "coco" else tmp_path, guesses)

    truth = COCO()
    truth.dataset = json.loads(json.dumps(whole))
    truth.createIndex()
    results = [
        {"image_id": image, "category_id": IDS[p.class_id], "score": p.score}
        | {
            "bbox": [*p.box[:2], *np.subtract(p.box[2:], p.box[:2])],
            "segmentation": run_lengths(p.mask),
        }
        for image, found in enumerate(guesses)
        for p in found
    ]
    for kind, key in (("bbox", "map"), ("segm", "mask_map")):
        theirs = COCOeval(truth, truth.loadRes(results), kind)
        theirs.evaluate(), theirs.accumulate(), theirs.summarize()
        assert [ours[key], ours[f"{key}50"]] == pytest.approx(100 * theirs.stats[:2], abs=0.01)
        assert 10 < ours[key] < 90


def test_categories_go_by_name_and_torchvisions_ids_by_rank(scene, tmp_path):
    (path := tmp_path / "l.json").write_text(json.dumps(scene[0]))
    labels = CocoLabels(path, FILES, Decoding("", "", ("c20", "other", "C3", "c7"), 4), Account())
    found = [each["category_id"] for file in FILES for each in labels.objects(file, SIZE)]
    assert found == [{3: 2, 7: 3, 20: 0}[each["category_id"]] for each in scene[0]["annotations"]]
    with pytest.raises(KnapperError, match=r"has 4 classes and .* 3 categories"):
        CocoLabels(path, FILES, Decoding("", "", class_count=4), Account())
    (tmp_path / "0.txt").write_text("11 0.5 0.5 0.25 0.5")
    labels = YoloLabels(tmp_path, FILES, Decoding("", "", COCO_BY_ID, 91, 1), Account())
    assert labels.objects(FILES[0], SIZE)[0]["category_id"] == COCO_BY_ID.index("stop sign")
    assert labels.objects(FILES[0], SIZE)[0]["bbox"] == [30, 15, 20, 30]


@pytest.mark.parametrize("line", ["0 40 30 20 10", "3 .5 .5 .1 .1", "cat .5 .5 .1 .1", "0 .5 .5"])
def test_a_bad_yolo_line_is_named(tmp_path, line):
    (tmp_path / "0.txt").write_text(f"0 .5 .5 .1 .1\n{line}")
    with pytest.raises(KnapperError, match=r"0\.txt, line 2"):
        YoloLabels(tmp_path, FILES, DECODING, Account())


def by_pycocotools(whole, results, kind, overlaps=None):
    truth = COCO()
    truth.dataset = json.loads(json.dumps(whole))
    truth.createIndex()
    theirs = COCOeval(truth, truth.loadRes(results), kind)
    if overlaps:
        theirs.computeIoU = lambda *key: overlaps(
            sorted(theirs._dts[key], key=lambda each: -each["score"]), theirs._gts[key]
        )
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert 0.05 < theirs.stats[0] < 0.95
    return pytest.approx(100 * theirs.stats[:2], abs=0.01)


def write_lines(folder, annotations, words_of):
    for each in annotations:
        with (folder / f"{each['image_id']}.txt").open("a") as file:
            print(*words_of(each, IDS.index(each["category_id"])), file=file)


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_keypoints_score_as_in_pycocotools(scene, tmp_path, form):
    whole, generator = json.loads(json.dumps(scene[0])), np.random.default_rng(1)
    guesses, results = [[] for _ in FILES], []
    for each in whole["annotations"]:
        x, y, w, h = each["bbox"]
        points = np.c_[
            generator.uniform((x, y), (x + w, y + h), (17, 2)), generator.integers(0, 3, 17)
        ]
        points *= generator.random() > 0.1  # some people have none labelled
        each |= {
            "keypoints": points.ravel().tolist(),
            "num_keypoints": int((points[:, 2] > 0).sum()),
        }
        each["area"] *= 0.53
        near = (points + generator.normal(size=(17, 3)) * generator.uniform(0, 2)).tolist()
        guess = Prediction(
            IDS.index(each["category_id"]),
            "",
            generator.random(),
            (x, y, x + w, y + h),
            keypoints=near,
        )
        guesses[each["image_id"]].append(guess)
        results.append(
            {key: each[key] for key in ("image_id", "category_id")}
            | {"score": guess.score, "keypoints": np.ravel(near).tolist()}
        )

    def words_of(each, index):
        x, y, w, h = each["bbox"]
        box = np.divide([x + w / 2, y + h / 2, w, h], [80, 60] * 2)
        return index, *box, *np.divide(each["keypoints"], [80, 60, 1] * 17)

    (tmp_path / "l.json").write_text(json.dumps(whole))
    write_lines(tmp_path, whole["annotations"], words_of)
    decoding = replace(DECODING, keypoint_shape=(17, 3))
    ours = scores_of(tmp_path / "l.json" if form == "coco" else tmp_path, guesses, decoding)
    assert [ours["keypoint_map"], ours["keypoint_map50"]] == by_pycocotools(
        whole, results, "keypoints"
    )


@pytest.mark.parametrize("form", ["coco", "yolo", "dota"])
def test_rotated_boxes_score_as_in_pycocotools_with_shapelys_overlaps(scene, tmp_path, form):
    whole, generator = json.loads(json.dumps(scene[0])), np.random.default_rng(2)
    guesses, results = [[] for _ in FILES], []
    for each in whole["annotations"]:
        shape = generator.uniform([30, 25, 20, 5, 0], [50, 35, 35, 12, 180])
        near = [shape + generator.normal(size=5) * (1, 1, 2, 1, 4) for _ in range(2)]
        own, *others = (cv2.boxPoints((s[:2], s[2:4], s[4])).astype(float) for s in (shape, *near))
        each["segmentation"] = [own.ravel().tolist()]
        for corners in others:
            box, score = (*corners.min(axis=0), *corners.max(axis=0)), generator.random()
            index = IDS.index(each["category_id"])
            guesses[each["image_id"]].append(Prediction(index, "", score, box, corners=corners))
            results.append(each | {"score": score, "outline": corners})

    def overlaps(found, truth):
        shapes = [Polygon(np.reshape(each["segmentation"], (4, 2))) for each in truth]
        outlines = [Polygon(each["outline"]) for each in found]
        return np.array([[(a & b).area / (a | b).area for b in shapes] for a in outlines])

    def words_of(each, index):
        if form == "dota":
            return *each["segmentation"][0], ("plane", "storage-tank", "ship")[index], 0
        return index, *np.divide(each["segmentation"][0], [80, 60] * 4)

    (tmp_path / "l.json").write_text(json.dumps(whole))
    write_lines(tmp_path, whole["annotations"], words_of)
    decoding = replace(DECODING, classes=("plane", "storage tank", "ship"))
    ours = scores_of(
        tmp_path / "l.json" if form == "coco" else tmp_path, guesses, decoding, "corners"
    )
    assert [ours["map"], ours["map50"]] == by_pycocotools(whole, results, "bbox", overlaps)


def test_categories_that_the_model_lacks_dont_count(scene, tmp_path):
    whole, guesses = scene
    (tmp_path / "all.json").write_text(json.dumps(whole))
    own = [each for each in whole["annotations"] if each["category_id"] == 3]
    (tmp_path / "own.json").write_text(json.dumps(whole | {"annotations": own}))
    scores = [
        scores_of(tmp_path / name, guesses, Decoding("", "", ("c3",), 1))["map"]
        for name in ("all.json", "own.json")
    ]
    assert scores[0] == scores[1] > 10
