import numpy as np
import pytest

from knapper.backends.onnx import to_onnx
from knapper.core.errors import OptionError
from knapper.core.options import LayerRule, Settings
from knapper.device.estimate.latency import estimate_latency
from knapper.device.targets import find_target
from tests.compiler.rewrite.rewritten import on_npu, operators
from tests.graphs import Graph
from tests.recurrent import GATES, long_layer, stack, weights

STEPS, BATCH, FEATURES, SIZE = 4, 2, 3, 5


def layer(op, seed, layout=0, lengths=None):
    g = Graph(seed=seed)

    def maybe():
        return g.rng.random() < 0.5

    def fed(*shape):
        name = g.input(*shape)
        g.feeds[name] = g.feeds[name].swapaxes(0, layout).copy()
        return name

    direction = ["forward", "reverse", "bidirectional"][seed % 3]
    count, width = 1 + (direction == "bidirectional"), GATES[op] * SIZE
    states = 2 if op == "LSTM" else 1
    inputs = [fed(STEPS, BATCH, FEATURES), g.random(count, width, FEATURES)]
    inputs += [g.random(count, width, SIZE), g.random(count, 2 * width) if maybe() else None]
    inputs += [lengths, *(fed(count, BATCH, SIZE) if maybe() else None for _ in range(states))]
    attributes = {"clip": 0.7} if maybe() else {}
    if op == "LSTM":
        inputs.append(g.random(count, 3 * SIZE) if maybe() else None)
        attributes["input_forget"] = int(maybe())
    if op == "GRU":
        attributes["linear_before_reset"] = int(maybe())
    if op == "RNN" and maybe():
        attributes["activations"] = ["Relu", "Sigmoid"][:count]
    attributes |= {"hidden_size": SIZE, "direction": direction, "layout": layout}
    return g.returning(g.node(op, *inputs, outputs=1 + states, **attributes))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op", GATES)
