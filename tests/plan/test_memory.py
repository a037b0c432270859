import itertools

import numpy as np

from knapper.plan.arena import Buffer, pack
from tests.graphs import Graph


def test_buffers_that_are_alive_together_never_overlap():
    rng = np.random.default_rng(0)
    for _ in range(20):
        buffers = [
            Buffer(64 * rng.integers(1, 9), *sorted(rng.integers(0, 20, 2))) for _ in range(30)
        ]
        size = pack(buffers)
        assert all(0 <= b.offset <= size - b.size for b in buffers)
        for a, b in itertools.permutations(buffers, 2):
            if a.first <= b.first <= a.last:
                assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset


def test_a_chain_needs_only_its_input_and_two_buffers():
    g = Graph()
    x = g.input(1, 4, 8, 8)
    for _ in range(10):
        x = g.Tanh(x)
    assert g.returning(x).convert("int8").program.arena_size == 3 * 256


def test_parts_are_written_straight_into_their_concatenation():
    g = Graph()
    x = g.input(1, 4, 8, 8)
    g.returning(g.Concat(*(g.Conv(x, g.random(4, 4, 1, 1)) for _ in range(2)), axis=1))
    assert g.check("int8").program.arena_size == 3 * 256
