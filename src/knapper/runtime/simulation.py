"""Runs a program, or a single layer, with its tensors in view."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from knapper.core.inputs import InputSpec
from knapper.device.layers import Input, Layer, Output, Program, Tensor
from knapper.device.plan.arena import allocate
from knapper.device.plan.layout import lay_out
from knapper.runtime import modelfile
from knapper.runtime.stepping import SteppingEngine


def copied(program: Program) -> tuple[Program, dict[Tensor, Tensor]]:
    """And each tensor's copy. Arrays are shared, so replace them rather than write to them."""
    twins = {tensor: replace(tensor) for tensor in program.tensors()}
    layers = [
        replace(
            layer,
            inputs=[twins[tensor] for tensor in layer.inputs],
            outputs=[twins[tensor] for tensor in layer.outputs],
        )
        for layer in program.layers
    ]
    inputs = [Input(port.spec, twins[port.tensor]) for port in program.inputs]
    outputs = [Output(port.name, twins[port.tensor]) for port in program.outputs]
    return replace(program, inputs=inputs, outputs=outputs, layers=layers, variants=[]), twins


class Simulation:
    """It lays out a copy of the program, whose types must be settled, and takes the original's
    tensors and layers as arguments.
    """

    def __init__(self, program: Program, dense_axes: Mapping[Tensor, int] | None = None) -> None:
        """`dense_axes` are the inputs' innermost axes, where no kernel needs another."""
        self.program = program
        planned, self._planned = copied(program)
        preferred = {self._planned[tensor]: axis for tensor, axis in (dense_axes or {}).items()}
        allocate(planned, lay_out(planned, preferred))
        self._engine = SteppingEngine(modelfile.encode(planned), "the quantized model")
        self.arena = self._engine.arena(planned.arena_size)

    @classmethod
    def of_layer(cls, layer: Layer, target: str) -> "Simulation":
        return cls.of_layers([layer], [layer.output], target)

    @classmethod
    def of_layers(
        cls,
        layers: Sequence[Layer],
        ends: Sequence[Tensor],
        target: str,
        dense_axes: Mapping[Tensor, int] | None = None,
    ) -> "Simulation":
        """Its inputs are the computed tensors that they read from elsewhere, each once."""
        written = {tensor for layer in layers for tensor in layer.outputs}
        read = dict.fromkeys(t for layer in layers for t in layer.inputs if t.data is None)
        inputs = [Input(InputSpec(t.name, t.shape), t) for t in read if t not in written]
        outputs = [Output(f"result {number}", tensor) for number, tensor in enumerate(ends)]
        return cls(Program(target, inputs, outputs, list(layers)), dense_axes)

    def stored(self, tensor: Tensor) -> np.ndarray:
        """A view of the arena. It holds the tensor from its layer's run until its last use."""
        placed = self._planned[tensor]
        assert placed.strides is not None, f"{tensor.name} is not in the arena"
        strides = [stride * np.dtype(placed.dtype).itemsize for stride in placed.strides]
        return np.ndarray(placed.shape, placed.dtype, self.arena, placed.offset or 0, strides)

    def real(self, tensor: Tensor) -> np.ndarray:
        return real_values(self.stored(tensor), tensor)

    def feed(self, arrays: Sequence[np.ndarray], normalized: bool = False) -> None:
        self._engine.feed(arrays, normalized)

    def advance(
        self, first: int = 0, end: int | None = None, after: Callable[[Layer], None] | None = None
    ) -> None:
        """Runs the layers from `first` up to `end`. A host layer frees what it was last to read."""
        layers = self.program.layers
        self._engine.run_layers(
            first,
            len(layers) if end is None else end,
            (lambda index: after(layers[index])) if after else None,
        )

    def results(self) -> list[np.ndarray]:
        return self._engine.results()

    def run(self, arrays: Sequence[np.ndarray], normalized: bool = False) -> list[np.ndarray]:
        self.feed(arrays, normalized)
        self.advance()
        return self.results()


def real_values(stored: np.ndarray, tensor: Tensor) -> np.ndarray:
    """Dequantizes to float32. The tensor has at most one scale."""
    values = stored.astype(np.float32)
    if tensor.scale is not None and tensor.zero_point is not None:
        values -= np.float32(tensor.zero_point[0])
        values *= tensor.scale[0]
    return values


def stored_values(real: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The reverse of `real_values`."""
    if tensor.scale is None or tensor.zero_point is None:
        with np.errstate(over="ignore"):
            return real.astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    codes = np.asarray(np.rint(real / tensor.scale[0]) + np.float32(tensor.zero_point[0]))
    return np.clip(codes, limits.min, limits.max, out=codes).astype(tensor.dtype)