def test_random_layer_is_unrolled(op, seed):
    g = layer(op, seed)
    assert op not in operators(g)
    if seed < 3:
        assert on_npu(g)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout(op):
    """ONNX Runtime lacks it, so the reference is the same layer with the steps first."""
    every, *last = layer(op, 2).expected()
    expected = [every.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    assert op not in operators(layer(op, 2, layout=1), expected)


def test_only_the_last_state_is_asked_for():
    g = layer("LSTM", 2)
    g.nodes[0].output[0] = ""
    assert "LSTM" not in operators(g.returning(g.outputs[1]))


def test_only_full_length_sequences_are_unrolled():
    assert "GRU" not in operators(layer("GRU", 2, lengths=np.int32([STEPS, STEPS])))
    assert operators(layer("GRU", 2, lengths=np.int32([STEPS, 2]))) == ["GRU"]


def ops_of(conversion):
    return [layer.op for layer in conversion.program.layers]


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_long_layer_stays_whole(op, seed):
    g = long_layer(op, seed)
    assert operators(g).count(op) == 1
    conversion = g.check("float16" if seed % 4 else "int8")
    assert all(layer.device == "npu" for layer in conversion.program.layers)
    assert "recurrence" in ops_of(conversion)


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_long_layer_with_the_batch_first(direction):
    def graph(layout):
        g, count = Graph(), 1 + (direction == "bidirectional")
        x, *first = g.input(10, 2, 3), g.input(count, 2, 5), g.input(count, 2, 5)
        g.feeds = {name: data.swapaxes(0, layout).copy() for name, data in g.feeds.items()}
        options = {"hidden_size": 5, "direction": direction, "layout": layout, "outputs": 3}
        return g.returning(g.LSTM(x, *weights(g, "LSTM", count, 3, 5), None, *first, **options))

    every, *last = graph(0).expected()
    expected = [every.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    assert "LSTM" in operators(graph(1), expected)


@pytest.mark.parametrize(
    "odd", [{"clip": 0.5}, {"input_forget": 1}, {"activations": ["Sigmoid", "Relu", "Tanh"]}, {}]
)
def test_gates_that_the_chip_lacks_are_unrolled(odd):
    g = Graph()
    peepholes = () if odd else (None, None, None, g.random(1, 15))
    y = g.LSTM(g.input(9, 1, 3), *weights(g, "LSTM", 1, 3, 5), *peepholes, hidden_size=5, **odd)
    assert "LSTM" not in operators(g.returning(y))


@pytest.mark.parametrize(
    "options",
    [
        {"target": "rv1106"},
        {"quantized_type": "w8a8_symmetric"},
        {"disabled_rules": ["keep_recurrence_whole"]},
    ],
)
def test_builds_that_need_int8_steps_are_unrolled(options):
    program = stack("GRU", 9, size=8).check("int8", 0.05, **options).program
    assert {layer.dtype for layer in program.layers} == {"int8"}
    assert sum(layer.op == "linear" for layer in program.layers) > 9


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_settings_of_an_unrolled_build_repeat_it(op):
    g = stack(op, 9, size=8)
    saved = g.convert("int8", disabled_rules=["keep_recurrence_whole"])
    rules = [LayerRule("output", each.output.name, "int8") for each in saved.program.layers]
    again = g.convert("int8", settings=Settings(layers=rules))
    assert again.model._session.data == saved.model._session.data


def plain_layer(op="LSTM", steps=9, reach=1.0, gain=1.0, results=(0,)):
    g = Graph()
    first, *others = weights(g, op, 1, 4, 8)
    x = g.input(steps, 1, 4, low=-reach, high=reach)
    y = g.node(op, x, first * gain, *others, hidden_size=8, outputs=2 + (op == "LSTM"))
    return g.returning([y[index] for index in results])


def recurrences(conversion):
    return [layer for layer in conversion.program.layers if layer.op == "recurrence"]


def ruled(*rule):
    return Settings(layers=[LayerRule(*rule)])


@pytest.mark.parametrize(
    "settings",
    [
        ruled("pattern", "LSTM0/*", "float16"),
        ruled("op", "Sigmoid", "float16"),
        ruled("op", "MatMul", "float16"),
        ruled("output", "LSTM0/Mul_3", "float16"),
        Settings(ranges={"LSTM0/Mul_3": (-1.0, 1.0)}),
        ruled("op", "LSTM", "int8"),
        ruled("layer", "LSTM0", "int16"),
    ],
)
def test_settings_about_steps_or_integers_unroll(settings):
    g = plain_layer()
    conversion = g.check("int8", 0.05, settings=settings)
    assert any("unrolled" in notice for notice in conversion.notices)
    asked = g.convert("int8", settings=settings, disabled_rules=["keep_recurrence_whole"])
    assert conversion.model._session.data == asked.model._session.data


def test_the_wrong_name_is_blamed_and_not_a_step():
    rules = [LayerRule("output", name, "float16") for name in ("LSTM0/Mul_3", "Typo")]
    with pytest.raises(OptionError, match="'Typo' matches no"):
        plain_layer().convert("int8", settings=Settings(layers=rules))


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        (9, {}),
        (9, {"quantized_type": "dfp16"}),
        (9, {"quantized_type": "w8a16", "target": "rk3562"}),
        (9, {"settings": ruled("op", "recurrence", "int8")}),
        (1100, {"settings": ruled("op", "LSTM", "int8")}),
    ],
)
def test_a_type_that_does_not_apply_is_not_reported(steps, options):
    conversion = plain_layer(steps=steps, results=(0, 2)).check("int8", **options)
    assert [layer.dtype for layer in recurrences(conversion)] == ["float16"] * 2
    assert sum("--disable-rule keep_recurrence_whole" in each for each in conversion.notices) == 1


@pytest.mark.parametrize("dtype", ["int8", "float16"])
@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_an_input_beyond_float16_is_rescaled(op, dtype):
    g = plain_layer(op, reach=3e5, gain=1e-5)
    conversion = g.check(dtype, calibrate=dtype == "int8", on_host=["Mul"])
    assert [layer.device for layer in recurrences(conversion)] == ["npu"]


def test_weights_beyond_float16_are_rescaled():
    assert recurrences(plain_layer(reach=1e-5, gain=3e5).check("float16", calibrate=False))


@pytest.mark.parametrize("results", [(2,), (0, 2)])
def test_the_last_memory_costs_one_lstm(results):
    settings = ruled("output", f"LSTM0_{results[0]}", "float16")
    conversion = plain_layer(steps=200, results=results).check("int8", settings=settings)
    program, alone = conversion.program, plain_layer(steps=200).convert("int8").program
    assert len(recurrences(conversion)) == len(results)
    assert [node.op_type for node in to_onnx(program).graph.node].count("LSTM") == 1
    assert sum(program.macs().values()) == sum(alone.macs().values())
    times = [estimate_latency(e, find_target("rk3588")).latency_ms for e in (program, alone)]
    assert times[0] == pytest.approx(times[1], rel=0.1)


def test_more_steps_make_no_more_layers_but_take_longer():
    few, many = (
        stack("LSTM", steps, 2, 2).check("int8", effort="balanced") for steps in (20, 2000)
    )
    assert ops_of(many).count("convert") <= 2  # none between the two
    assert ops_of(many).count("recurrence") == 2 and len(ops_of(many)) < 16
    short, long = (
        estimate_latency(e.program, find_target("rk3588")).latency_ms for e in (few, many)
    )
    assert 80 < long / short < 110
