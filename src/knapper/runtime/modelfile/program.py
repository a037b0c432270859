"""A program as records, and back."""

import dataclasses
import itertools
import json
import struct
from typing import Any

import numpy as np

from knapper.core.errors import ModelError
from knapper.core.inputs import InputSpec, Resizing
from knapper.device.layers import LAYER_TYPES, Activation, Input, Layer, Output, Program, Tensor
from knapper.device.layers.base import Shape, ints
from knapper.device.layers.groups import per_group, per_run
from knapper.device.layers.program import CompiledSegment, CompiledWhole
from knapper.device.targets import find_target
from knapper.runtime.container import Record, fingerprints_in, read_records, write_records
from knapper.runtime.modelfile import native, nibbles

ARITHMETIC = "float32-multiply-nearest-even"

_COMMON_FIELDS = {field.name for field in dataclasses.fields(Layer)}


def _attributes(kind: type[Layer]) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(kind) if field.name not in _COMMON_FIELDS]


class _CompressedProgram(Program):
    """One read from a compressed file, which stays compressed when it is written again."""


def encode(program: Program, *, compress_weights: bool = False, precompile: bool = False) -> bytes:
    compress = compress_weights or isinstance(program, _CompressedProgram)
    programs = [_records(each, compress) for each in (program, *program.variants)]
    if precompile:
        packs = native.pack(write_records(list(itertools.chain(*programs))))
        for records, fields in zip(programs, packs, strict=True):
            records.append(Record("packed", fields))
    return write_records(list(itertools.chain(*programs)))


def _records(program: Program, compress: bool) -> list[Record]:
    index = {tensor: position for position, tensor in enumerate(program.tensors())}
    model = {"target": program.target, "arithmetic": ARITHMETIC, "arena_size": program.arena_size}
    if program.metadata:
        model["metadata"] = json.dumps(program.metadata, ensure_ascii=False)
    if program.quantized_type:
        model["quantized_type"] = program.quantized_type
    if program.recipe:
        model["recipe"] = program.recipe
    if program.custom_string:
        model["custom_string"] = program.custom_string
    if program.sources:
        model["sources"] = program.sources
    if program.whole:
        model |= {"whole_sha256": program.whole.sha256, "whole_strategy": program.whole.strategy}
    return [
        Record("model", model | {"cuts": program.cuts}),
        *(_tensor_record(tensor, compress) for tensor in index),
        *(_input_record(port, index[port.tensor], program) for port in program.inputs),
        *(
            Record("output", {"name": port.name, "tensor": index[port.tensor]})
            for port in program.outputs
        ),
        *(_layer_record(layer, index) for layer in program.layers),
        *(_segment_record(segment, index, program.target) for segment in program.compiled),
    ]


def _tensor_record(tensor: Tensor, compress: bool) -> Record:
    fields: dict[str, Any] = {"name": tensor.name, "type": tensor.dtype, "shape": tensor.shape}
    if tensor.scale is not None and tensor.group_size:
        scale = per_group(tensor.scale, tensor).ravel()
        fields |= {"scale": scale, "group_size": tensor.group_size}
    elif tensor.dtype == "int4":
        fields["scale"] = tensor.scale
    elif tensor.scale is not None:
        fields |= {"scale": tensor.scale, "zero_point": tensor.zero_point}
    if tensor.on_host:
        fields["host"] = 1
    elif tensor.data is not None:
        stored, zero_point = tensor.data, tensor.zero_point
        if tensor.dtype == "int4":
            stored, zero_point = nibbles.pack(stored), None
        if compress and (smaller := native.compress(stored, zero_point)):
            fields["compressed"] = smaller
        else:
            fields["data"] = np.ascontiguousarray(stored).reshape(-1).view(np.uint8).data
    else:
        fields |= {"offset": tensor.offset, "strides": tensor.strides}
    return Record("tensor", fields)


