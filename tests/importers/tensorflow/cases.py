"""Each case builds a graph and gives its outputs. make_answers.py has TensorFlow run them."""

import zlib

import numpy as np

from tests.importers.tensorflow.graphs import QUINT8, Graph, Type

CASES = {}
FLOAT, INT32 = Type.of("float32"), Type.of("int32")
ONES = [1, 1, 1, 1]


def case(function):
    CASES[function.__name__] = function
    return function


def build(name):
    graph = Graph(zlib.crc32(name.encode()))
    return graph, CASES[name](graph)


@case
def functions_of_one_value(g):
    x, positive = g.input(2, 5), g.input(data=g.positive(2, 5))
    wide = g.Mul(x, 9.0)
    narrow = "Acos Asin Atan Cos Cosh Erf Erfc Exp Expm1 IsNan Log1p Sin Sinh Tan"
    any_size = "Abs Ceil Elu Floor LogSoftmax Neg Relu Relu6 Rint Round Selu Sigmoid Sign Softmax"
    return [
        *(g.add(op, x) for op in narrow.split()),
        *(g.add(op, wide) for op in f"{any_size} Softplus Softsign Square Tanh LeakyRelu".split()),
        *(g.add(op, positive) for op in "Inv Log Reciprocal Rsqrt Sqrt".split()),
        g.LeakyRelu(x, alpha=0.1),
        g.Erfc(g.Mul(g.Neg(x), 0.7)),
        g.ClipByValue(x, -0.5, 0.25),
        g.ClipByValue(x, -g.positive(2, 5) / 4, g.positive(2, 5) / 4),
        g.Cast(wide, DstT=INT32),
    ]


@case
def functions_of_two_values(g):
    a, b = g.input(2, 5), g.input(5)
    whole, zeros = g.input(data=np.arange(-4, 5, dtype=np.int32)), g.Relu(b)
    ops = "Add AddV2 Sub Mul Div RealDiv Maximum Minimum SquaredDifference FloorDiv FloorMod"
    tests = "Less LessEqual Greater GreaterEqual Equal NotEqual"
    p, q = g.Less(a, b), g.Less(a, 0.0)
    return [
        *(g.add(op, a, b) for op in ops.split()),
        *(g.add(op, whole, 1) for op in tests.split()),
        *(g.add(op, whole, n) for op in ("FloorDiv", "FloorMod") for n in (3, -3)),
        *(g.Pow(g.Abs(a), b), g.DivNoNan(a, zeros), g.AddN(a, a, g.Neg(g.Abs(a)))),
        *(g.LogicalAnd(p, q), g.LogicalOr(p, q), g.LogicalNot(p), g.Select(p, q, p)),
        *(g.SelectV2(p, b, 2.0), g.Select([True, False], a, g.Neg(a))),
    ]


@case
def spelled_out_rectifiers(g):
    x, slopes = g.input(1, 2, 2, 3), g.weights(3)
    return [
        g.Add(g.Relu(x), g.Mul(g.Mul(slopes, g.Sub(x, g.Abs(x))), 0.5)),
        g.AddV2(g.Mul(g.Neg(slopes), g.Relu(g.Neg(g.Identity(x)))), g.Relu(x)),
        g.Add(g.Maximum(0.0, x), g.Mul(slopes, g.Minimum(x, 0.0))),
        g.Sub(g.Relu(x), g.Mul(0.1, g.Relu(g.Neg(x)))),
        g.Maximum(g.Mul(0.2, x), x),
    ]


@case
def not_quite_rectifiers(g):
    x, y = g.input(2, 3), g.input(2, 3)
    return [
        g.Add(g.Relu(x), g.Minimum(y, 0.0)),
        g.Add(g.Relu(x), g.Mul(g.weights(2, 1, 1), g.Minimum(x, 0.0))),
        g.Add(g.Relu(x), g.Minimum(x, 0.5)),
        g.Sub(g.Minimum(x, 0.0), g.Relu(x)),
        g.Maximum(x, g.Mul(x, [0.5, 2.0, -1.0])),
    ]


