"""A tiny model, and C programs to run it with."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "run_model.c"
PIXELS = np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)
PLANAR_PIXELS = PIXELS.transpose(2, 0, 1)[None]


def write_tiny_model(path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        tiny (float[1,3,9,7] image) => (float[1,5,7,5] features, float[1,5,1,1] pooled) {
            sums = Conv(image, weights)
            features = Relu(sums)
            pooled = GlobalAveragePool(features)
        }""")
    weights = np.random.default_rng(1).normal(size=(5, 3, 3, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    onnx.save(model, path)
    return path


def compile_c(source, include, library_folder, folder):
    program = folder / source.stem
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    linking = [f"-L{library_folder}", f"-Wl,-rpath,{library_folder}", "-lknapper"]
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, *strict, f"-I{include}", source, "-o", program, *linking], check=True)
    return program


def run_example(program, model, folder):
    """What run_model.c writes for PIXELS."""
    PIXELS.tofile(folder / "pixels")
    subprocess.run([program, model, folder / "pixels", folder / "outputs"], check=True)
    return (folder / "outputs").read_bytes()