def _input_record(port: Input, tensor: int, program: Program) -> Record:
    spec = port.spec
    axis = -1 if spec.channel_axis is None else spec.channel_axis
    is_state = any(each.name == spec.fed_by for each in program.outputs)  # not in a model's piece
    return Record(
        "input",
        {
            "name": spec.name,
            "tensor": tensor,
            "channel_axis": axis,
            "bgr": spec.bgr,
            "mean": spec.mean,
            "std": spec.std,
            "dtype": spec.dtype,
            "batch": spec.batch,
            "pixels": spec.pixels,
        }
        | ({"from_uint8": spec.from_uint8} if spec.pixels else {})
        | ({"side": spec.side} if spec.side else {})
        | ({"codes": spec.codes} if spec.codes else {})
        | ({"fed_by": spec.fed_by} if spec.fed_by and is_state else {})
        | ({"resize": str(spec.resize)} if spec.resize != Resizing() else {}),
    )


def _layer_record(layer: Layer, index: dict[Tensor, int]) -> Record:
    fields: dict[str, Any] = {
        "name": layer.name,
        "op": layer.op,
        "device": layer.device,
        "inputs": [index[tensor] for tensor in layer.inputs],
        "outputs": [index[tensor] for tensor in layer.outputs],
    }
    if activation := layer.activation:
        fields |= {
            "activation": activation.function,
            "alpha": float(activation.alpha),
            "beta": float(activation.beta),
        }
    fields |= {field.name: getattr(layer, field.name) for field in _attributes(type(layer))}
    return Record("layer", fields)


def _segment_record(segment: CompiledSegment, index: dict[Tensor, int], target: str) -> Record:
    inputs, outputs = ([index[each] for each in side] for side in (segment.inputs, segment.outputs))
    changes = {"inputs": inputs, "outputs": outputs, "data": memoryview(segment.data)}
    return Record("segment", vars(segment) | changes | {"cores": find_target(target).cores.value})


def read_program(data: bytes, origin: str) -> Program:
    """As `decode`, for a file from outside: the runtime checks only the fields that it runs."""
    try:
        return decode(data)
    except (AttributeError, KeyError, IndexError, TypeError, ValueError, struct.error) as failure:
        raise ModelError(f"Can't read {origin}: a table is damaged ({failure!r}).") from None


def decode(data: bytes) -> Program:
    records = read_records(data)
    if "npu_only" in records[0].fields:
        raise ModelError(
            "This model holds its weights only as compiled for the NPU, so it can only be run "
            "there. Use the model.knap that `knapper deploy` wrote beside it."
        )
    program, *variants = (_program(*each) for each in programs_in(records))
    program.variants = variants
    return program


def programs_in(records: list[Record]) -> list[list[Record]]:
    """The records of each set of shapes."""
    starts = [index for index, record in enumerate(records) if record.kind == "model"]
    return [records[start:end] for start, end in itertools.pairwise([*starts, len(records)])]


def _program(model: Record, *records: Record) -> Program:
    compressed = any("compressed" in record.fields for record in records)
    kind = _CompressedProgram if compressed else Program
    program = kind(model.fields["target"], [], [], [], model.fields["arena_size"].item())
    program.cuts = ints(model.fields.get("cuts", ()))
    program.metadata = json.loads(model.fields.get("metadata", "{}"))
    program.quantized_type = model.fields.get("quantized_type")
    program.custom_string = str(model.fields.get("custom_string", ""))
    program.recipe = str(model.fields.get("recipe", ""))
    program.sources = fingerprints_in(model.fields)
    if "whole_sha256" in model.fields:
        program.whole = CompiledWhole(model.fields["whole_sha256"], model.fields["whole_strategy"])
    tensors: list[Tensor] = []
    for record in records:
        fields = record.fields
        if record.kind == "tensor":
            tensors.append(_tensor(fields))
        elif record.kind == "input":
            program.inputs.append(_input(fields, tensors[fields["tensor"].item()]))
        elif record.kind == "output":
            program.outputs.append(Output(fields["name"], tensors[fields["tensor"].item()]))
        elif record.kind == "layer":
            program.layers.append(_layer(fields, tensors))
        elif record.kind == "segment":
            program.compiled.append(_segment(fields, tensors))
    return program


