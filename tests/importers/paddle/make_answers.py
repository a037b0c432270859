"""Has Paddle export and run the tiny programs below, and stores all in answers.tar.xz.

Run it once with paddlepaddle 2.6, for .pdmodel, and once with 3.3, for .json.
"""

import io
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.base.proto import framework_pb2
from paddle.vision import ops

ARCHIVE = Path(__file__).with_name("answers.tar.xz")
OLD = paddle.__version__ < "3"
CASES = {}
feeds = {}


def case(function):
    if OLD or not function.__name__.startswith("old_"):
        CASES[function.__name__] = function


def given(array, dtype="float32"):
    name = f"input{len(feeds)}"
    feeds[name] = np.asarray(array, dtype)
    return paddle.static.data(name, feeds[name].shape, dtype)


def noise(*shape):
    return given(np.random.randn(*shape) * 2)


def weights(*shape, low=-1):
    values = np.random.uniform(low, 1, shape).astype("float32")
    start = nn.initializer.Assign(values)
    return paddle.static.create_parameter(shape, "float32", default_initializer=start)


def random_boxes(*shape):
    corners = np.random.uniform(0, 12, (*shape, 2))
    return given(np.concatenate([corners, corners + np.random.uniform(5, 20, corners.shape)], -1))


def raw(kind, inputs, outputs="Out", **attributes):
    """An operator of the older format that today's Python API doesn't give."""
    block = paddle.static.default_main_program().current_block()
    results = {slot: block.create_var(dtype="float32") for slot in outputs.split()}
    block.append_op(type=kind, inputs=inputs, outputs=results, attrs=attributes)
    return next(iter(results.values()))


@case
def functions():
    x, unit = noise(2, 5), given(np.random.uniform(0.1, 0.9, 6))
    anywhere = "abs atan ceil cos cosh erf exp floor round sign sin sinh square tanh isnan isinf"
    inside = "acos asin log log2 log10 reciprocal rsqrt sqrt tan"
    return [
        *(getattr(paddle, name)(x) for name in anywhere.split()),
        *(getattr(paddle, name)(unit) for name in inside.split()),
        paddle.round(given([0.5, 1.5, 2.5, -0.5])),
    ]


@case
def activations():
    x = noise(1, 3, 2, 3) * 2
    names = "relu relu6 sigmoid softsign mish swish silu hardswish hardsigmoid selu log_sigmoid"
    return [
        *(getattr(F, name)(x) for name in names.split()),
        *(f(x, 0.7) for f in (F.leaky_relu, F.elu, F.celu, F.hardshrink, F.softshrink)),
        *(F.gelu(x, approximate) for approximate in (False, True)),
        *(F.softplus(x, *settings) for settings in ((1, 20), (2, 1))),
        F.hardsigmoid(x, 0.3, 0.4),
        F.hardtanh(x, -2, 1),
        paddle.stanh(x, 0.5, 2),
        F.softmax(x, 1),
        F.log_softmax(x),
        F.prelu(x, weights(3)),
        F.prelu(x, weights(1)),
        F.prelu(x, weights(3), data_format="NHWC"),
        x.clip(min=0.5),
        x.clip(-1, given([1.5])),
        nn.Dropout(0.3, mode="downscale_in_infer")(x),
        nn.Dropout(0.3)(x),
    ]


