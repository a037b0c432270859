import numpy as np
import pytest

import knapper
from tests.samples import picture

PIXELS = picture(16, 24).transpose(2, 0, 1)[None]


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (PIXELS, None),
        (PIXELS * 1.5, None),
        (np.float32(PIXELS // 128), None),
        (np.zeros(PIXELS.shape), None),
        (PIXELS / 255, "takes pixels from 0 to 255"),
        ((PIXELS - 128.0) / 64, "takes pixels from 0 to 255"),
        (PIXELS.astype(np.uint16) * 4, "far outside its calibrated range"),
        (PIXELS * -10.0, "far outside its calibrated range"),
    ],
)
def test_model_for_pixels_warns_once(classifier_knap, caplog, array, words):
    model = knapper.load(classifier_knap)
    model.run(array)
    model.run_image(array[0].transpose(1, 2, 0))
    list(model.map([array]))
    assert [words in message for message in caplog.messages] == [True] * bool(words)


@pytest.mark.parametrize("precompile", [False, True])
def test_pixels_for_a_model_calibrated_on_unit_data(classifier, tmp_path, caplog, precompile):
    options = {"dataset": [PIXELS / 255], "mean": 0.5, "std": 0.25, "precompile": precompile}
    knapper.convert(classifier, **options, effort="fast").save(tmp_path / "m.knap")
    model = knapper.load(tmp_path / "m.knap")
    model.run(PIXELS / 255)
    assert not caplog.messages
    model.run(PIXELS)
    assert "far outside its calibrated range" in caplog.text


def test_float16_model_knows_pixels_by_its_std(classifier, caplog):
    knapper.convert(classifier).run(PIXELS / 255)
    assert not caplog.messages
    knapper.convert(classifier, std=255).run(PIXELS / 255)
    assert "takes pixels" in caplog.text


def test_normalized_input_is_held_against_the_stored_range(classifier_knap, caplog):
    engine = knapper.load(classifier_knap)._engine
    engine.run([(PIXELS - 128.0) / 64], [True])
    assert not caplog.messages
    engine.run([PIXELS], [True])
    assert "far outside" in caplog.text
