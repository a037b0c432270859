"""Runs float graphs in ONNX Runtime."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from knapper.errors import ModelError
from knapper.graph.serialize import skeleton
from knapper.graph.values import name_of

_FATAL_ONLY = 4


def cause_of(failure: Exception) -> str:
    """ONNX Runtime's message without its codes and source locations."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(failure))
    return " ".join(re.sub(r"/\S+\.(?:cc|h):\d+ [^(]*\(.*?\)(?: const)? ", "", text).split())


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as failure:  # its errors have no common base
        raise ModelError(f"ONNX Runtime can't run the model: {cause_of(failure)}") from None


def _session(proto: onnx.ModelProto, options: ort.SessionOptions) -> ort.InferenceSession:
    options.log_severity_level = _FATAL_ONLY
    seen = set()
    for index, node in enumerate(proto.graph.node):  # it insists on unique names
        node.name += f"#{index}" if node.name in seen else ""
        seen.add(node.name)
    proto.ir_version = min(max(proto.ir_version, 4), 10)  # newer stamps add only types
    return ort.InferenceSession(
        proto.SerializeToString(),
        options,
        providers=["CPUExecutionProvider"],
        enable_fallback=False,
    )


def _thread_count() -> int:
    wanted = os.environ.get("KNAPPER_THREADS", "")
    return min(int(wanted), os.cpu_count() or 1) if wanted.isdecimal() else 0


class FloatSession:
    """Computes the named values of a model, or else its outputs."""

    def __init__(self, model: ir.Model, names: Sequence[str] | None = None) -> None:
        proto, weights = skeleton(model)
        self._inputs = [name_of(value) for value in model.graph.inputs]
        self._outputs = (
            [name_of(value) for value in model.graph.outputs] if names is None else list(names)
        )
        del proto.graph.output[:]
        proto.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in dict.fromkeys(self._outputs)
        )
        options = ort.SessionOptions()
        options.intra_op_num_threads = _thread_count()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # ONNX Runtime borrows these.
        self._weights = [
            ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(w)) for w in weights.values()
        ]
        with _reporting_failure():
            options.add_external_initializers(list(weights), self._weights)
            self._session = _session(proto, options)

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with _reporting_failure():
            return self._session.run(self._outputs, dict(zip(self._inputs, arrays, strict=True)))


def evaluate(
    node: onnx.NodeProto, feeds: dict[str, np.ndarray], opsets: dict[str, int]
) -> list[np.ndarray]:
    """The named outputs of one node."""
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    proto = helper.make_model(
        helper.make_graph([node], "fold", inputs, outputs), opset_imports=imports
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    with _reporting_failure():
        return _session(proto, options).run(None, feeds)
