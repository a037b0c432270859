"""What calibration measures. Memory doesn't grow with the number of samples."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from knapper.data.dataset import Dataset
from knapper.errors import DataError
from knapper.graph.reference import FloatSession
from knapper.layers import Program, Tensor
from knapper.layers.host import HostLayer
from knapper.progress import Progress


@dataclass(frozen=True)
class Range:
    """Always holds zero, which padding needs."""

    low: float = 0.0
    high: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> "Range":
        return cls(float(values.min(initial=0)), float(values.max(initial=0)))

    @property
    def width(self) -> float:
        return self.high - self.low

    def __or__(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))


Ranges = dict[Tensor, Range]


def measure_ranges(
    program: Program, graph: ir.Model, dataset: Dataset, progress: Progress
) -> Ranges:
    """The least and greatest value of each tensor that a device layer touches, if it is reached."""
    watched = {
        tensor.name: tensor
        for layer in program.layers
        if not isinstance(layer, HostLayer)
        for tensor in layer.inputs + layer.outputs
        if tensor.data is None
    }
    for layer in program.layers:
        if layer.shares_scale:
            del watched[layer.output.name]
    ranges: Ranges = {}
    for index, port in enumerate(program.inputs):
        if dataset.has_pictures(index):  # any pixel value may come, whatever these pictures hold
            black, white = (port.spec.normalize(np.full(port.spec.shape, n)) for n in (0, 255))
            ranges[port.tensor] = Range.of(black) | Range.of(white)

    session = FloatSession(graph, list(watched))
    for index, sample in enumerate(progress.track(dataset, "Calibrating", len(dataset))):
        feeds = [spec.normalize(raw) for spec, raw in zip(dataset.specs, sample, strict=True)]
        for name, values in session.watch(feeds):
            seen = Range.of(values)
            if not math.isfinite(seen.width):
                raise DataError(
                    f"The tensor '{name}' is NaN or infinite on {dataset.name_of(index)}, "
                    "so it has no int8 range. Check the mean, std and dataset, or build in float16."
                )
            ranges[watched[name]] = ranges.get(watched[name], seen) | seen

    for layer in program.layers:
        if layer.shares_scale and (source := layer.inputs[0]).data is not None:
            ranges[layer.output] = Range.of(source.data)
        elif layer.shares_scale and source in ranges:
            ranges[layer.output] = ranges[source]
    return ranges
