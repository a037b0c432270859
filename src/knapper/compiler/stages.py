"""Each stage's call into its package. `pipeline` has their order."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from knapper.backends import find_backend
from knapper.compiler import lower, partition, quantize
from knapper.compiler.embedding_tables import table_shapes
from knapper.compiler.float16.hosting import distinct_names
from knapper.compiler.float16.masks import clamp_masks
from knapper.compiler.job import Draft, Job
from knapper.compiler.partition.requests import requested_layers
from knapper.compiler.quantize import search
from knapper.compiler.quantize.constants import check_weights
from knapper.compiler.quantize.gates import fuse_gates
from knapper.compiler.quantize.precision import Precision
from knapper.compiler.quantize.qdq import constant_qparams, pairs_as_clips
from knapper.compiler.quantize.rules import pinned_types
from knapper.compiler.quantize.schemes import SCHEMES
from knapper.compiler.quantize.splitting import Piece
from knapper.compiler.quantize.statistics import measure_ranges, watch_dataset
from knapper.compiler.quantize.task_outputs import spoiled_by_int8
from knapper.compiler.quantize.timing import estimate_in
from knapper.compiler.verify.comparison import Reference, run_original
from knapper.compiler.verify.looping import in_a_loop
from knapper.compiler.verify.rewrites import rewrite_safely
from knapper.core.errors import DataError, ModelError
from knapper.core.inputs import has_state
from knapper.core.options import BuildOptions
from knapper.core.progress import Progress
from knapper.device.layers import Layer, Program
from knapper.device.plan import plan
from knapper.graph.operators import unknown_nodes
from knapper.graph.values import name_of
from knapper.importers import SourceModel
from knapper.tasks.data.dataset import open_dataset
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.judges import find_judge
from knapper.tasks.recipes.matching import Specimen, completed, suggest


def start(source: SourceModel, options: BuildOptions, progress: Progress, crop: bool) -> Job:
    """With `crop`, samples that are too large are cut to the source's shapes."""
    dataset, omissions = None, Omissions()
    if options.dataset is not None:
        dataset = open_dataset(options.dataset, source.inputs, crop, options.skip_bad, omissions)
        if has_state(source.inputs) and not unknown_nodes(source.model):
            dataset = in_a_loop(source, dataset)
    to_cpu, to_npu = requested_layers(source.model, options.op_target, dataset is not None)
    return Job(source, options, progress, dataset, to_cpu, to_npu, notices=omissions.notices)


def run_reference(job: Job) -> None:
    """The original's outputs also complete the recipe, so that a wrong one fails early."""
    source = job.source
    if unknown_nodes(source.model):  # only `check` gets this far with those
        job.reference = Reference([], [], job.dataset is None, False, set())
    else:
        job.reference = run_original(source, job.dataset)
    decoding, names = source.decoding, [name_of(value) for value in source.model.graph.outputs]
    specimens = [
        Specimen(source.inputs, dict(zip(names, outputs, strict=True)), source.metadata)
        for outputs in job.reference.outputs
    ]
    if specimens and decoding:
        decoding = completed(decoding, specimens, job.notices.append)
    elif specimens and not has_state(source.inputs):
        job.suggested_recipes = suggest(specimens[0])
    job.recipe = decoding.as_json() if decoding else ""
    if not job.reference.random:
        job.reference.judge = find_judge(decoding, specimens, table_shapes(source.model))


def rewrite_graph(job: Job) -> None:
    job.rewritten, notices = rewrite_safely(job.source, job.reference, job.target, job.options)
    if job.rewritten.lowerable:
        job.masks = clamp_masks(job.editor, job.target)
        job.needing_float32.update(job.masks.host_nodes)
        job.given = quantize.Given(
            pairs_as_clips(job.editor), constant_qparams(job.source.model), job.masks.sums
        )
        if job.options.optimization_level >= 3:
            fuse_gates(job.editor, job.given.activations)
    job.notices += [*notices, *job.masks.notices]


def drafted(job: Job, for_a_search: bool = False) -> Draft:
    sides = partition_graph(job)
    return calibrate(job, sides, lower_graph(job, sides), for_a_search)


