"""`export`."""

from __future__ import annotations

import contextvars
import mmap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from knapper.backends import BACKENDS, find_backend
from knapper.backends.interface import Backend, ExportJob, ExportResult
from knapper.backends.samples import samples_from
from knapper.core.errors import ModelError, OptionError, OutputError
from knapper.core.files import check_writable
from knapper.core.guard import guarding, note_earlier, note_inputs
from knapper.core.options import COMPILE_OPTIONS, CompileOptions, DatasetSource
from knapper.core.progress import SILENT, Progress
from knapper.runtime.model import Model, session_of
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.screening import check_skip_bad

if TYPE_CHECKING:
    from knapper.backends.rknn.backend import RknnResult
    from knapper.device.layers import Program
    from knapper.runtime.session import Session

__all__ = ["ExportResult", "compile_options", "export", "export_rknn"]

_OUR_MARKS = {"ONNX": b"\x12\x07knapper", "TFLite": b"Knapper, for "}  # producer and description


@guarding()
def export(
    model: Model,
    output: Path | None,
    file_format: str | None = None,
    dataset: DatasetSource | None = None,
    given: Mapping[str, Any] | None = None,
    progress: Progress = SILENT,
    skip_bad: bool = False,
) -> ExportResult:
    """`given` has fields of CompileOptions. With no `output`, the .knap gives the name."""
    name = str(file_format or (output.suffix[1:] if output else "")).lower()
    if name not in BACKENDS:
        raise OptionError(
            f"The format is '{name}'. Give --format {' or --format '.join(BACKENDS)}."
        )
    backend, session = find_backend(name), session_of(model)
    options = compile_options(backend, given or {})
    if dataset is not None and not backend.check_compiler:
        raise OptionError("--dataset applies only when a .rknn is written.")
    check_skip_bad(skip_bad, dataset)
    program, omissions = session.program(), Omissions()
    output = output or Path(backend.default_name(Path(session.origin).stem, program))
    note_earlier(session.inputs)
    note_inputs([dataset], "dataset")
    check_writable(output)
    _check_not_source(output, session, program)
    samples = (
        session.samples if dataset is None else samples_from(dataset, program, skip_bad, omissions)
    )
    result = backend.export(ExportJob(program, output, options, samples, progress))
    result.warnings[:0] = omissions.notices
    return result


def _check_not_source(output: Path, session: Session, program: Program) -> None:
    """For a source that has changed since, or a .knap that doesn't record its own."""
    is_namesake = output.name.partition(".")[0] == Path(session.origin).name.partition(".")[0]
    framework = program.metadata.get("framework", "ONNX")
    if framework not in _OUR_MARKS or not (session.path and output.is_file()):
        return
    if program.sources and not is_namesake:
        return
    from knapper.importers.formats import identify

    with suppress(ModelError):
        found = contextvars.Context().run(identify, output)  # or the look would make it an input
        if found == (framework, "graph") and not _is_ours(output, framework):
            raise OutputError(
                f"The output {output} is a model that Knapper didn't write, and may be the source "
                "of this one. Name another file, or remove it first."
            )


def _is_ours(path: Path, framework: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(_OUR_MARKS[framework]) >= 0


def export_rknn(
    model: Model, output: Path, given: Mapping[str, Any], progress: Progress
) -> RknnResult:
    return cast("RknnResult", export(model, output, "rknn", None, given, progress))


def compile_options(backend: Backend | None, given: Mapping[str, Any]) -> CompileOptions:
    """Refuses those that would have no effect, since no compiler runs."""
    options = CompileOptions(**given)
    idle = [COMPILE_OPTIONS[name].flags[0] for name, value in given.items() if value]
    if idle and not (backend and backend.check_compiler):
        raise OptionError(
            f"{' and '.join(idle)} appl{'y' if idle[1:] else 'ies'} only when a .rknn is written."
        )
    return options
