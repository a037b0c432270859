"""Models in ONNX's text syntax, which can state any type."""

import onnx
import onnx.parser

from tests.graphs import run_onnx


def written(folder, text, opset=19, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>'
    model = onnx.parser.parse_model(f"{header} g {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    onnx.save(model, path := folder / "m.onnx")
    return path


def original(path, *arrays):
    model = onnx.load(path)
    return run_onnx(model, {v.name: a for v, a in zip(model.graph.input, arrays, strict=True)})
