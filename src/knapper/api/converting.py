"""`convert`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from knapper.api.exporting import ExportResult, compile_options
from knapper.api.model import Model
from knapper.api.request import Request
from knapper.backends import BACKENDS, find_backend
from knapper.backends.interface import Backend, ExportJob
from knapper.backends.rknn.sidecar import sidecar_of
from knapper.compiler import pipeline, settings_file
from knapper.compiler.conversion import Conversion
from knapper.compiler.quantize.outcome import Step, Trial
from knapper.core.errors import OptionError
from knapper.core.files import check_writable, model_name, write_file
from knapper.core.guard import SETTINGS_FILE, SOURCE_MODEL, guarding, note_inputs, same_file
from knapper.core.options import WEIGHT_ONLY_TYPES, BuildOptions
from knapper.core.progress import SILENT, Progress
from knapper.core.results import inlined, optional
from knapper.device.estimate.results import LatencyEstimate
from knapper.device.estimate.shares import host_times_ms, own_estimate
from knapper.device.layers import Program
from knapper.device.output_errors import Deviation
from knapper.reports.description import Description, describe
from knapper.reports.head_advice import head_advice
from knapper.reports.host_work import assess
from knapper.tasks.data.screening import check_skip_bad
from knapper.tasks.judges import Agreement

__all__ = ["ConvertResult", "Files", "Quantization", "Step", "Times", "convert"]

_LEAST_GAIN, _LEAST_GAIN_ON_THE_NPU = 0.10, 0.15  # over float16


@dataclass
class Times:
    """Estimates for one run on one core of the chip."""

    build_ms: float
    int8_ms: float  # with every layer in int8
    float16_ms: float | None  # if the chip has that type
    advice: str | None = optional()
    head_advice: str | None = optional()


@dataclass
class Quantization:
    """What the quantizer tried and kept."""

    algorithm: str
    methods: tuple[str, ...]
    int8_share: float | None  # of the multiply-adds
    sample_count: int  # that the trials were measured on
    trials: list[Trial]
    curve: list[Step]
    restructurings: list[Trial]  # tried before the search, on another basis
    times: Times | None = optional()


@dataclass(kw_only=True)
class ConvertResult(Description):
    file: str | None = optional()
    quantization: Quantization | None
    suggested_recipes: list[str]
    errors: list[Deviation]  # against float, by output and by part of a joined output
    compared_on: str
    agreement: Agreement | None = optional()  # with float's results, if the task is known
    warnings: list[str]
    export: ExportResult | None = inlined()


@dataclass(frozen=True)
class Files:
    """What a conversion writes."""

    model: Path | None = None  # a .knap, or the file of a back end that compiles
    settings: Path | None = None
    report: Path | None = None


@guarding()
def convert(
    request: Request,
    files: Files,
    compiling: Mapping[str, Any] | None = None,
    curve: bool = False,
    progress: Progress = SILENT,
) -> Model:
    """The result is the model's `conversion`. `compiling` has fields of CompileOptions."""
    importing, building = request.options()
    check_skip_bad(building.skip_bad, building.dataset)
    _check_files(files, request, building)
    backend = _backend_for(files.model, building)
    for_compiler = compile_options(backend, compiling or {})
    if backend and backend.check_compiler:
        backend.check_compiler(building.target)  # before the work, not after it

    conversion = pipeline.convert(request.source, importing, building, progress)
    program, session, exported = conversion.program, conversion.session, None
    if files.settings:
        settings_file.save(files.settings, importing, building, conversion)
    if backend and files.model:
        program = session.program()  # repairs change it
        job = ExportJob(program, files.model, for_compiler, session.samples, progress)
        exported = backend.export(job)
    elif files.model:
        write_file(files.model, session.data)
    if files.report:
        from knapper.reports.html import page_of
        from knapper.reports.html.facts import report_facts

        facts = report_facts(model_name(request.source), conversion, progress)
        write_file(files.report, page_of(facts))

    model = Model(session)
    model.conversion = result = _result(conversion, program)
    result.file = str(files.model) if files.model else None
    if curve and not conversion.outcome.curve:
        result.warnings.append(
            "--curve has nothing to show, since no layers were weighed for 16 bits. That takes a "
            "dataset, a chip with such a type, and --effort balanced or best, --time-budget or "
            "--accuracy-goal."
        )
    if exported:
        result.file, result.export = exported.file, exported
        result.warnings += exported.warnings
    return model


