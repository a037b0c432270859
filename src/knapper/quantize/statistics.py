"""What calibration measures. Memory doesn't grow with the number of samples."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from knapper.data.dataset import Dataset
from knapper.errors import DataError
from knapper.graph.reference import FloatSession
from knapper.layers import Program, Tensor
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
    """The least and greatest value of each computed tensor."""
    inputs = [port.tensor for port in program.inputs]
    watched = [layer.output for layer in program.layers if not layer.shares_scale]
    ranges = dict.fromkeys(inputs + watched, Range())
    for index, port in enumerate(program.inputs):
        if dataset.has_pictures(index):  # any pixel value may come, whatever these pictures hold
            for pixel in (0, 255):
                ranges[port.tensor] |= Range.of(
                    port.spec.normalize(np.full(port.spec.shape, pixel))
                )

    session = FloatSession(graph, [tensor.name for tensor in watched]) if watched else None
    for index, sample in enumerate(progress.track(dataset, "Calibrating", len(dataset))):
        feeds = [spec.normalize(raw) for spec, raw in zip(dataset.specs, sample, strict=True)]
        for tensor, values in zip(
            inputs + watched, feeds + (session.run(feeds) if session else []), strict=True
        ):
            seen = Range.of(values)
            if not math.isfinite(seen.width):
                raise DataError(
                    f"The tensor '{tensor.name}' is NaN or infinite on {dataset.name_of(index)}, "
                    "so it has no int8 range. Check the mean, std and dataset, or build in float16."
                )
            ranges[tensor] |= seen

    for layer in program.layers:
        if layer.shares_scale:
            source = layer.inputs[0]
            ranges[layer.output] = ranges[source] if source.data is None else Range.of(source.data)
    return ranges