def _segment(fields: dict[str, Any], tensors: list[Tensor]) -> CompiledSegment:
    return CompiledSegment(
        first_layer=fields["first_layer"].item(),
        layer_count=fields["layer_count"].item(),
        inputs=[tensors[index] for index in fields["inputs"]],
        input_axes=fields["input_axes"].tolist(),
        outputs=[tensors[index] for index in fields["outputs"]],
        toolkit_version=fields["toolkit_version"],
        data=bytes(fields["data"]),
        strategy=str(fields.get("strategy", "")),
    )


def _tensor(fields: dict[str, Any]) -> Tensor:
    tensor = Tensor(fields["name"], ints(fields["shape"]), fields["type"])
    tensor.scale, tensor.zero_point = fields.get("scale"), fields.get("zero_point")
    if "host" in fields:
        tensor.on_host = True
    elif tensor.dtype == "int4":
        tensor.data = nibbles.unpack(_values(fields, "uint8", (tensor.nbytes,), None), tensor.shape)
        if "group_size" in fields:
            tensor.group_size = fields["group_size"].item()
            tensor.scale = per_run(fields["scale"], tensor)
        tensor.zero_point = np.zeros(np.asarray(tensor.scale).size, np.int64)
    elif "compressed" in fields or "data" in fields:
        tensor.data = _values(fields, tensor.dtype, tensor.shape, tensor.zero_point)
    else:
        tensor.offset, tensor.strides = fields["offset"].item(), ints(fields["strides"])
    return tensor


def _values(
    fields: dict[str, Any], dtype: str, shape: Shape, zero_point: np.ndarray | None
) -> np.ndarray:
    if "compressed" in fields:
        return native.decompress(fields["compressed"], dtype, shape, zero_point)
    return np.frombuffer(fields["data"], dtype).reshape(shape)


def _input(fields: dict[str, Any], tensor: Tensor) -> Input:
    axis = fields["channel_axis"].item()
    mean, std = tuple(fields["mean"].tolist()), tuple(fields["std"].tolist())
    pixels = bool(fields["pixels"].item())
    spec = InputSpec(
        fields["name"],
        tensor.shape,
        None if axis < 0 else axis,
        mean,
        std,
        bool(fields["bgr"].item()),
        np.dtype(fields["dtype"]).name,
        fields["batch"].item(),
        pixels,
        # A file without the field can't tell, but float models that take pixels are NCHW.
        from_uint8=bool(np.all(fields.get("from_uint8", pixels and axis != 1))),
        side=str(fields.get("side", "")),
        codes=str(fields.get("codes", "")),
        fed_by=str(fields.get("fed_by", "")),
        resize=Resizing.parse(fields.get("resize", "stretch")),
    )
    return Input(spec, tensor)


def _layer(fields: dict[str, Any], tensors: list[Tensor]) -> Layer:
    kind = LAYER_TYPES[fields["op"]]
    activation = None
    if "activation" in fields:
        activation = Activation(fields["activation"], fields["alpha"].item(), fields["beta"].item())
    return kind(
        name=fields["name"],
        device=fields["device"],
        inputs=[tensors[index] for index in fields["inputs"]],
        outputs=[tensors[index] for index in fields["outputs"]],
        activation=activation,
        **{
            field.name: _attribute(fields[field.name], field.type)
            for field in _attributes(kind)
            if field.name in fields or field.default is dataclasses.MISSING
        },
    )


def _attribute(value: Any, declared: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return declared(value)
    return declared(value.item()) if declared in (bool, int, float) else tuple(value.tolist())
