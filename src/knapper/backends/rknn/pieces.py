"""Which runs of a program's layers are compiled, and a run as a program of its own."""

import bisect
import itertools
from dataclasses import dataclass

from knapper.core.inputs import InputSpec
from knapper.device.layers import Input, Layer, Output, Program, Tensor
from knapper.device.layers.movement import Pad, Rearrangement, Selection
from knapper.device.layers.pooling import Pool
from knapper.device.layers.recurrence import Recurrence
from knapper.device.layers.resize import Resize


@dataclass(frozen=True)
class Run:
    """Layers `first` up to `end`. None is host-side, or else it is the only one."""

    first: int
    end: int
    compiled: bool


def runs_of(program: Program) -> list[Run]:
    layers = program.layers
    buildable = [not layer.is_host_side and vendor_can_build(layer) for layer in layers]
    if layers and all(buildable) and not program.cuts:
        return [Run(0, len(layers), compiled=True)]  # whatever it does, it makes a file to deploy
    runs = []
    kinds = [(each, bisect.bisect(program.cuts, index)) for index, each in enumerate(buildable)]
    for (together, _), group in itertools.groupby(range(len(layers)), kinds.__getitem__):
        indices = list(group)
        if together:
            worthwhile = any(_computes_on_the_npu(layers[index]) for index in indices)
            runs.append(Run(indices[0], indices[-1] + 1, worthwhile))
        else:
            runs += [Run(index, index + 1, compiled=False) for index in indices]
    return runs


def is_one_segment(program: Program) -> bool:
    """Whether the whole model is a single run of device layers."""
    return not program.variants and runs_of(program) == [Run(0, len(program.layers), True)]


def has_segments(program: Program) -> bool:
    return any(run.compiled for each in (program, *program.variants) for run in runs_of(each))


def vendor_can_build(layer: Layer) -> bool:
    """On its NPU or its CPU. For the others it crashes, or prints an error and goes on."""
    if isinstance(layer, Resize):
        return layer.mode != "cubic"
    if isinstance(layer, Recurrence):
        return layer.device == "npu"
    return not isinstance(layer, Pool) or max(layer.dilations) == 1


def _computes_on_the_npu(layer: Layer) -> bool:
    return layer.device == "npu" and not isinstance(layer, Selection | Rearrangement | Pad)


def piece_of(program: Program, first: int, end: int) -> Program:
    """It shares the layers and tensors. The model's own inputs and outputs keep their order."""
    layers = program.layers[first:end]
    made = dict.fromkeys(tensor for layer in layers for tensor in layer.outputs)
    read = dict.fromkeys(
        tensor
        for layer in layers
        for tensor in layer.inputs
        if tensor.data is None and tensor not in made
    )
    inputs = [port for port in program.inputs if port.tensor in read]
    outputs = [port for port in program.outputs if port.tensor in made]
    known = {port.tensor for port in inputs} | {port.tensor for port in outputs}
    names = {port.spec.name for port in inputs} | {port.name for port in outputs}

    def name_for(tensor: Tensor) -> str:
        name = tensor.name
        while name in names:
            name += f"/{tensor.dtype}"
        names.add(name)
        return name

    read_later = {tensor for layer in program.layers[end:] for tensor in layer.inputs}
    inputs += [Input(InputSpec(name_for(t), t.shape), t) for t in read if t not in known]
    outputs += [Output(name_for(t), t) for t in made if t in read_later and t not in known]
    return Program(program.target, inputs, outputs, layers, program.arena_size)
