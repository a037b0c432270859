"""Stores MXNet's answers. With mxnet 1.9.1 and NumPy 1.23, from the project's root:

python -m tests.importers.mxnet.make_answers
"""

import json
import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np

from tests.importers.mxnet.cases import CASES
from tests.importers.mxnet.symbols import legacy_document, params_file, small_network

# With its oneDNN fusion on, MXNet gives LFFD answers that are 20% to 150% off its own without.
os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
os.environ.setdefault("MXNET_MKLDNN_ENABLED", "0")  # the plain kernels take more forms

import mxnet as mx

HERE = Path(__file__).parent
LFFD = HERE.parents[3] / "shared/models/mxnet/lffd_head"


def run(text, weights, feeds):
    symbol = mx.sym.load_json(text)
    arrays = {name[4:]: array for name, array in (mx.nd.load(str(weights)) or {}).items()}
    arrays.update({name: mx.nd.array(data) for name, data in feeds.items()})
    shapes = {name: arrays[name].shape for name in symbol.list_arguments() if name in arrays}
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **shapes)
    executor.copy_params_from(arrays, arrays, allow_extra_params=True)
    return [output.asnumpy() for output in executor.forward()]


def run_with_onednn(*arguments):
    """The RNN fails without it, and MXNet reads the switch only once."""
    os.environ["MXNET_MKLDNN_ENABLED"] = "1"
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(run, arguments)


def packed(name, results):
    return {
        name: np.concatenate([result.ravel() for result in results]).astype(np.float32),
        f"{name}.shapes": np.array(json.dumps([result.shape for result in results]), "S"),
    }


def saved_arrays(folder):
    """A params file as MXNet writes it. First it must agree with the tests' own writer."""
    table = np.array([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]], np.float32)
    path = folder / "arrays.params"
    for version in range(3):
        path.write_bytes(params_file({"table": table}, version))
        assert (mx.nd.load(str(path))["table"].asnumpy() == table).all()
    kinds = "float16 float32 float64 uint8 int8 int32 int64".split()
    arrays = {kind: mx.nd.array(table, dtype=kind) for kind in kinds}
    arrays["bfloat16"] = mx.nd.amp_cast(arrays["float32"], dtype=np.dtype([("bfloat16", "u2")]))
    arrays.update({kind: arrays["float32"].tostype(kind) for kind in ("row_sparse", "csr")})
    mx.nd.save(str(path), arrays)
    found = {"params.2": np.fromfile(path, np.uint8)}
    with mx.np_shape():
        mx.nd.save(str(path), {"table": mx.nd.array(table), "scalar": mx.nd.full((), 7)})
    return {**found, "params.3": np.fromfile(path, np.uint8)}


def main(folder):
    answers = saved_arrays(folder)
    for name, build in {**CASES, "small": small_network}.items():
        engine = run_with_onednn if name == "recurrences" else run
        graph, weights = (symbol := build()).save(folder)
        answers.update(packed(name, engine(graph.read_text(), weights, symbol.feeds)))
    legacy = run(json.dumps(legacy_document(symbol)), weights, symbol.feeds)
    answers.update(packed("legacy", legacy))
    text = (LFFD / "lffd_head-symbol.json").read_text().replace("__shape__", "__unused__")
    pixels = np.load(LFFD / "input.npz")["pixels"]
    answers.update(packed("lffd_head", run(text, LFFD / "lffd_head-0000.params", {"data": pixels})))
    np.savez_compressed(HERE / "answers.npz", **answers)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