@case
def arithmetic():
    x, y = noise(2, 3), noise(3)
    a, b = given([7, -7, 5, 0], "int64"), given([2, 2, 5, 3], "int64")
    binary = "add subtract multiply divide maximum minimum remainder"
    comparisons = "equal not_equal less_than less_equal greater_than greater_equal"
    logic = [f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")]
    return [
        *(getattr(paddle, name)(x, y) for name in binary.split()),
        *(getattr(paddle, name)(a, b).cast("int32") for name in comparisons.split()),
        *(getattr(paddle, name)(x > 0, y > 0).cast("int32") for name in logic),
        paddle.logical_not(x > 0).cast("int32"),
        paddle.bitwise_not(x > 0).cast("int32"),
        a.abs() // b,
        a % b,
        a * 3 + 1,
        paddle.pow(x.abs(), y),
        x**3,
        paddle.scale(x, 2, 3, bias_after_scale=False),
        paddle.scale(x, given([1.5]), 3),
        paddle.add_n([x, x, x * x]),
        paddle.where(x > 0, x, x * y),
        x.cast("int32"),
    ]


@case
def products():
    x = noise(2, 3, 4)
    return [
        F.linear(x, weights(4, 2), weights(2)),
        paddle.matmul(x, x, transpose_x=True),
        paddle.matmul(x, weights(2, 4), transpose_y=True),
        paddle.bmm(x, noise(2, 4, 1)),
        paddle.einsum("bij,bkj->bik", x, x),
    ]


@case
def reductions():
    x = noise(2, 3, 4)
    kinds = (paddle.sum, paddle.mean, paddle.max, paddle.min, paddle.prod, paddle.logsumexp)
    return [
        *(
            f(x, axis, keepdim=keep)
            for f in kinds
            for axis, keep in ((None, False), ([0, -1], True))
        ),
        *(f(x > 0, 1).cast("int32") for f in (paddle.all, paddle.any)),
        (x > 0).sum(1),
        *(paddle.norm(x, p, axis=1) for p in (1, 2, 3, np.inf)),
        F.normalize(x),
        x.argmax(1, dtype="int32"),
        x.argmin(-1, keepdim=True),
        x.argmax(),
        *x.topk(2),
        *x.topk(2, axis=1, largest=False),
        x.argsort(1, descending=True),
        x.cumsum(1),
        x.cumsum(),
    ]


@case
def convolutions():
    x, w = noise(1, 4, 5, 6), weights(2, 4, 3, 2)
    return [
        F.conv2d(x, w, weights(2), stride=[2, 1], padding=[1, 0]),
        F.conv2d(x, w, padding=[0, 1, 2, 0], dilation=[1, 2]),
        F.conv2d(x, w, stride=2, padding="SAME"),
        F.conv2d(x, w, padding="SAME", dilation=2),
        F.conv2d(x, w, padding="VALID"),
        F.conv2d(x, weights(4, 1, 3, 3), groups=4),
        F.conv2d(noise(1, 4, 3, 4), w, data_format="NHWC"),
        F.conv1d(noise(1, 2, 6), weights(3, 2, 3), padding=1),
        F.conv3d(noise(1, 2, 3, 3, 3), weights(1, 2, 2, 2, 2), padding=[1, 0, 0]),
        F.unfold(x[:, :2], [2, 3], strides=2, paddings=[1, 0, 0, 1]),
    ]


@case
def transposed_convolutions():
    x, w = noise(1, 2, 2, 3), weights(2, 1, 3, 3)
    return [
        F.conv2d_transpose(x, w, weights(1), stride=2, padding=1, output_padding=1),
        F.conv2d_transpose(x, w, stride=2, output_size=[6, 7]),
        F.conv2d_transpose(x, w, stride=2, padding=[0, 1, 1, 0], groups=2),
        F.conv2d_transpose(x, w, stride=2, padding="SAME"),
        F.conv3d_transpose(noise(1, 1, 2, 2, 2), weights(1, 1, 2, 2, 2)),
    ]


@case
def deformable_convolutions():
    x, w = noise(2, 4, 4, 5), weights(2, 2, 3, 2)
    settings = {"stride": 2, "padding": [1, 0], "deformable_groups": 2, "groups": 2}
    offsets, mask = noise(2, 24, 2, 2), noise(2, 12, 2, 2)
    return [ops.deform_conv2d(x, offsets, w, mask=each, **settings) for each in (mask, None)]


@case
def pools():
    x = noise(1, 2, 6, 7)
    return [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.max_pool2d(x, 2, 2, "SAME"),
        F.max_pool2d(x, 2, 2, return_mask=True)[0],
        *(F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=each) for each in (True, False)),
        F.avg_pool2d(x, 2, data_format="NHWC"),
        F.avg_pool2d(x[:, :, :2], [3, 2]),
        *(F.adaptive_avg_pool2d(x, size) for size in (1, [3, 1], [4, 3], [8, 2])),
        F.adaptive_max_pool2d(x, [4, 3]),
        F.avg_pool3d(noise(1, 1, 2, 4, 4), 2),
    ]


