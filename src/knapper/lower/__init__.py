"""Turns a rewritten float graph into device layers."""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from knapper.errors import ModelError
from knapper.graph.values import name_of
from knapper.inputs import InputSpec
from knapper.layers import READERS, Input, Layer, Output, Program, Tensor, Unsupported
from knapper.lower.fusion import fuse
from knapper.lower.node import NodeReader, tensor_for


def lower(model: ir.Model, specs: Sequence[InputSpec], target: str) -> Program:
    """A computed tensor keeps the name of its value in the graph, where calibration finds it."""
    graph = model.graph
    tensors: dict[ir.Value, Tensor] = {}
    layers: list[Layer] = []
    refused: defaultdict[str, list[str]] = defaultdict(list)
    for node in graph:
        try:
            if node.domain or node.op_type not in READERS:
                raise Unsupported("")
            made = READERS[node.op_type](NodeReader(node, tensors))
            layers += [made] if isinstance(made, Layer) else made
        except Unsupported as reason:
            kind = f"{node.domain}.{node.op_type}".lstrip(".")
            refused[f"{kind} ({reason})" if str(reason) else kind].append(node.name or "")
    if refused:
        raise ModelError(_refusal(refused))
    inputs = [
        Input(spec, tensor_for(value, tensors))
        for spec, value in zip(specs, graph.inputs, strict=True)
    ]
    outputs = [Output(name_of(value), tensor_for(value, tensors)) for value in graph.outputs]
    program = Program(target, inputs, outputs, layers)
    fuse(program)
    program.verify()
    return program


def _refusal(refused: dict[str, list[str]]) -> str:
    lines = [
        f"  {kind}: '{names[0]}'" + (f" and {len(names) - 1} more" if len(names) > 1 else "")
        for kind, names in refused.items()
    ]
    return "\n".join(
        [
            "The model has operators that Knapper can't convert:",
            *lines,
            "Cut the graph before them with --output-tensor.",
        ]
    )
