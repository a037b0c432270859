import functools
import os
import zlib

import numpy as np
import pytest

import knapper
from knapper.compat import RKNN
from knapper.runtime.container import Record, read_records, write_records
from knapper.runtime.engine import Engine
from knapper.runtime.modelfile import decode, encode
from tests.graphs import DTYPES, Graph, instruction_sets
from tests.native import programs
from tests.native.standin import write_compiled
from tests.native.test_c_api import compiled
from tests.runtime.modelfile.test_compression import assert_same_everywhere, weighty_graph

ARRAYS = weighty_graph().arrays
MODES = pytest.mark.parametrize("mode", [0o644, 0o444], ids=["writable", "read-only"])


@functools.cache
def plain(dtype="int8"):
    return weighty_graph().convert(dtype).model._session.data


def precompiled(dtype="int8", **options):
    return encode(decode(plain(dtype)), precompile=True, **options)


def output_of(data):
    return Engine(data, "m").run(ARRAYS)[1]


def saved(path, data, mode=0o644):
    path.write_bytes(data)
    path.chmod(mode)
    return path


def fields_of(path):
    return {(each.kind, name) for each in read_records(path.read_bytes()) for name in each.fields}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_bits_stay_wherever_it_is_packed_and_run(dtype, compress, monkeypatch):
    for isa in instruction_sets():
        monkeypatch.setenv("KNAPPER_ISA", isa)
        data = precompiled(dtype, compress_weights=compress)
        assert read_records(data)[-1].fields["isa"] == isa
        assert data == precompiled(dtype, compress_weights=compress)
        assert_same_everywhere(data, plain(dtype), ARRAYS)


def test_decoding_drops_the_cache():
    assert encode(decode(precompiled())) == plain()


def test_the_cache_is_used_only_if_it_fits():
    *records, cache = read_records(precompiled())
    size, sizes, layers = len(cache.fields["data"]), cache.fields["sizes"], cache.fields["layers"]

    def output_with(**changes):
        fields = cache.fields | {"data": bytes(size)} | changes
        return output_of(write_records([*records, Record("packed", fields)]))

    assert not np.array_equal(output_with(), output_of(plain()))
    for changes in (
        {"isa": "another"},
        {"version": cache.fields["version"] + 1},
        {"version": "two"},
        {"data": bytes(size - 128)},
        {"sizes": sizes - 1},
        {"sizes": -sizes},
        {"sizes": sizes + 2**62},
        {"sizes": sizes[1:]},
        {"layers": layers + 1000},
    ):
        np.testing.assert_array_equal(output_with(**changes), output_of(plain()), str(changes))


def test_a_change_of_packing_raises_its_version(monkeypatch):
    """Otherwise files in the field would run on weights in the wrong order."""
    known = {("avx2", 4): 1558207726, ("avx512", 4): 666858120, ("scalar", 4): 2783318533}
    g = Graph()
    y = g.Conv(g.input(1, 64, 26, 26), g.random(64, 64, 3, 3))  # large enough for Winograd
    g.returning(g.Conv(y, g.random(64, 1, 3, 3), group=64))
    models = [
        data for dtype in DTYPES for data in (plain(dtype), g.convert(dtype).model._session.data)
    ]
    for isa in sorted(set(instruction_sets()) & {name for name, _ in known}):
        monkeypatch.setenv("KNAPPER_ISA", isa)
        checksum = 0
        for data in models:
            program = decode(data)
            for tensor in program.tensors():  # so that no choice of the quantizer matters
                if tensor.data is not None:
                    ramp = np.arange(tensor.data.size) * 7 % 251 - 125
                    tensor.data = ramp.astype(tensor.dtype).reshape(tensor.shape)
                if tensor.zero_point is not None:
                    tensor.zero_point = np.arange(len(tensor.zero_point)) % 5 + 1
            cache = read_records(encode(program, precompile=True))[-1].fields
            checksum = zlib.crc32(cache["data"], checksum)
        assert checksum == known[isa, cache["version"].item()]


@MODES
def test_a_model_outlives_its_file(tmp_path, mode):
    path, expected = saved(tmp_path / "m.knap", precompiled(), mode), output_of(plain())
    first, second = knapper.load(path), knapper.load(path)
    first.save(path)
    assert path.read_bytes() == precompiled()
    saved(tmp_path / "other", b"another model").replace(path)
    second.save(path)
    assert path.read_bytes() == precompiled()
    for model in (first, second):
        np.testing.assert_array_equal(model.run(*ARRAYS)[1], expected)
        np.testing.assert_array_equal(next(model.map(ARRAYS))[1], expected)