def _check_files(files: Files, request: Request, building: BuildOptions) -> None:
    """What these files lead to, such as weights and photos, is checked as it is opened."""
    note_inputs(request.files, SOURCE_MODEL)
    note_inputs([building.dataset], "dataset")
    written = [files.model] if files.model else []
    if files.model and files.model.suffix.lower() == ".rknn":
        written.append(sidecar_of(files.model))
    for path in filter(None, [*written, files.report]):
        check_writable(path)
    if settings := files.settings:
        if any(same_file(settings, path) for path in filter(None, [*written, files.report])):
            raise OptionError(
                f"--save-settings would overwrite {files.settings}. Name another file."
            )
        check_writable(settings, updates=SETTINGS_FILE)
    if (report := files.report) and (
        report.suffix.lower() not in (".html", ".htm")
        or any(same_file(report, path) for path in written)
    ):
        raise OptionError(f"--report is {report}. Name a file of its own, ending in .html.")


def _backend_for(output: Path | None, building: BuildOptions) -> Backend | None:
    if output is None or (name := output.suffix[1:].lower()) not in BACKENDS:
        return None
    if not (backend := find_backend(name)).check_compiler:
        raise OptionError(
            f"convert writes a .knap or a .rknn. For {output}, write a .knap and then use "
            "`knapper export`."
        )
    if building.precompile:
        raise OptionError(
            f"--precompile prepares a .knap for this CPU, and a .{name} is always compiled for its "
            "chip. Leave it out, or write a .knap."
        )
    return backend


def _result(conversion: Conversion, program: Program) -> ConvertResult:
    description, options = describe(program, len(conversion.session.data)), conversion.job.options
    calibrated = options.dataset is not None and options.quantized_type not in WEIGHT_ONLY_TYPES
    return ConvertResult(
        **vars(description),
        quantization=_quantization(conversion, program, description) if calibrated else None,
        suggested_recipes=conversion.job.suggested_recipes,
        errors=conversion.comparison.deviations,
        compared_on=conversion.comparison.basis,
        agreement=conversion.comparison.agreement,
        warnings=[*conversion.notices, *assess(conversion.job, program).warnings],
    )


def _quantization(conversion: Conversion, program: Program, model: Description) -> Quantization:
    layers, outcome = model.layers, conversion.outcome
    total = 0 if model.unsized_layers else sum(layer.macs for layer in layers)
    in_int8 = sum(layer.macs for layer in layers if layer.dtype in ("int8", "uint8"))
    return Quantization(
        outcome.algorithm,
        outcome.methods,
        in_int8 / total if total else None,
        outcome.sample_count,
        outcome.trials,
        outcome.curve,
        outcome.restructurings,
        None if model.unsized_layers else _times(program, conversion.job.alternatives),
    )


def _times(program: Program, alternatives: Mapping[str, LatencyEstimate]) -> Times | None:
    if not alternatives or (own := own_estimate(program)) is None:
        return None
    wide = alternatives.get("float16")
    times = Times(
        own.latency_ms, alternatives["int8"].latency_ms, wide.latency_ms if wide else None
    )
    times.head_advice = head_advice(program, own)
    if wide is None:
        return times
    gain = 1 - own.latency_ms / wide.latency_ms
    on_npu = [each.latency_ms - sum(host_times_ms(each).values()) for each in (own, wide)]
    if gain < _LEAST_GAIN or 1 - on_npu[0] / on_npu[1] < _LEAST_GAIN_ON_THE_NPU:
        finding = f"only {gain:.0%} faster" if gain >= 0.005 else "no faster"
        times.advice = (
            f"By the estimate this build is {finding} than float16, which is more exact. Unless "
            "the file's size matters, use float16: convert without a dataset."
        )
    return times