@case
def reductions(g):
    x = g.input(2, 3, 4, 2)
    return [
        *(g.add(op, x, [1, -2]) for op in "Mean Sum Max Min Prod".split()),
        *(g.Mean(x, -1, keep_dims=True), g.Sum(x, np.zeros(0, np.int32))),
        *(g.add(op, g.Less(x, 0.2), 3) for op in ("All", "Any")),
        *(g.ArgMax(x, 2), g.ArgMin(x, -1, output_type=INT32)),
        *(g.Cumsum(x, 1), g.Cumsum(x, 2, exclusive=True, reverse=True)),
    ]


@case
def selections(g):
    x, corners = g.input(2, 9), g.positive(12, 2)
    boxes, scores = g.input(data=np.hstack([corners, corners + 1])), g.input(12)
    top, kept = g.TopKV2(x, 3), g.NonMaxSuppressionV3(boxes, scores, 5, 0.3, 0.0)
    return [
        *(top, f"{top}:1", g.Where(g.Less(x, 0.0)), g.GatherV2(boxes, kept, 0)),
        g.NonMaxSuppressionV2(boxes, scores, 12, 0.5),
        *(g.Gather(x, [1, 1, 0]), g.GatherV2(x, [[8], [2]], -1), g.GatherNd(x, [[1, 2], [0, 8]])),
        g.GatherV2(x, f"{top}:1", 1, batch_dims=1),
        *(g.OneHot(g.Sub(f"{top}:1", 3), 4, 2.0, -1.0, axis=axis) for axis in (-1, 1)),
    ]


@case
def products(g):
    x, stack = g.input(2, 3), g.input(2, 4, 3)
    return [
        g.MatMul(x, g.weights(3, 4)),
        g.MatMul(x, g.weights(4, 2), transpose_a=True, transpose_b=True),
        g.BatchMatMul(stack, stack, adj_y=True),
        g.BatchMatMulV2(stack, g.weights(4, 2), adj_x=True),
        g.BatchMatMulV3(stack, g.weights(3, 2), Tout=FLOAT),
        g.Einsum(stack, g.weights(3, 2, 2), equation="abc,cde->abde"),
    ]


@case
def convolutions(g):
    x, volume = g.input(1, 6, 7, 4), g.input(1, 3, 4, 5, 2)
    depthwise, pads = "DepthwiseConv2dNative", [[0, 0], [1, 2], [2, 1], [0, 0]]
    mirrored = {"mode": "REFLECT", "strides": ONES, "padding": "VALID"}
    return [
        *(g.conv(x, 3, 2, 4, 2, stride=n, padding=p) for n in (1, 2, 4) for p in ("SAME", "VALID")),
        g.conv(x, 3, 3, 4, 2, dilations=[1, 2, 3, 1]),
        g.conv(x, 3, 3, 4, 2, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 0, 2, 3, 0, 0]),
        g.conv(x, 3, 3, 2, 4, stride=2),
        *(g.conv(x, 3, 3, 4, copies, op=depthwise, stride=2) for copies in (1, 2)),
        g.conv(volume, 2, 3, 3, 2, 2, op="Conv3D", stride=2),
        g.FusedPadConv2D(x, pads, g.weights(3, 3, 4, 1), **mirrored),
        g.FusedResizeAndPadConv2D(x, [8, 9], pads, g.weights(3, 3, 4, 1), **mirrored),
    ]


@case
def transposed_convolutions(g):
    x, volume = g.input(1, 3, 4, 2), g.input(1, 2, 2, 2, 2)

    def grown(size, kernel, padding):
        operands = [1, *size, 3], g.weights(kernel, kernel, 3, 2), x
        return g.Conv2DBackpropInput(*operands, strides=[1, 2, 2, 1], padding=padding)

    operands = [1, 4, 4, 4, 1], g.weights(3, 3, 3, 1, 2), volume
    return [
        *(grown(size, kernel, "SAME") for size in ((6, 8), (5, 7)) for kernel in (1, 3, 4)),
        grown((7, 10), 3, "VALID"),
        g.Conv3DBackpropInputV2(*operands, strides=[1, 2, 2, 2, 1], padding="SAME"),
    ]


