"""Operators that the user supplies in Python. A registration lasts for the process."""

import operator
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from knapper.core.errors import ModelError, OptionError, shape_text
from knapper.core.guard import note_input

DOMAIN = "knapper.custom"  # the importer moves their nodes here

Shape = tuple[int, ...]

_registered: dict[str, Any] = {}


def register_op(op: Any) -> None:
    """Supplies an operator that ONNX lacks. Call it before `convert`, and before running.

    `op` is a class or an object with:

        op_type, the operator's name in the model
        shape_infer(node, in_shapes, in_dtypes), which returns (out_shapes, out_dtypes)
        compute(node, inputs), which returns a list of arrays

    `node` is an ONNX NodeProto. A later operator of the same name replaces an earlier one.
    """
    name = op_type_of(op)
    if is_standard(name):
        raise OptionError(f"{name} is a standard ONNX operator. Give yours another name.")
    try:
        _registered[name] = op() if isinstance(op, type) else op
    except Exception as failure:
        raise OptionError(f"Can't create the operator {name}: {_cause(failure)}") from failure


def register_file(path: Path) -> None:
    """Runs a Python file, which registers operators itself or else only defines them."""
    if not path.is_file():
        raise OptionError(f"The file of custom operators {path} does not exist.")
    note_input(path, "file of custom operators")
    before = dict(_registered)
    try:
        names = runpy.run_path(str(path), run_name=path.stem)
    except (Exception, SystemExit) as failure:
        raise OptionError(f"Running {path} raised {_cause(failure)}") from failure
    if any(op is not before.get(name) for name, op in _registered.items()):
        return
    found = [each for each in names.values() if isinstance(getattr(each, "op_type", None), str)]
    if not found:
        raise OptionError(
            f"{path} defines no operator: a class with op_type, shape_infer and compute."
        )
    for op in found:
        register_op(op)


def op_type_of(op: Any) -> str:
    """The name of an operator that keeps to the protocol."""
    name = getattr(op, "op_type", None)
    if not isinstance(name, str) or not name:
        raise OptionError(f"The custom operator {op!r} needs an op_type, which is a string.")
    for method in ("shape_infer", "compute"):
        if not callable(getattr(op, method, None)):
            raise OptionError(f"The custom operator {name} needs a method {method}.")
    return name


def is_standard(op_type: str) -> bool:
    import onnx

    return bool(onnx.defs.has(op_type))


def is_registered(op_type: str) -> bool:
    return op_type in _registered


def require(op_type: str) -> None:
    if not is_registered(op_type):
        raise ModelError(
            f"The model needs the custom operator {op_type}, and a model file holds no code. "
            "Supply it with knapper.register_op, or with --custom-ops FILE.py."
        )


def infer(
    op_type: str, node: bytes, shapes: Sequence[Sequence[int]], dtypes: Sequence[Any]
) -> tuple[list[Shape], list[np.dtype]]:
    """The shapes and types of the outputs of a serialized NodeProto."""
    proto = _parsed(node)
    in_shapes = [[int(size) for size in shape] for shape in shapes]
    result = _call(op_type, "shape_infer", proto, in_shapes, [np.dtype(each) for each in dtypes])
    try:
        out_shapes = [tuple(map(operator.index, shape)) for shape in result[0]]
        out_dtypes = [np.dtype(each) for each in result[1]]
        sound = (
            len(result) == 2
            and len(out_shapes) == len(out_dtypes) == len(proto.output)
            and all(size >= 0 for shape in out_shapes for size in shape)
            and all(each.kind in "biuf" for each in out_dtypes)
        )
    except (TypeError, ValueError, LookupError):
        sound = False
    if not sound:
        raise ModelError(
            f"{_subject(op_type, proto)}: shape_infer returned {result!r}. It must return a list "
            f"of shapes and a list of NumPy number types, for {len(proto.output)} output(s)."
        )
    return out_shapes, out_dtypes


def compute(op_type: str, node: bytes, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The outputs of a serialized NodeProto, in the shapes and types that `infer` gives."""
    shapes, dtypes = infer(op_type, node, [a.shape for a in arrays], [a.dtype for a in arrays])
    proto = _parsed(node)
    # Copies, since the operator may write to its inputs or keep its results.
    results = _call(op_type, "compute", proto, [np.array(array) for array in arrays])
    if not (
        isinstance(results, list | tuple)
        and len(results) == len(shapes)
        and all(isinstance(r, np.ndarray | np.generic) and r.dtype.kind in "biuf" for r in results)
    ):
        raise ModelError(
            f"{_subject(op_type, proto)}: compute must return a list of {len(shapes)} NumPy "
            "array(s) of numbers."
        )
    for result, shape, dtype in zip(results, shapes, dtypes, strict=True):
        if result.shape != shape or (result.dtype.kind == "f" and dtype.kind != "f"):
            raise ModelError(
                f"{_subject(op_type, proto)}: compute returned {shape_text(result.shape)} of "
                f"{result.dtype}, but shape_infer says {shape_text(shape)} of {dtype}."
            )
    return [np.array(r, dtype, order="C") for r, dtype in zip(results, dtypes, strict=True)]


def _parsed(node: bytes) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.NodeProto.FromString(node)
    except DecodeError:
        raise ModelError("The description of a custom layer is damaged. Convert again.") from None


def _call(op_type: str, method: str, proto: Any, *arguments: Any) -> Any:
    require(op_type)
    try:
        return getattr(_registered[op_type], method)(proto, *arguments)
    except Exception as failure:
        raise ModelError(
            f"{_subject(op_type, proto)}: {method} raised {_cause(failure)}"
        ) from failure


def _subject(op_type: str, proto: Any) -> str:
    return f"The custom layer '{proto.name or ', '.join(proto.output)}' ({op_type})"


def _cause(failure: BaseException) -> str:
    return f"{type(failure).__name__}: {failure}"
