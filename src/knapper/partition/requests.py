"""Resolves op_target against the source model."""

from collections.abc import Mapping

import onnx_ir as ir

from knapper.errors import OptionError, suggestion


def requested_layers(model: ir.Model, op_target: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """The names of the layers for the CPU, and of those for the NPU. A name beats an operator."""
    layers: dict[str, set[str]] = {"cpu": set(), "npu": set()}
    known: set[str] = set()
    for node in model.graph if op_target else ():
        keys = [
            key for key in (*(value.name for value in node.outputs), node.name, node.op_type) if key
        ]
        known.update(keys)
        if side := next((op_target[key] for key in keys if key in op_target), None):
            layers.get(side, set()).add(node.name or node.outputs[0].name or "")
    for key in op_target:
        if key not in known:
            raise OptionError(
                f"op_target names '{key}', which is no layer, tensor or operator of the "
                f"model.{suggestion(key, known)}"
            )
    return layers["cpu"], layers["npu"]