@case
def norms():
    x = noise(2, 4, 2, 4) / 20  # so that the largest epsilon that Paddle takes matters
    uniform = nn.initializer.Uniform()
    statistics = [weights(4), weights(4, low=0.1), weights(4), weights(4)]
    return [
        *(F.batch_norm(x, *statistics, epsilon=9e-4, data_format=f) for f in ("NCHW", "NHWC")),
        F.layer_norm(x, [2, 4], weights(8), weights(8), 9e-4),
        F.layer_norm(x, [4]),
        F.instance_norm(x, weight=weights(4), bias=weights(4), eps=9e-4),
        nn.GroupNorm(2, 4, 9e-4, weight_attr=uniform, bias_attr=uniform)(x),
    ]


@case
def interpolation():
    x = noise(1, 1, 3, 5)
    kinds = [
        {"mode": "nearest"},
        {"mode": "bilinear"},
        {"mode": "bilinear", "align_mode": 1},
        {"mode": "bilinear", "align_corners": True},
        {"mode": "bicubic"},
    ]
    sizes = [{"size": [5, 4]}, {"scale_factor": 2}, {"scale_factor": [1.5, 0.7]}]
    return [
        *(F.interpolate(x, **size, **kind) for kind in kinds for size in sizes),
        F.interpolate(x, paddle.shape(noise(1, 1, 4, 4))[2:], mode="bilinear"),
        F.interpolate(x, [2, 4], mode="bilinear", data_format="NHWC"),
        F.interpolate(x[0], [7], mode="linear", data_format="NCW"),
        F.interpolate(noise(1, 1, 2, 2, 2), [3, 3, 3], mode="trilinear", data_format="NCDHW"),
    ]


@case
def sampling():
    x, grid = noise(1, 2, 3, 4), noise(1, 2, 3, 2) / 2
    return [
        F.grid_sample(x, grid, align_corners=False),
        F.grid_sample(x, grid, "nearest", "border"),
        F.affine_grid(noise(1, 2, 3), [1, 1, 2, 3], align_corners=False),
    ]


@case
def movement():
    x = noise(1, 4, 2, 2)
    return [
        x.reshape([0, -1, 2]),
        x.reshape([paddle.shape(x)[1], -1]),
        x.flatten(1, 2),
        x.squeeze([0, 1]),
        x.unsqueeze([-1, 2]),
        x.transpose([0, 2, 3, 1]),
        paddle.concat([x, x * 2], -1),
        paddle.stack([x, x * 2], 2),
        *x.split(2, 1),
        *x.split([1, -1], 1),
        *x.unstack(2),
        *x.unbind(-1),
        x.expand([2, -1, 4, 2, 2]),
        x[:, :1].expand_as(x),
        x.tile([2, 1]),
        x.repeat_interleave(2, 1),
        *paddle.meshgrid(noise(2), noise(3)),
        x.flip([1, 3]),
        x.roll([1, -1], [1, 2]),
        x.roll(3),
        F.pixel_shuffle(x, 2),
        F.pixel_unshuffle(x, 2),
        F.channel_shuffle(x, 2),
        paddle.tril(x),
        paddle.triu(x, 1),
    ]


