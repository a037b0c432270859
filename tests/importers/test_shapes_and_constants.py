import numpy as np
import pytest

import knapper
from tests.importers.typed import written

DIFFERENCE = "(float[n,c] a, float[n,c] b) => (float[n,c] y) { y = Sub(a, b) }"
PICK = "(float[1,3] x, int64[2] at) => (float[1,2] y) { y = Gather<axis=1>(x, at) }"


def test_each_shape_set_runs_with_the_inputs_in_one_order(tmp_path):
    sets = [{"b": (1, 2), "a": (1, 2)}, {"a": (3, 2), "b": (1, 2)}, {"b": (1, 2), "a": (1, 2)}]
    model = knapper.convert(written(tmp_path, DIFFERENCE), shape_sets=sets, mean=[1, 2])
    assert [(each.name, each.shape) for each in model.inputs] == [("b", (1, 2)), ("a", (3, 2))]
    for rows in (1, 3):
        assert model.run([[5.0, 5.0]], np.zeros((rows, 2)))[0].tolist() == [[-4, -3]] * rows


@pytest.mark.parametrize(
    ("given", "expected"), [([2, 0], [7, 5]), (1, [6, 6]), ([1.0, 2.0], [6, 7])]
)
def test_a_constant_replaces_its_input(tmp_path, given, expected):
    model = knapper.convert(written(tmp_path, PICK), constants={"at": given})
    assert model.run([[5.0, 6.0, 7.0]])[0].tolist() == [expected]


def test_one_number_fills_an_input_whose_batch_is_open(tmp_path):
    text = "(float[1,4] x, float[n,2] s) => (float[1,6] y) { y = Concat<axis=1>(x, s) }"
    model = knapper.convert(written(tmp_path, text), constants={"s": 3})
    assert model.run([[1.0] * 4])[0].tolist() == [[1, 1, 1, 1, 3, 3]]


def test_a_constant_gives_a_dynamic_input_its_shape(tmp_path):
    path = written(tmp_path, DIFFERENCE)
    model = knapper.convert(path, constants={"a": [[1, 2], [3, 4]]}, inputs=(1, 2))
    assert model.run([[1.0, 1.0]])[0].tolist() == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"constants": {"at": [0.5, 1]}}, "int64, which can't represent"),
        ({"constants": {"at": [0, 1, 2]}}, "shape 3, but that input is 2"),
        ({"constants": {"at": "one"}}, "Give numbers"),
        ({"constants": {"ats": 1}}, "Did you mean 'at'"),
        ({"constants": {"at": 1, "x": 1}}, "depend on no input"),
        ({"constants": [1]}, "Give a dict"),
        ({"shape_sets": [1, 3]}, "shape sets are"),
        ({"shape_sets": [[]]}, "lacks a shape"),
        ({"shape_sets": [{"x": (1, 4)}], "inputs": {"x": (1, 5)}}, "given twice"),
        ({"optimization_level": 4}, "0, 1, 2 or 3"),
        ({"disabled_rules": "drop_identiti"}, "drop_identity"),
        ({"op_target": {"Gather": "gpu"}}, "'cpu', 'npu' or 'auto'"),
    ],
)
def test_a_bad_option_is_named(tmp_path, options, cause):
    with pytest.raises(knapper.KnapperError, match=cause):
        knapper.convert(written(tmp_path, PICK), **options)
