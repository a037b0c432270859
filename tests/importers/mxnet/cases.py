"""Tiny symbols, each with an output for each form of some operators."""

import numpy as np

from tests.importers.mxnet.symbols import Symbol, outputs

CASES = {}


def case(build):
    def built():
        symbol = Symbol(build.__name__)
        return symbol.returning(list(build(symbol)))

    CASES[build.__name__] = built
    return build


def each(s, ops, *inputs, **settings):
    return [getattr(s, op)(*inputs, **settings) for op in ops.split()]


@case
def convolutions(s):
    x, w, b = s.x(1, 4, 6, 5), s.w(2, 4, 3, 2), s.w(2)
    window = {"kernel": (3, 2), "num_filter": 2}
    yield from each(s, "Convolution Convolution_v1", x, w, b, stride=(2, 1), pad=(1, 0), **window)
    yield s.Convolution(x, w, no_bias=True, dilate="[2, 3]", layout="NCHW", **window)
    yield s.Convolution(x, s.w(2, 2, 3, 2), b, num_group=2, stride="(2L, 2L)", **window)
    yield s.Convolution(s.x(1, 2, 7), s.w(2, 2, 3), b, kernel=(3,), num_filter=2, pad=(1,))
    yield s.Convolution(s.x(1, 1, 3, 3, 3), s.w(2, 1, 2, 2, 2), b, kernel=(2, 2, 2), num_filter=2)


@case
def deconvolutions(s):
    x, w = s.x(1, 2, 3, 2), s.w(2, 2, 3, 3)
    window = {"kernel": (3, 3), "num_filter": 2, "stride": (2, 2)}
    yield s.Deconvolution(x, w, target_shape=(0, 0), **window)
    yield s.Deconvolution(x, w, s.w(2), no_bias=False, pad=(1, 0), adj=(1, 1), **window)
    yield s.Deconvolution(x, w, target_shape=(6, 3), pad=(3, 3), **window)
    # No dilation: MXNet's CPU kernel misplaces the taps.
    yield s.Deconvolution(x, s.w(2, 1, 3, 3), num_group=2, **window)


@case
def products(s):
    x, a, b = s.x(2, 3, 4), s.x(2, 4, 3), s.x(4, 2)
    yield s.FullyConnected(x, s.w(5, 12), s.w(5), num_hidden=5)
    yield s.FullyConnected(x, s.w(5, 4), num_hidden=5, flatten=False, no_bias=True)
    yield from [s.batch_dot(x, a), s.batch_dot(x, a, transpose_a=True, transpose_b=True)]
    yield s._linalg_gemm2(x, x, transpose_b=True, alpha=0.5)
    yield from [s.dot(x, b), s.dot(x, b, transpose_a=True, transpose_b=True)]


@case
def pools(s):
    x = s.x(1, 2, 6, 7)
    for convention in ("valid", "full"):
        for pad in ((0, 0), (1, 1)):
            window = {
                "kernel": (3, 3),
                "stride": (2, 2),
                "pad": pad,
                "pooling_convention": convention,
            }
            for kind in ("max", "avg", "sum"):
                yield from each(s, "Pooling Pooling_v1", x, pool_type=kind, **window)
            yield s.Pooling(x, pool_type="avg", count_include_pad=False, **window)
            yield from [s.Pooling(x, pool_type="lp", p_value=p, **window) for p in (1, 2)]
    for kind in ("max", "avg", "sum"):
        yield s.Pooling(x, pool_type=kind, global_pool=True, kernel=(7, 7), pad=(1, 1))
    yield s.Pooling(x, kernel=(2, 2), stride=(1, 2), layout="NHWC")
    yield s.Pooling(
        s.x(1, 2, 7), kernel=(3,), stride=(2,), pad=(0, 0, 0), pooling_convention="same"
    )
    yield s._contrib_AdaptiveAvgPooling2D(x)
    yield from [s._contrib_AdaptiveAvgPooling2D(x, output_size=n) for n in (1, 4, (3, 1), (2, 9))]


