"""What the methods need to know of the float model. It streams, and shares calibration's pass."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from knapper.compiler.quantize.methods.bias import channel_means, is_matched_after_activation
from knapper.compiler.quantize.methods.channels import scalable_channels, weight_axis
from knapper.compiler.quantize.methods.curve_scaling import (
    SUMS_PER_CHANNEL,
    CurveFit,
    fit_curve,
    scalable_curves,
    some_sums,
)
from knapper.compiler.quantize.methods.curves import floors, is_curve
from knapper.compiler.quantize.methods.equalization import Divisors, choose_divisors, has_relu6
from knapper.compiler.quantize.methods.patches import mean_patch, mean_sums
from knapper.compiler.quantize.methods.ranges import Histogram
from knapper.compiler.quantize.methods.sketches import Sketch
from knapper.compiler.quantize.schemes import SCHEMES
from knapper.compiler.quantize.search.holdout import Holdout, holds_pixels
from knapper.compiler.quantize.search.validation import Validator
from knapper.compiler.quantize.statistics import ChannelStatistics, Range, Sighting
from knapper.core.inputs import InputSpec
from knapper.core.options import BuildOptions
from knapper.core.progress import Progress
from knapper.device.layers import Layer, Program, Tensor
from knapper.device.layers.heads import holds_probabilities
from knapper.device.layers.host import HostLayer
from knapper.device.layers.movement import Rearrangement
from knapper.device.layers.reduction import Softmax
from knapper.device.targets import find_target
from knapper.graph.reference import FloatSession
from knapper.tasks.data.dataset import Sample, spread

Statistics = dict[str, ChannelStatistics]
Histograms = dict[tuple[str, bool], Histogram]  # by tensor, and whether it is equalized

_SEQUENCE_BYTES = 160 * 2**20
_MOST_FOR_CURVES = 16  # samples


class Measurements:
    """Where a property is a pair, it covers the fitting samples first, and then all samples."""

    def __init__(
        self,
        program: Program,
        graph: ir.Model,
        validator: Validator,
        holdout: Holdout,
        options: BuildOptions,
        most_in_sequence: int,
        progress: Progress,
    ) -> None:
        self._program, self._graph, self._holdout = program, graph, holdout
        self._validator, layers = validator, validator.layers
        scheme, self._progress = SCHEMES[options.quantized_type], progress
        self.per_channel = options.per_channel and scheme.per_channel
        self.unclipped = _unclipped(program, validator.tensors)
        self.holds_out = holdout.unseen
        passable = set() if self.per_channel else set(filter(has_relu6, layers))
        if find_target(program.target).teflon:
            passable.update(filter(is_curve, layers))
        self._channels = scalable_channels(program, layers, passable)
        self._floors = floors(program) if scheme.for_tflite else {}
        self._weighted = [
            each for each in layers if each.has_weights and each.inputs[0].data is None
        ]
        self._axes = {each.inputs[0]: weight_axis(each) for each in self._weighted}
        self._axes |= {tensor: each.axis for tensor, each in self._channels.items()}

        named = {value.name for node in graph.graph for value in node.outputs}
        device = [layer for layer in program.layers if not isinstance(layer, HostLayer)]
        written = {layer.output for layer in device}
        self._own = {layer.output for layer in device if not layer.shares_scale}
        self._own |= {t for layer in device for t in layer.inputs if t not in written}
        self._own = {tensor for tensor in self._own if tensor.data is None and tensor.name in named}
        self._clipped = self._own - self.unclipped
        self._from_host = {
            t.name
            for each in layers
            if each.device == "npu"
            for t in each.inputs
            if t in self._own and t not in written
        }
        self._watched = {t.name: t for t in program.tensors() if t in self._own or t in self._axes}

        entering = sum(self._watched[name].nbytes for name in self._from_host)
        room = _SEQUENCE_BYTES // max(_peak_live_values(layers) + entering, 1)
        self.sequence = spread(holdout.fitting, min(max(room, 4), most_in_sequence))
        narrow = scheme.activations is not None and scheme.dtype in ("int8", "uint8")
        wanted = options.settings.methods.get("curve_scaling", options.effort != "fast")
        self.curves = scalable_curves(program, layers) if narrow and wanted else {}
        self._sums: dict[Layer, list[np.ndarray]] = {layer: [] for layer in self.curves}
        self._fits: dict[tuple[Layer, Range], CurveFit | None] = {}
        self._means: dict[Layer, np.ndarray] = {}
        self._entering: dict[str, list[np.ndarray]] = {name: [] for name in self._from_host}
        self._pixels: dict[tuple[int, int], np.ndarray] = {}  # by sample and input
        self._sampled = spread(self.sequence, _MOST_FOR_CURVES)
        self._averaged: dict[str, list[Layer]] = {name: [] for name in self._watched}
        for layer in self._weighted:
            tensor = layer.output if is_matched_after_activation(layer) else layer.inputs[0]
            self._averaged[tensor.name].append(layer)
        self._curved: dict[str, list[Layer]] = {name: [] for name in self._watched}
        for layer in self.curves:
            self._curved[layer.inputs[0].name].append(layer)
        self._wants_sketches = options.algorithm == "mmse" or options.effort != "fast"
        self._statistics: list[Statistics] = []
        self._sketches: list[dict[str, Sketch]] = []

    def watch(self, names: Sequence[str]) -> Iterator[Sighting]:
        """These values for each sample of the dataset. On the way it measures its own."""
        holdout, results = self._holdout, self._validator.float_results
        statistics = {
            name: ChannelStatistics(*self._channels_of(t, t in self._axes))
            for name, t in self._watched.items()
        }
        sketches = {
            name: Sketch(*self._channels_of(t, t in self._channels))
            for name, t in self._watched.items()
            if t in self._clipped and self._wants_sketches
        }
        surveyed = self._validator.surveyed(holdout)
        asked, kept = set(names), set(results.names)
        session = self._session([*names, *results.names])

        def see(index: int | None, name: str, values: np.ndarray) -> Range:
            with np.errstate(all="ignore"):  # calibration reports what is not finite
                span = statistics[name].see(floored := self._floored(name, values))
                if name in sketches:
                    sketches[name].see(floored, statistics[name].peak)
                self._see_for_refinements(index, name, floored)
            return span if floored is values else Range.of(values)

        def show(index: int | None, sample: Sample) -> Iterator[Sighting]:
            for name, values in session.watch(holdout.normalized(sample)):
                span = see(index, name, values) if name in statistics else None
                if name in kept:
                    found[name] = values
                if name in asked and (index is not None or holdout.is_from_the_dataset):
                    yield name, values, span or Range.of(values)
            self._progress.advance()

        further = holdout.validation if holdout.unseen else []
        self._progress.stage("Calibrating", len(holdout.fitting) + len(further))
        found: dict[str, np.ndarray] = {}
        for index in holdout.fitting:
            yield from show(index, sample := holdout.dataset[index])
            if index in surveyed:
                results.keep((False, index), found)
            for number, raw in enumerate(sample) if index in self.sequence else ():
                if raw.dtype == np.uint8:  # decoding a picture again would take longer
                    self._pixels[index, number] = raw
        fitted = copy.deepcopy((statistics, sketches)) if further else (statistics, sketches)
        for number, sample in enumerate(further):
            yield from show(None, sample)
            results.keep((True, number), found)
        self._statistics, self._sketches = [fitted[0], statistics], [fitted[1], sketches]

    @property
    def statistics(self) -> list[Statistics]:
        if not self._statistics:
            list(self.watch([]))
        return self._statistics

    @cached_property
    def divisors(self) -> dict[str, Divisors]:
        """What equalization and smoothing would divide each tensor's channels by."""
        return choose_divisors(self._program, self._channels, self.statistics[0], self.per_channel)

    def histograms(self, algorithm: str) -> Sequence[Histograms]:
        """The distribution of each tensor that has a range of its own, and may be clipped.

        The sketches are fine enough for a squared error. The other algorithms take a further pass.
        """
        return self._sketched if algorithm == "mmse" and self._wants_sketches else self._counted

    @cached_property
    def _variants(self) -> dict[tuple[str, bool], np.ndarray | None]:
        """The divisors for each histogram."""
        divisors = {name: each for group in self.divisors.values() for name, each in group.items()}
        found: dict[tuple[str, bool], np.ndarray | None] = {}
        for name, seen in self.statistics[1].items():
            if self._watched[name] in self._clipped and 0 < _divided(seen, None).width < math.inf:
                found[name, False] = None
                if name in divisors:
                    found[name, True] = divisors[name]
        return found

    @cached_property
    def _sketched(self) -> list[Histograms]:
        found: list[Histograms] = [{}, {}]
        for histograms, seen, sketches in zip(found, self.statistics, self._sketches, strict=True):
            for (name, equalized), divisors in self._variants.items():
                if (span := _divided(seen[name], divisors)).width:
                    histograms[name, equalized] = sketches[name].histogram(span, divisors)
        self._sketches = []
        return found

    @cached_property
    def _counted(self) -> list[Histograms]:
        holdout, whole = self._holdout, self.statistics[1]
        found = {key: Histogram(_divided(whole[key[0]], d)) for key, d in self._variants.items()}
        further = holdout.validation if holdout.unseen else []
        self._progress.stage("Measuring distributions", len(holdout.fitting) + len(further))
        session = self._session([])

        def show(sample: Sample) -> None:
            for name, values in session.watch(holdout.normalized(sample)):
                for key in filter(found.__contains__, [(name, False), (name, True)]):
                    values, divisors = self._floored(name, values), self._variants[key]
                    found[key].see(values if divisors is None else values / divisors)
            self._progress.advance()

        for index in holdout.fitting:
            show(holdout.dataset[index])
        fitted = copy.deepcopy(found)
        for sample in further:
            show(sample)
        return [fitted, found]

    def extremes(self, tensor: Tensor, divisors: Divisors, whole: bool) -> Range | None:
        """None if the tensor has no range of its own, or no sample gave it one."""
        seen = self.statistics[whole].get(tensor.name)
        if tensor not in self._own or seen is None or not seen.count:
            return None
        span = _divided(seen, divisors.get(tensor.name))
        return span if math.isfinite(span.width) else None

    def curve_fit(self, layer: Layer, span: Range) -> CurveFit | None:
        """For one of `curves`, whose output would otherwise have that range."""
        peaks = self.statistics[1][layer.output.name].high
        if (layer, span) not in self._fits and self._sums[layer]:
            sums = np.concatenate(self._sums[layer], axis=1)
            with np.errstate(all="ignore"):
                self._fits[layer, span] = fit_curve(layer, self.curves[layer], sums, peaks, span)
        return self._fits.get((layer, span))

    def takes_pixels(self, spec: InputSpec) -> bool:
        dataset = self._holdout.dataset
        number, picks = list(dataset.specs).index(spec), spread(range(len(dataset)), 4)
        return dataset.has_pictures(number) or any(  # one may be black
            holds_pixels(spec, dataset[index][number]) for index in picks
        )

    @cached_property
    def means(self) -> dict[str, np.ndarray]:
        """What bias correction aims for over the `sequence`, by the layer's output."""
        found = {}
        for layer, mean in self._means.items() if self.statistics else ():
            if not is_matched_after_activation(layer):
                mean = mean_sums(layer.inputs[1].values, mean) + layer.inputs[2].values
            if np.isfinite(mean).all():
                found[layer.output.name] = mean
        return found

    def entering(self, name: str) -> Iterator[np.ndarray]:
        """The values that the caller or the host gives a tensor, over the `sequence`."""
        for number, port in enumerate(self._program.inputs):
            if port.tensor.name == name:
                return (port.spec.normalize(self._raw(index, number)) for index in self.sequence)
        return iter(self._entering[name] if self.statistics else ())

    def _raw(self, index: int, number: int) -> np.ndarray:
        pixels = self._pixels.get((index, number))
        return self._holdout.dataset[index][number] if pixels is None else pixels

    def _channels_of(self, tensor: Tensor, apart: bool) -> tuple[int, int]:
        """Their axis and number."""
        return (self._axes[tensor], tensor.shape[self._axes[tensor]]) if apart else (0, 1)

    def _session(self, further: Sequence[str]) -> FloatSession:
        names = list(dict.fromkeys([*self._watched, *further]))
        return FloatSession(self._graph, names, runs=len(self._holdout.dataset))

    def _floored(self, name: str, values: np.ndarray) -> np.ndarray:
        return np.maximum(values, self._floors[name]) if name in self._floors else values

    def _see_for_refinements(self, index: int | None, name: str, values: np.ndarray) -> None:
        for layer in self._curved[name] if index in self._sampled else ():
            count, sums = math.ceil(SUMS_PER_CHANNEL / len(self._sampled)), self._sums[layer]
            sums.append(some_sums(layer, values, count, len(sums)))
        if index not in self.sequence:
            return
        for layer in self._averaged[name]:
            mean = channel_means if layer.output.name == name else mean_patch
            share = mean(layer, values) / len(self.sequence)
            self._means[layer] = self._means.get(layer, 0) + share
        if name in self._entering:
            self._entering[name].append(values.copy())  # a view would keep the session's memory


def _divided(seen: ChannelStatistics, divisors: np.ndarray | None) -> Range:
    return seen.divided(np.ones(1) if divisors is None else divisors.ravel())


def _unclipped(program: Program, ends: Iterable[Tensor]) -> set[Tensor]:
    """The tensors whose largest values must not be clipped: outputs, and softmax inputs."""
    producers = program.producers()
    found = {*ends, *(port.tensor for port in program.outputs)}
    for layer in reversed(program.layers):
        moves = isinstance(layer, Rearrangement) or layer.shares_scale
        if isinstance(layer, Softmax) or (moves and layer.output in found):
            found.update(layer.inputs)
        elif holds_probabilities(layer.outputs[0], producers):
            found.add(layer.output)
    return found


def _peak_live_values(layers: Sequence[Layer]) -> int:
    """The most values that are live at any one layer."""
    alive: set[Tensor] = set()
    size = most = 0
    for layer in reversed(layers):
        new = {tensor for tensor in layer.inputs if tensor.data is None} - alive
        alive |= new
        size += sum(abs(tensor.size) for tensor in new)
        most = max(most, size)
        size -= sum(abs(tensor.size) for tensor in layer.outputs if tensor in alive)
    return most
