"""Follows one sample through a program, to find what each of its segments is fed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from knapper import custom_ops, modelfile
from knapper.data.dataset import Sample
from knapper.errors import KnapperError
from knapper.export.rknn.pieces import Run, piece_of
from knapper.graph.reference import FloatSession
from knapper.layers import Program, Tensor
from knapper.layers.host import Custom, Host, JoinBatch, SplitBatch
from knapper.runtime.engine import Engine


def simulate(piece: Program, sample: Sequence[np.ndarray]) -> list[np.ndarray]:
    return Engine(modelfile.encode(piece), "the model").run(sample)


class Trace:
    def __init__(self, program: Program, runs: list[Run], sample: Sample) -> None:
        # In a batch loop, the first chunk. A run that the sample never reaches is absent.
        self.inputs: dict[Run, Sample] = {}
        self.failure = ""
        self._program = program
        self._values: dict[Tensor, Any] = {
            port.tensor: port.spec.normalize(raw) if port.tensor.on_host else raw
            for port, raw in zip(program.inputs, sample, strict=True)
        }
        self._wanted = {run for run in runs if run.compiled}
        try:
            self._follow(runs)
        except KnapperError as failure:
            self.failure = str(failure)

    def _follow(self, runs: list[Run]) -> None:
        layers, remaining = self._program.layers, iter(runs)
        for run in remaining:
            if not self._wanted:
                return
            if not isinstance(split := layers[run.first], SplitBatch):
                self._step(run)
                continue
            body = []
            while not isinstance(join := layers[(inner := next(remaining)).first], JoinBatch):
                body.append(inner)
            self._loop(split, body, join)

    def _loop(self, split: SplitBatch, body: list[Run], join: JoinBatch) -> None:
        whole, size = self._values[split.inputs[0]], split.output.shape[0]
        parts = [[np.empty((0, *tensor.shape[1:]), np.float32)] for tensor in join.inputs]
        for start in range(0, len(whole), size):
            self._values[split.output] = whole[np.arange(start, start + size) % len(whole)]
            self._follow(body)
            if not self._wanted:
                return
            for collected, tensor in zip(parts, join.inputs, strict=True):
                collected.append(self._values[tensor][: len(whole) - start])
        self._values |= zip(join.outputs, map(np.concatenate, parts), strict=True)

    def _step(self, run: Run) -> None:
        layer = self._program.layers[run.first]
        if not layer.is_host_side:
            piece = piece_of(self._program, run.first, run.end)
            arrays = [self._values[port.tensor] for port in piece.inputs]
            self.inputs.setdefault(run, arrays)
            self._wanted.discard(run)
            if self._wanted:
                made = [port.tensor for port in piece.outputs]
                self._values |= zip(made, simulate(piece, arrays), strict=True)
            return
        arrays = [self._values[tensor] for tensor in layer.inputs]
        if isinstance(layer, Host):
            arrays = FloatSession(ir.from_proto(onnx.load_from_string(layer.model))).run(arrays)
        elif isinstance(layer, Custom):
            arrays = custom_ops.compute(layer.op_type, layer.node, arrays)
        self._values |= zip(layer.outputs, arrays, strict=True)
