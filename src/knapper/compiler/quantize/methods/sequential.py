"""Refines a stored program's weights and biases, one layer after another.

Each layer is fitted to the inputs that the refined layers before it really give. Correcting all
biases at once would count an early layer's error again in every later one.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from knapper.compiler.quantize.methods.bias import correct_bias
from knapper.compiler.quantize.methods.patches import some_patches
from knapper.compiler.quantize.methods.rounding import round_with_feedback
from knapper.core.progress import Progress
from knapper.device.layers import Layer, Program, Tensor
from knapper.runtime.simulation import Simulation, stored_values

_PATCHES_PER_WEIGHT = 6
_LEAST_PATCHES = 2048
_MOST_PATCH_VALUES = 2**24


@dataclass(frozen=True)
class Exact:
    """A layer's float weights, and the mean output that it should have."""

    weights: np.ndarray
    mean: np.ndarray  # per channel, on the samples: as bias correction wants it


@dataclass(frozen=True)
class Refinement:
    rounding: bool
    bias_correction: bool
    longest_run: int


def refine(
    program: Program,
    entering: Mapping[Tensor, Iterable[np.ndarray]],
    exact: Mapping[str, Exact],
    refinement: Refinement,
    progress: Progress,
) -> None:
    """`entering` has each sample's real values of the tensors that no device layer writes, and
    `exact` goes by the name of a layer's output.
    """
    values = {t: [stored_values(each, t) for each in real] for t, real in entering.items()}
    layers = [layer for layer in program.layers if not layer.is_host_side]
    needed: set[Tensor] = set()
    for layer in reversed(layers):
        if layer.output.name in exact or layer.output in needed:
            needed.update(layer.inputs)
    last_use = {tensor: number for number, layer in enumerate(layers) for tensor in layer.inputs}
    # What lies between two fitted layers runs in one piece.
    starts = [n for n, layer in enumerate(layers) if not n or layer.output.name in exact]
    what = "Rounding weights" if refinement.rounding else "Correcting biases"
    for start, end in progress.track(itertools.pairwise([*starts, len(layers)]), what, len(starts)):
        layer = layers[start]
        inputs, known = values.get(layer.inputs[0]), exact.get(layer.output.name)
        if inputs and known and refinement.rounding and layer.inputs[1].scale is not None:
            _round(layer, inputs, known.weights, refinement)
        if inputs and known and refinement.bias_correction:
            outputs = _outputs([layer], [layer.output], values, program.target)
            correct_bias(layer, inputs, (each for (each,) in outputs), known.mean)
        piece = [each for each in layers[start:end] if each.output in needed]
        if ends := [each.output for each in piece if _is_read_from(end, each.output, last_use)]:
            runs = _outputs(piece, ends, values, program.target)
            samples = [[each.copy(order="K") for each in results] for results in runs]
            values |= {tensor: [each[n] for each in samples] for n, tensor in enumerate(ends)}
        values = {t: each for t, each in values.items() if _is_read_from(end, t, last_use)}


def _is_read_from(number: int, tensor: Tensor, last_use: Mapping[Tensor, int]) -> bool:
    return last_use.get(tensor, -1) >= number


def _outputs(
    layers: Sequence[Layer],
    ends: Sequence[Tensor],
    values: Mapping[Tensor, list[np.ndarray]],
    target: str,
) -> Iterator[list[np.ndarray]]:
    """Each sample's are valid until the next are asked for."""
    given = (t for layer in layers for t in layer.inputs if values.get(t) and t.shape)
    dense = {tensor: _innermost_axis(values[tensor][0]) for tensor in given}
    simulation = Simulation.of_layers(layers, ends, target, dense)
    sources = [(simulation.stored(p.tensor), values[p.tensor]) for p in simulation.program.inputs]
    results = list(map(simulation.stored, ends))
    for index in range(len(next(iter(values.values()), ()))):
        for place, samples in sources:
            place[...] = samples[index]
        simulation.advance()
        yield results


def _innermost_axis(array: np.ndarray) -> int:
    """A copy into the same layout is several times as fast."""
    return min(range(array.ndim), key=lambda axis: (array.shape[axis] == 1, array.strides[axis]))


def _patch_count(layer: Layer, longest_run: int) -> int:
    length = layer.inputs[1].size // layer.inputs[1].shape[0]
    count = max(_PATCHES_PER_WEIGHT * min(length, longest_run), _LEAST_PATCHES)
    return min(count, _MOST_PATCH_VALUES // (length * getattr(layer, "groups", 1)) + 1)


def _round(
    layer: Layer, inputs: list[np.ndarray], exact: np.ndarray, refinement: Refinement
) -> None:
    weights = layer.inputs[1]
    patches = some_patches(layer, inputs, _patch_count(layer, refinement.longest_run))
    if layer.inputs[0].is_quantized or np.isfinite(patches).all():
        weights.data = round_with_feedback(weights, exact, patches, refinement.longest_run)
