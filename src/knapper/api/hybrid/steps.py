"""hybrid_quantization_step1 and step2."""

import math
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from knapper.api.hybrid.automatic import can_promote, promoting
from knapper.api.source import Build, Source
from knapper.compiler import pipeline
from knapper.compiler.conversion import Conversion
from knapper.compiler.hybrid.bundle import Bundle, read_bundle, write_bundle
from knapper.compiler.hybrid.cfg import read_edits, tensor_records, write_cfg
from knapper.compiler.quantize.rules import chosen_types, layers_of, wider_type
from knapper.compiler.settings_file.reading import read_fields
from knapper.compiler.settings_file.writing import as_decided, settings_text
from knapper.core.errors import OptionError, suggestion
from knapper.core.files import check_writable
from knapper.core.guard import guarding, note_earlier
from knapper.core.options import BuildOptions, ImportOptions
from knapper.core.progress import Progress
from knapper.core.yaml_text import parse_yaml
from knapper.device.targets import find_target
from knapper.tasks.data.dataset import open_dataset


@guarding()
def first_step(
    loaded: Source,
    options: BuildOptions,
    vendor_config: Mapping[str, Any],
    stem: str,
    proposal: slice | None,
    custom_hybrid: Any,
    progress: Progress,
) -> tuple[list[Path], list[str]]:
    """Returns the files that it wrote, and warnings. `proposal` is the samples to make one from."""
    source, warnings = loaded.imported, []
    assert options.dataset is not None
    paths = [Path(stem + suffix) for suffix in (".model", ".data", ".quantization.cfg")]
    note_earlier(source.files)
    for path in paths:
        check_writable(path)
    nodes = _custom_nodes(source.model, custom_hybrid)
    dataset = open_dataset(options.dataset, source.inputs)
    samples = [list(sample) for sample in dataset.entries]

    # An edited range would end a tensor's curve scaling, and so change what that range is about.
    methods = {"curve_scaling": False, **options.settings.methods}
    unmixed = replace(options.settings, methods=methods, promote=False)
    plain = replace(options, time_budget=None, settings=unmixed)
    conversion = pipeline.build(source, plain, progress)
    if not source.variants:  # each set of shapes has decisions of its own
        plain = as_decided(plain, conversion)
        plain = replace(plain, settings=replace(plain.settings, layers=()))

    types, score = dict[str, str](), None
    if proposal is not None and not can_promote(options):
        warnings.append(
            "nothing is proposed, since a proposal trades 8-bit layers for float16 ones "
            "and this build or chip lacks either. accuracy_analysis shows the worst layers."
        )
    elif proposal is not None:
        part = [tuple(sample) for sample in samples[proposal]]
        trial = promoting(replace(plain, dataset=part, time_budget=options.time_budget))
        proposed = pipeline.build(source, trial, progress)
        before = _types_by_output(conversion, options)
        after = _types_by_output(proposed, options)
        types = {name: dtype for name, dtype in after.items() if before.get(name, dtype) != dtype}
        sqnr = min((each.sqnr_db for each in proposed.comparison.deviations), default=math.nan)
        score = f"the worst output's simulated SQNR is then {sqnr:.1f} dB"
    if nodes:
        wider = wider_type(find_target(options.target), "custom_hybrid")
        layers = layers_of(nodes, conversion.program, source.model)
        types |= {layer.outputs[0].name: wider for layer in layers}

    records = tensor_records(conversion, source, dataset)
    settings = settings_text(ImportOptions(), replace(plain, dataset=()), conversion, Path())
    for path in filter(Path.exists, paths):
        warnings.append(f"{path} exists, and is overwritten.")
    write_bundle(Bundle(source, samples, settings, vendor_config, records), paths[0], paths[1])
    write_cfg(paths[2], types, records, score)
    return paths, warnings + conversion.notices


@guarding()
def second_step(
    model_path: Path,
    data_path: Path,
    cfg_path: Path,
    dataset: Any,
    precompile: bool,
    progress: Progress,
) -> tuple[Build, Mapping[str, Any]]:
    """Also returns the options for Rockchip's compiler. A `dataset` replaces step 1's."""
    with tempfile.TemporaryDirectory() as scratch:
        bundle = read_bundle(model_path, data_path, Path(scratch))
        edits = read_edits(cfg_path, bundle.records)
        inputs = {spec.name for spec in bundle.source.inputs}
        for rule in edits.rules:
            if rule.key in inputs and rule.dtype != "int8":
                edits.notices.append(
                    f"{rule.origin}: '{rule.key}' is an input, which keeps its type. Name the "
                    "outputs of the layers that read it."
                )
        fields = read_fields(parse_yaml(bundle.settings, data_path))
        fields["settings"] = replace(
            fields["settings"],
            layers=[rule for rule in edits.rules if rule.key not in inputs],
            ranges={**fields["settings"].ranges, **edits.ranges},
        )
        fields["dataset"] = list(map(tuple, bundle.samples)) if dataset is None else dataset
        options = replace(BuildOptions(**fields), precompile=precompile)
        build = Source(bundle.source).build(options, progress)
        build.warnings[:0] = edits.notices
        return build, bundle.vendor_config


def _types_by_output(conversion: Conversion, options: BuildOptions) -> dict[str, str]:
    types = chosen_types(conversion.program, options.quantized_type)
    return {layer.outputs[0].name: dtype for layer, dtype in types.items()}


def _custom_nodes(model: ir.Model, spans: Any) -> set[ir.Node]:
    """Those after each span's first tensor, up to the one that gives its last."""
    if spans is None:
        return set()
    if not isinstance(spans, list | tuple) or not all(
        isinstance(span, list | tuple) and [type(name) for name in span] == [str, str]
        for span in spans
    ):
        raise OptionError(f"custom_hybrid is {spans!r}. Give tensors' names: [[start, end], ...].")
    graph = model.graph
    values = {v.name or "": v for v in (*graph.inputs, *(v for n in graph for v in n.outputs))}
    nodes: set[ir.Node] = set()
    for start, end in spans:
        for name in (start, end):
            if name not in values:
                raise OptionError(
                    f"custom_hybrid names '{name}', which is no tensor of the model."
                    f"{suggestion(name, values)}"
                )
        after = _reached(values[start].consumers(), graph, forwards=True)
        before = _reached(filter(None, [values[end].producer()]), graph, forwards=False)
        if not after & before:
            raise OptionError(
                f"custom_hybrid: '{end}' is not computed from '{start}'. Give the earlier tensor "
                "first."
            )
        nodes |= after & before
    return nodes


def _reached(starts: Iterable[ir.Node], graph: ir.Graph, forwards: bool) -> set[ir.Node]:
    found = set(starts)
    for node in graph if forwards else reversed(graph):
        if node in found:
            found.update(node.successors() if forwards else node.predecessors())
    return found
