"""Simplifies a float graph, by exact rules, until each node that can be is one device layer."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from knapper.graph.editing import Editor
from knapper.graph.folding import fold_constants
from knapper.graph.opset import at_working_opset
from knapper.rewrite.engine import Firing, apply_rules
from knapper.rewrite.families import enabled_rules
from knapper.targets import Target


@dataclass
class Rewritten:
    model: ir.Model
    firings: list[Firing]


def rewrite(
    original: ir.Model, target: Target, level: int = 3, disabled: Sequence[str] = ()
) -> Rewritten:
    """The original is left as it is."""
    enabled = enabled_rules(level, list(disabled))
    model = at_working_opset(original)
    editor = Editor(model)
    fold_constants(editor)
    return Rewritten(model, apply_rules(editor, target, enabled))
