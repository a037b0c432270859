"""Real .rknn files, through Rockchip's compiler. Every build is audited."""

import bisect
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from knapper import modelfile
from knapper.data.dataset import Sample, smooth_noise, synthetic_sample
from knapper.errors import VendorError
from knapper.export.qdq import write_model
from knapper.export.qdq.writer import Writer
from knapper.export.rknn import routes
from knapper.export.rknn.audit import Audit
from knapper.export.rknn.entrance import last_axis
from knapper.export.rknn.pieces import piece_of
from knapper.export.rknn.sidecar import sidecar_of
from knapper.export.rknn.table import toolkit_version
from knapper.files import check_writable, write_file
from knapper.graph.reference import FloatSession
from knapper.layers import Program
from knapper.layers.program import CompiledSegment
from knapper.options import CompileOptions
from knapper.progress import Progress
from knapper.runtime.engine import Engine
from knapper.vendor.chips import check_served
from knapper.vendor.environment import require_python
from knapper.vendor.process import Toolkit, ToolkitFailure

__all__ = [
    "Audit",
    "CompileOptions",
    "compile_program",
    "compile_with",
    "export_rknn",
    "toolkit_for",
]

_DEFAULTS, _SILENT = CompileOptions(), Progress()


def toolkit_for(target: str) -> Path:
    """The Python in which the vendor's toolkit can compile for the chip."""
    check_served(target)
    return require_python()


def export_rknn(
    data: bytes,
    path: Path,
    options: CompileOptions = _DEFAULTS,
    progress: Progress = _SILENT,
    sample: Sample | None = None,
) -> Audit:
    """Writes the .rknn, and beside it a .knap that carries it."""
    for each in (path, sidecar_of(path)):
        check_writable(each)
    program, audit = compile_program(data, options, progress, sample)
    write_file(sidecar_of(path), modelfile.encode(program))
    write_file(path, program.compiled[0].data)
    return audit


def compile_program(
    data: bytes,
    options: CompileOptions = _DEFAULTS,
    progress: Progress = _SILENT,
    sample: Sample | None = None,
) -> tuple[Program, Audit]:
    """The program of a .knap file, with its segments compiled."""
    program = modelfile.decode(data)
    with Toolkit(toolkit_for(program.target), options.time_limit) as toolkit:
        return program, compile_with(toolkit, program, options, progress, sample)


def compile_with(
    toolkit: Toolkit,
    program: Program,
    options: CompileOptions = _DEFAULTS,
    progress: Progress = _SILENT,
    sample: Sample | None = None,
) -> Audit:
    """Fills `program.compiled`. Afterwards the toolkit's simulator still holds the model."""
    program.compiled = []
    sample = sample or _sample_for(program)
    audit = Audit()
    piece = piece_of(program, 0, len(program.layers))
    if not piece.layers:
        raise VendorError("The model computes nothing, so there is nothing to compile.")
    unused = [port.spec.name for port in program.inputs if port not in piece.inputs]
    unmade = [port.name for port in program.outputs if port not in piece.outputs]
    if unused or unmade:
        audit.notes.append(
            f"The .rknn leaves out what no layer touches: {', '.join(unused + unmade)}."
        )
    raw = dict(zip((port.tensor for port in program.inputs), sample, strict=True))
    inputs = [raw[port.tensor] for port in piece.inputs]

    progress.stage("Compiling with Rockchip's toolkit")
    built = _build(toolkit, piece, options, inputs, audit, progress)
    audit.toolkit_version = toolkit_version(built.log)
    audit.read_log(built)

    progress.stage("Comparing the two simulators")
    ours = Engine(modelfile.encode(program), "the model").run(sample)
    results = dict(zip((port.name for port in program.outputs), ours, strict=True))
    try:
        theirs = routes.simulate(toolkit, piece, [inputs])[0]
    except ToolkitFailure as failure:
        audit.notes.append(
            f"The vendor's simulator can't run its build, which is thus unchecked: {failure}"
        )
    else:
        audit.compare(
            piece,
            _run_in_float(piece, inputs),
            [results[port.name] for port in piece.outputs],
            theirs,
        )

    program.compiled.append(
        CompiledSegment(
            first_layer=0,
            layer_count=len(piece.layers),
            inputs=[port.tensor for port in piece.inputs],
            input_axes=[last_axis(port.spec) for port in piece.inputs],
            outputs=[port.tensor for port in piece.outputs],
            toolkit_version=audit.toolkit_version,
            data=built.data,
        )
    )
    return audit


def _build(
    toolkit: Toolkit,
    piece: Program,
    options: CompileOptions,
    sample: Sample,
    audit: Audit,
    progress: Progress,
) -> routes.Built:
    try:
        return routes.by_qdq_graph(toolkit, piece, options)
    except ToolkitFailure as failure:
        progress.stage("Finding the layer that the compiler fails on")
        layer = piece.layers[_first_failing_layer(toolkit, piece, options)]
        trouble = (
            f"Rockchip's compiler fails on the layer '{layer.name}' "
            f"({layer.op}, {layer.dtype}): {failure}."
        )
    if any(each.dtype == "int8" for each in piece.layers):
        progress.stage("Compiling by the hybrid-quantization route")
        try:
            built = routes.by_hybrid_file(toolkit, piece, options, sample)
        except ToolkitFailure as failure:
            trouble += f" Its hybrid-quantization route fails too: {failure}."
        else:
            audit.notes.append(
                f"{trouble} The model went through its hybrid quantization instead, which can "
                "cost accuracy."
            )
            return built
    raise VendorError(
        f"{trouble} Try another version of the toolkit, or cut the model before that layer with "
        "--output-tensor."
    )


def _first_failing_layer(toolkit: Toolkit, piece: Program, options: CompileOptions) -> int:
    def fails_up_to(index: int) -> bool:
        try:
            routes.by_qdq_graph(toolkit, piece_of(piece, 0, index + 1), options)
        except ToolkitFailure:
            return True
        return False

    return bisect.bisect_left(range(len(piece.layers) - 1), True, key=fails_up_to)


def _sample_for(program: Program) -> Sample:
    """A .knap holds no data. An int8 input's grid says which values it expects."""
    sample, generator = (
        synthetic_sample([port.spec for port in program.inputs]),
        np.random.default_rng(0),
    )
    for index, port in enumerate(program.inputs):
        if port.tensor.scale is not None and port.tensor.zero_point is not None:
            codes = np.rint(smooth_noise(port.spec, generator) * 255) - 128
            mean, std = port.spec.mean_and_std
            raw = (codes - port.tensor.zero_point.item()) * port.tensor.scale.item() * std + mean
            sample[index] = raw.astype(np.float32).reshape(port.spec.shape)
    return sample


def _run_in_float(piece: Program, sample: Sequence[np.ndarray]) -> list[np.ndarray]:
    """With the stored weights, but no rounding of activations."""
    session = FloatSession(ir.from_proto(write_model(Writer(piece, quantized=False))))
    return session.run(
        [port.spec.normalize(raw) for port, raw in zip(piece.inputs, sample, strict=True)]
    )
