"""What the search reuses or abridges, against the same thing done afresh and in full."""

import numpy as np
import pytest

from knapper.compiler import stages
from knapper.compiler.quantize.methods.ranges import Histogram, choose_range
from knapper.compiler.quantize.methods.sketches import Sketch
from knapper.compiler.quantize.search import float_results, sensitivity, trials
from knapper.compiler.quantize.statistics import ChannelStatistics
from knapper.device.layers import Tensor
from knapper.graph.reference import FloatSession
from tests.compiler.quantize.networks import build, random_network, samples
from tests.graphs import Graph


def figures(conversion):
    return [(t.method, t.kept, round(t.sqnr_db, 1)) for t in conversion.outcome.trials]


def classifier():
    g = Graph(seed=0)
    y = g.Relu(g.Conv(g.input(1, 3, 16, 16), g.random(16, 3, 3, 3)))
    return g.returning(g.Softmax(g.MatMul(g.Flatten(y), g.random(16 * 14 * 14, 10) / 4)))


def count_float_runs(monkeypatch):
    runs, watch = [], FloatSession.watch
    monkeypatch.setattr(FloatSession, "watch", lambda *given: runs.append(1) or watch(*given))
    return runs


@pytest.mark.parametrize("seed", range(6))
def test_a_sketch_gives_as_good_a_range_as_the_values_do(seed):
    rng, (axis, apart) = np.random.default_rng(seed), [(1, True), (2, True), (1, False)][seed % 3]
    shape = (-1, *[1] * (2 - axis))
    sizes = rng.lognormal(0, 1.5, 300).astype(np.float32).reshape(shape)
    # Later samples are larger, so the slots have to move.
    values = [rng.laplace(size=(2, 300, 300)).astype(np.float32) * sizes * n for n in (0, 1, 2, 3)]
    values = [np.maximum(each, 0) for each in values] if seed % 2 else values
    divisors = np.sqrt(sizes) if apart else np.ones_like(sizes)
    seen, sketch = ChannelStatistics(axis, 300), Sketch(axis, 300) if apart else Sketch()
    for each in values:
        seen.see(each)
        sketch.see(each, seen.peak)
    span, divided = seen.divided(divisors.ravel()), np.array(values) / divisors
    sketched, exact = sketch.histogram(span, divisors if apart else None), Histogram(span)
    exact.see(divided)

    def error(histogram):
        chosen = choose_range(histogram, "mmse", 255)
        step = chosen.width / 255
        rounded = np.clip(np.rint(divided / step) * step, chosen.low, chosen.high)
        return np.mean((rounded - divided) ** 2)

    assert sketched.counts.sum() == divided.size
    assert np.abs(np.cumsum(sketched.counts - exact.counts)).max() < 0.03 * divided.size
    assert error(sketched) < 1.02 * error(exact)


def test_one_pass_measures_what_several_do(monkeypatch):
    g, runs = classifier(), count_float_runs(monkeypatch)
    dataset = samples(g, range(24))
    shared, shared_runs = build(g, dataset=dataset), len(runs)
    drafted = stages.drafted
    monkeypatch.setattr(stages, "drafted", lambda job, for_a_search=False: drafted(job))
    apart = build(g, dataset=dataset)
    assert shared.outcome.agreement and figures(shared) == figures(apart)
    assert shared.outcome.agreement.excess == pytest.approx(apart.outcome.agreement.excess, 0.05)
    assert shared_runs < 2 * len(dataset) and len(runs) - 2 * shared_runs == 2 * len(dataset)


def test_float_results_beyond_their_room_are_computed_again(monkeypatch):
    g, runs = classifier(), count_float_runs(monkeypatch)
    kept, kept_runs = build(g), len(runs)
    monkeypatch.setattr(float_results, "_MOST_BYTES", 200)
    again = build(g)
    assert len(runs) > 2 * kept_runs
    assert again.outcome.agreement.excess == pytest.approx(kept.outcome.agreement.excess, 1e-3)


def test_a_remembered_score_is_that_of_a_new_build(monkeypatch):
    result, checked = trials.Search.result, []

    def checking(search):
        search._uses_all_samples, builder = False, search._builder
        for choices, _ in list(search._scores):
            fresh = builder.validator.score(builder.build(choices, False).program)
            checked.append(np.array_equal(search._validated(choices)[1].noise, fresh.noise))
        return result(search)

    monkeypatch.setattr(trials.Search, "result", checking)
    build(random_network(0, depth=3))
    assert len(checked) > 2 and all(checked)


def test_probing_only_the_leaders_again_finds_the_same_effects(monkeypatch):
    g, found = random_network(2, depth=6), []
    monkeypatch.setattr(sensitivity, "_FEWEST_LEADERS", 3)
    for share in (1, 0):
        monkeypatch.setattr(sensitivity, "_SHARE_OF_SAMPLES", share)
        effects = build(g, effort="fast", time_budget=0).outcome.effects
        found.append(np.array(list(effects.values())))
    full, abridged = found
    assert np.count_nonzero(full == abridged) in (3, 4) and len(full) > 6
    assert abridged == pytest.approx(full, rel=0.5)


def test_rounding_by_table_is_rounding():
    values = np.random.default_rng(0).normal(0, 3, (1, 60, 60, 48)).astype(np.float16)
    place, before = values.transpose(0, 3, 1, 2)[:, 8:32], values.copy()
    coding = Tensor("x", place.shape, "int8", scale=np.float32([0.04]), zero_point=np.array([-9]))
    codes = np.clip(np.rint(np.float32(place) / coding.scale) - 9, -128, 127)
    sensitivity._round(place, coding)
    np.testing.assert_array_equal(place, np.float16((codes + 9) * coding.scale))
    np.testing.assert_array_equal(values[..., 32:], before[..., 32:])
