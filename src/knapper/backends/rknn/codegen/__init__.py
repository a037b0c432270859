"""Writes a small C++ project that runs a model through rknn_api.h, on a PC or on a board."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from knapper.backends.rknn.entrance import last_axis
from knapper.backends.rknn.sidecar import sidecar_of
from knapper.core.errors import DataError, OutputError
from knapper.core.files import read_file, write_together
from knapper.core.inputs import InputSpec
from knapper.runtime.library import ELEMENT_TYPES, library_path
from knapper.tasks.data.dataset import read_sample, synthetic_sample

_TEMPLATES = Path(__file__).with_name("project")
_PASSED_AS_THEY_ARE = ELEMENT_TYPES[:9]  # numbered as rknn_tensor_type


def write_project(
    model: Path, specs: Sequence[InputSpec], folder: Path, inputs: Sequence[Path], overwrite: bool
) -> None:
    """Without `inputs`, it gets made-up ones."""
    if folder.exists() and not (overwrite and folder.is_dir()):
        raise OutputError(f"{folder} exists. Name another folder, or pass overwrite=True.")
    if inputs and len(inputs) != len(specs):
        raise DataError(f"The model has {len(specs)} input(s), but inputs has {len(inputs)}.")
    sample = read_sample(inputs, specs) if inputs else synthetic_sample(specs)

    files, arguments = {}, []
    for index, (array, spec) in enumerate(zip(sample, specs, strict=True)):
        array = _as_passed(array, spec)
        files[f"data/inputs/{index}.bin"] = array.tobytes()
        arguments.append(f"{array.dtype.name} data/inputs/{index}.bin")
    for each in (model, sidecar_of(model)):
        if each.exists():
            name = each.name.replace(model.name, "model.rknn")
            files[f"data/{name}"] = read_file(each, "model", DataError)
    values = {
        "@PREFIX@": library_path().resolve().parents[1].as_posix(),
        "@INPUTS@": " ".join(arguments),
    }
    for template in filter(Path.is_file, _TEMPLATES.rglob("*")):
        text = template.read_text(encoding="utf-8")
        for key, value in values.items():
            text = text.replace(key, value)
        files[template.relative_to(_TEMPLATES).as_posix()] = text.encode()

    try:
        for part in ("data/inputs", "data/outputs", "src"):
            (folder / part).mkdir(parents=True, exist_ok=True)
    except OSError as failure:
        raise OutputError(f"Can't make {folder}: {failure.strerror}.") from None
    write_together({folder / name: data for name, data in files.items()})
    for name in files:
        if name.endswith(".sh"):
            (folder / name).chmod(0o755)


def _as_passed(array: np.ndarray, spec: InputSpec) -> np.ndarray:
    if (axis := last_axis(spec)) >= 0:
        array = np.moveaxis(array, axis, -1)
    known = array.dtype.name in _PASSED_AS_THEY_ARE
    return array if known else array.astype(np.uint8 if array.dtype == bool else np.float32)