@case
def resizes(s):
    x, large = s.x(1, 2, 3, 2), s.x(1, 2, 6, 4)
    yield s.UpSampling(x, scale=3, sample_type="nearest", num_args=1)
    for mode in ("concat", "sum"):
        yield s.UpSampling(
            x, large, scale=2, sample_type="nearest", num_args=2, multi_input_mode=mode
        )
    for scale, kernel in ((2, 4), (3, 5)):
        w = s.w(2, 1, kernel, kernel)
        yield s.UpSampling(x, w, scale=scale, sample_type="bilinear", num_filter=2, num_args=2)
    resize = s._contrib_BilinearResize2D
    for aligned in (True, False):
        yield resize(x, height=5, width=7, align_corners=aligned)
        yield resize(large, height=4, width=1, align_corners=aligned)
    yield resize(x, large, mode="like")
    for mode in ("size", "odd_scale"):
        yield resize(x, scale_height=2, scale_width=1.8, mode=mode)
    yield from [resize(x, mode=f"to_{a}_{b}") for a in ("even", "odd") for b in ("up", "down")]


@case
def norms(s):
    x = s.x(2, 4, 2, 3)

    def statistics(count):
        return s.w(count), s.w(count), s.w(count), s.w(count, low=0.01, high=0.1)

    for op in ("BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm"):
        key = {"key": "k"} if "Sync" in op else {}
        yield getattr(s, op)(x, *statistics(4), **key)
        yield getattr(s, op)(x, *statistics(4), fix_gamma=False, eps=2e-5, **key)
    yield s.BatchNorm(x, *statistics(3), axis=-1, fix_gamma=False)
    yield s.BatchNorm(s.x(2, 5), *statistics(5), fix_gamma="1")
    yield s.InstanceNorm(x, s.w(4), s.w(4))
    yield from [s.LayerNorm(x, s.w(3), s.w(3)), s.LayerNorm(x, s.w(4), s.w(4), axis=1, eps=0.1)]
    yield s.GroupNorm(x, s.w(2), s.w(2), num_groups=2)
    yield from [s.L2Normalization(x, mode=mode, eps=0.1) for mode in ("channel", "spatial")]
    yield from [
        s.L2Normalization(x),
        s.LRN(x, nsize=3),
        s.LRN(x, nsize=3, alpha=2, beta=0.6, knorm=1),
    ]


@case
def activations(s):
    x = s.x(1, 3, 2, 3, low=-4, high=4)
    for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
        yield s.Activation(x, act_type=kind)
    yield from [
        s.LeakyReLU(x, act_type=kind, slope=0.1) for kind in ("leaky", "elu", "selu", "gelu")
    ]
    yield from [s.LeakyReLU(x, s.w(count), act_type="prelu") for count in (1, 3)]
    yield from [s.LeakyReLU(x), s.hard_sigmoid(x), s.hard_sigmoid(x, alpha=0.1, beta=0.3)]
    yield s.clip(x, a_min=0, a_max=2)
    yield from each(s, "Dropout _copy identity BlockGrad stop_gradient MakeLoss make_loss", x)


@case
def softmaxes(s):
    x, rows = s.x(2, 3, 2, 2, low=-4, high=4), s.x(2, 3)
    yield from each(s, "softmax log_softmax softmin SoftmaxActivation", x)
    yield from each(s, "softmax log_softmax", x, axis=1, temperature=2.5)
    yield s.SoftmaxActivation(x, mode="channel")
    for number, form in enumerate([{}, {"multi_output": True}, {"preserve_shape": True}]):
        yield s.SoftmaxOutput(x, s.null(name=f"label{number}"), **form)
    regressions = [f"{kind}RegressionOutput" for kind in ("Linear", "Logistic", "MAE")]
    for op in ("Softmax", "SVMOutput", *regressions):
        yield getattr(s, op)(rows, s.null(name=f"{op}_label"))