def partition_graph(job: Job) -> partition.Partition:
    to_cpu = job.to_cpu | distinct_names(job.editor, job.needing_float32)
    rewritten = job.rewritten
    return partition.partition(
        rewritten.model, to_cpu, job.to_npu, rewritten.lowerable, job.source.inputs
    )


def lower_graph(job: Job, sides: partition.Partition) -> Program:
    for_tflite = SCHEMES[job.options.quantized_type].for_tflite
    program = lower.lower(
        job.rewritten.model, sides.runs, job.source.inputs, job.target.name, for_tflite
    )
    check_weights(program)
    return program


def calibrate(job: Job, sides: partition.Partition, program: Program, for_a_search: bool) -> Draft:
    """Measures each tensor's range, and gives each layer its first type."""
    ranges = study = None
    if dataset := job.calibration:
        options, given = job.options, job.given
        # Split outputs depend on the ranges, and a quantized source needs few measurements.
        apart = options.split_outputs or given.activations or given.constants
        if for_a_search and not (search.is_plain(options) or apart):
            study = study_for(job, program, list(map(Piece, range(len(program.outputs)))))
        watch = partial(watch_dataset, job.rewritten.model, dataset, job.progress)
        ranges = measure_ranges(
            program, dataset, study.measurements.watch if study else watch, given.masks
        )
    spoiled = spoiled_by_int8(program, ranges or {}, job.reference.judge, job.reference.outputs)
    decisions = quantize.decide(program, ranges, job.given, job.target, job.options, spoiled)
    pinned = pinned_types(program, job.options.settings.layers, job.target, job.source.model)
    _pin(decisions.precision, pinned)
    return Draft(sides, program, decisions, pinned, study)


def study_for(job: Job, program: Program, pieces: Sequence[Piece]) -> search.Study:
    assert job.calibration is not None
    basis = search.Calibration(job.rewritten.model, job.calibration, job.given, job.reference.judge)
    return search.study_of(program, pieces, basis, job.options, job.progress)


def quantize_layers(job: Job, draft: Draft) -> None:
    program, decisions, options = draft.program, draft.decisions, job.options
    for tensor in program.tensors():
        if tensor in decisions.ranges and not math.isfinite(decisions.ranges[tensor].width):
            raise DataError(
                f"The tensor '{tensor.name}' is NaN or infinite on the dataset, so it has no int8 "
                "range. Check the mean, std and dataset."
            )
    is_8_bit = job.calibration is not None and decisions.precision.dtype in ("int8", "uint8")
    if is_8_bit and not job.alternatives:
        job.alternatives = {
            dtype: estimate_in(dtype, program, decisions.ranges, job.target)
            for dtype in ("int8", "float16")[: 1 + job.target.has_float16.value]
        }
    if job.calibration is None or search.is_plain(options):
        notices = quantize.store(program, decisions, job.given, options.per_channel)
    else:
        study = draft.study or study_for(job, program, decisions.pieces)
        build, outcome = search.quantize(
            program, decisions, study, draft.pinned, job.target, options, job.progress
        )
        program, notices = build.program, build.notices
        job.outcome = replace(outcome, restructurings=job.outcome.restructurings)
    job.program, program.recipe = program, job.recipe
    job.notices += notices
    pieces, reference = decisions.pieces, job.reference  # as --split-outputs has cut them
    reference.pieces = pieces
    for held in (reference, reference.loop) if reference.loop else (reference,):
        held.outputs = [[piece.of(each) for piece in pieces] for each in held.outputs]


def plan_memory(job: Job) -> None:
    """And marks the layers that the chip, or its back end, leaves to the CPU."""
    plan(job.program, job.target)
    if placement := find_backend(job.target.backend).placement:
        try:
            reasons, on_npu = placement.left_on_cpu(job.program)
        except ModelError as failure:
            job.notices.append(
                f"This build can be simulated, but not exported for {placement.driver}. {failure}"
            )
            return
        for layer in reasons.keys() - on_npu:
            layer.device = "host"


def _pin(precision: Precision, types: dict[Layer, str]) -> None:
    precision.pinned_layers.update(types)
    for dtype, layers in (("float16", precision.float16_layers), ("int16", precision.int16_layers)):
        layers.difference_update(types)
        layers.update(layer for layer in types if types[layer] == dtype)
