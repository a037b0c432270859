"""The vendor's conventions for the arrays of `inference`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knapper.compat.log import Log
from knapper.errors import DataError, OptionError, shape_text
from knapper.inputs import InputSpec


def array_list(inputs: Any) -> list[np.ndarray]:
    if isinstance(inputs, np.ndarray):
        inputs = [inputs]
    if not isinstance(inputs, list | tuple) or not all(
        isinstance(each, np.ndarray | np.generic) and each.dtype.kind in "biuf" for each in inputs
    ):
        raise DataError("inputs must be a list of NumPy arrays of numbers, one per model input.")
    return [np.asarray(each) for each in inputs]


def in_model_layout(
    inputs: Any, data_format: Any, pass_through: Any, specs: Sequence[InputSpec], log: Log
) -> tuple[list[np.ndarray], list[bool]]:
    """One array per input, and for each whether it is already normalized."""
    inputs = array_list(inputs)
    if len(inputs) < len(specs):
        raise DataError(f"The model has {len(specs)} inputs, but got {len(inputs)}.")
    if len(inputs) > len(specs):
        log.warning(
            f"inference: the model has {len(specs)} input(s); the other arrays are not used."
        )
    formats = [
        str(each or "nhwc").lower() for each in _per_input("data_format", data_format, len(specs))
    ]
    if unknown := set(formats) - {"nhwc", "nchw"}:
        raise OptionError(f"data_format is '{unknown.pop()}'. Use 'nhwc' or 'nchw'.")
    normalized = [
        bool(flag) for flag in _per_input("inputs_pass_through", pass_through, len(specs))
    ]
    arrays = [
        _arranged(array, spec, layout == "nhwc" and not untouched)
        for array, spec, layout, untouched in zip(inputs, specs, formats, normalized, strict=False)
    ]
    return arrays, normalized


def _per_input(name: str, value: Any, count: int) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) < count:
        raise OptionError(f"{name} has {len(value)} entries, but the model has {count} inputs.")
    return list(value[:count])


def _arranged(array: np.ndarray, spec: InputSpec, nhwc: bool) -> np.ndarray:
    shape = spec.shape
    padded = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
    transposing = nhwc and len(shape) == 4
    interleaved = (shape[0], *shape[2:], shape[1]) if transposing else None
    if padded.shape == shape and (not transposing or spec.channel_axis == 3):
        return padded
    if padded.shape == interleaved:
        return padded.transpose(0, 3, 1, 2)
    expected = shape if interleaved is None or spec.channel_axis == 3 else interleaved
    hint = " For an NCHW array, pass data_format='nchw'." if padded.shape == shape else ""
    raise DataError(
        f"The input '{spec.name}' takes the shape {shape_text(expected)}, but got "
        f"{shape_text(array.shape)}.{hint}"
    )
