import numpy as np
import pytest

import knapper
from tests.samples import classifier_model, difference_model, relative_error, run_float, save

EXTERNAL = {"save_as_external_data": True, "size_threshold": 0, "location": "weights.bin"}


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def assert_close(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        assert relative_error(each, wanted) < 0.005


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(tmp_path, one_file):
    path = save(classifier_model(), tmp_path, all_tensors_to_one_file=one_file, **EXTERNAL)
    image = noise(1, 3, 16, 24)
    assert_close(knapper.convert(path).run(image), run_float(classifier_model(), image=image))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (bytes(900), "truncated"), (b"version https://git-lfs.github.com", "LFS")],
    ids=["empty", "truncated", "pointer"],
)
def test_damaged_external_data(tmp_path, content, cause):
    path = save(classifier_model(), tmp_path, **EXTERNAL)
    (tmp_path / "weights.bin").write_bytes(content)
    with pytest.raises(knapper.KnapperError, match=rf"weights\.bin is .*{cause}"):
        knapper.convert(path)


@pytest.mark.parametrize("batch", ["batch", None, -1, 0])
def test_a_dynamic_batch_means_one(tmp_path, batch):
    model = knapper.convert(save(classifier_model((batch, 3, 16, 24)), tmp_path))
    assert (model.inputs[0].shape, model.outputs[0].shape) == ((1, 3, 16, 24), (1, 5))


@pytest.mark.parametrize("declared", [("n", 3, "h", "w"), (1, 3, 16, 24), None])
@pytest.mark.parametrize("inputs", [(2, 3, 9, 7), [(2, 3, 9, 7)], {"image": [2, 3, 9, 7]}])
def test_a_given_shape_replaces_the_declared_one(tmp_path, declared, inputs):
    model = knapper.convert(save(classifier_model(declared), tmp_path), inputs=inputs)
    image = noise(2, 3, 9, 7)
    assert_close(model.run(image), run_float(classifier_model(None), image=image))


def test_outputs_come_in_the_order_asked(classifier):
    names, image = ["scores", "sums", "features"], noise(1, 3, 16, 24)
    model = knapper.convert(classifier, outputs=names)
    assert [output.name for output in model.outputs] == names
    assert_close(model.run(image), run_float(classifier_model(), names, image=image))


@pytest.mark.parametrize(
    ("declared", "shape"), [((1, 3, 16, 24), None), (("n", 3, "h", "w"), (1, 8, 16, 24))]
)
def test_an_inner_tensor_becomes_the_input(tmp_path, declared, shape):
    source = classifier_model(declared)
    sums, flat = run_float(source, ["sums", "flat"], image=noise(1, 3, 16, 24))
    model = knapper.convert(save(source, tmp_path), inputs={"sums": shape}, outputs="flat")
    assert [each.name for each in model.inputs] == ["sums"]
    assert_close(model.run(sums), [flat])


def test_naming_one_input_leaves_the_other(tmp_path):
    model = knapper.convert(save(difference_model(), tmp_path), inputs={"b": (1, 3, 1, 1)})
    shapes = [(each.name, each.shape) for each in model.inputs]
    assert shapes == [("a", (1, 3, 4, 6)), ("b", (1, 3, 1, 1))]


def test_an_input_that_the_outputs_do_not_need_is_refused(classifier):
    with pytest.raises(knapper.KnapperError, match="don't depend on the input 'flat'"):
        knapper.convert(classifier, inputs={"flat": None}, outputs="sums")
