"""The tiny programs that Paddle exported and ran for make_answers.py."""

import tarfile
from pathlib import Path

import numpy as np

with tarfile.open(Path(__file__).with_name("answers.tar.xz")) as archive:
    FILES = {each.name: archive.extractfile(each).read() for each in archive}
CASES = sorted({name.partition("/")[0] for name in FILES})


def unpack(case, folder):
    """Returns its inputs by name, and its answers."""
    for name, data in FILES.items():
        if name.startswith(f"{case}/"):
            (folder / Path(name).name).write_bytes(data)
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "answers.npz") as answers:
        return dict(inputs), list(answers.values())
