"""Gives every tensor of a program its stored type, and its scale if that is int8."""

import onnx_ir as ir

from knapper.data.dataset import Dataset
from knapper.errors import OptionError
from knapper.layers import Program
from knapper.options import BuildOptions
from knapper.progress import Progress
from knapper.quantize.constants import store_constants
from knapper.quantize.precision import Precision, apply_precision, choose_precision
from knapper.quantize.scales import assign_scales
from knapper.quantize.statistics import measure_ranges
from knapper.targets import Target


def check_target_types(target: Target, options: BuildOptions) -> None:
    if target.has_float16.value:
        return
    if options.dataset is None:
        raise OptionError(f"The {target.name} has no float16. Give a dataset, to build in int8.")
    if options.io == "float16":
        raise OptionError(
            f"The {target.name} has no float16, so its inputs and outputs must be int8."
        )


def quantize(
    program: Program,
    graph: ir.Model,
    dataset: Dataset | None,
    target: Target,
    options: BuildOptions,
    progress: Progress,
) -> list[str]:
    """Without a dataset everything becomes float16. Returns what the user should be told."""
    if dataset is None:
        precision = Precision.all_float16(program)
        apply_precision(program, precision, {})
    else:
        ranges = measure_ranges(program, graph, dataset, progress)
        progress.stage("Quantizing")
        precision = choose_precision(program, ranges, target, options)
        apply_precision(program, precision, ranges)
        assign_scales(program, ranges)
    notices = store_constants(program, options.per_channel)
    program.verify()
    return precision.notices + notices
