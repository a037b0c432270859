import cv2
import numpy as np
import pytest

import knapper
from tests.graphs import assert_close
from tests.importers.caffe.networks import SHAPE, conv, layer, opencv, ours, written

C = (4,)
OTHER = conv("pad: 1", outputs=4, tops="z")
POOLED = layer("Pooling", "pooling pool: AVE global_pooling: true", tops="z")
WINDOW = "kernel_h: 3 kernel_w: 2 stride_h: 2 stride_w: 1 pad_h: 1 pad_w: 0"

IN_OPENCV = {
    "convolution": [conv("stride: 2 pad: 1 engine: CUDNN weight_filler { type: 'msra' }")],
    "dilated": [conv("dilation: 2 pad: 2 pad: 1")],
    "grouped": [conv("group: 2", inputs=2, outputs=6)],
    "oblong": [
        layer("Convolution", f"convolution num_output: 2 bias_term: false {WINDOW}", (2, 4, 3, 2))
    ],
    "deconvolution": [
        layer(
            "Deconvolution",
            "convolution num_output: 4 group: 2 kernel_size: 4 stride: 2 pad: 1",
            (4, 2, 4, 4),
            C,
        )
    ],
    "inner product": [layer("InnerProduct", "inner_product num_output: 4", (4, 168), C)],
    "inner product on an axis": [
        layer("InnerProduct", "inner_product num_output: 4 axis: 2", (4, 42), C)
    ],
    "global pool": [POOLED],
    "oblong pool": [layer("Pooling", f"pooling {WINDOW}")],
    "floored pool": [layer("Pooling", "pooling kernel_size: 2 stride: 2 ceil_mode: false")],
    "batch norm": [layer("BatchNorm", "batch_norm eps: 0.1", C, C, (1,))],
    "untrained batch norm": [layer("BatchNorm", "", C, C, np.zeros(1))],
    "nvidia batch norm": [layer("BatchNorm", "batch_norm scale_bias: true", C, C, (1,), C, C)],
    "batch statistics": [layer("BatchNorm", "batch_norm use_global_stats: false", C, C, (1,))],
    "scale": [layer("Scale", "scale bias_term: true", C, C)],
    "scale of two axes": [layer("Scale", "scale axis: 2 num_axes: -1", (7, 6))],
    "gate": [
        POOLED,
        layer("Flatten", bottoms="z", tops="w"),
        layer("Scale", "scale axis: 0", bottoms="x w"),
    ],
    "axpy": [POOLED, layer("Axpy", bottoms="z x x")],
    "lrn": [layer("LRN", "lrn local_size: 3 alpha: 0.5 beta: 0.6")],
    "lrn within": [layer("LRN", "lrn local_size: 3 alpha: 0.7 norm_region: WITHIN_CHANNEL")],
    "mvn": [layer("MVN")],
    "mvn across": [layer("MVN", "mvn across_channels: true normalize_variance: false")],
    "normalize": [layer("Normalize", "norm across_spatial: false channel_shared: false", C)],
    "normalize all": [layer("Normalize", "norm across_spatial: true", (1,))],
    "softmax": [layer("Softmax")],
    "softmax on an axis": [layer("Softmax", "softmax axis: -1")],
    **{kind: [layer(kind)] for kind in "ReLU Sigmoid TanH AbsVal BNLL ELU Mish Swish".split()},
    **{kind: [layer(kind)] for kind in "HardSigmoid HardSwish Dropout Flatten Reorg".split()},
    "relu6": [OTHER, layer("ReLU6", bottoms="z")],
    "leaky": [layer("ReLU", "relu negative_slope: 0.2")],
    "prelu": [layer("PReLU", "", C)],
    "shared prelu": [layer("PReLU", "prelu channel_shared: true", (1,))],
    "power": [layer("Power", "power power: 1.5 scale: 0.5 shift: 2")],
    "exp": [layer("Exp", "exp base: 2 scale: 0.5 shift: 1")],
    "unscaled dropout": [layer("Dropout", "dropout dropout_ratio: 0.25 scale_train: false")],
    **{
        settings: [OTHER, layer("Eltwise", f"eltwise {settings}", bottoms="x z")]
        for settings in ("operation: PROD", "operation: MAX", "coeff: 2 coeff: -1")
    },
    "concat": [OTHER, layer("Concat", "concat axis: 2", bottoms="x z")],
    "split": [layer("Split", tops="z w"), layer("Concat", bottoms="z w")],
    "slice": [
        layer("Slice", "slice axis: 2 slice_point: 1 slice_point: 5", tops="a b c"),
        layer("Concat", "concat axis: 2", bottoms="c a b"),
    ],
    "even slice": [layer("Slice", tops="a b"), layer("Concat", bottoms="b a")],
    "crop": [conv(tops="z"), layer("Crop", "crop offset: 2 offset: 1", bottoms="x z")],
    "flatten some": [layer("Flatten", "flatten axis: 1 end_axis: 2")],
    "reshape": [layer("Reshape", "reshape shape { dim: 0 dim: -1 dim: 2 }")],
    "reshape some": [layer("Reshape", "reshape shape { dim: 2 dim: 2 } axis: 1 num_axes: 1")],
    "permute": [layer("Permute", "permute order: 0 order: 2 order: 3 order: 1")],
    "priors": [
        conv(tops="z"),
        layer(
            "PriorBox",
            "prior_box min_size: 2 max_size: 4 aspect_ratio: 2 aspect_ratio: 3 flip: true "
            "clip: true variance: [0.1, 0.1, 0.2, 0.2] step: 2 offset: 0.25",
            bottoms="z x",
            tops="p",
        ),
        layer("Reshape", "reshape shape { dim: 1 dim: 2 dim: -1 }", bottoms="z", tops="w"),
        layer("Concat", "concat axis: 2", bottoms="p w"),
    ],
}