@case
def unary(s):
    x = s.fed([[-2.5, -0.3, 0, 0.5, 1.5, 2.7]])
    yield from each(s, "abs ceil cos erf exp floor relu sigmoid sign sin softsign tanh", x)
    yield from each(s, "negative square logical_not round _contrib_div_sqrt_dim", x)
    yield from each(s, "log log2 log10 sqrt rsqrt reciprocal", s.x(2, 3, low=0.1, high=3))
    yield from [s.Cast(x, dtype="int32"), s.amp_cast(x, dtype="float32")]
    yield from outputs(s.amp_multicast(x, x, num_outputs=2), 2)


@case
def binary(s):
    a, b = s.fed([[1.5, 2, 0.5], [3, 0.25, 2]]), s.fed([[-1, 2, 3], [0.5, -2, 1]])
    row, flags = s.fed([[2, -1.25, 0.5]]), s.fed([[0, 1, 2], [0, 0, -1]])
    stems = "mul div mod power maximum minimum equal not_equal greater greater_equal lesser"
    for stem in (*stems.split(), "lesser_equal"):
        yield getattr(s, f"broadcast_{stem}")(a, row)
        yield getattr(s, f"_{stem}")(a, b)
        yield getattr(s, f"_{stem}_scalar")(a, scalar=2)
    yield from each(s, "broadcast_add broadcast_sub broadcast_plus broadcast_minus", a, row)
    yield from each(s, "elemwise_add elemwise_sub elemwise_mul elemwise_div _grad_add", a, b)
    yield from each(s, "_Plus _Minus _Mul _Div _Power _Maximum _Minimum _Greater_Equal", a, b)
    yield from each(s, "broadcast_logical_and broadcast_logical_or", flags, s.fed([[0, 0, 3]]))
    yield from each(s, "_plus_scalar _minus_scalar _PlusScalar _MulScalar _DivScalar", a, scalar=-3)
    yield from each(
        s, "_rminus_scalar _rdiv_scalar _rpower_scalar _rmod_scalar _RDivScalar", b, scalar=2.5
    )
    yield from each(s, "add_n ElementWiseSum", a, b, a, num_args=3)
    yield from [s.where(flags, a, b), s.where(s.fed([0, 1]), a, b)]


@case
def constants(s):
    x = s.x(2, 3)
    made = [
        *each(s, "zeros_like ones_like", x),
        *each(s, "_zeros _ones", shape=(1, 3), dtype="float32"),
        s._full(shape=(2, 1), value=2.5),
        s.Reshape(s._arange(start=1, stop=4, step=1.5, repeat=3), shape=(2, 3)),
        s.Reshape(s._arange(start=6, stop=None), shape=(2, 3)),
        s._contrib_arange_like(x, start=2, step=0.5),
        s._contrib_arange_like(x, axis=1),
        s.Reshape(s.Cast(s.shape_array(x), dtype="float32"), shape=(2, 1)),
    ]
    return [s.broadcast_add(x, constant) for constant in made]


@case
def reductions(s):
    x = s.x(2, 3, 4)
    for form in ({}, {"axis": -1}, {"axis": (0, 2), "keepdims": True}, {"axis": 1, "exclude": 1}):
        yield from each(s, "sum mean max min prod", x, **form)
    yield from [s.norm(x), s.norm(x, ord=1, axis=1, keepdims=True), s.argmax_channel(s.x(2, 3))]
    yield from each(s, "argmax argmin sort argsort topk cumsum", x, axis=1)
    yield from [s.argmax(x, axis=-1, keepdims=True), s.argsort(x, is_ascend=False), s.cumsum(x)]
    yield from outputs(s.topk(x, k=2, ret_typ="both", is_ascend=True), 2)
    yield s.topk(x, k=3, axis=None, ret_typ="value")


