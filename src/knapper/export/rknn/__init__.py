"""Real .rknn files, through Rockchip's compiler. Every build is audited."""

import bisect
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from knapper import modelfile
from knapper.data.dataset import Sample
from knapper.errors import VendorError
from knapper.export.qdq import write_model
from knapper.export.qdq.writer import Writer
from knapper.export.rknn import routes
from knapper.export.rknn.audit import Audit
from knapper.export.rknn.entrance import last_axis
from knapper.export.rknn.files import check_files, describe_files, write_files
from knapper.export.rknn.pieces import Run, has_segments, is_one_segment, piece_of, runs_of
from knapper.export.rknn.table import toolkit_version
from knapper.export.rknn.tracing import Trace, simulate
from knapper.export.rknn.vendor_types import check_type, vendor_quantization, widened_weights
from knapper.export.samples import as_in_the_source, sample_for
from knapper.graph.reference import FloatSession
from knapper.layers import Program
from knapper.layers.program import CompiledSegment
from knapper.options import CompileOptions
from knapper.progress import Progress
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
    """Writes a .rknn for each segment, and beside them a .knap that carries them."""
    check_files(modelfile.decode(data), path)
    program, audit = compile_program(data, options, progress, sample)
    audit.notes += write_files(program, path)
    audit.files = describe_files(program, path)
    return audit


def compile_program(
    data: bytes,
    options: CompileOptions = _DEFAULTS,
    progress: Progress = _SILENT,
    sample: Sample | None = None,
) -> tuple[Program, Audit]:
    """The program of a .knap file, with its segments compiled."""
    program = modelfile.decode(data)
    check_type(program)  # whether or not the toolkit is installed
    with Toolkit(toolkit_for(program.target), options.time_limit) as toolkit:
        return program, compile_with(toolkit, program, options, progress, sample)


def compile_with(
    toolkit: Toolkit,
    program: Program,
    options: CompileOptions = _DEFAULTS,
    progress: Progress = _SILENT,
    sample: Sample | None = None,
) -> Audit:
    """Fills `compiled`, in variants too. The toolkit's simulator is left with the last segment."""
    if not has_segments(program):
        raise VendorError(
            "No layer of the model computes on the NPU, so there is nothing to compile. Convert "
            "it to a .knap, which runs on the board's CPU as it is."
        )
    check_type(program)
    program.custom_string = str(options.vendor_config.get("custom_string") or program.custom_string)
    audit = Audit()
    if is_one_segment(program):
        audit.notes += _left_out(program)
    for variant in (program, *program.variants):
        runs = runs_of(variant)
        trace = Trace(
            variant, runs, (sample if variant is program else None) or sample_for(variant)
        )
        if trace.failure:
            audit.notes.append(
                f"Some segments are checked on made-up values, as the sample stops early: "
                f"{trace.failure}"
            )
        variant.compiled = [
            _compile_run(toolkit, variant, run, trace.inputs.get(run), options, audit, progress)
            for run in runs
            if run.compiled
        ]
    return audit


def _left_out(program: Program) -> list[str]:
    piece = piece_of(program, 0, len(program.layers))
    names = [port.spec.name for port in program.inputs if port not in piece.inputs]
    names += [port.name for port in program.outputs if port not in piece.outputs]
    return [f"The .rknn leaves out what no layer touches: {', '.join(names)}."] if names else []


def _compile_run(
    toolkit: Toolkit,
    program: Program,
    run: Run,
    sample: Sample | None,
    options: CompileOptions,
    audit: Audit,
    progress: Progress,
) -> CompiledSegment:
    piece = piece_of(program, run.first, run.end)
    sample = sample or sample_for(piece)
    part = f" (layers {run.first} to {run.end - 1})" * (len(piece.layers) < len(program.layers))

    progress.stage(f"Compiling with Rockchip's toolkit{part}")
    built = _build(toolkit, piece, options, sample, audit, progress)
    audit.toolkit_version = toolkit_version(built.log)
    audit.read_log(built)

    progress.stage(f"Comparing the two simulators{part}")
    try:
        theirs = routes.simulate(toolkit, piece, [sample])[0]
    except ToolkitFailure as failure:
        audit.notes.append(
            f"The vendor's simulator can't run its build{part}, which is thus unchecked: {failure}"
        )
    else:
        audit.compare(piece, _run_in_float(piece, sample), simulate(piece, sample), theirs)
    return CompiledSegment(
        first_layer=run.first,
        layer_count=len(piece.layers),
        inputs=[port.tensor for port in piece.inputs],
        input_axes=[last_axis(port.spec) for port in piece.inputs],
        outputs=[port.tensor for port in piece.outputs],
        toolkit_version=audit.toolkit_version,
        data=built.data,
    )


def _build(
    toolkit: Toolkit,
    piece: Program,
    options: CompileOptions,
    sample: Sample,
    audit: Audit,
    progress: Progress,
) -> routes.Built:
    if settings := vendor_quantization(piece):
        audit.notes += widened_weights(piece)
        try:
            return routes.by_hybrid_file(toolkit, piece, options, sample)
        except ToolkitFailure as failure:
            raise VendorError(
                f"Rockchip's compiler fails on this model as {settings['quantized_dtype']}: "
                f"{failure}. Convert it to w8a8 or float16, or export to ONNX."
            ) from None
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


def _run_in_float(piece: Program, sample: Sequence[np.ndarray]) -> list[np.ndarray]:
    """With the stored weights, but no rounding of activations."""
    session = FloatSession(ir.from_proto(write_model(Writer(piece, quantized=False))))
    return session.run(list(map(as_in_the_source, piece.inputs, sample)))
