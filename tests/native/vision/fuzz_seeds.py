"""What fuzz.cpp starts from: proper outputs for each decoder, and models that take frames."""

import json
from dataclasses import replace

import numpy as np

import knapper
from knapper.tasks.recipes.families import RECIPES
from knapper.tasks.recipes.matching import completed
from tests.graphs import Graph
from tests.tasks import layouts

LARGE, SMALL = (1, 3, layouts.HEIGHT, layouts.WIDTH), (1, 3, 24, 40)
# The forms are for the first two.
INPUTS = [
    (LARGE, "letterbox"),
    (SMALL, "letterbox"),
    ((1, 1, 7, 1), "stretch"),
    ((1, 9, 5, 3), "crop:0.01"),
    ((1, 4, 1, 17), "letterbox-corner"),
    ((2, 3, 8, 30), "line"),
]


def layout_forms():
    for name, outputs in layouts.FORMS.items():
        decoding = completed(RECIPES[name.split()[0]].decoding, [layouts.specimen(outputs)])
        yield 0, decoding, outputs, ""


def small_forms(output_name):
    def normal(*shape):
        return np.random.default_rng(0).normal(0, 3, shape)

    def form(recipe, *outputs, metadata="", **changes):
        return 1, replace(RECIPES[recipe].decoding, **changes), outputs, metadata

    lines = np.zeros((1, 1, *SMALL[2:]))
    lines[..., 2:7, 3:30] = lines[..., 12:, 20:] = 0.9
    boxes, scores = np.abs(normal(3, 4)).cumsum(1), np.array([0.9, 0.8, 0.7])
    yield form("classify", normal(1, 50))
    yield form("embedding", normal(1, 16))
    yield form("deeplab", normal(1, 5, 6, 10))
    yield form("deeplab", normal(1, 1, 24, 40))
    yield form("deeplab", np.abs(normal(1, 24, 40)).astype(int))
    yield form("classify", normal(1, 3, 48, 80), decoder="picture")
    yield form("ppocr-det", lines)
    yield form("ppocr-rec", normal(1, 9, 4), classes=("", "a", "京", " "))
    yield form("lprnet", normal(1, 4, 9), classes=("a", "京", '"', ""))
    yield form("maskrcnn", boxes, np.arange(3), normal(3, 1, 7, 7), scores)
    yield form("ssd", normal(1, 2, 4), normal(1, 2, 3), priors=(0.5, 0.5, 0.2, 0.2) * 2)
    for kind, width in (("yolo", 7), ("gaussian_yolo", 11)):
        head = {"output": output_name, "kind": kind, "anchors": [[4, 5], [9, 7]], "classes": 2}
        head |= {"new_coords": False, "softmax": kind == "yolo", "scale_x_y": 1}
        metadata = json.dumps({"yolo_heads": [head]})
        yield form("darknet", normal(1, 2 * width, 3, 5), metadata=metadata)


def written(folder):
    """Returns the list's file."""
    models, arrays, forms = [], [], []
    for shape, resize in INPUTS:
        g = Graph()
        source = g.returning(g.Relu(g.input(*shape))).save(folder / "m.onnx")
        models.append(str(folder / f"{len(models)}.knap"))
        knapper.convert(source, resize=resize).save(models[-1])
    for model, decoding, outputs, metadata in (*layout_forms(), *small_forms(g.outputs[0])):
        described = []
        for each in outputs:
            is_whole = each.dtype.kind == "i"
            described.append({"shape": each.shape, "array": len(arrays), "is_whole": is_whole})
            arrays.append(str(folder / f"{len(arrays)}.raw"))
            np.asarray(each, np.float32).tofile(arrays[-1])
        texts = {"recipe": decoding.as_json(), "metadata": metadata}
        forms.append({"model": model, "outputs": described, **texts})
    listing = json.dumps({"models": models, "arrays": arrays, "forms": forms}, ensure_ascii=False)
    (folder / "seeds.json").write_bytes(listing.encode())
    return folder / "seeds.json"