@case
def reshapes(s):
    x = s.x(2, 3, 4)
    for shape in [(4, 0, 2), (-1, 0), (6, 1, -1), (-2,), (2, -2, 1), (-3, 4), (0, -3), (-3, -2),
                  (-4, 1, 2, -2), (0, 0, -4, -1, 2), (0, -4, 3, -1, 0)]:  # fmt: skip
        yield s.Reshape(x, shape=shape)
    yield from [s.reshape(x, shape=shape, reverse=True) for shape in [(-1, 0), (-3, 0), (0, -3)]]
    yield s.Reshape(x, target_shape=(4, 0), shape=())
    yield s.Reshape(x, target_shape=(9, 2, 0), keep_highest=True)
    like = s.x(6, 2, 2)
    yield from [s.reshape_like(x, like), s.Flatten(x), s.expand_dims(x, axis=-1)]
    yield s.reshape_like(x, like, lhs_begin=-1, lhs_end=None, rhs_begin=1, rhs_end=3)
    yield from [s.squeeze(s.x(1, 2, 1), **form) for form in ({}, {"axis": -1})]


@case
def rearrangements(s):
    x, thin = s.x(1, 4, 2, 4), s.x(1, 2, 1)
    yield from [s.transpose(x), s.transpose(x, axes=(0, 2, 3, 1)), s.SwapAxis(x, dim1=1, dim2=2)]
    yield from each(s, "depth_to_space space_to_depth", x, block_size=2)
    yield from [s.Concat(x, x, num_args=2), s.concat(thin, thin, num_args=2, dim=-1)]
    yield from [s.stack(thin, thin, num_args=2, axis=axis) for axis in (0, -1)]
    yield from [s.tile(thin, reps=reps) for reps in ((2, 3), (2, 1, 1, 2))]
    yield from [s.repeat(x, repeats=2, axis=axis) for axis in (None, 1, 2, -1)]
    yield from [s.broadcast_to(thin, shape=(2, 0, 3)), s.broadcast_axis(thin, axis=2, size=3)]
    yield s.broadcast_like(thin, s.x(3, 2, 2))
    yield s.broadcast_like(thin, x, lhs_axes=(0,), rhs_axes=(-1,))
    for mode in ("constant", "edge", "reflect"):
        yield s.Pad(x, mode=mode, pad_width=(0, 0, 0, 0, 1, 0, 2, 1), constant_value=3)


@case
def slices(s):
    x, like = s.x(1, 4, 5, 4), s.x(1, 2, 2, 3)
    yield s.slice(x, begin=(None, 1, -3), end=(None, 3, None))
    yield s.slice(x, begin=(0, None, 3, 1), end=(1, None, 0, 4), step=(None, -1, -2, 2))
    yield s.crop(x, begin=(0, 1, 1, 1), end=(1, 2, 3, 4), step=())
    yield from [s.slice_axis(x, axis=-2, begin=1, end=end) for end in (None, -1, 3)]
    yield from [s.slice_like(x, like), s.slice_like(x, like, axes=(2, -1))]
    yield s.Crop(x, like, num_args=2, offset=(2, 1))
    yield s.Crop(x, num_args=1, h_w=(2, 2), center_crop=True)
    yield from outputs(s.SliceChannel(x, num_outputs=2), 2)
    yield outputs(s.split(x, num_outputs=4, axis=-1, squeeze_axis=True), 4)[2]
    yield from outputs(s._split_v2(x, indices=(0, 1, 3), axis=2), 3)
    yield from outputs(s._split_v2(x, indices=(), sections=2, axis=1), 2)
    yield from [s.reverse(x, axis=(1, 3)), s.flip(x, axis=2)]
    yield from each(s, "SequenceReverse SequenceLast", s.x(3, 2, 2))


