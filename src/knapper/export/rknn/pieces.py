"""A run of a program's layers as a program of its own."""

from knapper.inputs import InputSpec
from knapper.layers import Input, Output, Program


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
    read_later = {tensor for layer in program.layers[end:] for tensor in layer.inputs}
    inputs += [Input(InputSpec(each.name, each.shape), each) for each in read if each not in known]
    outputs += [
        Output(each.name, each) for each in made if each in read_later and each not in known
    ]
    return Program(program.target, inputs, outputs, layers)