@case
def fused_by_the_optimizer(g):
    x, row = g.input(1, 4, 4, 2), g.input(1, 3)
    window = {"strides": ONES, "padding": "SAME", "num_args": 1, "fused_ops": ["BiasAdd", "Relu6"]}
    leaky = {"fused_ops": ["BiasAdd", "LeakyRelu"], "leakyrelu_alpha": 0.3, "num_args": 1}
    return [
        g._FusedConv2D(x, g.weights(3, 3, 2, 3), g.weights(3), TArgs=[FLOAT], **window),
        g._FusedMatMul(row, g.weights(3, 6), g.weights(6), **leaky),
    ]


@case
def pools(g):
    x, volume = g.input(1, 6, 7, 2), g.input(1, 3, 4, 4, 1)
    window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1]}
    solid = {"ksize": [1, 2, 3, 2, 1], "strides": [1, 2, 2, 1, 1], "padding": "SAME"}
    return [
        *(
            g.add(f"{k}Pool", x, padding=p, **window)
            for k in ("Max", "Avg")
            for p in ("SAME", "VALID")
        ),
        g.MaxPoolV2(x, *window.values(), padding="SAME"),
        *(g.MaxPool3D(volume, **solid), g.AvgPool3D(volume, **solid)),
    ]


@case
def channels_first(g):
    x, first = g.input(1, 4, 4, 6), {"data_format": "NCHW"}
    return [
        g.BiasAdd(g.conv(x, 3, 3, 4, 2, strides=[1, 1, 2, 3], **first), g.weights(2), **first),
        g.batch_norm(x, 4, is_training=False, **first),
        g.MaxPool(x, ksize=[1, 1, 2, 3], strides=[1, 1, 2, 2], padding="SAME", **first),
    ]


@case
def norms(g):
    x, batch, nothing = g.input(1, 3, 2, 4), g.input(2, 3, 2, 4), np.zeros(0, np.float32)
    factor = g.Mul(g.Rsqrt(g.Add(g.positive(4), 1e-3)), g.weights(4))
    return [
        g.batch_norm(x, 4, is_training=False),
        g.batch_norm(x, 4, "FusedBatchNormV2", is_training=False, epsilon=0.1),
        g.batch_norm(x, 4, "FusedBatchNormV3", is_training=False, epsilon=0.1),
        *(g.FusedBatchNorm(e, g.weights(4), g.weights(4), nothing, nothing) for e in (x, batch)),
        g.Add(g.Mul(x, factor), g.Sub(g.weights(4), g.Mul(g.weights(4), factor))),
        *(g.LRN(x), g.LRN(x, depth_radius=1, alpha=0.3, beta=0.75, bias=2.0)),
        *(g.BiasAdd(x, g.weights(4)), g.BiasAddV1(x, g.weights(4))),
    ]


@case
def resizing(g):
    x = g.input(1, 4, 5, 1)
    return [
        g.add(f"Resize{kind}", x, size, **grid)
        for kind in ("Bilinear", "NearestNeighbor")
        for grid in ({}, {"align_corners": True}, {"half_pixel_centers": True})
        for size in ([8, 10], [7, 3], [2, 1])
    ] + [g.ResizeBicubic(x, [8, 10], half_pixel_centers=centres) for centres in (False, True)]


@case
def shape_arithmetic(g):
    x = g.input(2, 3, 4)
    shape = g.Shape(x)
    batch = g.StridedSlice(shape, [0], [1], [1], shrink_axis_mask=1)
    return [
        g.Reshape(x, g.Pack(batch, g.FloorDiv(g.Prod(g.Slice(shape, [1], [-1]), 0), 2), -1)),
        *(g.Add(x, g.Fill(shape, 1.5)), g.Add(x, g.ZerosLike(x)), g.Add(x, g.OnesLike(x))),
        g.Mean(x, g.Range(1, g.Rank(x), 1)),
        g.Mul(x, g.Cast(g.Size(x), DstT=FLOAT)),
        g.BroadcastTo(x, g.ConcatV2([2], f"{g.ShapeN(x, x)}:1", 0)),
    ]