@case
def lookups(s):
    x, places = s.x(3, 4), s.fed([-1, 2.5, 7])
    for mode in ("clip", "wrap"):
        yield from each(s, "take pick", x, places, axis=1, mode=mode)
    yield from [s.take(x, places), s.pick(x, places, keepdims=True)]
    yield s.Embedding(s.fed([[0, 4, 2]]), s.w(5, 2), input_dim=5, output_dim=2)
    yield s.gather_nd(x, s.fed([[0, 2, 1], [3, 0, 1]]))
    yield s.one_hot(places, depth=4, on_value=3, off_value=-1)


@case
def recurrences(s):
    x = s.x(3, 2, 4)
    for mode, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():
        for depth, ways in ((1, 1), (2, 2)):
            count = ways * gates * 3 * (9 + (depth - 1) * (3 * ways + 5))
            states = [s.x(depth * ways, 2, 3) for _ in range(1 + (mode == "lstm"))]
            form = {"mode": mode, "state_size": 3, "num_layers": depth, "bidirectional": ways == 2}
            y = s.RNN(x, s.w(count), *states, state_outputs=True, **form)
            yield from outputs(y, 1 + len(states))
    packed = s._rnn_param_concat(s.w(63), s.w(18), num_args=2, dim=0)
    yield s.RNN(x, packed, s._zeros(shape=(1, 0, 3)), mode="gru", state_size=3, num_layers=1)


@case
def boxes(s):
    x = s.x(1, 2, 2, 3)
    for form in ({}, {"sizes": (0.3, 0.6), "ratios": (1, 2, 0.5), "clip": True},
                 {"ratios": (2, 3), "steps": (0.2, 0.3), "offsets": (0.1, 0.7)}):  # fmt: skip
        yield s.broadcast_add(s._contrib_MultiBoxPrior(x, **form), s.x(1, 1, 1))
    offsets, priors = s.x(2, 3, 4), s.w(1, 3, 4, low=1, high=9)
    yield s._contrib_box_decode(offsets, priors, std0=0.1, std1=0.2, std2=0.3, std3=0.4)
    yield s._contrib_box_decode(offsets, priors, format="corner", clip=0.2)
    x, regions = s.x(2, 2, 6, 6), s.fed([[0, 1, 2, 9, 8], [1, 0.6, 3, 7.2, 10]])
    form = {"pooled_size": (2, 3), "spatial_scale": 0.5}
    yield s.ROIPooling(x, regions, **form)
    yield s._contrib_ROIAlign(x, regions, **form)
    yield s._contrib_ROIAlign(x, regions, sample_ratio=2, aligned=True, **form)


@case
def suppression(s):
    low = s.values(2, 14, 2, low=-0.1, high=0.4)
    columns = [s.random.randint(0, 3, (2, 14, 1)), s.values(2, 14, 1, low=-0.2), low]
    x = s.fed(np.concatenate([*columns, low + s.values(2, 14, 2, low=0.4, high=0.7)], -1))
    for form in [
        {},
        {"id_index": 0, "overlap_thresh": 0.3, "valid_thresh": 0.1, "topk": 9},
        {"id_index": 0, "background_id": 1, "force_suppress": True},
        {"in_format": "center"},
        {"out_format": "center"},
        {"valid_thresh": 2},
    ]:
        yield s._contrib_box_nms(x, **form)


@case
def ssd_detections(s):
    priors = s._contrib_MultiBoxPrior(s.x(1, 1, 2, 3), sizes=(0.6, 0.7), ratios=(1, 2))
    scores, offsets = s.x(2, 3, 18, low=0), s.x(2, 72)
    for form in ({}, {"threshold": 0.6, "clip": False, "force_suppress": 1, "nms_threshold": 0.3},
                 {"nms_topk": 5, "variances": (0.2, 0.1, 0.3, 0.1)}):  # fmt: skip
        y = s._contrib_MultiBoxDetection(scores, offsets, priors, **form)
        # MXNet leaves stale numbers in the rows without a class.
        has_class = s._greater_equal_scalar(s.slice_axis(y, axis=2, begin=0, end=1), scalar=0)
        yield s.broadcast_mul(y, has_class)
