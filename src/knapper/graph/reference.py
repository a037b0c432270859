"""Runs float graphs in ONNX Runtime."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from knapper.core import custom_ops
from knapper.core.environment import chosen_threads
from knapper.core.errors import ModelError, OptionError
from knapper.core.stopping import Stoppable
from knapper.graph import domains
from knapper.graph.excerpt import declared, excerpt, free_values
from knapper.graph.values import constant, name_of, operands, shape_of

T = TypeVar("T")

_FATAL_ONLY = 4
_BRIEF_BYTES = 2**16  # of the operands of a node that is sure to be quick
_RUNS_WORTH_OPTIMIZING = 4
_MAY_LOOP = ("Loop", "If", "Scan", "SequenceMap")  # or hold a Loop


def cause_of(failure: Exception) -> str:
    """ONNX Runtime's message without its codes and source locations."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(failure))
    return " ".join(re.sub(r"/\S+\.(?:cc|h):\d+ [^(]*\(.*?\)(?: const)? ", "", text).split())


class RunFailure(ModelError):
    """ONNX Runtime accepts the model, but not these values."""


@contextmanager
def _reporting_failure(error: type[ModelError] = ModelError) -> Iterator[None]:
    try:
        yield
    except (MemoryError, OptionError):
        raise
    except Exception as failure:  # its errors have no common base
        raise error(f"ONNX Runtime can't run the model: {cause_of(failure)}") from None


def _session(proto: onnx.ModelProto, options: ort.SessionOptions) -> ort.InferenceSession:
    options.log_severity_level = _FATAL_ONLY
    proto.ir_version = min(max(proto.ir_version, 4), 10)  # newer stamps add only types
    return ort.InferenceSession(
        proto.SerializeToString(),
        options,
        providers=["CPUExecutionProvider"],
        enable_fallback=False,
    )


def _stoppably(calls: Stoppable, work: Callable[[ort.RunOptions], T]) -> T:
    options = ort.RunOptions()
    return calls.call(lambda: work(options), partial(setattr, options, "terminate"))


def _thread_count() -> int:
    return min(chosen_threads() or 0, os.cpu_count() or 1)


class _Stage:
    """Standard nodes. The session is made on first use, when the types of all inputs are known."""

    def __init__(
        self, nodes: list[ir.Node], wanted: set[str], opsets: dict[str, int], brief: bool
    ) -> None:
        self._nodes, self._opsets, self._brief = nodes, opsets, brief
        self._inputs = [value for value in free_values(nodes) if value.const_value is None]
        self._outputs = [
            name for node in nodes for value in node.outputs if (name := name_of(value)) in wanted
        ]
        self._session: ort.InferenceSession | None = None
        self._calls = Stoppable(any(node.op_type in _MAY_LOOP for node in nodes))

    def run(self, known: dict[str, Any]) -> dict[str, Any]:
        if not self._outputs:
            return {}
        feeds = {name_of(value): known[name_of(value)] for value in self._inputs}
        return _stoppably(self._calls, partial(self._run, feeds))

    def _run(self, feeds: dict[str, Any], options: ort.RunOptions) -> dict[str, Any]:
        with _reporting_failure():
            self._session = self._session or self._open(feeds)
        with _reporting_failure(RunFailure):
            results = self._session.run(self._outputs, feeds, options)
        return dict(zip(self._outputs, results, strict=True))

    def _open(self, feeds: dict[str, Any]) -> ort.InferenceSession:
        inputs = [declared(value) for value in self._inputs]
        for info in inputs:
            if isinstance(fed := feeds[info.name], np.ndarray):
                info.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(fed.dtype)
        weights: dict[str, np.ndarray] = {}
        proto = excerpt(self._nodes, inputs, self._outputs, self._opsets, weights)
        options = ort.SessionOptions()
        options.intra_op_num_threads = _thread_count()
        if self._brief:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # Its fused kernels for quantized graphs compute something slightly different.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        # ONNX Runtime borrows these.
        self._weights = [
            ort.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(w)) for w in weights.values()
        ]
        options.add_external_initializers(list(weights), self._weights)
        return _session(proto, options)


