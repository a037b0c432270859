"""Reads, changes and writes model files, for the vendor's methods that work on finished ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from knapper.api.model import Model
from knapper.backends.rknn import loading
from knapper.backends.rknn.loading import ForeignModel
from knapper.backends.rknn.pieces import has_segments
from knapper.backends.rknn.toolkit.chips import check_served
from knapper.core.errors import ModelError, VendorError
from knapper.core.files import check_writable, write_file
from knapper.core.guard import MODEL_FILE, guarding
from knapper.device.estimate.cuts import cut
from knapper.runtime.model import session_of
from knapper.runtime.modelfile import encode
from knapper.runtime.modelfile.stamping import with_custom_string, without_weights
from knapper.runtime.session import Session

__all__ = [
    "ForeignModel",
    "carrier_of",
    "cut_after",
    "layer_count",
    "quantization_parameters",
    "read_model",
    "read_own_model",
    "runs_on_npu",
    "save_precompiled",
    "save_stamped",
    "unserved",
    "write_project",
]


def read_model(path: Path) -> Model | ForeignModel:
    found = loading.read_model(path)
    return found if isinstance(found, ForeignModel) else Model(found)


def read_own_model(path: Path) -> Model:
    if isinstance(model := read_model(path), ForeignModel):
        raise ModelError(model.explanation)
    return model


def carrier_of(model: Model, exported: Path) -> Model:
    """The .knap that an export of `model` wrote. It keeps the samples for a further export."""
    session = Session.open(exported)
    session.samples, session.path = session_of(model).samples, None
    session.inputs = session_of(model).inputs
    return Model(session)


def runs_on_npu(model: Model) -> bool:
    """Whether there is anything for Rockchip's compiler to compile."""
    return has_segments(session_of(model).program())


def unserved(model: Model) -> str | None:
    """Why Rockchip's present toolkit can't compile for the model's chip, if it can't."""
    try:
        check_served(session_of(model).program().target)
    except VendorError as refusal:
        return str(refusal)
    return None


def save_stamped(model: Model, path: Path, custom_string: str | None, with_weights: bool) -> None:
    data = session_of(model).data
    data = with_custom_string(data, custom_string) if custom_string else data
    _save(model, path, data if with_weights else without_weights(data), is_whole=with_weights)


def save_precompiled(model: Model, path: Path) -> None:
    _save(model, path, encode(session_of(model).program(), precompile=True))


def _save(model: Model, path: Path, data: bytes, is_whole: bool = True) -> None:
    with guarding(session_of(model).inputs):
        check_writable(path, updates=MODEL_FILE if is_whole else None)
        write_file(path, data)


def layer_count(model: Model) -> int:
    return len(session_of(model).program().layers)


def cut_after(model: Model, layer_ids: Sequence[int]) -> tuple[Model, list[str]]:
    """The cut model, and warnings. The IDs are those of a profile, which counts from 1."""
    program = session_of(model).program()
    warnings = cut(program, [program.layers[each - 1].outputs[0].name for each in layer_ids])
    return Model(Session(encode(program), "the segmented model")), warnings


def quantization_parameters(model: Model, only_ports: bool) -> dict[str, dict[str, Any]]:
    """Each tensor's type, scales and zero points, by name."""
    program = session_of(model).program()
    tensors = {port.spec.name: port.tensor for port in program.inputs}
    tensors |= {port.name: port.tensor for port in program.outputs}
    tensors |= {} if only_ports else {tensor.name: tensor for tensor in program.tensors()}
    return {
        name: {
            "dtype": tensor.dtype,
            "scale": [] if tensor.scale is None else np.ravel(tensor.scale).tolist(),
            "zero_point": [] if tensor.zero_point is None else np.ravel(tensor.zero_point).tolist(),
        }
        for name, tensor in tensors.items()
    }


@guarding()
def write_project(model: Path, folder: Path, inputs: Sequence[Path], overwrite: bool) -> None:
    """A C++ project that runs the model file through rknn_api.h."""
    from knapper.backends.rknn import codegen  # which imports OpenCV

    specs = session_of(read_own_model(model)).engine.spec_sets[0]
    codegen.write_project(model, specs, folder, inputs, overwrite)
