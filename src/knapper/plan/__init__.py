"""Decides where each layer runs and where each tensor lies."""

from knapper.layers import Program
from knapper.plan.arena import allocate
from knapper.plan.layout import lay_out
from knapper.plan.placement import layers_on_host
from knapper.targets import Target


def plan(program: Program, target: Target) -> None:
    on_host = layers_on_host(program, target)
    for layer in program.layers:
        layer.device = "host" if layer in on_host else "npu"
    allocate(program, lay_out(program))