@case
def movement(g):
    x, picture = g.input(2, 1, 4), g.input(1, 2, 4, 4)
    halves, parts = g.Split(-1, x, num_split=2), g.SplitV(x, [1, -1], 2, num_split=2)
    rows, pads = g.Unpack(x, num=4, axis=-1), [[1, 0], [0, 0], [2, 3]]
    return [
        *(g.Squeeze(x), g.Squeeze(x, squeeze_dims=[-2]), g.ExpandDims(x, -1)),
        *(g.Transpose(x, [2, 0, 1]), g.Concat(1, x, x), g.Pack(x, g.Neg(x), axis=-1)),
        *(halves, f"{halves}:1", parts, f"{parts}:1", f"{rows}:3"),
        *(g.Slice(x, [1, 0, 1], [-1, 1, 2]), g.ReverseV2(x, [0, -1]), g.Tile(x, [1, 2, 2])),
        *(g.Pad(x, pads), g.PadV2(x, pads, 2.0)),
        *(g.MirrorPad(x, pads, mode=mode) for mode in ("REFLECT", "SYMMETRIC")),
        g.MirrorPad(x, [[2, 2], [1, 1], [0, 0]], mode="SYMMETRIC"),
        *(g.DepthToSpace(picture, block_size=2), g.SpaceToDepth(picture, block_size=2)),
        g.DepthToSpace(g.Reshape(picture, [1, 2, 2, 8]), block_size=2),
        *(g.add(op, x) for op in "Identity StopGradient PreventGradient Snapshot".split()),
        *(g.CheckNumerics(x, message=""), g.EnsureShape(x, shape=(2, 1, 4))),
        f"{g.IdentityN(picture, x)}:1",
    ]


def strided_slice(g, x, index):
    """`index` is NumPy's."""
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    bounds = []
    for place, item in enumerate(index):
        if isinstance(item, slice):
            masks["begin"] |= (item.start is None) << place
            masks["end"] |= (item.stop is None) << place
            bounds.append((item.start or 0, item.stop or 0, item.step or 1))
        else:
            masks[{None: "new_axis", ...: "ellipsis"}.get(item, "shrink_axis")] |= 1 << place
            bounds.append((item, item + 1, 1) if isinstance(item, int) else (0, 0, 1))
    masks = {f"{name}_mask": bits for name, bits in masks.items()}
    return g.StridedSlice(x, *zip(*bounds, strict=True), **masks)


@case
def strided_slices(g):
    x, s = g.input(3, 4, 5), np.s_
    indices = (
        s[1:, ::2],
        s[..., -1],
        s[None, 1, ..., None, 3:0:-2],
        s[::-1, -9:9, 2],
        s[2, None, :-1],
    )
    return [strided_slice(g, x, index) for index in indices]


def dilated(g, x, between, rates=(2, 2), pads=((2, 3), (2, 2)), crops=((0, 1), (0, 0))):
    return g.BatchToSpaceND(between(g.SpaceToBatchND(x, rates, pads)), rates, crops)


@case
def dilated_convolutions(g):
    x, line = g.input(1, 5, 6, 2), g.input(1, 9, 2)

    def separable(y):
        y = g.conv(y, 3, 3, 2, 2, op="DepthwiseConv2dNative", padding="VALID")
        y = g.BiasAdd(g.conv(y, 1, 1, 4, 2, padding="VALID"), g.weights(2))
        return g.Mul(g.batch_norm(y, 2, is_training=False), g.weights(2))

    def lifted(y):
        return g.Squeeze(
            g.conv(g.ExpandDims(y, -3), 1, 3, 2, 2, padding="VALID"), squeeze_dims=[-3]
        )

    def plain(y):
        return g.conv(y, 3, 2, 2, 3, padding="VALID")

    return [
        *(dilated(g, x, plain), dilated(g, x, separable)),
        dilated(g, x, plain, (2, 3), ((0, 1), (0, 0)), ((0, 1), (0, 0))),
        dilated(g, line, lifted, [4], [[8, 3]], [[0, 3]]),
    ]


