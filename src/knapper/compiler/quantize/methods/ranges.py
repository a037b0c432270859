"""The algorithms that choose a tensor's range from a histogram of its values."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from knapper.compiler.quantize.statistics import Range

BINS = 2048
PERCENTILE = 99.99
_MOMENTUM = 0.9


@dataclass
class Histogram:
    limits: Range  # which hold every value that will come
    counts: np.ndarray = field(default_factory=lambda: np.zeros(BINS))
    seen: Range = field(default_factory=Range)
    average: Range | None = None  # of the samples' extremes, favouring the last ones

    def see(self, values: np.ndarray) -> None:
        span, last = Range.of(values), self.average
        self.seen |= span
        self.average = span
        if last is not None:
            self.average = Range(
                _MOMENTUM * last.low + (1 - _MOMENTUM) * span.low,
                _MOMENTUM * last.high + (1 - _MOMENTUM) * span.high,
            )
        flat = np.ascontiguousarray(values, np.float32).reshape(1, -1)
        bounds = [float(bound) for bound in self._edges[[0, -1]]]
        self.counts = self.counts + cv2.calcHist([flat], [0], None, [BINS], bounds).ravel()

    def add(self, values: np.ndarray, counts: np.ndarray) -> None:
        """Each value comes so many times. They change neither `seen` nor `average`."""
        first, second = self._edges[:2].tolist()
        bins = ((values - first) / (second - first)).clip(0, BINS - 1).astype(np.intp)
        self.counts += np.bincount(bins.ravel(), counts.ravel(), BINS)

    @property
    def _edges(self) -> np.ndarray:
        """One bin is centred on zero, which every quantization holds exactly."""
        width = self.limits.width / (BINS - 2)
        return (np.arange(BINS + 1) - 0.5 + np.floor(self.limits.low / width)) * width

    @property
    def centres(self) -> np.ndarray:
        edges = self._edges
        return (edges[1:] + edges[:-1]) / 2


def choose_range(histogram: Histogram, algorithm: str, steps: int) -> Range:
    """The range to divide into that many steps. It never exceeds the values that were seen."""
    seen = histogram.seen
    if not seen.width:
        return seen
    chosen = _ALGORITHMS[algorithm](histogram, steps)
    clipped = Range(min(max(chosen.low, seen.low), 0), max(min(chosen.high, seen.high), 0))
    return clipped if clipped.width else seen


def least_squared_error(histogram: Histogram, steps: int, clipping_cost: float = 1) -> Range:
    """Rounding is taken as uniform noise, but a value near zero can lose no more than itself."""
    x, counts, seen = histogram.centres, histogram.counts, histogram.seen
    shares = np.geomspace(1, 1 / 64, 73)
    lows, highs = np.unique(seen.low * shares)[:, None], np.unique(seen.high * shares)[None, ::-1]
    clipping = (np.maximum(lows - x, 0) ** 2 @ counts)[:, None]
    clipping = clipping + np.maximum(x - highs.T, 0) ** 2 @ counts

    order = np.argsort(np.abs(x))
    squares = x[order] ** 2
    energy, mass = (
        np.append(0, np.cumsum(each)) for each in (squares * counts[order], counts[order])
    )
    noise = ((highs - lows) / steps) ** 2 / 12
    small = np.searchsorted(squares, noise)
    errors = clipping_cost * clipping + energy[small] + (mass[-1] - mass[small]) * noise
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return Range(float(lows[row, 0]), float(highs[0, column]))


def _percentile(histogram: Histogram, steps: int) -> Range:
    x, shares = histogram.centres, np.cumsum(histogram.counts) / histogram.counts.sum()
    low, high = np.searchsorted(shares, [1 - PERCENTILE / 100, PERCENTILE / 100])
    half_bin = (x[1] - x[0]) / 2
    return Range(float(x[low] - half_bin), float(x[min(high, BINS - 1)] + half_bin))


def _least_divergence(histogram: Histogram, steps: int) -> Range:
    """Of the clipped distribution from its rounding, with one bound on both signs."""
    x, counts = histogram.centres, histogram.counts.copy()
    counts[np.abs(x).argmin()] = 0  # a ReLU's zeros would outweigh all else
    peak, best = max(-histogram.seen.low, histogram.seen.high), (np.inf, histogram.seen)
    half_bin = (x[1] - x[0]) / 2
    for bound in peak * np.linspace(1, 1 / 8, 57) + half_bin:
        kept = np.flatnonzero((np.abs(x) <= bound) & (counts > 0))
        if not kept.size:
            break
        inside = counts[kept]
        clipped = inside.copy()
        clipped[0] += counts[: kept[0]].sum()
        clipped[-1] += counts[kept[-1] + 1 :].sum()
        codes = (kept - kept[0]) * (steps + 1) // (kept[-1] - kept[0] + 1)
        rounded = np.bincount(codes, inside)[codes] / np.bincount(codes)[codes]
        p, q = clipped / clipped.sum(), rounded / rounded.sum()
        if (divergence := float(p @ np.log(p / q))) < best[0]:
            best = divergence, Range(float(x[kept[0]] - half_bin), float(x[kept[-1]] + half_bin))
    return best[1]


_ALGORITHMS: dict[str, Callable[[Histogram, int], Range]] = {
    "normal": lambda histogram, steps: histogram.seen,
    "mmse": least_squared_error,
    "kl_divergence": _least_divergence,
    "percentile": _percentile,
    "moving_average": lambda histogram, steps: histogram.average or histogram.seen,
}
