"""Small models and pictures for the tests of what users call."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


def picture(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def model_of(nodes, inputs, outputs, weights=None):
    def declare(name, shape=None):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    graph = helper.make_graph(
        nodes,
        "sample",
        [declare(name, shape) for name, shape in inputs.items()],
        [declare(name) for name in outputs],
        [numpy_helper.from_array(np.float32(data), name) for name, data in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def classifier_model(shape=(1, 3, 16, 24), first_weight=0.1):
    generator = np.random.default_rng(0)
    kernel = generator.normal(0, 0.2, (8, 3, 3, 3))
    kernel.flat[0] = first_weight
    nodes = [
        helper.make_node("Conv", ["image", "kernel"], ["sums"], "stem", pads=[1] * 4),
        helper.make_node("Relu", ["sums"], ["features"]),
        helper.make_node("GlobalAveragePool", ["features"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "matrix"], ["scores"], "head"),
    ]
    weights = {"kernel": kernel, "matrix": generator.normal(0, 1, (8, 5))}
    return model_of(nodes, {"image": shape}, ["scores"], weights)


def echo_model(shape):
    """Returns its input negated, which float16 does exactly: it shows what the model was fed."""
    return model_of([helper.make_node("Neg", ["x"], ["y"])], {"x": shape}, ["y"])


def difference_model(shape=(1, 3, 4, 6)):
    return model_of([helper.make_node("Sub", ["a", "b"], ["y"])], {"a": shape, "b": shape}, ["y"])


def save(model, folder, **options):
    path = folder / "model.onnx"
    onnx.save(model, path, **options)
    return path


def run_float(model, outputs=None, **inputs):
    """ONNX Runtime's values for the named tensors, or else for the model's outputs."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    known = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in outputs or () if n not in known)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(outputs, {name: np.float32(data) for name, data in inputs.items()})


def relative_error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
