"""The flow from a source model to a .knap file."""

from collections.abc import Callable, Iterator
from pathlib import Path

from knapper.compiler import stages
from knapper.compiler.conversion import Conversion
from knapper.compiler.embedding_tables import store_tables
from knapper.compiler.float16.ranges import avoid_overflow, avoid_underflow
from knapper.compiler.job import Job
from knapper.compiler.quantize import check_target_types
from knapper.compiler.quantize.qdq import is_prequantized
from knapper.compiler.recurrent_form import float16_notices, rewritten_for_settings
from knapper.compiler.restructure import restructure
from knapper.compiler.verify.comparison import compare
from knapper.core.guard import all_inputs, guarding
from knapper.core.options import BuildOptions, ImportOptions, TorchModule
from knapper.core.progress import SILENT, Progress
from knapper.device.targets import find_target
from knapper.graph.collector import without_full_collections
from knapper.graph.operators import check_operators
from knapper.importers import SourceModel, import_model
from knapper.runtime.modelfile import encode
from knapper.runtime.session import Session


@without_full_collections()
def convert(
    path: Path | TorchModule,
    importing: ImportOptions,
    options: BuildOptions,
    progress: Progress = SILENT,
    check: Callable[[SourceModel], object] | None = None,
) -> Conversion:
    """`check` may refuse the source once it is read, before the work."""
    find_target(options.target)
    source = read(path, importing, progress)
    if check:
        check(source)
    conversion = build(source, options, progress)
    if options.dataset is None and options.effort != BuildOptions.effort:
        conversion.notices.append(
            "The effort is about calibration, so without a dataset it has no effect."
        )
    return conversion


def read(
    path: Path | TorchModule, importing: ImportOptions, progress: Progress = SILENT
) -> SourceModel:
    progress.stage(f"Reading {path.name if isinstance(path, Path) else type(path).__name__}")
    return import_model(path, importing)


@without_full_collections()
def build(source: SourceModel, options: BuildOptions, progress: Progress = SILENT) -> Conversion:
    check_target_types(find_target(options.target), options, is_prequantized(source.model))
    check_operators(source.model)
    with guarding(source.files):
        jobs = [later_stages(job) for job in first_stages(source, options, progress)]
        inputs = all_inputs()

    program = jobs[0].program
    program.metadata, program.variants = source.metadata, [job.program for job in jobs[1:]]
    program.sources = source.fingerprints
    data = encode(program, compress_weights=options.compress_weights, precompile=options.precompile)
    session = Session(data, "the converted model")
    session.inputs.add(inputs)

    progress.stage("Comparing with float")
    with session.input_check.paused():  # the dataset has its own warnings
        comparisons = [compare(session, job.program, job.reference) for job in jobs]
    return Conversion.of(jobs, session, comparisons)


def first_stages(
    source: SourceModel, options: BuildOptions, progress: Progress = SILENT
) -> Iterator[Job]:
    """A job for each set of input shapes. `check` runs these stages too."""
    for each in (source, *source.variants):
        job = stages.start(each, options, progress, crop=each is not source)
        progress.stage("Rewriting")
        stages.run_reference(job)
        yield rewritten_for_settings(job)


def later_stages(job: Job) -> Job:
    job.outcome.restructurings = restructure(job, stages.drafted)
    draft = stages.drafted(job, for_a_search=True)
    for fit_to_float16 in (avoid_overflow, avoid_underflow):
        if fit_to_float16(job, draft):
            draft = stages.drafted(job, for_a_search=True)
    job.notices += float16_notices(job, draft)
    job.progress.stage("Quantizing")
    store_tables(job, draft.program)
    stages.quantize_layers(job, draft)
    job.progress.stage("Planning")
    stages.plan_memory(job)
    return job
