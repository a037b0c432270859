"""Models through rknn_api.h give the bits that Python gets."""

import ctypes
import os
from ctypes import byref, c_char, c_uint32, c_uint64, c_void_p

import numpy as np
import onnx
import pytest

import knapper
from knapper.compat import RKNN
from knapper.device.estimate.native_layout import input_width
from knapper.device.targets import TARGETS
from knapper.runtime.modelfile import decode
from tests.graphs import Graph
from tests.native.programs import PIXELS, PLANAR_PIXELS
from tests.native.rknn_api import binding as c
from tests.native.rknn_api.binding import Context

KINDS = pytest.mark.parametrize(
    "options", [{}, {"dataset": None, "effort": None}], ids=["int8", "float16"]
)
same = np.testing.assert_array_equal


def expected(path):
    return knapper.load(path).run(PLANAR_PIXELS)


@KINDS
def test_the_copying_path(tiny, options):
    path = tiny(**options)
    context, wanted, model = Context(path.read_bytes()), expected(path), knapper.load(path)
    for array, fmt in ((PIXELS, c.NHWC), (np.float32(PLANAR_PIXELS), c.NCHW)):
        same(context.answer(array, fmt=fmt), wanted[0])
    for index, info in enumerate(model.outputs):
        attr, raw = context.attr(c.OUTPUT, index), context.output(index, want_float=0)
        assert (attr.name.decode(), attr.shape, raw.dtype) == (info.name, info.shape, info.dtype)
        same((np.float32(raw) - attr.zp) * np.float32(attr.scale), wanted[index])

    attr = context.attr(c.INPUT)
    assert (attr.shape, attr.fmt, attr.qnt_type, attr.n_elems) == ((1, 9, 7, 3), c.NHWC, 2, 189)
    real = (np.float32(PIXELS) - np.float32([120, 110, 100])) / np.float32([60, 50, 40])
    stored = real if options else np.rint(real / attr.scale + attr.zp).clip(-128, 127)
    same(context.answer(stored.astype(c.TYPES[attr.type]), pass_through=1), wanted[0])


def give_nchw(context, how):
    if how == "copied":
        return context.feed(PLANAR_PIXELS, fmt=c.NCHW)
    attr = context.attr(c.INPUT)
    attr.fmt = c.NCHW
    return context.set_io_mem(context.create_mem(attr.size_with_stride), byref(attr))


@pytest.mark.parametrize("how", ["copied", "bound"])
def test_nchw_is_warned_of_once_or_refused(tiny, capfd, monkeypatch, how):
    context = Context(tiny())
    monkeypatch.delenv("KNAPPER_STRICT", raising=False)
    assert give_nchw(context, how) == give_nchw(context, how) == 0
    assert capfd.readouterr().err.count("THIS WILL FAIL ON A BOARD") == 1
    monkeypatch.setenv("KNAPPER_STRICT", "1")
    assert give_nchw(context, how) == c.PARAM_INVALID
    assert "set fmt to RKNN_TENSOR_NHWC" in capfd.readouterr().err
    monkeypatch.setenv("KNAPPER_STRICT", "yes")
    assert give_nchw(context, how) == c.PARAM_INVALID
    assert "KNAPPER_STRICT is 'yes'" in capfd.readouterr().err


def test_what_a_board_takes_is_not_refused(tiny, tmp_path, capfd, monkeypatch):
    g = Graph()
    g.returning(g.Relu(g.input(1, 6, 5))).convert("float16").model.save(tmp_path / "rows.knap")
    picture, rows = Context(tiny()), Context(tmp_path / "rows.knap")
    monkeypatch.setenv("KNAPPER_STRICT", "1")
    capfd.readouterr()
    assert picture.feed(PIXELS) == picture.feed(np.int8(PIXELS), fmt=c.NCHW, pass_through=1) == 0
    assert rows.feed(g.arrays[0], fmt=c.NCHW) == 0
    assert capfd.readouterr().err == ""


