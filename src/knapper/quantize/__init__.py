"""Gives every tensor of a program its stored type, and its scale if that is int8."""

from dataclasses import dataclass

from knapper.errors import OptionError
from knapper.layers import Program
from knapper.options import BuildOptions
from knapper.quantize.constants import store_constants
from knapper.quantize.given import Given, drop_needless_clips, given_ranges
from knapper.quantize.precision import (
    Precision,
    apply_precision,
    choose_precision,
    precision_as_given,
)
from knapper.quantize.scales import assign_scales
from knapper.quantize.splitting import Piece, split_outputs
from knapper.quantize.statistics import Ranges
from knapper.targets import Target

__all__ = ["Decisions", "Given", "check_target_types", "decide", "store"]


@dataclass
class Decisions:
    ranges: Ranges
    precision: Precision
    pieces: list[Piece]


def check_target_types(target: Target, options: BuildOptions, prequantized: bool = False) -> None:
    if target.has_float16.value:
        return
    if (options.dataset is None or not options.calibrate) and not prequantized:
        raise OptionError(f"The {target.name} has no float16. Give a dataset, to build in int8.")
    if options.io == "float16":
        raise OptionError(
            f"The {target.name} has no float16, so its inputs and outputs must be int8."
        )


def decide(
    program: Program, measured: Ranges | None, given: Given, target: Target, options: BuildOptions
) -> Decisions:
    """Without measured ranges, all that has no given grid becomes float16."""
    ranges = (measured or {}) | given_ranges(program, given)
    pieces, notices = [Piece(index) for index in range(len(program.outputs))], list[str]()
    if options.split_outputs:
        pieces, notices = split_outputs(program, ranges)
    if measured is None:
        precision = precision_as_given(program, ranges, given, target, options)
    else:
        whole = [port for port, p in zip(program.outputs, pieces, strict=True) if not p.index]
        precision = choose_precision(program, ranges, whole, target, options)
    precision.notices += notices
    return Decisions(ranges, precision, pieces)


def store(program: Program, decisions: Decisions, given: Given, per_channel: bool) -> list[str]:
    """Returns what the user should be told."""
    apply_precision(program, decisions.precision, decisions.ranges)
    assign_scales(program, decisions.ranges)
    drop_needless_clips(program, decisions.ranges)
    notices = store_constants(program, given, per_channel)
    program.verify()
    return decisions.precision.notices + notices
