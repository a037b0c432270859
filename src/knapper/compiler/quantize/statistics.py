"""What calibration measures. Memory doesn't grow with the number of samples."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from knapper.compiler.quantize.logits import Logits, softmax_logits
from knapper.core.progress import Progress
from knapper.device.layers import Program, Tensor
from knapper.device.layers.heads import decoding_layers
from knapper.device.layers.host import HostLayer
from knapper.device.layers.movement import Slice
from knapper.device.layers.reduction import Softmax
from knapper.device.quantization import QuantParams
from knapper.graph.reference import FloatSession
from knapper.tasks.data.dataset import Dataset

# A part that spans less of an output's range than this would lose over two bits to a shared scale.
NARROWEST_SHARE = 1 / 4
MASKED = -1000  # a logit below this is there to be ignored


@dataclass(frozen=True)
class Range:
    """Always holds zero, which padding needs."""

    low: float = 0.0
    high: float = 0.0
    qparams: QuantParams | None = None  # if the source model prescribes one

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        return cls(low, high) if math.isfinite(high - low) else cls(-math.inf, math.inf)

    @classmethod
    def around(cls, spans: Sequence["Range"]) -> "Range":
        """The union of ranges. It keeps quantization parameters that all of them share."""
        qparams = spans[0].qparams if len({span.qparams for span in spans}) == 1 else None
        return cls(min(span.low for span in spans), max(span.high for span in spans), qparams)

    @property
    def width(self) -> float:
        return self.high - self.low

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))


Ranges = dict[Tensor, Range]
Sighting = tuple[str, np.ndarray, Range]  # a tensor's name, and its values and range in one sample
Watch = Callable[[Sequence[str]], Iterator[Sighting]]  # over a dataset, for these names


class ChannelStatistics:
    def __init__(self, axis: int, channels: int) -> None:
        self.axis, self.count = axis, 0  # of each channel's values
        self.low, self.high, self._squares = np.zeros((3, channels))
        self.halves = [np.zeros(channels)] * 2  # the peaks in every other sample

    def see(self, values: np.ndarray) -> Range:
        """Returns their range."""
        block = values.reshape(math.prod(values.shape[: self.axis]), len(self.low), -1)
        self.count += block.size // len(self.low)
        low, high = block.min(axis=(0, 2)), block.max(axis=(0, 2))
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.halves = [self.halves[1], np.maximum(self.halves[0], np.maximum(high, -low))]
        self._squares = self._squares + np.einsum("acb,acb->c", block, block)
        return Range.of(np.concatenate([low, high]))

    @property
    def peak(self) -> np.ndarray:
        return np.maximum(self.high, -self.low)

    @property
    def power(self) -> np.ndarray:
        return self._squares / max(self.count, 1)

    def divided(self, divisors: np.ndarray) -> Range:
        """The tensor's range, once each channel is divided."""
        return Range(float((self.low / divisors).min()), float((self.high / divisors).max()))


def watch_dataset(
    graph: ir.Model, dataset: Dataset, progress: Progress, names: Sequence[str]
) -> Iterator[Sighting]:
    session = FloatSession(graph, names, runs=len(dataset))
    for sample in progress.track(dataset, "Calibrating", len(dataset)):
        feeds = [spec.normalize(raw) for spec, raw in zip(dataset.specs, sample, strict=True)]
        yield from ((name, values, Range.of(values)) for name, values in session.watch(feeds))


def measure_ranges(
    program: Program, dataset: Dataset, watch: Watch, masks: Mapping[str, str]
) -> Ranges:
    """The least and greatest value of each tensor that a device layer touches, if it is reached."""
    watched = {
        tensor.name: tensor
        for layer in program.layers
        if not isinstance(layer, HostLayer)
        for tensor in layer.inputs + layer.outputs
        if tensor.data is None
    }
    # A slice of a head may be much narrower than the whole.
    slices = {layer for layer in decoding_layers(program) if isinstance(layer, Slice)}
    inheriting = [layer for layer in program.layers if layer.shares_scale and layer not in slices]
    for layer in inheriting:
        del watched[layer.output.name]
    logits = softmax_logits(program)
    ranges: Ranges = {}
    for index, port in enumerate(program.inputs):
        if dataset.has_pictures(index):  # any pixel value may come, whatever these pictures hold
            black, white = (port.spec.normalize(np.full(port.spec.shape, n)) for n in (0, 255))
            ranges[port.tensor] = Range.of(black) | Range.of(white)

    for name, values, seen in watch(list(watched)):
        tensor = watched[name]
        ranges[tensor] = ranges.get(tensor, seen) | seen
        if tensor in logits:
            logits[tensor].see(values)
    _fit_masked_logits(program, logits, masks, ranges)

    for layer in inheriting:
        if (source := layer.inputs[0]).data is not None:
            ranges[layer.output] = Range.of(source.data)
        elif source in ranges:
            ranges[layer.output] = ranges[source]
    return ranges


def _fit_masked_logits(
    program: Program, logits: Mapping[Tensor, Logits], masks: Mapping[str, str], ranges: Ranges
) -> None:
    """Masked logits saturate just low enough to vanish, whether or not the samples had any."""
    producers = program.producers()
    depths: Ranges = {}
    for total, seen in logits.items():
        if total not in ranges or not math.isfinite(ranges[total].width):
            continue
        if total.name not in masks and ranges[total].low > MASKED:
            continue
        ranges[total] = Range(seen.floor, ranges[total].high)
        terms = producers[total].inputs if total.name in masks else []
        highest = max((ranges[term].high for term in terms if term in ranges), default=0)
        for mask in (term for term in terms if term.name == masks[total.name]):
            depths[mask] = depths.get(mask, Range()) | Range(seen.floor - highest, 0)
    for mask, depth in depths.items():
        if mask.data is None:
            ranges[mask] = depth
        else:
            mask.data = np.maximum(mask.data, np.float32(depth.low))


def is_flat(softmax: Softmax | None, ranges: Ranges) -> bool:
    """Whether its probabilities are so many and so small that steps of 1/255 would wreck them."""
    if softmax is None or softmax.output not in ranges or ranges[softmax.output].qparams:
        return False
    return softmax.output.shape[softmax.axes[0]] > 100 and ranges[softmax.output].high < 0.1