@case
def padding():
    x = noise(1, 2, 3, 3)
    return [
        *(F.pad(x, [1, 0, 2, 1], mode) for mode in ("reflect", "replicate", "circular")),
        F.pad(x, [1, 0, 0, 1], value=2.0, data_format="NHWC"),
        F.pad(x, [0, 0, 1, 0, 0, 1, 1, 1], value=3.0),
        F.pad(noise(1, 1, 2, 2, 2), [1, 0, 0, 1, 1, 0], data_format="NCDHW"),
    ]


@case
def indexing():
    x, index = noise(3, 4), given([2, 0], "int64")
    table = given([[1, 0], [3, 2], [0, 1]], "int64")
    return [
        x[1:, -1],
        x[::2, ::-1],
        x[0, 1],
        x[:, : index[0]],
        paddle.gather(x, index, axis=1),
        paddle.index_select(x, index, 1),
        paddle.gather_nd(x, table[::2]),
        paddle.index_sample(x, table),
        paddle.take_along_axis(x, table, 1),
        paddle.put_along_axis(x, table, noise(3, 2), 1, "add"),
        *(paddle.scatter(x, index, noise(2, 4), overwrite) for overwrite in (True, False)),
        paddle.scatter_nd_add(x, table[::2], noise(2)),
        paddle.static.setitem(x * 1, (slice(1, 3), slice(0, 4, 2)), 5.0),
        paddle.static.setitem(x * 1, (slice(None), 1), noise(3)),
        F.embedding(table, weights(4, 2), padding_idx=1),
        F.one_hot(index, 3),
        paddle.nonzero(x > 0),
        paddle.masked_select(x, x > 0),
    ]


@case
def creation():
    x = noise(2, 3)
    found = paddle.nonzero(x > 0)
    count = paddle.shape(found)[0]
    return [
        x + paddle.full([3], 1.5),
        paddle.full_like(x, 2, "int32"),
        paddle.full([count, 2], -np.inf),
        paddle.arange(count),
        paddle.arange(1, 3, 0.5, "float32"),
        paddle.linspace(-1, 1, 4),
        paddle.eye(2, 3),
        paddle.assign(np.array([[1.5, 2.5]], "float32")),
        paddle.numel(x),
        found.reshape([count, 1, 2]).tile([1, 2, 1]).flatten(0, 1),
    ]


@case
def recurrences():
    x = noise(2, 3, 2)
    steps, states = nn.LSTM(2, 3, 2, "bidirect")(x)
    return [
        steps,
        *states,
        *nn.GRU(2, 3)(x, noise(1, 2, 3)),
        nn.SimpleRNN(2, 3, activation="relu", time_major=True)(x)[0],
    ]


@case
def control_flow():
    x = noise(2, 3)
    cond, rows = paddle.static.nn.cond, paddle.shape(x)[0].cast("int64")
    items = paddle.tensor.create_array("float32")

    def step(i, total):
        paddle.tensor.array_write(total, i, items)
        return i + 1, total * 2 + x[i]

    start = [paddle.full([], 0, "int64"), x[0]]
    _, total = paddle.static.nn.while_loop(lambda i, _: i < rows, step, start)
    return [
        cond(rows > 1, lambda: x * 2, lambda: x - 1),
        cond(rows > 2, lambda: x * 2, lambda: x - 1),
        cond(x.max() > 0, lambda: x * 2, lambda: x - 1),
        cond(x.max() < 0, lambda: x * 2, lambda: x - 1),
        total,
        total + paddle.tensor.array_read(items, paddle.tensor.array_length(items) - 1),
        total + paddle.tensor.manipulation.tensor_array_to_tensor(items, 0, use_stack=True)[0],
    ]


