"""Runs the saved .knap files with whatever Knapper is installed. Each wheel is tested with this."""

import json
from pathlib import Path

import numpy as np

import knapper

FILES = sorted(Path(__file__).parent.glob("format_*/*.knap"))


def pixels(shape):
    return (np.arange(np.prod(shape)) * 37 % 256).astype(np.uint8).reshape(shape)


def check(file):
    """Integer builds must repeat their bits. float16's last may differ between CPUs."""
    model = knapper.load(file)
    for run in json.loads(file.with_suffix(".json").read_text()):
        for found, expected in zip(model.run(pixels(run["shape"])), run["outputs"], strict=True):
            expected = np.array(expected, found.dtype)
            assert found.shape == expected.shape, file
            slack = 0 if run["exact"] else np.abs(expected).max() / 100
            np.testing.assert_allclose(found, expected, rtol=0, atol=slack, err_msg=str(file))


if __name__ == "__main__":
    assert FILES
    for each in FILES:
        check(each)
    print(f"{len(FILES)} files give their outputs.")
