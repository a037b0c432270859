import numpy as np
import pytest

from knapper.compiler.verify import rewrites
from tests.graphs import Graph, assert_close


def silu(g, x):
    return g.Mul(x, g.Sigmoid(x))


def channels_after_pruning(g):
    conversion = g.check("float16", prune=True)
    assert not any("not pruned" in notice for notice in conversion.notices)
    return [layer.output.shape[1] for layer in conversion.program.layers if layer.op == "conv"]


def with_dead_filters(g, bias):
    weights = g.random(8, 3, 3, 3)
    weights[[1, 4, 5]] = 0
    return g.Conv(g.input(1, 3, 8, 8), weights, np.full(8, bias, np.float32))


@pytest.mark.parametrize(
    ("bias", "pad", "left"),
    [(0.5, 0, 5), (-0.5, 1, 5), (0.5, 1, 8)],
    ids=["constant goes into the bias", "zero", "padding makes a constant uneven"],
)
def test_constant_channels(bias, pad, left):
    g = Graph()
    y = g.MaxPool(g.Relu(with_dead_filters(g, bias)), kernel_shape=[2, 2])
    g.returning(g.Conv(y, g.random(4, 8, 3, 3), pads=[pad] * 4))
    assert channels_after_pruning(g) == [left, 4]


def test_through_a_depthwise_layer():
    g = Graph()
    y = silu(
        g, g.Conv(silu(g, with_dead_filters(g, 0.7)), g.random(8, 1, 3, 3), g.random(8), group=8)
    )
    g.returning(g.Conv(y, g.random(4, 8, 1, 1)))
    assert channels_after_pruning(g) == [5, 5, 4]


def test_channel_goes_only_if_no_reader_needs_it():
    g = Graph()
    y = g.Relu(g.Conv(g.input(1, 3, 8, 8), g.random(8, 3, 1, 1)))
    first, second = g.random(2, 4, 8, 1, 1)
    first[:, :3] = second[:, 1:5] = 0
    assert channels_after_pruning(g.returning([g.Conv(y, first), g.Conv(y, second)])) == [6, 4, 4]


def test_outputs_and_sums_keep_their_channels():
    g = Graph()
    y, z = with_dead_filters(g, 0), with_dead_filters(g, 0)
    summed = g.Add(z, g.input(1, 8, 6, 6))
    g.returning([y, g.Conv(y, g.random(4, 8, 1, 1)), g.Conv(summed, g.random(4, 8, 1, 1))])
    assert sorted(channels_after_pruning(g)) == [4, 4, 8, 8]


@pytest.mark.parametrize("seed", range(10))
def test_random_sparse_chain(seed):
    g = Graph(seed=seed)
    y = g.input(1, 6, 9, 9)
    for _ in range(4):
        size, depthwise = int(g.rng.choice([1, 3])), g.rng.random() < 0.3
        weights = g.random(6, 1 if depthwise else 6, size, size)
        weights[g.rng.random(6) < 0.3] = 0
        pads = [int(g.rng.integers(2)) * (size // 2)] * 4
        y = g.Tanh(g.Conv(y, weights, g.random(6), pads=pads, group=6 if depthwise else 1))
    g.returning(y).check("float16", 0.005, prune=True)


def test_a_failure_half_way_costs_only_the_pruning(monkeypatch):
    def failing(editor, prune=rewrites.prune_channels):
        assert prune(editor)
        raise IndexError("a mistake")

    monkeypatch.setattr(rewrites, "prune_channels", failing)
    g = Graph()
    g.returning(g.Conv(g.Relu(with_dead_filters(g, 0)), g.random(4, 8, 1, 1)))
    conversion = g.convert("float16", prune=True)
    assert any("a mistake" in each and "not pruned" in each for each in conversion.notices)
    assert [each.output.shape[1] for each in conversion.program.layers if each.op == "conv"] == [
        8,
        4,
    ]
    assert_close(conversion.model.run(*g.arrays), g.expected(), 0.002)
