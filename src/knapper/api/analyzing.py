"""`analyze`."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from knapper.api.request import Request
from knapper.compiler import pipeline
from knapper.compiler.advice import advise
from knapper.compiler.conversion import Conversion
from knapper.compiler.verify.looping import in_a_loop
from knapper.core.dumps import write_array, write_dump
from knapper.core.errors import DataError, ModelError, OptionError, shape_text
from knapper.core.files import make_folder
from knapper.core.guard import guarding, note_inputs, note_outputs_in
from knapper.core.inputs import InputSpec
from knapper.core.options import DatasetSource, check_count, from_python
from knapper.core.progress import SILENT, Progress
from knapper.device.layers import Program
from knapper.importers import SourceModel
from knapper.importers.formats import is_model_file
from knapper.reports import layer_errors
from knapper.reports.layer_errors import Trace
from knapper.reports.layer_errors.remedies import HARMLESS_DB
from knapper.reports.layer_errors.results import (
    AnalyzeResult,
    Error,
    LayerError,
    OutputFigures,
    csv_text,
    result_of,
)
from knapper.runtime.modelfile import encode
from knapper.runtime.session import Session
from knapper.tasks.data.dataset import DATASET_SUFFIXES, Dataset, Sample, open_dataset, samples_of
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.screening import check_skip_bad

__all__ = [
    "HARMLESS_DB",
    "AnalyzeResult",
    "Error",
    "LayerError",
    "OutputFigures",
    "Trace",
    "analyze",
    "sorted_files",
]

_DEFAULT_SAMPLE_COUNT = 4


@guarding()
def analyze(
    request: Request,
    samples: DatasetSource | None = None,
    worst: int = 5,
    output: Path | None = None,
    built: Path | None = None,
    progress: Progress = SILENT,
) -> AnalyzeResult:
    """`built` is a .knap file, which is checked to be this very build."""
    check_count("worst", worst)
    source = request.source
    if isinstance(source, Path) and _is_knap(source):
        program = Session.open(source).program()
        raise ModelError(
            f"{source} holds no float model to compare with. Give the source model, with the "
            f"options that it was converted with: {_command(source, program)}"
        )
    saved = Session.open(built).program() if built else None
    if saved:
        request = replace(request, given={"target": saved.target, **request.given})
    importing, building = request.options()
    check_skip_bad(building.skip_bad, building.dataset if samples is None else samples)
    for each in samples if isinstance(samples, list | tuple) else [samples]:
        if isinstance(each, str | os.PathLike) and not Path(each).exists():  # before the work
            raise DataError(f"The sample {each} does not exist. Check the path.")
    if output:
        note_inputs(samples if isinstance(samples, list | tuple) else [samples], "sample")
        note_outputs_in(output, "layers.csv", "*/float/*.npy", "*/simulated/*.npy")
        make_folder(output)

    def check_samples(model: SourceModel) -> None:
        if samples is not None:
            _opened(samples, model.inputs, building.skip_bad, Omissions())

    samples = from_python.dataset(samples)
    conversion = pipeline.convert(source, importing, building, progress, check_samples)
    if built and saved and _contents(saved) != _contents(conversion.program):
        raise OptionError(
            f"These options don't give {built}, so the analysis would be of another model. "
            "Use the dataset and options that it was converted with, or the file that "
            f"--save-settings wrote: {_command(built, saved, source)}"
            + "\nIf its export made repairs, give the .knap before them."
            * bool(saved.compiled)
        )

    def dump(number: int, stem: str, trace: Trace) -> None:
        for side, values in (("float", trace.expected), ("simulated", trace.found)):
            write_array(Path(output or "", str(number), side, f"{stem}.npy"), values)

    omissions = Omissions()
    chosen, names = _named_samples(samples, conversion, omissions)
    advice = advise(conversion.job, progress) if worst else None
    analysis = layer_errors.analyze(
        conversion, chosen, dump if output else None, progress, worst, advice
    )
    result = result_of(analysis, names, with_files=output is not None)
    result.warnings[:0] = dict.fromkeys([*conversion.notices, *omissions.notices])
    if output:
        write_dump(output / "layers.csv", csv_text(result).encode())
    return result


def sorted_files(files: Sequence[Path]) -> tuple[Path | None, Path | None, list[Path]]:
    """A command's files after the source, as its second file, a .knap, and the samples."""
    rest = list(files)
    first = rest[0] if rest else None
    is_partner = first and not _is_knap(first) and first.suffix.lower() not in DATASET_SUFFIXES
    partner = rest.pop(0) if is_partner and is_model_file(rest[0]) else None
    built = rest.pop(0) if rest and _is_knap(rest[0]) else None
    return partner, built, rest


def _opened(
    given: DatasetSource, specs: Sequence[InputSpec], skip_bad: bool, omissions: Omissions
) -> Dataset:
    if isinstance(given, list | tuple) and all(isinstance(e, str | os.PathLike) for e in given):
        files = list(map(Path, given))
        is_listing = len(files) == 1 and files[0].suffix.lower() not in DATASET_SUFFIXES
        given = files[0] if is_listing else samples_of(files, specs)
    return open_dataset(given, specs, skip_bad=skip_bad, omissions=omissions)


def _named_samples(
    given: DatasetSource | None, conversion: Conversion, omissions: Omissions
) -> tuple[Sequence[Sample] | Dataset, list[str]]:
    """The samples to analyze, and a name for each. Those that the user gave are read one by one."""
    specs = [port.spec for port in conversion.program.inputs]
    if given is not None:
        opened = _opened(given, specs, conversion.job.options.skip_bad, omissions)
        if conversion.program.state_pairs():
            opened = in_a_loop(conversion.job.source, opened)
        return opened, [opened.name_of(index) for index in range(len(opened))]
    if (whole := conversion.job.dataset) is not None:
        count = min(_DEFAULT_SAMPLE_COUNT, len(whole))
        picks = [index * len(whole) // count for index in range(count)]
        return [whole[index] for index in picks], [whole.name_of(index) for index in picks]
    if conversion.sample is None:
        raise DataError("The model can't run on a synthetic input. Give samples to analyze.")
    return [conversion.sample], ["a synthetic input"]


def _is_knap(path: Path) -> bool:
    return path.suffix.lower() == ".knap"


def _contents(program: Program) -> bytes:
    """What decides the results, however the file was compressed, compiled or cut."""
    plain = replace(Program(**vars(program)), compiled=[], whole=None, cuts=())
    return encode(replace(plain, variants=[], recipe="", sources=()))


def _command(built: Path, program: Program, source: Path | None = None) -> str:
    """The command line that analyzes a build, with the options that its file records."""
    words = ["knapper", "analyze", str(source or "MODEL"), str(built)]
    specs = [port.spec for port in program.inputs]
    if any(tensor.is_quantized for tensor in program.tensors()):
        words += ["--dataset", "DATASET"]
    for spec in specs:
        if spec.shape and spec.batch == 1:
            words += ["--input", f"{spec.name}={shape_text(spec.shape)}"]
    for name, neutral in (("mean", 0), ("std", 1)):
        lists = [getattr(spec, name) for spec in specs]
        if any(value != neutral for values in lists for value in values):
            for values in lists:
                words.append(f"--{name}={','.join(str(np.float32(value)) for value in values)}")
    words += [f"--state={spec.fed_by}={spec.name}" for spec in specs if spec.fed_by]
    words += {f"--resize={spec.resize}" for spec in specs if spec.resize.mode != "stretch"}
    return shlex.join(words + ["--bgr"] * any(spec.bgr for spec in specs))