def test_outputs_in_the_programs_buffers_without_indices(tiny):
    context, wanted = Context(path := tiny()), expected(path)
    context.answer(PIXELS)
    arrays = [np.zeros_like(each) for each in wanted]
    outputs = (c.Output * 2)(*(c.Output(1, 1, 0, a.ctypes.data, a.nbytes) for a in arrays))
    assert context.outputs_get(2, outputs, None) == context.outputs_release(2, outputs) == 0
    for found, each in zip(arrays, wanted, strict=True):
        same(found, each)


def bind_pixels(context, pixels=PIXELS):
    attr = context.attr(c.CURRENT_INPUT)
    attr.type = c.TYPES.index("uint8")
    height, width, _ = pixels.shape
    rows = context.bound(attr, height * attr.w_stride * 3).reshape(height, attr.w_stride, 3)
    rows[:], rows[:, :width] = 77, pixels
    return attr


@KINDS
@pytest.mark.parametrize("target", ["rk3588", "rk3566", "rk3576"])
def test_the_zero_copy_path(tiny, options, target):
    context, (wanted, pooled) = Context(path := tiny(target, **options)), expected(path)
    port = decode(path.read_bytes()).inputs[0]
    assert bind_pixels(context).w_stride == input_width(port, TARGETS[target])[1]
    floats = context.attr(c.OUTPUT, 1)
    floats.type = 0
    second = context.bound(floats, 20)

    attr = context.attr(c.NATIVE_OUTPUT)
    plane = TARGETS[target].channel_group.value // (2 if options else 1)
    assert (attr.fmt, attr.shape) == (c.NC1HWC2, (1, 2, 7, 5, plane))
    planes = context.bound(attr)
    assert planes.size == 2 * 36 * plane
    assert context.run(None) == 0
    found = planes[: attr.n_elems].reshape(attr.shape).transpose(0, 1, 4, 2, 3).reshape(1, -1, 7, 5)
    same((np.float32(found[:, :5]) - attr.zp) * np.float32(attr.scale), wanted)
    same(second, pooled.ravel())

    attr = context.attr(c.NHWC_OUTPUT)
    assert attr.shape[3] == (5 if target == "rk3576" else -(-5 // plane) * plane)
    pixels = context.bound(attr).reshape(attr.shape)
    assert context.run(None) == 0
    same(pixels[..., :5].transpose(0, 3, 1, 2), found[:, :5])


def test_the_chips_alignment_is_enforced(tiny, capfd):
    context = Context(tiny())
    attr = context.attr(c.INPUT)
    assert context.set_io_mem(context.create_mem(attr.size), byref(attr)) == c.PARAM_INVALID
    assert "has 189 bytes, and needs 432" in capfd.readouterr().err
    for attr.w_stride in (0, 7, 32):
        assert context.set_io_mem(context.create_mem(9999), byref(attr)) == c.PARAM_INVALID


def saved(text, folder, **options):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    onnx.save(model, folder / "m.onnx")
    knapper.convert(folder / "m.onnx", **options).save(folder / "m.knap")
    return folder / "m.knap"


def test_an_output_that_becomes_float16_is_announced_and_queried(tmp_path, caplog):
    text = """m (float[1,4,9] x) => (float[1,8,9] y) <float far = {640}> {
        boxes = Mul(x, far) scores = Sigmoid(x) y = Concat <axis = 1> (boxes, scores) }"""
    dataset = [np.random.default_rng(0).normal(size=(1, 4, 9))]
    for io, stored in (("int8", "int8"), ("auto", "float16")):
        attr = Context(saved(text, tmp_path, dataset=dataset, io=io)).attr(c.OUTPUT)
        assert (c.TYPES[attr.type], attr.fmt, attr.w_stride) == (stored, c.UNDEFINED, 0)
        assert ("'y' is float16, not int8" in caplog.text) == (io == "auto")


def test_a_wide_input_in_planes_and_a_batch_with_spare_rows(tmp_path):
    text = "m (float[2,20,3,2] x, float[2,1,3,2] z) => (float[2,20,3,2] y) { y = Add(x, z) }"
    context, x = Context(saved(text, tmp_path)), np.arange(240).reshape(2, 20, 3, 2)
    attr = context.attr(c.NATIVE_INPUT)
    assert attr.shape == (2, 3, 3, 2, 8)
    planes = np.pad(x, [(0, 0), (0, 4), (0, 0), (0, 0)]).reshape(2, 3, 8, 3, 2)
    context.bound(attr)[: attr.n_elems] = np.moveaxis(planes, 2, -1).ravel()
    attr = context.attr(c.INPUT, 1)
    attr.h_stride = 5
    context.bound(attr, 160).reshape(2, 5, 8)[1, :3, :2] = 1000
    assert context.run(None) == 0
    same(context.output(), x + np.reshape([0, 1000], (2, 1, 1, 1)))


def test_memory_from_a_descriptor_and_from_an_address(tiny):
    context, wanted = Context(path := tiny()), expected(path)[0]
    bind_pixels(context)
    attr, whole = context.attr(c.OUTPUT), context.create_mem(2000)
    attr.type = 0
    part = context.create_mem_from_fd(whole[0].fd, c_void_p(whole[0].virt_addr), 700, 101)
    assert context.set_io_mem(part, byref(attr)) == context.run(None) == 0
    assert os.pread(whole[0].fd, 700, 101) == wanted.tobytes()
    own = np.zeros_like(wanted)
    wrapped = context.create_mem_from_phys(c_uint64(1), c_void_p(own.ctypes.data), own.nbytes)
    assert context.set_io_mem(wrapped, byref(attr)) == context.run(None) == 0
    same(own, wanted)
    assert context.destroy_mem(wrapped) == 0
    assert context.run(None) == context.destroy_mem(wrapped) == c.PARAM_INVALID
    assert not context.create_mem_from_fd(whole[0].fd, c_void_p(whole[0].virt_addr), 2000, 1)


def test_two_models_take_turns_in_the_programs_memory(tiny):
    paths = tiny(), tiny(dataset=None, effort=None)
    contexts = [Context(path, 0x10) for path in paths]
    sizes = [each.ask(6, (c_uint32 * 16)())[:2] for each in contexts]
    shared = contexts[0].create_mem(max(internal for _, internal in sizes))
    for context, (weights, _) in zip(contexts, sizes, strict=True):
        assert (context.feed(PIXELS), context.run(None)) == (0, c.PARAM_INVALID)
        assert context.set_weight_mem(context.create_mem(weights - 1)) == c.PARAM_INVALID
        assert context.set_weight_mem(context.create_mem(weights)) == 0
        assert context.set_internal_mem(shared) == 0
    assert [each.run(None) for each in contexts] == [0, 0]
    assert c.array_in(shared, np.uint8).any()
    c.array_in(shared, np.uint8)[:] = 255
    for context, path in zip(contexts, paths, strict=True):
        same(context.output(), expected(path)[0])


def test_an_asynchronous_context_gives_the_frame_before(tiny):
    context, first = Context(path := tiny(), 0x4), expected(path)[0]
    same(context.answer(PIXELS), first)
    same(context.answer(PIXELS // 2), first)
    same(context.answer(PIXELS), knapper.load(path).run(PLANAR_PIXELS // 2)[0])


@pytest.mark.parametrize("call", ["set_input_shape", "set_input_shapes"])
def test_dynamic_shapes(tiny, call):
    context = Context(path := tiny(shape_sets=[(1, 3, 9, 7), (1, 3, 6, 5)]))
    answer = context.ask(13, (c_uint32 * 8260)())
    assert (answer[1], answer[67:71], answer[83:87]) == (2, [1, 9, 7, 3], [1, 6, 5, 3])
    attr, small = context.attr(c.INPUT), PIXELS[:6, :5]
    arguments = (1, byref(attr))[call == "set_input_shape" :]
    attr.dims[1] = 6
    assert getattr(context, call)(*arguments) == c.FAIL
    attr.dims[2] = 5
    assert getattr(context, call)(*arguments) == 0
    assert context.attr(c.CURRENT_OUTPUT).shape == (1, 5, 4, 3)
    wanted = knapper.load(path).run(PLANAR_PIXELS[..., :6, :5])[0]
    same(context.answer(small), wanted)
    bind_pixels(context, small)
    assert context.run(None) == 0
    same(context.output(), wanted)
    assert Context(tiny()).query(13, answer, ctypes.sizeof(answer)) == c.MODEL_INVALID


def test_host_layers_and_a_size_that_the_data_decide(tmp_path):
    text = "m (float[2,3] x) => (int64[2,N] y) { r = Relu(x) y = NonZero(r) }"
    context, x = Context(saved(text, tmp_path)), np.float32([[1, -1, 2], [0, 0, 3]])
    same(context.answer(x), np.nonzero(x > 0))
    assert context.output(want_float=0).dtype == np.int64


def exported(tiny, path, size=None, **settings):
    rknn = RKNN()
    assert rknn.config(target_platform="rk3588", **settings) == 0
    assert rknn.load_onnx(tiny.source, size and ["image"], size and [size]) == 0
    assert rknn.build(False) == rknn.export_rknn(path) == 0
    return path


def test_a_model_without_weights_borrows_them(tiny, tmp_path, capfd):
    lender = Context(exported(tiny, tmp_path / "whole.rknn"))
    whole = exported(tiny, tmp_path / "small.rknn", [1, 3, 6, 5])
    bare = exported(tiny, tmp_path / "bare.rknn", [1, 3, 6, 5], remove_weight=True)
    assert bare.stat().st_size <= whole.stat().st_size - 256
    assert Context(bare).status == c.MODEL_INVALID
    assert "RKNN_FLAG_SHARE_WEIGHT_MEM" in capfd.readouterr().err
    other = Context(tiny())
    assert Context(bare, 0x20, c.Extend(other.handle)).status == c.MODEL_INVALID
    borrower = Context(bare, 0x20, c.Extend(lender.handle))
    del lender
    same(borrower.answer(PIXELS[:6, :5]), Context(whole).answer(PIXELS[:6, :5]))


def test_texts_times_and_cores(tiny, tmp_path):
    data = exported(tiny, tmp_path / "m.rknn", custom_string="第 2 版").read_bytes()
    context = Context(b"junk" + data + b"more", 0x8, c.Extend(0, 4, len(data)))
    assert context.ask(7, (c_char * 1024)()).value.decode() == "第 2 版"
    assert b"simulated" in context.ask(5, (c_char * 512)()).value
    context.answer(PIXELS)
    assert context.ask(4, c_uint64()).value > 0
    assert b" conv " in ctypes.string_at(*context.ask(3, (c_uint64 * 2)()))
    for target, chip in TARGETS.items():
        if target in ("rk3588", "rk3576", "rk3566"):
            context, cores = Context(tiny(target)), chip.cores.value
            accepted = [mask for mask in range(1, 9) if context.set_core_mask(mask) == 0]
            assert accepted == {3: [1, 2, 3, 4, 7], 2: [1, 2, 3], 1: []}[cores]
            assert context.set_core_mask(0) == context.set_batch_core_num(cores) == 0


def test_a_real_file_is_simulated_by_ours_beside_it(tiny, tmp_path, vendor_python, capfd):
    real = exported(tiny, tmp_path / "m.rknn", custom_string="v2")
    assert Context(real.read_bytes()).status == c.MODEL_INVALID
    assert ".rknn.knap" in capfd.readouterr().err
    context = Context(real)
    assert context.ask(7, (c_char * 1024)()).value == b"v2"
    same(context.answer(PIXELS), expected(tmp_path / "m.rknn.knap")[0])
    real.write_bytes(real.read_bytes() + b"?")
    assert Context(real).status == c.MODEL_INVALID
