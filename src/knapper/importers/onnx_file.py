"""Reads an ONNX file and its external data."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common as passes

from knapper.core import limits
from knapper.core.errors import ModelError, shape_text
from knapper.core.files import read_file
from knapper.core.guard import note_input
from knapper.graph import values
from knapper.importers.onnx_limits import check_size, check_structure, subgraphs_of

_OLDEST_OPSET = 7
_WIDEST_VALUE = 16  # bytes


def onnx_exporter(path: Path) -> Callable[[object], ir.Model]:
    """The first call gives the model as it was read. Later ones read it again."""
    ready = [read_onnx(path)]
    return lambda _: ready.pop() if ready else read_onnx(path)


def read_onnx(path: Path) -> ir.Model:
    proto = _parse(path)
    check_structure(proto, path)
    _load_external(proto, path)
    input_types = {value.name: value.type for value in proto.graph.input}
    for output in proto.graph.output:
        if output.name in input_types:  # onnx-ir lets the output's vaguer description win
            output.type.CopyFrom(input_types[output.name])
    try:
        model = ir.from_proto(proto)
        _tidy(model)
    except Exception as failure:  # onnx-ir wraps whatever a malformed graph causes
        while failure.__cause__ is not None:
            failure = failure.__cause__  # type: ignore[assignment]
        raise ModelError(f"{path} is a damaged ONNX model: {failure}") from None
    _check_connected(model, path)
    return model


def _parse(path: Path) -> onnx.ModelProto:
    data = read_file(path, "model", ModelError, limits.ONNX_BYTES)
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(data)
    except DecodeError:
        proto.Clear()
    if not proto.graph.output or not proto.opset_import:
        raise ModelError(
            f"{path} is not a complete ONNX model: it is truncated, damaged or in another format. "
            "Download or export it again."
        )
    for opset in proto.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version < _OLDEST_OPSET:
            raise ModelError(
                f"{path} uses opset {opset.version}. Export it at {_OLDEST_OPSET} or later."
            )
    return proto


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs, sparse = [proto.graph], []
    nodes = [node for function in proto.functions for node in function.node]
    attributes = [each for function in proto.functions for each in function.attribute_proto]
    while graphs or nodes:
        for graph in graphs:
            yield from graph.initializer
            sparse += graph.sparse_initializer
            nodes += graph.node
        attributes += [attribute for node in nodes for attribute in node.attribute]
        graphs, nodes = [graph for node in nodes for graph in subgraphs_of(node)], []
    for attribute in attributes:
        yield from [attribute.t] * attribute.HasField("t")
        yield from attribute.tensors
        sparse += [attribute.sparse_tensor] * attribute.HasField("sparse_tensor")
    for each in sparse:
        yield from (each.values, each.indices)


def _load_external(proto: onnx.ModelProto, model_path: Path) -> None:
    """Nothing is read until every tensor has been found, and all are known to fit."""
    outside = [each for each in _tensors(proto) if each.data_location == each.EXTERNAL]
    places = [_place_of(tensor, model_path) for tensor in outside]
    for path in dict.fromkeys(path for path, _, _ in places):
        note_input(path, "weights file", is_source=True)
    limits.check_weight_bytes(sum(length for _, _, length in places), model_path)
    for tensor, (path, _, length) in zip(outside, places, strict=True):
        check_size(tensor.name, tensor.dims)
        if length > _WIDEST_VALUE * math.prod(tensor.dims):
            raise ModelError(
                f"The weights file {path} has {length:,} bytes for '{tensor.name}', far too many "
                f"for {shape_text(tensor.dims)}. Give the file that was exported with the model."
            )
    for tensor, (path, offset, length) in zip(outside, places, strict=True):
        with _reading(tensor, path), path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


@contextmanager
def _reading(tensor: onnx.TensorProto, path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as failure:
        raise ModelError(
            f"Can't read '{tensor.name}' from the weights file {path}: {failure}"
        ) from None


def _place_of(tensor: onnx.TensorProto, model_path: Path) -> tuple[Path, int, int]:
    """Its file, offset and length."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries.get("location", "").replace("\\", "/"))
    path = model_path.parent / location
    # A model that is a link, as in Hugging Face's cache, may have its weights where it leads.
    homes = model_path.parent.resolve(), model_path.resolve().parent
    if (
        location.is_absolute()
        or ".." in location.parts
        or "\0" in str(location)
        or not any(map(path.resolve().is_relative_to, homes))
    ):
        raise ModelError(
            f"{model_path} keeps weights in {location}, outside its own folder. Move them into it."
        )
    if not path.is_file():
        raise ModelError(
            f"{model_path} keeps its weights in the external file {path}, which is missing. "
            "Put that file beside the model."
        )
    with _reading(tensor, path):
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if size < 1024:
            read_file(path, "weights file", ModelError)  # names an empty file or an LFS pointer
        if min(offset, length) < 0 or offset + length > size:
            raise ModelError(
                f"The weights file {path} is truncated: '{tensor.name}' lies past its end."
            )
    return path, offset, length


def _tidy(model: ir.Model) -> None:
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    if model.functions:
        passes.InlinePass()(model)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    graph = model.graph
    graph.sort()
    for name, value in graph.initializers.items():
        if value.const_value is not None and value.const_value.dtype != ir.DataType.STRING:
            # Decoded once, and the protobuf can go.
            value.const_value = tensor = ir.Tensor(
                value.const_value.numpy(), value.const_value.dtype, name=name
            )
            value.shape, value.type = ir.Shape(tensor.shape), ir.TensorType(tensor.dtype)


def _check_connected(model: ir.Model, path: Path) -> None:
    graph = model.graph
    for value in [*graph.outputs, *(value for node in graph for value in values.operands(node))]:
        if not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise ModelError(f"{path} is a damaged ONNX model: nothing computes '{value.name}'.")
