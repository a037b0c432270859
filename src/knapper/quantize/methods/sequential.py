"""Refines a stored program's weights and biases, one layer after another.

Each layer is fitted to the inputs that the refined layers before it really give. Correcting all
biases at once would count an early layer's error again in every later one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from knapper.layers import Layer, Program, Tensor
from knapper.progress import Progress
from knapper.quantize.grid import weight_grid
from knapper.quantize.methods.patches import mean_patch, mean_sums, some_patches
from knapper.quantize.methods.rounding import round_with_feedback
from knapper.quantize.simulation import Simulation, real_values, stored_values

_PATCHES_PER_WEIGHT = 8
_LEAST_PATCHES = 2048
_MOST_PATCH_VALUES = 2**24
_FEW_POSITIONS = 16  # a mean over so many is as much chance as bias


@dataclass(frozen=True)
class Exact:
    """A layer in float."""

    weights: np.ndarray
    mean: np.ndarray  # of its sums on the samples, per channel


@dataclass(frozen=True)
class Refinement:
    rounding: bool
    bias_correction: bool
    longest_run: int


def refine(
    program: Program,
    entering: Mapping[Tensor, Sequence[np.ndarray]],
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
    last_use = {tensor: layer for layer in layers for tensor in layer.inputs}
    count = len(next(iter(values.values()), ()))
    what = "Rounding weights" if refinement.rounding else "Correcting biases"
    for layer in progress.track(layers, what, len(layers)):
        if layer.output.name in exact and layer.inputs[0] in values:
            _refine_layer(layer, values[layer.inputs[0]], exact[layer.output.name], refinement)
        if layer.output in needed:
            values[layer.output] = _outputs(layer, values, count, program.target)
        for tensor in layer.inputs:
            if last_use[tensor] is layer:
                values.pop(tensor, None)


def _outputs(
    layer: Layer, values: Mapping[Tensor, list[np.ndarray]], count: int, target: str
) -> list[np.ndarray]:
    simulation = Simulation.of_layer(layer, target)
    sources = [(simulation.stored(p.tensor), values[p.tensor]) for p in simulation.program.inputs]
    result, found = simulation.stored(layer.output), []
    for index in range(count):
        for place, samples in sources:
            place[...] = samples[index]
        simulation.advance()
        found.append(result.copy(order="K"))
    return found


def _refine_layer(
    layer: Layer, inputs: list[np.ndarray], exact: Exact, refinement: Refinement
) -> None:
    x, weights, bias = layer.inputs
    if refinement.rounding and weights.scale is not None:
        length = weights.size // weights.shape[0]
        count = max(_PATCHES_PER_WEIGHT * min(length, refinement.longest_run), _LEAST_PATCHES)
        count = min(count, _MOST_PATCH_VALUES // (length * getattr(layer, "groups", 1)) + 1)
        patches = some_patches(layer, inputs, count)
        if refinement.bias_correction:
            patches -= 0.9 * patches.mean(axis=1, keepdims=True)  # which the bias will take on
        if np.isfinite(patches).all():
            weights.data = round_with_feedback(
                weights, exact.weights, patches, refinement.longest_run
            )
    if not refinement.bias_correction:
        return
    total = np.zeros_like(inputs[0], np.float32)
    for each in inputs:
        total += each
    patch = mean_patch(layer, real_values(total / len(inputs), x))
    unit: np.ndarray | float = 1.0
    if bias.values.dtype.kind == "i":
        assert x.scale is not None and weights.scale is not None
        unit = x.scale.astype(np.float64) * weights.scale
    error = exact.mean - mean_sums(_real_weights(weights), patch) - bias.values * unit
    positions = len(inputs) * layer.output.size // weights.shape[0]
    error = np.nan_to_num(error, posinf=0, neginf=0) * positions / (positions + _FEW_POSITIONS)
    corrected = bias.values + error / unit
    if bias.values.dtype.kind == "i":
        limit = np.iinfo(bias.values.dtype).max // 2
        corrected = np.where(np.abs(corrected) < limit, np.rint(corrected), bias.values)
    bias.data = corrected.astype(bias.values.dtype)


def _real_weights(weights: Tensor) -> np.ndarray:
    values = weights.values.reshape(weights.shape[0], -1).astype(np.float32)
    if weights.scale is not None:
        scale, zero_point, _, _ = weight_grid(weights)
        values -= zero_point
        values *= scale
    return values
