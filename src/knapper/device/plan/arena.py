"""Packs the buffers into one arena, where those that are never alive together share space."""

import bisect
import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from knapper.device.layers import Program, Tensor
from knapper.device.plan.layout import Placement

ALIGNMENT = 64
_CLOSE_ENOUGH = 1.02  # times the peak of live buffers
_MOST_RETRIES = 16
_MOST_PLACEMENTS = 20_000  # in all retries, so that a huge graph pays for few


@dataclass(eq=False)
class Buffer:
    size: int
    first: int  # the layers during which it is alive, both included
    last: int
    offset: int = 0


def allocate(program: Program, placements: dict[Tensor, Placement]) -> None:
    buffers = lifetimes(program, placements)
    program.arena_size = pack(buffers.values())
    verify(buffers.values())
    for tensor, place in placements.items():
        tensor.offset = buffers[place.owner].offset + place.start * np.dtype(tensor.dtype).itemsize
        tensor.strides = place.strides


def lifetimes(program: Program, placements: dict[Tensor, Placement]) -> dict[Tensor, Buffer]:
    """Inputs last through the run, so that a model can run again without being fed again."""
    end = max(len(program.layers) - 1, 0)
    uses = [(port.tensor, 0) for port in program.inputs]
    uses += [
        (tensor, i)
        for i, layer in enumerate(program.layers)
        for tensor in layer.inputs + layer.outputs
    ]
    uses += [(port.tensor, end) for port in program.inputs] + [
        (port.tensor, end) for port in program.outputs
    ]
    buffers: dict[Tensor, Buffer] = {}
    for tensor, step in uses:
        if tensor in placements:
            owner = placements[tensor].owner
            size = -(-owner.nbytes // ALIGNMENT) * ALIGNMENT
            buffers.setdefault(owner, Buffer(size, step, step)).last = step
    return buffers


def pack(buffers: Iterable[Buffer]) -> int:
    """Sets the offsets, and returns the size.

    The largest go first. While that leaves gaps, those that end above the peak move ahead.
    """
    order = sorted(buffers, key=lambda buffer: (-buffer.size, buffer.first))
    peak = max(live_sizes(order, max((b.last for b in order), default=0) + 1))
    best_size, best_offsets = _place(order), {buffer: buffer.offset for buffer in order}
    for _ in range(min(_MOST_RETRIES, _MOST_PLACEMENTS // max(len(order), 1))):
        if best_size <= peak * _CLOSE_ENOUGH:
            break
        order.sort(key=lambda buffer: buffer.offset + buffer.size <= peak)
        if (size := _place(order)) < best_size:
            best_size, best_offsets = size, {buffer: buffer.offset for buffer in order}
    for buffer, offset in best_offsets.items():
        buffer.offset = offset
    return best_size


def _place(ordered: list[Buffer]) -> int:
    """Each at the lowest offset that is free all its life."""
    firsts, lasts = np.array([(b.first, b.last) for b in ordered], np.int64).reshape(-1, 2).T.copy()
    starts, ends = np.zeros((2, len(ordered)), np.int64)
    for count, buffer in enumerate(ordered):
        rivals = np.flatnonzero((firsts[:count] <= buffer.last) & (lasts[:count] >= buffer.first))
        buffer.offset = _lowest_gap(starts[rivals], ends[rivals], buffer.size)
        starts[count], ends[count] = buffer.offset, buffer.offset + buffer.size
    return int(ends.max(initial=0))


def _lowest_gap(starts: np.ndarray, ends: np.ndarray, size: int) -> int:
    """Between ranges that may overlap. With both ends sorted, a gap lies between neighbours."""
    if not len(starts):
        return 0
    starts.sort()
    ends.sort()
    if starts[0] >= size:
        return 0
    (gaps,) = (starts[1:] - ends[:-1] >= size).nonzero()
    return int(ends[gaps[0] if len(gaps) else -1])


def verify(buffers: Iterable[Buffer]) -> None:
    """Each is compared with its neighbours in memory at the time when it comes alive."""
    changes = [(b.first, True, b) for b in buffers if b.size]
    changes += [(b.last + 1, False, b) for _, _, b in changes]
    alive: list[Buffer] = []
    for _, begins, buffer in sorted(changes, key=lambda change: change[:2]):
        place = bisect.bisect_left(alive, buffer.offset, key=lambda each: each.offset)
        if not begins:
            del alive[place]
            continue
        alive.insert(place, buffer)
        for lower, upper in itertools.pairwise(alive[max(place - 1, 0) : place + 2]):
            assert lower.offset + lower.size <= upper.offset, f"{lower} overlaps {upper}"


def live_sizes(buffers: Iterable[Buffer], steps: int) -> list[int]:
    """The bytes that are alive at each layer. No packing can go below the largest."""
    changes = [0] * (steps + 2)
    for buffer in buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    return list(itertools.accumulate(changes))[:steps]
