"""Simplifies a float graph, by exact rules, until each node is one device layer."""

import onnx_ir as ir

from knapper.graph.editing import Editor
from knapper.graph.folding import fold_constants
from knapper.graph.opset import at_working_opset
from knapper.rewrite import activations, affine, cleanup, decompose, windows
from knapper.rewrite.engine import apply_rules

__all__ = ["activations", "affine", "cleanup", "decompose", "rewrite", "windows"]


def rewrite(original: ir.Model) -> ir.Model:
    """The original is left as it is."""
    model = at_working_opset(original)
    editor = Editor(model)
    fold_constants(editor)
    apply_rules(editor)
    return model
