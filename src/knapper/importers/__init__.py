"""Reads a source model as one float graph with ONNX semantics and fixed input shapes."""

from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from knapper.importers.boundary import has_fixed_shape, set_boundary
from knapper.importers.custom import mark_custom_nodes
from knapper.importers.normalization import input_specs
from knapper.importers.onnx_file import read_onnx
from knapper.importers.weights import check_weights
from knapper.inputs import InputSpec
from knapper.options import ImportOptions


@dataclass
class SourceModel:
    model: ir.Model
    inputs: list[InputSpec]
    # The same model at further sets of input shapes, none larger than this one's.
    variants: list["SourceModel"] = field(default_factory=list)


def import_model(path: Path, options: ImportOptions) -> SourceModel:
    model = read_onnx(path)
    mark_custom_nodes(model)
    settled = options.keep_fixed_shapes and all(map(has_fixed_shape, model.graph.inputs))
    set_boundary(model, () if settled else options.inputs, options.outputs)
    check_weights(model, path)
    return SourceModel(model, input_specs(model, options))
