"""For a longer run, set KNAPPER_FUZZ_CASES, and KNAPPER_FUZZ_SEED for new ground."""

import os
import subprocess
from pathlib import Path

import pytest

import knapper
from knapper.runtime import modelfile
from knapper.runtime.engine import Engine
from knapper.runtime.library import onnxruntime_path
from tests import recurrent
from tests.graphs import Graph
from tests.native import zoo
from tests.native.builds import sanitized
from tests.native.rknn_api.binding import compiled
from tests.native.vision import fuzz_seeds

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
SEED = os.environ.get("KNAPPER_FUZZ_SEED", "0")
CASES = int(os.environ.get("KNAPPER_FUZZ_CASES", "2000"))


@pytest.fixture(scope="module")
def build():
    return sanitized("address,undefined")


def accepted_share(build, fuzzer, cases, *arguments, seed=SEED):
    """Fails if a case crashes."""
    result = subprocess.run(
        [*build.launcher, fuzzer, seed, str(cases), *arguments],
        env=os.environ | {"KNAPPER_ONNXRUNTIME": str(onnxruntime_path())},
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stdout + result.stderr[-6000:]
    return int(result.stdout.split()[0]) / cases


def data_of(g, dtype):
    return g.convert(dtype).model._session.data


def joined_convolutions(dtype):
    """In int8 they are wide enough for the byte product. One ends in a sum, one in a conversion."""
    g = Graph()

    def conv(x, kernel):
        return g.Conv(x, g.random(48, 48, kernel, kernel) / 8, pads=[kernel // 2] * 4)

    x = conv(g.input(1, 48, 3, 4), 1)
    g.returning(conv(g.Add(conv(g.Relu(conv(x, 1)), 3), x), 1))
    data = g.convert(dtype, io="float16").model._session.data
    (engine := Engine(data, "the model", 1, None)).run(g.arrays)
    timed = zip(modelfile.decode(data).layers, engine.time_layers(), strict=True)
    joined = {layer.op for layer, seconds in timed if not seconds}
    assert joined >= {"add", "convert" if dtype == "int8" else "add"}
    return data


def recurrence(op, seed):
    data = data_of(recurrent.long_layer(op, seed, steps=50), "float16")
    assert "recurrence" in {layer.op for layer in modelfile.decode(data).layers}
    return data


def special_models(folder):
    g = Graph()
    hosted = g.returning(g.Relu(g.Cast(g.ArgMax(g.Relu(g.input(1, 4, 6)), axis=1), to=1)))
    g = Graph()
    x, state = g.input(1, 8), g.input(1, 8)
    following = g.Tanh(g.Add(g.MatMul(state, g.random(8, 8)), x))
    stateful = g.returning([g.Relu(following), following]).save(folder / "state.onnx")
    g = Graph()
    masks = g.returning(g.Conv(g.input(1, 3, 8, 12), g.random(5, 3, 1, 1))).save(folder / "m.onnx")
    converted = {
        "state": knapper.convert(stateful, state={following: state}),
        "recipe": knapper.convert(masks, recipe="deeplab", resize="letterbox"),
    }
    return {
        "host": data_of(hosted, "int8"),
        **{f"joined_{dtype}": joined_convolutions(dtype) for dtype in ("int8", "float16")},
        **{f"{op}_{seed}": recurrence(op, seed) for op in ("LSTM", "GRU") for seed in (1, 2)},
        **{name: model._session.data for name, model in converted.items()},
    }


def test_no_damaged_file_leaves_its_bounds(build, tmp_path):
    for name, data in (zoo.layer_kinds() | zoo.networks() | special_models(tmp_path)).items():
        (tmp_path / f"{name}.knap").write_bytes(data)
    fuzzer = compiled(HERE / "fuzz.cpp", tmp_path, flags=build.flags("knapper"))
    # It gets past the first checks.
    assert accepted_share(build, fuzzer, CASES, *sorted(tmp_path.glob("*.knap"))) > 0.1


def test_no_output_recipe_or_frame_leads_the_vision_code_astray(build, tmp_path):
    seeds = fuzz_seeds.written(tmp_path)
    fuzzer = compiled(HERE / "vision/fuzz.cpp", tmp_path, flags=build.flags_for_internals())
    assert accepted_share(build, fuzzer, CASES // 20, "decoders", seeds) > 0.2
    assert accepted_share(build, fuzzer, CASES // 2, "frames", seeds) > 0.2
    for seed in ("7035", "11084"):  # corners beyond float32, and masks that the next run lacks
        accepted_share(build, fuzzer, 1, "decoders", seeds, seed=seed)
