"""Counts a tensor's values before their range is known, and each channel's apart.

So calibration's one pass also gives the tensor's histogram for any divisors that equalization
then chooses. The slots follow float32's own bits, and so have a constant relative width. Each
channel has some octaves of them below its peak, for either sign.
"""

import ctypes
import functools
import math
from collections.abc import Callable

import numpy as np

from knapper.compiler.quantize.methods.ranges import Histogram
from knapper.compiler.quantize.statistics import Range
from knapper.runtime.library import library

_MANTISSA_BITS = 23
_ZERO_SLOTS = 4  # as in native/c_api/calibration.cpp
_FINE, _COARSE = (7, 14), (4, 8)  # bits within an octave, and octaves
_MOST_COUNTED = 2**32 - 1  # of a channel's values
_CHANNELS_AT_ONCE = 128


@functools.cache
def _counter() -> Callable[..., None]:
    function, pointer = library().knapper_internal_sketch, ctypes.c_void_p
    function.argtypes = (pointer, *[ctypes.c_int64] * 3, *[ctypes.c_int32] * 2, *[pointer] * 3)
    function.restype = None
    return function


class Sketch:
    def __init__(self, axis: int = 0, channels: int = 1) -> None:
        bits, octaves = _FINE if channels == 1 else _COARSE
        self._axis, self._shift, self._slots = axis, _MANTISSA_BITS - bits, octaves << bits
        self._counts = np.zeros((channels, _ZERO_SLOTS + 2 * self._slots), np.uint32)
        self._bases = np.zeros(channels, np.int32)
        self._peaks = np.zeros(channels, np.float32)
        self._counted = 0

    def see(self, values: np.ndarray, peaks: np.ndarray) -> None:
        """`peaks` are the channels' greatest magnitudes so far, these values included."""
        channels, outer = len(self._bases), math.prod(values.shape[: self._axis])
        if self._counted + values.size // channels > _MOST_COUNTED or not values.size:
            return
        self._counted += values.size // channels
        self._peaks = np.abs(peaks if channels > 1 else peaks.max(keepdims=True), dtype=np.float32)
        bases = np.maximum((self._peaks.view(np.int32) >> self._shift) - self._slots + 1, 0)
        values = np.ascontiguousarray(values, np.float32)
        shape = outer, channels, values.size // (outer * channels)
        arrays = (each.ctypes.data for each in (self._bases, bases, self._counts))
        _counter()(values.ctypes.data, *shape, self._shift, self._slots, *arrays)
        self._bases = bases

    def histogram(self, seen: Range, divisors: np.ndarray | None = None) -> Histogram:
        """Of the values once each channel is divided, which then have the range `seen`."""
        histogram, factors = Histogram(seen, seen=seen), np.ones_like(self._peaks)
        factors = factors if divisors is None else factors / divisors.ravel()
        histogram.add(np.zeros(1), self._counts[:, :_ZERO_SLOTS].sum(dtype=np.float64)[None])
        for start in range(0, len(factors), _CHANNELS_AT_ONCE):
            part = np.s_[start : start + _CHANNELS_AT_ONCE]
            keys: np.ndarray = self._bases[part, None] + np.arange(self._slots, dtype=np.int32)
            middles = ((keys << self._shift) + (1 << self._shift - 1)).view(np.float32)
            middles[:, 0] /= 2  # it reaches down to zero
            sizes = np.minimum(middles, self._peaks[part, None]) * factors[part, None]
            positive, negative = np.split(self._counts[part, _ZERO_SLOTS:], 2, axis=1)
            histogram.add(sizes, positive)
            if seen.low < 0:
                histogram.add(-sizes, negative)
        return histogram
