"""A whole model as device layers, in running order."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from knapper.core.inputs import InputSpec
from knapper.device.layers.base import Layer, Tensor
from knapper.device.layers.host import JoinBatch, SplitBatch
from knapper.device.layers.recurrence import free_twins


@dataclass
class Input:
    spec: InputSpec
    tensor: Tensor


@dataclass
class Output:
    name: str
    tensor: Tensor


@dataclass
class CompiledSegment:
    """A run of layers as Rockchip's compiler built it. Its bytes are a black box.

    It takes a model's input as raw values, before mean and std, and any other tensor as real
    values. Its outputs are real values, row-major in their tensors' shapes.
    """

    first_layer: int
    layer_count: int
    inputs: list[Tensor]
    # Per input: the axis that goes last in the NHWC data that the NPU takes; -1 if row-major.
    input_axes: list[int]
    outputs: list[Tensor]
    toolkit_version: str
    data: bytes
    strategy: str = ""  # how it was handed to the compiler, as JSON


@dataclass(frozen=True)
class CompiledWhole:
    """The one .rknn that holds all of a model in segments. The file doesn't carry it."""

    sha256: str
    strategy: str


@dataclass
class Program:
    target: str
    inputs: list[Input]
    outputs: list[Output]
    layers: list[Layer]
    arena_size: int = 0
    compiled: list[CompiledSegment] = field(default_factory=list)
    whole: CompiledWhole | None = None
    metadata: dict[str, Any] = field(default_factory=dict)  # from the source, as JSON
    cuts: tuple[int, ...] = ()  # the layers before which a more urgent model may take its turn
    variants: list["Program"] = field(default_factory=list)  # for further sets of input shapes
    quantized_type: str | None = None  # of options.QUANTIZED_TYPES, if anything is quantized
    custom_string: str = ""  # for C programs to query
    recipe: str = ""  # how its outputs are decoded, as JSON
    sources: tuple[tuple[int, int], ...] = ()  # each source file's size and checksum

    def tensors(self) -> list[Tensor]:
        found = [port.tensor for port in self.inputs]
        for layer in self.layers:
            found += layer.inputs + layer.outputs
        return list(dict.fromkeys(found))

    def state_pairs(self) -> list[tuple[Output, Input]]:
        """Each output that feeds an input on the next run, and that input."""
        fed = {port.spec.fed_by: port for port in self.inputs if port.spec.fed_by}
        return [(port, fed[port.name]) for port in self.outputs if port.name in fed]

    def largest_variant(self) -> "Program":
        """The program, of this one and its variants, with the largest inputs."""
        return max((self, *self.variants), key=lambda e: sum(p.tensor.size for p in e.inputs))

    def producers(self) -> dict[Tensor, Layer]:
        return {tensor: layer for layer in self.layers for tensor in layer.outputs}

    def consumers(self) -> defaultdict[Tensor, list[Layer | Output]]:
        """An entry per use. Being an output of the model is a use."""
        found: defaultdict[Tensor, list[Layer | Output]] = defaultdict(list)
        for layer in self.layers:
            for tensor in layer.inputs:
                found[tensor].append(layer)
        for port in self.outputs:
            found[port.tensor].append(port)
        return found

    def macs(self) -> dict[Layer, int]:
        """Multiply-adds per run; for a layer in a batch loop, at the largest batch."""
        counts, rows, chunk = {}, 1.0, 1
        for layer in self.layers:
            if isinstance(layer, SplitBatch):
                rows, chunk = layer.largest_batch * layer.useful_share, layer.output.shape[0]
            elif isinstance(layer, JoinBatch):
                rows = chunk = 1
            counts[layer] = round(layer.macs * rows / chunk)
        return counts | dict.fromkeys(free_twins(self.layers), 0)

    def verify(self) -> None:
        """Every tensor is written once, before it is read."""
        ready = {port.tensor for port in self.inputs}
        for layer in self.layers:
            for tensor in layer.inputs:
                assert tensor in ready or tensor.data is not None, (
                    f"{tensor.name} is read too early"
                )
            assert ready.isdisjoint(layer.outputs), f"{layer.name} writes a tensor again"
            ready.update(layer.outputs)
        assert all(port.tensor in ready for port in self.outputs), "an output is never written"