@pytest.mark.parametrize("name", IN_OPENCV)
def test_a_layer_matches_opencv(tmp_path, name):
    model = written(tmp_path, IN_OPENCV[name], x=(1, 4, 8, 6) if name == "Reorg" else SHAPE)
    assert_close(ours(*model), opencv(*model), 1e-4)


def test_pools_round_as_in_opencv(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(40):
        size = rng.integers(2, 6)
        settings = (
            f"kernel_size: {size} stride: {rng.integers(1, size + 1)} pad: {rng.integers(size)}"
        )
        pool = layer("Pooling", f"pooling pool: {rng.choice(['MAX', 'AVE'])} {settings}")
        model = written(tmp_path, [pool], x=(1, 2, *rng.integers(5, 12, 2)))
        assert_close(ours(*model), opencv(*model), 1e-5, settings)


K = np.linspace(0.5, 2, 4, dtype=np.float32)
KC = K[:, None, None]


def resized(x, height, width, method):
    return np.array([[cv2.resize(plane, (width, height), interpolation=method) for plane in x[0]]])


# OpenCV's Caffe reader lacks these.
IN_NUMPY = [
    (layer("Bias", "", K), lambda x: x + KC),
    (layer("BN", "bn bn_mode: INFERENCE", K, -K), lambda x: x * KC - KC),
    (
        layer("BN", "bn frozen: true eps: 1", K, -K, K, K),
        lambda x: (x - KC) / (KC + 1) ** 0.5 * KC - KC,
    ),
    (layer("Clip", "clip min: -1 max: 0.5"), lambda x: x.clip(-1, 0.5)),
    (layer("Threshold", "threshold threshold: 1"), lambda x: 1.0 * (x > 1)),
    (layer("Log", "log base: 10 shift: 5 scale: 2"), lambda x: np.log10(2 * x + 5)),
    (layer("Swish", "swish beta: 2"), lambda x: x / (1 + np.exp(-2 * x))),
    (layer("Normalize"), lambda x: x / np.linalg.norm(x)),
    (layer("Tile", "tile axis: 2 tiles: 3"), lambda x: np.tile(x, (3, 1))),
    (layer("Reverse", "reverse axis: 2"), lambda x: x[:, :, ::-1]),
    (
        layer("Transpose", "transpose dim: 3 dim: 2 dim: 0 dim: 1"),
        lambda x: x.transpose(3, 2, 0, 1),
    ),
    (layer("ShuffleChannel", "shuffle_channel group: 2"), lambda x: x[:, [0, 2, 1, 3]]),
    (layer("Reduction", "reduction axis: 2 coeff: 2"), lambda x: 2 * x.sum((2, 3))),
    (layer("Reduction", "reduction axis: 3 operation: ASUM"), lambda x: abs(x).sum(3)),
    (layer("Reduction", "reduction axis: -1 operation: SUMSQ"), lambda x: (x * x).sum(3)),
    (layer("Reduction", "reduction axis: 3 operation: MEAN"), lambda x: x.mean(3)),
    (layer("ArgMax", "argmax axis: 1"), lambda x: x.argmax(1, keepdims=True)),
    (
        layer("ArgMax", "argmax top_k: 2 out_max_val: true"),
        lambda x: np.reshape([(-x).argsort(None)[:2], np.sort(x, None)[:-3:-1]], (1, 2, 2, 1)),
    ),
    (
        layer(
            "InnerProduct",
            "inner_product num_output: 2 axis: 3 transpose: true bias_term: false",
            np.tri(6, 2),
        ),
        lambda x: x @ np.tri(6, 2),
    ),
    (
        layer("ConvolutionDepthwise", "convolution num_output: 4 kernel_size: 1", KC[:, None], K),
        lambda x: x * KC + KC,
    ),
    (layer("Upsample", "upsample scale: 3"), lambda x: x.repeat(3, 2).repeat(3, 3)),
    (layer("Resize", "resize height: 9 width: 15"), lambda x: resized(x, 9, 15, cv2.INTER_LINEAR)),
    (
        layer("Resize", "resize height_scale: 2 width_scale: 3 interp_mode: NEAREST"),
        lambda x: resized(x, 14, 18, cv2.INTER_NEAREST),
    ),
    (
        layer("Interp", "interp shrink_factor: 2 pad_beg: -1 pad_end: -1"),
        lambda x: x[:, :, 1:6:2, 1:5:3],
    ),
]


@pytest.mark.parametrize(("one", "formula"), IN_NUMPY)
def test_a_layer_matches_its_formula(tmp_path, one, formula):
    model = written(tmp_path, [one])
    assert_close(ours(*model), [formula(model[2]["x"])], 1e-5)


def test_interp_aligns_corners(tmp_path):
    ramp = np.arange(12, dtype=np.float32).reshape(1, 1, 3, 4)
    found = ours(*written(tmp_path, [layer("Interp", "interp zoom_factor: 2")], x=ramp))
    assert_close(found, [np.add.outer(np.arange(5) * 2, np.arange(7) / 2)[None, None]], 1e-6)


def test_upsample_undoes_a_pool_by_its_mask(tmp_path):
    import torch

    pool = layer("Pooling", "pooling kernel_size: 2 stride: 2", tops="z mask")
    sizes = "upsample upsample_h: 7 upsample_w: 6"
    (x,) = written(tmp_path, [pool])[2].values()
    pooled = torch.nn.functional.max_pool2d(
        torch.from_numpy(x), 2, 2, ceil_mode=True, return_indices=True
    )
    expected = [each.numpy() for each in pooled]
    model = written(tmp_path, [pool, layer("Upsample", sizes, bottoms="z mask")])
    planes = np.zeros((1, 4, 42), np.float32)
    values, places = (each.reshape(1, 4, -1) for each in expected)
    np.put_along_axis(planes, places.astype(int), values, 2)
    found = knapper.convert(model[:2]).run(model[2]["x"])
    assert_close(found, [planes.reshape(SHAPE)], 1e-3)


def test_every_lstm_matches_torch(tmp_path):
    import torch

    rng = np.random.default_rng(0)
    kernel, bias, feedback = (rng.normal(size=shape) for shape in [(12, 4), 12, (12, 3)])
    x = rng.normal(size=(5, 2, 4)).astype(np.float32)

    def lstm(bottoms):
        return layer("LSTM", "recurrent num_output: 3", kernel, bias, feedback, bottoms=bottoms)

    def expected(steps):
        reference = torch.nn.LSTM(4, 3)
        order = np.r_[:6, 9:12, 6:9]  # torch has the cell's gate before the output's
        for part, data in zip(
            reference.parameters(), (kernel, feedback, bias, 0 * bias), strict=True
        ):
            part.data = torch.tensor(data[order], dtype=torch.float32)
        return reference(torch.tensor(steps))[0].detach().numpy()

    whole = expected(x)
    flags = layer(
        "ContinuationIndicator",
        "continuation_indicator time_step: 5 batch_size: 2",
        bottoms="",
        tops="c",
    )
    ones = layer(
        "DummyData",
        "dummy_data shape { dim: 5 dim: 2 } data_filler { value: 1 }",
        bottoms="",
        tops="c",
    )
    forked = layer("Lstm", "lstm num_output: 3 clipping_threshold: 1", kernel, feedback, bias)
    for layers in ([flags, lstm("x c")], [ones, lstm("x c")], [forked]):
        assert_close(ours(*written(tmp_path, layers, x=x)), [whole], 1e-5)
    restarted = np.concatenate([whole[:3], expected(x[3:])])
    flags = np.repeat(np.float32([[0], [1], [1], [0], [1]]), 2, axis=1)
    assert_close(ours(*written(tmp_path, [lstm("x c")], x=x, c=flags)), [restarted], 1e-5)
