"""Decides where each layer runs and where each tensor lies."""

from knapper.layers import Program
from knapper.plan.arena import allocate
from knapper.plan.layout import lay_out
from knapper.plan.placement import refusals
from knapper.targets import Target


def plan(program: Program, target: Target) -> None:
    for layer in program.layers:
        layer.device = "host" if layer.is_host_side or refusals(layer, target) else "npu"
    allocate(program, lay_out(program))
