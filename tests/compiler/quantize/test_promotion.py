"""The ranking of layers for float16, on the shape of an unrolled loop."""

import numpy as np
import pytest

from knapper.compiler.quantize.search import promotion
from knapper.compiler.quantize.search.promotion import Costs, Ranking, rounding_sources
from knapper.core.inputs import InputSpec
from knapper.device.layers import Input, Output, Program, Tensor
from knapper.device.layers.arithmetic import Add
from knapper.device.layers.movement import Concat


def ranked_loop(steps):
    """Each step reads the input, and one Concat joins all their results."""
    rng, layers = np.random.default_rng(0), []
    x = state = Tensor("x", (1,))
    for step in range(steps):
        layers.append(Add(name="", inputs=[x, state], outputs=[state := Tensor(f"{step}", (1,))]))
    parts, y = [layer.output for layer in layers], Tensor("y", (steps,))
    layers.append(join := Concat(name="", inputs=parts, outputs=[y], axis=0))
    program = Program("rk3588", [Input(InputSpec("x", (1,)), x)], [Output("y", y)], layers)
    sources = rounding_sources(program, {part: rng.random() for part in parts}, {join}, {y})
    times = {layer: rng.uniform(1, 2) for layer in layers} | {join: 10.0 * steps}
    costs = Costs(times, dict.fromkeys(program.tensors(), 0.3), 0)
    candidates = list(Ranking(program, sources, costs, set(), {y}).candidates(lambda _: True))
    return candidates, sum(each.noise for group in sources for each in group), sum(times.values())


@pytest.mark.parametrize("steps", [20, 400])
def test_gains_and_costs_add_up(steps):
    candidates, noise, time = ranked_loop(steps)
    assert sum(len(each.layers) for each in candidates) == steps + 1
    assert sum(each.gain for each in candidates) == pytest.approx(noise)
    # The input gains a conversion, and the output loses one.
    assert sum(each.cost_us for each in candidates) == pytest.approx(time)


def test_ten_times_the_steps_take_ten_times_the_work(monkeypatch):
    seen, computed = [], promotion._computed

    def counting(layer):
        seen.append(len(layer.inputs))
        return computed(layer)

    monkeypatch.setattr(promotion, "_computed", counting)
    ranked_loop(150)
    few = sum(seen)
    ranked_loop(1500)
    assert sum(seen) - few < 12 * few
