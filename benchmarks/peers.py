"""ONNX Runtime and OpenVINO on int8 models, each in the forms that may be its fastest."""

import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime as ort
import openvino as ov
from onnxruntime import quantization

from benchmarks.models import CACHE, Benchmark

Runner = Callable[[], object]
ort.set_default_logger_severity(3)


def _quantized(model: Benchmark, form: quantization.QuantFormat) -> Path:
    """Unsigned activations and symmetric per-channel weights, which both peers' VNNI paths take."""
    path = CACHE / f"{model.name}.{form.name}.onnx"
    if path.exists():
        return path
    CACHE.mkdir(parents=True, exist_ok=True)
    proto = onnx.version_converter.convert_version(onnx.load(model.source), 17)
    for dimension, size in zip(
        proto.graph.input[0].type.tensor_type.shape.dim, model.spec.shape, strict=True
    ):
        dimension.dim_value = size
    folded = CACHE / f"{model.name}.folded.onnx"
    onnx.save(proto, folded)
    quantization.quant_pre_process(folded, folded, skip_symbolic_shape=True)
    name = proto.graph.input[0].name
    feeds = ({name: model.spec.normalize(model.pixels(photo))} for photo in model.calibration[:10])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    logging.disable(logging.WARNING)
    quantization.quantize_static(
        folded,
        path,
        Reader(),
        form,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )
    return path


def hold_peers_to(isa: str) -> str:
    """Call it before OpenVINO's first model. Returns a note for the table."""
    limit = {"avx2": "AVX2", "avxvnni": "AVX2_VNNI"}.get(isa)
    if limit is None:
        return "The peers use the best instructions that they find."
    os.environ["ONEDNN_MAX_CPU_ISA"] = limit
    return f"OpenVINO is held to {limit}. ONNX Runtime can't be, and uses the best that it finds."


def open_session(path: Path, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(path, options)


def _session_runner(model: Benchmark, path: Path, threads: int) -> Runner:
    feed = model.spec.normalize(model.pixels(model.calibration[0]))
    session = open_session(path, threads)
    return functools.partial(session.run, None, {session.get_inputs()[0].name: feed})


def float_runner(model: Benchmark, threads: int) -> Runner:
    return _session_runner(model, model.source, threads)


def onnxruntime_runners(model: Benchmark, threads: int) -> list[Runner]:
    forms = quantization.QuantFormat
    return [_session_runner(model, _quantized(model, form), threads) for form in forms]


def openvino_runners(model: Benchmark, threads: int) -> list[Runner]:
    feed = model.spec.normalize(model.pixels(model.calibration[0]))
    path = _quantized(model, quantization.QuantFormat.QDQ)
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
    }
    precisions = [{"INFERENCE_PRECISION_HINT": "f32"}]
    if "ONEDNN_MAX_CPU_ISA" not in os.environ:  # its default may be bfloat16, which needs AVX-512
        precisions.append({})
    requests = [
        ov.Core().compile_model(path, "CPU", settings | extra).create_infer_request()
        for extra in precisions
    ]
    return [functools.partial(each.infer, [feed], share_inputs=True) for each in requests]