@case
def space_to_batch_that_is_no_dilation(g):
    x = g.input(2, 5, 6, 2)
    return [
        g.SpaceToBatchND(x, [2, 3], [[1, 0], [0, 3]]),
        dilated(g, x, lambda y: g.conv(y, 3, 3, 2, 1)),
        dilated(g, x, lambda y: g.MaxPool(y, ksize=[1, 2, 2, 1], strides=ONES, padding="VALID")),
        dilated(g, x, lambda y: g.conv(y, 1, 1, 2, 1, padding="VALID"), crops=((3, 0), (0, 4))),
    ]


@case
def fake_quantization(g):
    x, weights = g.input(4, 3), g.weights(4, 3)
    ranges = [-0.9, 0.1, -0.5], [0.7, 0.8, -0.1]

    def forms(y):
        return [
            g.FakeQuantWithMinMaxArgs(y),
            g.FakeQuantWithMinMaxArgs(y, min=-0.3, max=0.9, num_bits=4),
            g.FakeQuantWithMinMaxVars(y, -0.7, 0.5, narrow_range=True),
            g.FakeQuantWithMinMaxVars(y, -0.7, 0.5, num_bits=16),
            g.FakeQuantWithMinMaxVars(y, 0.0, 0.0),
            g.FakeQuantWithMinMaxVarsPerChannel(y, *ranges, narrow_range=True),
            g.QuantizeAndDequantizeV2(y, -0.7, 0.5, range_given=True),
            g.QuantizeAndDequantizeV3(y, 0.0, 0.5, 6, signed_input=False),
            g.QuantizeAndDequantizeV3(y, ranges[0], [0.7] * 3, 8, axis=1),
            g.QuantizeAndDequantizeV4(y, -0.2, 0.7, range_given=True, narrow_range=True),
        ]

    constants = [*forms(weights), g.QuantizeAndDequantizeV2(weights, 0.0, 0.0, narrow_range=True)]
    codes = g.constant(g.random.integers(0, 256, (4, 3), np.uint8), QUINT8)
    modes = ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    constants += [g.Dequantize(codes, -0.37, 1.1, mode=mode) for mode in modes]
    return forms(x) + [g.Add(x, each) for each in constants]


def cond(g, predicate, x, if_true, if_false):
    """As tf.cond builds it. Each branch also gets the control input for its constants."""
    pivot, switch = g.Switch(predicate, predicate), g.Switch(x, g.Identity(predicate))
    no, yes = f"^{g.Identity(pivot)}", f"^{g.Identity(f'{pivot}:1')}"
    return g.Merge(if_false(switch, no), if_true(f"{switch}:1", yes))


@case
def conditions(g):
    x = g.input(2, 3)
    training = g.PlaceholderWithDefault(False, shape=())
    by_shape, by_data = g.Equal(g.Rank(x), 2), g.Less(g.Sum(x, [0, 1]), 0.0)

    def choose(predicate, y=x):
        return cond(g, predicate, y, lambda y, _: g.Neg(y), lambda y, _: g.Exp(y))

    def nested(y, _):
        return choose(f"{g.Switch(by_shape, training)}:0", y)

    def number(value):
        return lambda _, pivot: g.Identity(value, pivot)

    return [
        *map(choose, (training, g.LogicalNot(training), g.constant(True), by_shape, by_data)),
        *map(choose, (g.LogicalNot(by_data), g.LogicalOr(training, by_shape))),
        cond(g, training, x, lambda y, _: g.Abs(y), nested),
        g.Mul(x, cond(g, training, x, number(2.0), number(3.0))),
    ]


@case
def audio(g):
    x = g.input(data=g.weights(400, 2) * np.float32([1, 1e-4]))
    power = g.AudioSpectrogram(x, window_size=160, stride=100, magnitude_squared=True)
    return [
        g.AudioSpectrogram(x, window_size=16, stride=190),
        g.Mfcc(power, 16000),
        g.Mfcc(power, 8000, filterbank_channel_count=12, dct_coefficient_count=5),
        g.Mfcc(power, 16000, lower_frequency_limit=300.0, upper_frequency_limit=7600.0),
    ]
