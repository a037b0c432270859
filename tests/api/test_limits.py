"""What is beyond a limit is refused before it costs memory, and a huge number is no traceback."""

import os
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest

import knapper
from knapper.core import limits
from knapper.core.errors import KnapperError, ModelError
from knapper.core.options import FOR_CONVERT, ImportOptions, options_in
from knapper.graph.editing import Editor
from knapper.graph.folding import fold_constants
from knapper.importers import import_model
from knapper.importers.common.emitter import Emitter
from knapper.importers.paddle.tensors import read_separate
from tests.api.test_faults import capped
from tests.graphs import Graph

GIB = 2**30


def sparse(path, size, head=b""):
    path.write_bytes(head)
    os.truncate(path, size)
    return path


def with_external_weights(folder, sizes, values=None):
    g = Graph()
    x = g.input(1)
    proto = g.returning([g.Add(x, g.ReduceMax(f"w{n}")) for n in range(len(sizes))]).proto()
    for n, size in enumerate(sizes):
        dims = [values or size // 4]
        tensor = proto.graph.initializer.add(name=f"w{n}", data_type=1, dims=dims, data_location=1)
        tensor.external_data.add(key="location", value=sparse(folder / f"w{n}", size).name)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def expanding(how, size=2**28 - 16):
    """Four tensors, each of which is within the limit for one."""
    g = Graph()
    x = g.input(1)
    makers = {
        "filled": lambda n: g.ConstantOfShape([size - n]),
        "tiled": lambda n: g.Tile(g.random(1), [size - n]),
        "counted": lambda n: g.Range(0, size - 16 * n, 1),
        "computed": lambda n: g.Expand(n, g.Mul(g.Shape(x), [size - n])),
        "from the input": lambda n: g.Expand(x, [4 * size - n]),
    }
    tensors = [makers[how](n) for n in range(4)]
    return g.returning([g.Add(x, g.ReduceMax(each)) for each in tensors])


def refusal(*files):
    """Of reading them, which must take next to no memory."""
    tracemalloc.start()
    try:
        with pytest.raises(ModelError) as caught:
            import_model(files[0], ImportOptions(partner=files[1] if files[1:] else None))
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
    return str(caught.value)


def test_the_command_refuses_under_a_memory_cap(tmp_path):
    result = capped("convert", expanding("computed").save(tmp_path / "m.onnx"))
    assert "the constants that the model computes pass Knapper's limit" in result.stderr


def test_external_data_counts_together(tmp_path):
    found = refusal(with_external_weights(tmp_path, [3 * GIB // 2] * 4))
    assert found.endswith("take 6 GiB, and Knapper's limit is 4 GiB.")


def test_a_large_file_for_a_small_tensor_is_not_read(tmp_path):
    assert "far too many for 5" in refusal(with_external_weights(tmp_path, [3 * GIB], values=5))


@pytest.mark.parametrize(
    ("graph", "text", "weights", "head"),
    [
        ("m.cfg", "[net]\nwidth=8\nheight=8\nchannels=3\n[maxpool]\nsize=2\n", "m.weights", b""),
        (
            "m.prototxt",
            'input: "x" input_shape { dim: 1 dim: 3 }\n'
            'layer { name: "r" type: "ReLU" bottom: "x" top: "y" }',
            "m.caffemodel",
            b"",
        ),
        (
            "m-symbol.json",
            '{"nodes": [{"op": "null", "name": "x", "inputs": []}], "arg_nodes": [0], '
            '"heads": [[0, 0]]}',
            "m-0000.params",
            b"\x12\x01",
        ),
    ],
    ids=["darknet", "caffe", "mxnet"],
)
def test_a_pairs_weights(tmp_path, graph, text, weights, head):
    (tmp_path / graph).write_text(text)
    assert "limit of 4 GiB" in refusal(tmp_path / graph, sparse(tmp_path / weights, 6 * GIB, head))


def test_weights_in_many_files_count_together(tmp_path):
    (tmp_path / "variables").mkdir()
    names = [sparse(tmp_path / f"variables/{n}", 2 * GIB).name for n in range(3)]
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12\x01\n")
    assert "take 6 GiB" in refusal(tmp_path)
    with pytest.raises(ModelError, match="take 6 GiB"):
        read_separate(tmp_path / "variables", dict.fromkeys(names))


def test_a_pytorch_archive(tmp_path):
    with sparse(path := tmp_path / "m.pt", 6 * GIB, b"PK\x03\x04").open("r+b") as file:
        file.seek(0, os.SEEK_END)
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("m/constants.pkl", "")
    assert "take 6 GiB" in refusal(path)


@pytest.mark.parametrize("how", ["filled", "tiled", "counted", "computed", "from the input"])
def test_tensors_count_together(tmp_path, how):
    wanted = "values at once" if how == "from the input" else "512 MiB more than 8 times"
    assert wanted in refusal(expanding(how).save(tmp_path / "m.onnx"))


def test_folding_counts_what_it_holds_and_not_what_it_has_dropped(tmp_path, monkeypatch):
    crowded = import_model(expanding("filled", 100).save(tmp_path / "m.onnx"), ImportOptions())
    monkeypatch.setattr(limits, "FOLDED_BYTES", 1000)
    with pytest.raises(ModelError, match="Knapper's limit"):
        fold_constants(Editor(crowded.model))
    emit = Emitter()
    with pytest.raises(ModelError, match="Knapper's limit"):
        for size in range(100, 104):
            emit("ConstantOfShape", [size])

    g = Graph()
    chain = g.ConstantOfShape([100])
    weights = g.Cast(g.rng.integers(-9, 9, (100, 100), np.int8), to=onnx.TensorProto.FLOAT)
    for _ in range(20):
        chain = g.Reshape(g.Add(chain, 0.1), [1, 100])
        weights = g.Transpose(g.Mul(weights, 0.9))
    g.returning(g.MatMul(g.Add(g.input(1, 100), chain), weights)).check("float16")


NUMERIC = [each for each in options_in(FOR_CONVERT) if each.kind.flag_type in (int, float)]


@pytest.mark.parametrize("digits", [20, 400, 5000])
def test_huge_numbers_on_the_command_line(
    cli, classifier, classifier_knap, photos, tmp_path, digits
):
    huge = "9" * digits
    for flag, value in [
        ("--input", f"1x3x{huge}x24"),
        ("--input", f"features=1x8x-{huge}x4"),
        ("--shape-set", f"1x3x16x{huge}"),
        ("--constant", f"image={huge}"),
        ("--resize", f"crop:{huge}"),
        ("--mean", f"{huge}0e19"),
        ("--std", f"{huge}0e19"),
        *((each.flags[0], huge) for each in NUMERIC),
    ]:
        result = cli("convert", classifier, flag, value, "-o", tmp_path / "m.knap")
        assert result.returncode and "Error" in result.stderr, flag
    for command in (
        ("convert", classifier, "--dataset", photos, "-o", tmp_path / "m.knap", "--accuracy-goal"),
        ("bench", classifier_knap, "--runs"),
    ):
        assert cli(*command, huge).returncode


@pytest.mark.parametrize("huge", [10**20, -(10**20), 10**400], ids=["20", "-20", "400"])
def test_huge_numbers_from_python(classifier, huge):
    for name, value in [
        ("inputs", (1, 3, huge, 24)),
        ("shape_sets", [[(1, 3, 16, huge)]]),
        ("constants", {"image": huge}),
        ("mean", huge * 10**20),
        *((each.name, huge) for each in NUMERIC),
    ]:
        with pytest.raises(KnapperError):
            knapper.convert(classifier, **{name: value})