class FloatSession:
    """Computes the named values of a model, or else its outputs, Knapper's operators included."""

    def __init__(self, model: ir.Model, names: Sequence[str] | None = None, runs: int = 1) -> None:
        """`runs` is how many are expected. Optimizing the graph pays only for several."""
        brief = runs < _RUNS_WORTH_OPTIMIZING
        graph = model.graph
        self._inputs = [name_of(value) for value in graph.inputs]
        self._names = [name_of(value) for value in graph.outputs] if names is None else list(names)
        self._constants = {name: constant(value) for name, value in graph.initializers.items()}
        groups: list[list[ir.Node]] = []
        for unit in domains.units(list(graph)):
            if groups and not any(
                group[0].domain.startswith("knapper") for group in (groups[-1], unit)
            ):
                groups[-1] += unit
            else:
                groups.append(unit)
        wanted = {
            *self._names,
            *(name_of(value) for group in groups for value in free_values(group)),
        }
        self._stages = []
        for group in groups:
            inner = group[1:-1] if domains.is_split(group[0]) else group
            joined = (
                {name_of(value) for value in operands(group[-1])} if inner is not group else set()
            )
            self._stages.append(
                (group[0], group[-1], _Stage(inner, wanted | joined, graph.opset_imports, brief))
            )

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        found = dict(self.watch(arrays))
        return [found[name] for name in self._names]

    def watch(self, arrays: Sequence[np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
        """The named values. One inside a batch loop comes once per chunk, and so perhaps never."""
        known: dict[str, Any] = self._constants | dict(
            zip(self._inputs, map(np.asarray, arrays), strict=True)
        )
        for first, last, stage in self._stages:
            if first.domain == domains.CUSTOM:
                node = ir.serde.serialize_node(first).SerializeToString()
                results = custom_ops.compute(
                    first.op_type, node, [known[name_of(v)] for v in operands(first)]
                )
                known |= zip(map(name_of, first.outputs), results, strict=True)
            elif domains.is_split(first):
                yield from self._run_in_chunks(first, last, stage, known)
            else:
                known |= stage.run(known)
        yield from ((name, known[name]) for name in self._names if name in known)

    def _run_in_chunks(
        self, split: ir.Node, join: ir.Node, stage: _Stage, known: dict[str, Any]
    ) -> Iterator[tuple[str, np.ndarray]]:
        wholes = [known[name_of(value)] for value in operands(split)]
        count, size = len(wholes[0]), shape_of(split.outputs[0])[0]
        parts = [[np.empty((0, *shape_of(value)[1:]), np.float32)] for value in operands(join)]
        for start in range(0, count, size):
            # Repeated rows fill the last chunk, so that calibration sees no made-up values.
            rows = np.arange(start, start + size) % count
            inner = {name_of(v): x[rows] for v, x in zip(split.outputs, wholes, strict=True)}
            inner |= stage.run(inner)
            yield from ((name, inner[name]) for name in self._names if name in inner)
            for collected, value in zip(parts, operands(join), strict=True):
                collected.append(inner[name_of(value)][: count - start])
        known |= zip(map(name_of, join.outputs), map(np.concatenate, parts), strict=True)


def described_outputs(proto: onnx.ModelProto) -> list[tuple[str, list[Any]]]:
    """ONNX Runtime's own inference, which knows its contributed operators: types and shapes."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    with _reporting_failure():
        return [(each.type, each.shape) for each in _session(proto, options).get_outputs()]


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
        run = partial(_session(proto, options).run, None, feeds)
        if node.op_type in _MAY_LOOP or sum(x.nbytes for x in feeds.values()) > _BRIEF_BYTES:
            return _stoppably(Stoppable(), run)
        return run()
