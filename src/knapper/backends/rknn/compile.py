"""Compiles a program in the toolkit that serves its chip."""

from collections.abc import Sequence
from pathlib import Path

from knapper.backends.rknn.toolkit.chips import check_served
from knapper.backends.rknn.toolkit.environment import require_python
from knapper.backends.rknn.toolkit.process import Toolkit
from knapper.backends.rknn.vendor_types import check_type
from knapper.backends.rknn.verify.audit import Audit
from knapper.backends.rknn.verify.compiling import compile_with
from knapper.core.options import CompileOptions
from knapper.core.progress import SILENT, Progress
from knapper.core.room import reporting_full_scratch
from knapper.device.layers import Program
from knapper.tasks.data.dataset import Sample

_DEFAULTS = CompileOptions()


def toolkit_for(target: str) -> Path:
    """The Python in which the vendor's toolkit can compile for the chip."""
    check_served(target)
    return require_python()


def compile_program(
    program: Program,
    options: CompileOptions = _DEFAULTS,
    progress: Progress = SILENT,
    samples: Sequence[Sample] = (),
) -> Audit:
    """As `compile_with`, in a toolkit of its own."""
    check_type(program)  # whether or not the toolkit is installed
    with (
        Toolkit(toolkit_for(program.target), options.time_limit) as toolkit,
        reporting_full_scratch(toolkit.folder),
    ):
        return compile_with(toolkit, program, options, progress, samples)
