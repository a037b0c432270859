"""Folding decides what can be decided, and keeps the outputs of whatever ONNX Runtime runs."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from knapper.graph.editing import Editor
from knapper.graph.folding import fold_constants
from knapper.graph.opset import WORKING_OPSET, at_working_opset
from knapper.graph.reference import FloatSession
from tests.graphs import Graph, assert_close, run_onnx


def folded(proto, feeds):
    model = at_working_opset(ir.from_proto(proto))
    fold_constants(Editor(model))
    assert_close(FloatSession(model).run(list(feeds.values())), run_onnx(proto, feeds), 1e-6)
    return model


def ops(body, opset=17, outputs="float y"):
    """Those left of a graph in ONNX's text format, with the input x."""
    proto = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> g (float[3,4] x) => ({outputs}) {{{body}}}'
    )
    for output in proto.graph.output:
        output.type.tensor_type.ClearField("shape")
    model = folded(proto, {"x": Graph().random(3, 4)})
    return [node.op_type for node in model.graph if node.op_type != "Identity"]


def number(name, value):
    return f"{name} = Constant<value = int64 {{{value}}}>()\n"


def branches(condition, result, first, second):
    return f"""{result} = If({condition}) <
        then_branch = a () => (float[?,?] {result}a) {{ {first} }},
        else_branch = b () => (float[?,?] {result}b) {{ {second} }}>"""


TRUE = "yes = Constant<value = bool {1}>()\n"
FROM_DATA = "m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m)\n"


@pytest.mark.parametrize("opset", [11, 17, 23])
def test_nested_ifs_on_shapes_are_inlined(opset):
    inner = "t = Transpose(x) s = Shape(t) n = Gather(s, zero) d = Less(n, four)" + branches(
        "d", "ya", "yaa = Relu(t)", "yab = Tanh(t)"
    )
    head = number("zero", 0) + number("four", 4) + "r = Shape(x) k = Gather(r, zero)"
    body = head + " c = Less(k, four)" + branches("c", "y", inner, "yb = Abs(x)")
    assert ops(body, opset) == ["Transpose", "Tanh"]


def test_if_on_data_stays_even_inside_an_inlined_branch():
    inner = FROM_DATA + branches("c", "ya", "yaa = Relu(x)", "yab = Tanh(x)")
    assert ops(TRUE + branches("yes", "y", inner, "yb = Abs(x)")) == ["ReduceMax", "Cast", "If"]


def loop(count, condition, going):
    return f"""y, z = Loop({count}, {condition}, x) <body = b (int64 i, bool go, float[3,4] v) =>
        (bool on, float[3,4] w, float[3,4] u) {{
        f = Cast<to=1>(i) w = Add(v, f) u = Mul(w, x) {going} }}>"""


STEPS = ["Add", "Mul"] * 3 + ["Unsqueeze"] * 3 + ["Concat"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (number("n", 3) + TRUE + loop("n", "yes", "on = Identity(go)"), STEPS),
        (number("n", 3) + loop("n", '""', "on = Identity(go)"), STEPS),
        (number("n", 2) + TRUE + loop('""', "yes", "on = Less(i, n)"), STEPS),
        (number("n", 3) + TRUE + loop("n", "yes", FROM_DATA + "on = Not(c)"), ["Loop"]),
        (number("n", 5000) + loop("n", '""', "on = Identity(go)"), ["Loop"]),
    ],
)
def test_loop_is_unrolled_if_its_length_is_known_and_sane(body, expected):
    assert ops(body, outputs="float y, float z") == expected


@pytest.mark.parametrize("backwards", [(0, 0), (0, 1), (1, 0)])
def test_scan_is_unrolled(backwards):
    body = f"""s = ReduceMax<axes=[1], keepdims=0>(x)
        y, z = Scan(s, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1],
        scan_input_directions=[{backwards[0]}], scan_output_directions=[{backwards[1]}],
        body = b (float[3] v, float[3] e) => (float[3] w, float[3] u) {{w = Add(v, e) u = Tanh(w)}}>
        """
    assert "Scan" not in ops(body, outputs="float y, float z")


def test_sequences_of_known_tensors_are_bypassed():
    body = number("i", -1) + number("n", 3)
    body += """s = SplitToSequence<axis=1>(x, n) a = SequenceAt(s, i) e = SequenceEmpty()
        f = SequenceInsert(e, a) h = SequenceInsert(f, x) y = ConcatFromSequence<axis=1>(h)"""
    assert ops(body) == ["Slice", "Concat"]


def test_static_size_of_a_dynamic_tensor_is_folded():
    body = "n = NonZero(x) s = Shape(n) k = Gather(s, i) f = Cast<to=1>(k) y = Mul(x, f)"
    assert ops(number("i", 0) + body) == ["Mul"]
    assert "NonZero" in ops(number("i", 1) + body)


OLD = {
    "roi_align": (11, lambda g, x: g.RoiAlign(x, np.float32([[0, 0, 2, 3]]), [0])),
    "global_lp_pool": (11, lambda g, x: g.GlobalLpPool(x)),
    "hardmax": (11, lambda g, x: g.Hardmax(x, axis=2)),
    "image_scaler": (7, lambda g, x: g.ImageScaler(x, scale=2.0, bias=[1.0, 3.0])),
    "affine": (8, lambda g, x: g.Affine(x, alpha=2.0, beta=0.5)),
    "scaled_tanh": (9, lambda g, x: g.ScaledTanh(x, alpha=2.0, beta=0.5)),
    "softplus": (9, lambda g, x: g.ParametricSoftplus(x, alpha=2.0, beta=0.5)),
    "thresholded_relu": (9, lambda g, x: g.ThresholdedRelu(x, alpha=0.2)),
    "early_layer_norm": (13, lambda g, x: g.LayerNormalization(x, *g.random(2, 4))),
    "simplified_norm": (14, lambda g, x: g.SimplifiedLayerNormalization(x, g.random(4))),
    "scatter": (9, lambda g, x: g.Scatter(x, [[[[0]]]], g.random(1, 1, 1, 1))),
}


@pytest.mark.parametrize("name", OLD)
def test_old_operator_reaches_the_working_opset(name):
    opset, build = OLD[name]
    g = Graph(opset)
    g.returning(build(g, g.input(1, 2, 4, 4)))
    assert folded(g.proto(), g.feeds).opset_imports[""] >= WORKING_OPSET


def test_model_that_cant_be_converted_keeps_its_opset():
    g = Graph(8)
    g.returning(g.Softmax(g.Crop(g.input(1, 2, 4, 4), border=[1, 1, 1, 1])))
    assert folded(g.proto(), g.feeds).opset_imports[""] == 8