@pytest.mark.parametrize("kept", [0, 1000])
def test_overwriting_the_file_leaves_runs_alone_and_stops_a_save(tmp_path, kept):
    model = knapper.load(path := saved(tmp_path / "m.knap", precompiled()))
    path.write_bytes(precompiled()[:kept])
    np.testing.assert_array_equal(model.run(*ARRAYS)[1], output_of(plain()))
    with pytest.raises(knapper.KnapperError, match="overwritten since it was loaded"):
        model.save(tmp_path / "copy.knap")
    assert not (tmp_path / "copy.knap").exists()


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="lists mappings through /proc")  # noqa: PTH112
@MODES
def test_only_a_read_only_file_stays_mapped(tmp_path, mode):
    def is_mapped():
        with open("/proc/self/maps") as maps:  # noqa: PTH123
            return str(path) in maps.read()

    model = knapper.load(path := saved(tmp_path / "m.knap", precompiled(), mode))
    assert is_mapped() == (mode == 0o444)
    del model
    assert not is_mapped()


def test_a_damaged_cache_fails_the_checksum(tmp_path):
    with pytest.raises(knapper.KnapperError, match=r"m\.knap.*checksum"):
        knapper.load(saved(tmp_path / "m.knap", precompiled()[:-1] + b"\1"))


@MODES
def test_sets_of_shapes_share_their_packed_weights(tmp_path, mode):
    g = Graph()
    proto = g.returning(g.Conv(g.input(1, 32, 8, 8), g.random(64, 32, 3, 3))).proto()
    for axis in (2, 3):
        proto.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    source = saved(tmp_path / "m.onnx", proto.SerializeToString())
    shapes = [(1, 32, 8, 8), (1, 32, 5, 6)]
    reference = knapper.convert(source, shape_sets=shapes)
    data = knapper.convert(source, shape_sets=shapes, precompile=True)._session.data
    first, _ = (each.fields["data"] for each in read_records(data) if each.kind == "packed")
    assert len(data) < len(reference._session.data) + 1.5 * len(first)
    model = knapper.load(path := saved(tmp_path / "m.knap", data, mode))
    path.unlink()
    for array in (g.random(*shape) for shape in shapes):
        np.testing.assert_array_equal(model.run(array)[0], reference.run(array)[0])


@MODES
def test_c_loads_it(tmp_path, mode):
    g = Graph()
    g.returning(g.Conv(g.input(1, 3, 9, 7), g.random(200, 3, 3, 3) ** 5))
    model = g.convert("float16", precompile=True, compress_weights=True).model
    path = saved(tmp_path / "m.knap", model._session.data, mode)
    found = programs.run_example(compiled(programs.EXAMPLE, tmp_path), path, tmp_path)
    assert found == g.convert("float16").model.run(programs.PLANAR_PIXELS)[0].tobytes()


def test_a_sidecar_keeps_the_compression_and_not_the_cache(tmp_path):
    path = write_compiled(decode(precompiled(compress_weights=True)), tmp_path / "m.rknn.knap")
    assert ("tensor", "compressed") in fields_of(path)
    assert ("packed", "data") not in fields_of(path)
    np.testing.assert_array_equal(knapper.load(path).run(*ARRAYS)[1], output_of(plain()))


def test_the_command_line_stores_both_and_exports_the_same(cli, tmp_path):
    source, exports = weighty_graph().save(tmp_path / "m.onnx"), []
    for flags in ([], ["--precompile", "--compress-weights"]):
        cli("convert", source, "-o", tmp_path / "m.knap", *flags)
        cli("export", tmp_path / "m.knap", "-o", tmp_path / "out.onnx")
        exports.append((tmp_path / "out.onnx").read_bytes())
    assert fields_of(tmp_path / "m.knap") >= {("tensor", "compressed"), ("packed", "data")}
    assert exports[0] == exports[1]


def test_compat_stores_both(tmp_path):
    rknn = RKNN()
    assert rknn.config(target_platform="rk3588", compress_weight=True) == 0
    assert rknn.load_onnx(weighty_graph().save(tmp_path / "m.onnx")) == 0
    assert rknn.build(do_quantization=False, pre_compile=True) == 0
    assert rknn.export_rknn(tmp_path / "m.knap") == 0
    assert fields_of(tmp_path / "m.knap") >= {("tensor", "compressed"), ("packed", "data")}


def test_precompiling_a_rknn_is_refused(cli, tmp_path):
    source = weighty_graph().save(tmp_path / "m.onnx")
    result = cli("convert", source, "-o", tmp_path / "m.rknn", "--precompile")
    assert result.returncode and "--precompile prepares a .knap" in result.stderr
