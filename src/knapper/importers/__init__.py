"""Reads a source model as one float graph with ONNX semantics and fixed input shapes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from knapper.core.errors import OptionError
from knapper.core.guard import SOURCE_MODEL, guarding, note_input
from knapper.core.options import ImportOptions, InputRequest, TorchModule
from knapper.importers.batch import with_batch
from knapper.importers.boundary import has_fixed_shape, set_boundary
from knapper.importers.common import Network, Port
from knapper.importers.common.translate import translate
from knapper.importers.constants import drop_constant_outputs
from knapper.importers.custom import mark_custom_nodes
from knapper.importers.cut_head import with_cut_head
from knapper.importers.deformable import with_standard_deformable
from knapper.importers.floats import to_float32
from knapper.importers.formats import NOTICE_KEY, Opened, open_model
from knapper.importers.metadata import packed_properties
from knapper.importers.normalization import input_specs
from knapper.importers.onnx_limits import check_tensor_sizes
from knapper.importers.quantized import without_integer_operators
from knapper.importers.recipe import ports_for_recipe, usual_size, with_recipe, with_size
from knapper.importers.source import SourceModel
from knapper.importers.state import with_state
from knapper.importers.weights import check_weights
from knapper.tasks.recipes.families import AUTO
from knapper.tasks.recipes.stated import metadata_from

__all__ = ["SourceModel", "import_model", "with_batch"]


def import_model(path: Path | TorchModule, options: ImportOptions) -> SourceModel:
    with guarding() as files:
        for each in (path, options.partner):
            if isinstance(each, Path):
                note_input(each, SOURCE_MODEL, is_source=True)
        source = _imported(path, options)
    source.files, source.fingerprints = files, files.fingerprints()
    return source


def _imported(path: Path | TorchModule, options: ImportOptions) -> SourceModel:
    if options.cut_head and options.recipe is None:
        options = replace(options, recipe=AUTO)
    packed = {}
    if isinstance(path, Path):
        opened = open_model(path, options.partner, options.framework)
        packed = packed_properties(path) if opened.framework != "ONNX" else {}
    else:
        from knapper.importers.pytorch import NAME, module_exporter

        opened = Opened(NAME, module_exporter(path))
    if options.shape_sets:
        source = _at_shape_sets(opened, packed, options)
    else:
        source = _bounded(opened, packed, options.inputs, options)
    check_weights(source.model, str(path) if isinstance(path, Path) else type(path).__name__)
    return with_batch(source, options.batch_size)


def _bounded(
    opened: Opened,
    packed: Mapping[str, Any],
    inputs: Sequence[InputRequest],
    options: ImportOptions,
    like: SourceModel | None = None,
) -> SourceModel:
    ports: dict[str, Port] = {}
    notices, metadata = [], metadata_from(packed)
    is_sized = any(len(request.shape or ()) > 2 for request in inputs)
    if isinstance(network := opened.source, Network):
        if options.constants and network.with_constants:
            network = network.with_constants(options.constants)
        metadata = network.metadata | metadata
        if not is_sized and (size := usual_size(metadata, options)):
            sized = {
                name: replace(port, shape=port.shape and with_size(port.shape, size))
                for name, port in network.inputs.items()
            }
            network = replace(network, inputs=sized)
        translation = translate(network, inputs, options)
        model, ports = translation.model, translation.ports
        notices = [*network.notices, *model.meta["notices"]]
        to_float32(model)
        set_boundary(model, (), (), {})
    else:
        model = network(inputs)
        if opened.framework != "ONNX" and NOTICE_KEY in model.metadata_props:
            notices = [model.metadata_props[NOTICE_KEY]]
        metadata = metadata or metadata_from(model.metadata_props)
        if not is_sized and (size := usual_size(metadata, options)):
            for value in model.graph.inputs:
                value.shape = value.shape and ir.Shape(with_size(list(value.shape), size))
        mark_custom_nodes(model)
        model = with_standard_deformable(model)
        to_float32(model)
        model, told = without_integer_operators(model)
        notices += told
        keeps = options.keep_fixed_shapes and not options.shape_sets
        settled = keeps and all(map(has_fixed_shape, model.graph.inputs))
        set_boundary(model, () if settled else inputs, options.outputs, options.constants)
    check_tensor_sizes(model)
    if like is not None:
        order = [spec.name for spec in like.inputs]
        by_name = {value.name: value for value in model.graph.inputs}
        if set(order) != set(by_name):
            raise OptionError("The shape sets name different inputs. Give the same ones in each.")
        model.graph.inputs[:] = [by_name[name] for name in order]
    dropping = options.constants and options.drop_constant_outputs
    dropped = drop_constant_outputs(model) if dropping else []
    ports = ports_for_recipe(model, ports, options)
    specs = input_specs(model, options, like.inputs if like else (), ports)
    specs = with_state(model, specs, options)
    if opened.framework != "ONNX":
        metadata = {"framework": opened.framework} | metadata
    source = SourceModel(model, specs, dropped_outputs=dropped, metadata=metadata, notices=notices)
    source = with_recipe(source, options, ports)
    if source.decoding and (options.cut_head or options.cuts_head_if_needed):
        source = with_cut_head(source, is_asked=bool(options.cut_head))
    return source


def _at_shape_sets(
    opened: Opened, packed: Mapping[str, Any], options: ImportOptions
) -> SourceModel:
    sources: dict[tuple[tuple[int, ...], ...], SourceModel] = {}
    for shapes in options.shape_sets:
        first = next(iter(sources.values()), None)
        source = _bounded(opened, packed, _merged(options.inputs, shapes), options, first)
        sources.setdefault(tuple(spec.shape for spec in source.inputs), source)
    by_size = sorted(sources, key=lambda shapes: -sum(map(math.prod, shapes)))
    largest, *others = (sources[shapes] for shapes in by_size)
    specs = [
        replace(spec, sample_shapes=shapes)
        for spec, shapes in zip(largest.inputs, zip(*by_size, strict=True), strict=True)
    ]
    return replace(largest, inputs=specs, variants=others)


def _merged(inputs: Sequence[InputRequest], shapes: Sequence[InputRequest]) -> list[InputRequest]:
    """A set's shapes go first to the tensors that were named without one."""
    if not shapes or any(request.shape is None for request in shapes):
        raise OptionError("A shape set lacks a shape. Give ones such as 1x3x224x224.")
    merged, remaining = [], list(shapes)
    for request in inputs:
        fitting = [each for each in remaining if each.name == request.name]
        fitting += [each for each in remaining if each.name is None]
        if request.shape is None and fitting:
            remaining.remove(fitting[0])
            merged.append(replace(request, shape=fitting[0].shape))
        else:
            merged.append(request)
    return merged + remaining
