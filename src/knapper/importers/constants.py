"""Inputs whose values are fixed when the model is converted."""

import math
import sys
from typing import Any

import numpy as np
import onnx_ir as ir

from knapper.core.errors import ModelError, OptionError, shape_text
from knapper.graph import values
from knapper.graph.editing import Editor
from knapper.importers.onnx_limits import check_size


def make_constant(graph: ir.Graph, value: ir.Value, given: Any) -> None:
    data = _shaped(value, _typed(value, given))
    graph.inputs.remove(value)
    value.const_value, value.shape = ir.Tensor(data, name=value.name), ir.Shape(data.shape)
    if values.is_used(value):
        graph.register_initializer(value)


def _typed(value: ir.Value, given: Any) -> np.ndarray:
    try:
        data = np.asarray(given)
    except ValueError:
        data = np.array(None)
    if data.dtype.kind == "O" and all(isinstance(each, int) for each in data.flat):
        if max(map(abs, data.flat)) > sys.float_info.max:
            raise OptionError(f"The constant for '{value.name}' is too large for any type.")
        data = data.astype(float)  # whole numbers beyond 64 bits
    if data.dtype.kind not in "biuf":
        raise OptionError(f"The constant for '{value.name}' is {given!r}. Give numbers.")
    with np.errstate(invalid="ignore", over="ignore"):
        typed = data.astype((value.dtype or ir.DataType.FLOAT).numpy(), order="C")
    if typed.dtype.kind == "f":
        intact = np.array_equal(np.isfinite(typed), np.isfinite(data))
    else:
        intact = np.array_equal(typed, data)
    if not intact:
        raise OptionError(
            f"The input '{value.name}' is {typed.dtype}, which can't represent its constant."
        )
    return typed


def _shaped(value: ir.Value, data: np.ndarray) -> np.ndarray:
    """One number fills the input, and so does a flat list of the right length. An open size
    is then 1.
    """
    if value.shape is None:
        return data
    wanted = [size if isinstance(size, int) else "?" for size in value.shape]
    least = [size if isinstance(size, int) else 1 for size in value.shape]
    check_size(value.name, least)
    if data.size == 1:
        return np.full(least, data.item(), data.dtype)
    if data.ndim == 1 and data.size == math.prod(least):
        return data.reshape(least)
    shaped = data.reshape((1,) * (len(wanted) - data.ndim) + data.shape)
    if shaped.ndim != len(wanted) or any(
        size not in ("?", found) for size, found in zip(wanted, shaped.shape, strict=True)
    ):
        raise OptionError(
            f"The constant for '{value.name}' has the shape {shape_text(data.shape)}, but that "
            f"input is {shape_text(wanted)}."
        )
    return shaped


def drop_constant_outputs(model: ir.Model) -> list[str]:
    """Removes the outputs that depend on no input, and returns their names."""
    graph = model.graph
    varying = set(graph.inputs)
    for node in graph:
        if not varying.isdisjoint(values.operands(node) + values.captured(node)):
            varying.update(node.outputs)
    dropped = [values.name_of(value) for value in graph.outputs if value not in varying]
    if len(dropped) == len(graph.outputs):
        raise ModelError("With these constants, the model's outputs depend on no input.")
    graph.outputs[:] = [value for value in graph.outputs if value in varying]
    Editor(model).remove_dead(list(graph))
    return dropped
