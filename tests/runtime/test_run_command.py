"""`knapper run` on models with host tensors and several sets of shapes."""

import json

import numpy as np
import pytest

from tests.runtime.handmade import assert_chosen, host, loaded, program, rows_sample, with_variants


def saved(folder, built, *arrays):
    loaded(built).save(folder / "m.knap")
    files = [folder / f"{index}.npy" for index in range(len(arrays))]
    for file, array in zip(files, arrays, strict=True):
        np.save(file, array)
    return [folder / "m.knap", *files]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_files_choose_the_set(cli, tmp_path, count):
    sample = rows_sample(count, 4)
    result = cli("run", *saved(tmp_path, with_variants(7, 4), *sample), "-o", tmp_path / "o.npz")
    assert ("empty" in result.stdout) == (count == 0)
    with np.load(tmp_path / "o.npz") as outputs:
        assert_chosen(list(outputs.values()), *sample)


def test_unlisted_shapes_get_the_list(cli, tmp_path):
    result = cli("run", *saved(tmp_path, with_variants(7, 4), *rows_sample(1, 5)))
    assert "x=7x2, keep=7; x=4x2, keep=4" in result.stderr


@pytest.mark.parametrize(
    ("values", "summary"),
    [
        ([2**62 + 1, -1], "int64  4611686018427387905 -1"),
        (list(range(20)), "int64  min 0  max 19"),
        ([True, False] * 6, "bool  6 true"),
    ],
)
def test_whole_numbers_stay_exact(cli, tmp_path, values, summary):
    array = np.array(values)
    x = host("x", array.shape, array.dtype.name)
    files = saved(tmp_path, program([x], [x], []), array)
    assert summary in cli("run", *files).stdout
    assert (
        json.loads(cli("run", *files, "--json").stdout)["runs"][0]["outputs"][0]["values"] == values
    )
