import numpy as np
import pytest

import knapper
from tests.graphs import assert_close
from tests.importers.caffe.networks import layer, opencv, ours, written

NMS = "nms_param { nms_threshold: 0.4 top_k: 30 }"
PRIORS = "min_size: 3 aspect_ratio: 2 flip: true clip: false variance: [0.1, 0.1, 0.2, 0.2]"


def ssd(folder, settings, sets=1, batch=1):
    layers = [
        layer("PriorBox", f"prior_box {PRIORS}", bottoms="map image", tops="priors"),
        layer("Flatten", bottoms="loc", tops="offsets"),
        layer("Flatten", bottoms="conf", tops="logits"),
        layer("Sigmoid", bottoms="logits", tops="scores"),
        layer(
            "DetectionOutput",
            f"detection_output num_classes: 3 {NMS} {settings}",
            bottoms="offsets scores priors",
        ),
    ]
    shapes = {"loc": (batch, 60, sets, 4), "conf": (batch, 60, 3, 1)}
    return written(folder, layers, **shapes, map=(1, 1, 4, 5), image=(1, 1, 8, 10))


USUAL = "share_location: true background_label_id: 0 code_type: CENTER_SIZE"


@pytest.mark.parametrize(
    ("settings", "sets", "batch"),
    [
        (f"{USUAL} keep_top_k: 10 confidence_threshold: 0.1", 1, 1),
        (f"{USUAL} keep_top_k: 100 confidence_threshold: 0.8", 1, 1),
        (f"{USUAL} keep_top_k: 10 confidence_threshold: 0.99", 1, 1),
        (f"{USUAL} keep_top_k: 10 clip: true", 1, 2),
        (
            "share_location: false background_label_id: 1 code_type: CENTER_SIZE keep_top_k: 20",
            3,
            1,
        ),
        (
            f"{USUAL.replace('CENTER_SIZE', 'CORNER')} keep_top_k: 5",
            1,
            1,
        ),
    ],
)
def test_detections_match_opencv(tmp_path, settings, sets, batch):
    model = ssd(tmp_path, settings, sets, batch)
    assert_close(ours(*model), opencv(*model), 1e-5)


def test_detections_survive_conversion(tmp_path):
    model = ssd(tmp_path, f"{USUAL} keep_top_k: 10 confidence_threshold: 0.1")
    found = knapper.convert(model[:2]).run(*model[2].values())
    assert_close(found, opencv(*model), 2e-3)


def test_proposals_and_their_pooling_match_opencv(tmp_path):
    rng = np.random.default_rng(0)
    inputs = {
        "scores": rng.uniform(0, 1, (1, 12, 5, 6)).astype(np.float32),
        "offsets": rng.uniform(-0.3, 0.3, (1, 24, 5, 6)).astype(np.float32),
        "info": np.float32([[80, 96, 0.1]]),
        "map": (1, 2, 5, 6),
    }
    links = {"bottoms": "scores offsets info", "tops": "rois"}
    native = layer("Proposal", "proposal feat_stride: 16 ratio: [0.5, 1, 2] scale: [1, 3]", **links)
    script = "module: 'rpn.proposal_layer' layer: 'ProposalLayer' param_str: \"'scales': [1, 3]\""
    pooling = layer(
        "ROIPooling",
        "roi_pooling pooled_h: 2 pooled_w: 3 spatial_scale: 0.0625",
        bottoms="map rois",
    )
    model = written(tmp_path, [native, pooling], **inputs)
    expected = [opencv(*model, "rois")[0], *opencv(*model)]
    count = len(np.trim_zeros(ours(*model, outputs=["rois"])[0][:, 3]))
    assert 20 < count < 180
    for proposal in (native, layer("Python", f"python {script}", **links)):
        found = ours(*written(tmp_path, [proposal, pooling], **inputs), outputs=["rois", "y"])
        assert_close([each[:count] for each in found], [each[:count] for each in expected], 1e-5)