@case
def box_decoding():
    size, anchors = given([[50, 70]], "int32"), [10, 13, 30, 20]
    x, image, deltas = noise(1, 14, 2, 3), noise(1, 1, 8, 9), noise(3, 3, 4) / 4
    priors = random_boxes(3)
    return [
        *ops.yolo_box(x, size, anchors, 2, 0.3, 16),
        *ops.yolo_box(noise(1, 16, 2, 2), size, anchors, 2, 0.3, 8, False, None, 1.1, True, 0.4),
        *ops.prior_box(x, image, [2.0], [4.0], [2.0], flip=True, clip=True),
        ops.prior_box(
            x, image, [2.0], [4.0], [3.0], steps=[3, 2], min_max_aspect_ratios_order=True
        )[0],
        ops.box_coder(priors, noise(3, 4) / 4, deltas, "decode_center_size"),
        ops.box_coder(priors, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size", False, 1),
    ]


def multiclass_nms(boxes, scores, count=None, **changes):
    settings = {"score_threshold": 0.3, "nms_top_k": -1, "keep_top_k": -1, "nms_threshold": 0.3}
    settings |= {"normalized": True, "nms_eta": 1.0, "background_label": -1} | changes
    if not OLD:
        return paddle._C_ops.multiclass_nms3(boxes, scores, count, *settings.values())
    block = paddle.static.default_main_program().current_block()
    types = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    results = {slot: block.create_var(dtype=dtype) for slot, dtype in types.items()}
    inputs = {"BBoxes": boxes, "Scores": scores} | ({} if count is None else {"RoisNum": count})
    block.append_op(type="multiclass_nms3", inputs=inputs, outputs=results, attrs=settings)
    return results.values()


@case
def hard_suppression():
    boxes, scores = random_boxes(2, 12), given(np.random.rand(2, 3, 12))
    own = random_boxes(8, 3), given(np.random.rand(8, 3)), given([8], "int32")
    return [
        *multiclass_nms(boxes, scores),
        *multiclass_nms(boxes, scores, nms_top_k=4, background_label=1, normalized=False),
        *multiclass_nms(boxes, scores, keep_top_k=5),
        *multiclass_nms(boxes, scores, score_threshold=2.0),
        *multiclass_nms(*own, keep_top_k=7),
        ops.nms(boxes[0], 0.3),
    ]


@case
def matrix_suppression():
    boxes, scores = random_boxes(2, 10), given(np.random.rand(2, 3, 10))
    return [
        *ops.matrix_nms(boxes, scores, 0.3, 0.4, -1, -1, return_index=True),
        *ops.matrix_nms(boxes, scores, 0.1, 0.1, 4, 9, True, 1.5, -1, False, return_index=True),
        *ops.matrix_nms(boxes, scores, 2.0, 0.1, 4, 9, return_index=True),
    ]


@case
def regions():
    head = given(np.random.rand(1, 2, 3, 3)), noise(1, 8, 3, 3) / 8, given([[24, 28]])
    priors = random_boxes(3, 3, 2), given(np.ones((3, 3, 2, 4)))
    boxes, count, x = random_boxes(5), given([5], "int32"), noise(1, 1, 8, 8)
    levels, order, counts = ops.distribute_fpn_proposals(boxes, 2, 4, 3, 12, rois_num=count)
    return [
        *ops.generate_proposals(*head, *priors, 12, 5, 0.5, 8, return_rois_num=True),
        *ops.generate_proposals(*head, *priors, 99, 99, 0.4, 9, 1.0, True, True),
        *ops.generate_proposals(*head, *priors, 12, 5, 0.5, 99, return_rois_num=True),
        *levels,
        order,
        *counts,
        ops.roi_align(x, boxes, count, 2, 0.25),
        ops.roi_align(x, boxes, count, (1, 2), 0.25, 2, aligned=False),
    ]


@case
def old_operators():
    x, by_channel = noise(1, 4, 2, 3), {"Scale": weights(4), "Bias": weights(4)}
    one = {"X": x}
    return [
        raw("elementwise_add", {"X": x, "Y": weights(4)}, axis=1),
        raw("mul", {"X": x, "Y": weights(6, 2)}, x_num_col_dims=2),
        raw("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5),
        raw("mean", one),
        raw("flatten2", one, "Out XShape", axis=2),
        raw("expand", one, expand_times=[1, 1, 2, 1]),
        raw("top_k", one, "Out Indices", k=2),
        raw("affine_channel", one | by_channel, data_layout="NCHW"),
        raw("norm", one, "Out Norm", axis=1, epsilon=0.1),
        raw("lrn", one, "Out MidOut", n=3, k=1.5, alpha=0.1, beta=0.7),
        raw("shuffle_channel", one, group=2),
        raw("prelu", {"X": x, "Alpha": weights(1, 4, 2, 3)}, mode="element"),
        raw("nearest_interp", one, scale=2.0, interp_method="nearest", align_corners=True),
        raw("bilinear_interp", one, scale=1.5, interp_method="bilinear", align_corners=False),
        raw("lookup_table", {"Ids": given([[1], [0]], "int64"), "W": weights(2, 3)}),
        raw("fill_constant_batch_size_like", {"Input": x}, shape=[-1, 2], value=2.0, dtype=5),
    ]


@case
def old_quantization():
    x, w, peak = noise(2, 6), weights(3, 4), paddle.assign(np.float32([3]))
    grid = {"Scale": peak, "ZeroPoint": paddle.zeros([1])}
    codes = raw("quantize_linear", {"X": x} | grid, "Y", quant_axis=-1)
    stored = {"X": paddle.assign(np.float32([[-127, 5], [9, 100]])), "ZeroPoint": paddle.zeros([2])}
    fake, two = "fake_quantize_dequantize", "Out OutScale"
    return [
        raw("dequantize_linear", {"X": codes} | grid, "Y", quant_axis=-1),
        raw("dequantize_linear", stored | {"Scale": weights(2, low=0.1)}, "Y", quant_axis=1),
        raw(f"{fake}_moving_average_abs_max", {"X": x, "InScale": peak}, two, is_test=True),
        raw(f"{fake}_abs_max", {"X": w}, two),
        raw("fake_channel_wise_quantize_dequantize_abs_max", {"X": w}, two, quant_axis=1),
        raw("moving_average_abs_max_scale", {"X": x}, two, is_test=True),
    ]


def without_call_stacks(data):
    program = framework_pb2.ProgramDesc.FromString(data)
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in [each for each in op.attrs if each.name == "op_callstack"]:
            op.attrs.remove(attribute)
    return program.SerializeToString()


def export(build, folder):
    feeds.clear()
    np.random.seed(0)
    paddle.seed(0)
    main, start = paddle.static.Program(), paddle.static.Program()
    executor = paddle.static.Executor(paddle.CPUPlace())
    with paddle.static.program_guard(main, start), paddle.utils.unique_name.guard():
        outputs = build()
        if OLD:
            inputs = [main.global_block().var(name) for name in feeds]
        else:
            inputs = [op.result(0) for op in main.global_block().ops if op.name() == "pd_op.data"]
        executor.run(start)
        paddle.static.save_inference_model(f"{folder}/model", inputs, outputs, executor)
    program, names, results = paddle.static.load_inference_model(f"{folder}/model", executor)
    feed = {name: feeds[name] for name in names}
    answers = map(np.array, executor.run(program, feed, results, return_numpy=False))
    np.savez(folder / "inputs.npz", **feeds)
    np.savez(folder / "answers.npz", *answers)
    if OLD:
        graph = folder / "model.pdmodel"
        graph.write_bytes(without_call_stacks(graph.read_bytes()))


def main():
    paddle.enable_static()
    dialect, files = "pdmodel" if OLD else "json", {}
    if ARCHIVE.exists():
        with tarfile.open(ARCHIVE) as archive:
            kept = [each for each in archive if f"-{dialect}/" not in each.name]
            files = {each.name: archive.extractfile(each).read() for each in kept}
    for name, build in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            export(build, Path(folder))
            files |= {f"{name}-{dialect}/{f.name}": f.read_bytes() for f in Path(folder).iterdir()}
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for name, data in sorted(files.items()):
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


if __name__ == "__main__":
    main()
