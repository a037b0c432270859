"""Tiny ONNX graphs, converted and compared with ONNX Runtime.

g = Graph()
y = g.Relu(g.Conv(g.input(1, 3, 8, 8), g.random(4, 3, 3, 3), strides=[2, 2]))
g.returning(y).check("int8")
"""

import functools
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from knapper.compiler import pipeline
from knapper.core.errors import OptionError
from knapper.core.options import BuildOptions, ImportOptions
from knapper.device.layers.host import Host
from knapper.runtime.engine import Engine

DTYPES = ("float16", "int8")
# The largest error of any element, as a share of the output's range.
TOLERANCES = {"float16": 0.002, "int8": 0.025}


class Graph:
    """Any ONNX operator is a method. Tensors are their names.

    As an operand, an array is a constant, a number a float32 one, a list an int64 one, and None
    is left out. `outputs=n` gives a list of n results.
    """

    def __init__(self, opset=19, seed=0):
        self.opset = opset
        self.rng = np.random.default_rng(seed)
        self.feeds = {}
        self.nodes, self.constants, self.outputs = [], [], []

    def random(self, *shape, low=-1.0, high=1.0):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def input(self, *shape, low=-1.0, high=1.0):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.random(*shape, low=low, high=high)
        return name

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.node, op_type)

    def node(self, op_type, *operands, outputs=None, **attributes):
        name = f"{op_type}{len(self.nodes)}"
        results = [f"{name}_{index}" for index in range(outputs or 1)]
        inputs = [self.operand(each) for each in operands]
        self.nodes.append(helper.make_node(op_type, inputs, results, name, **attributes))
        return results if outputs else results[0]

    def operand(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        if not isinstance(value, np.ndarray):
            value = np.array(value, np.int64 if isinstance(value, list | tuple) else np.float32)
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def returning(self, outputs):
        """Takes one tensor or a list."""
        self.outputs = [outputs] if isinstance(outputs, str) else list(outputs)
        return self

    def proto(self):
        def described(name, shape=None):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        inputs = [described(name, array.shape) for name, array in self.feeds.items()]
        outputs = [described(name) for name in self.outputs]
        return helper.make_model(
            helper.make_graph(self.nodes, "test", inputs, outputs, self.constants),
            opset_imports=[helper.make_opsetid("", self.opset)],
            ir_version=10,
        )

    def save(self, path):
        onnx.save(self.proto(), path)
        return path

    @property
    def arrays(self):
        return list(self.feeds.values())

    def expected(self):
        return run_onnx(self.proto(), self.feeds)

    def convert(self, dtype, target="rk3588", **options):
        """An int8 build is calibrated on the graph's own inputs. The options are BuildOptions'."""
        dataset = [tuple(self.arrays)] if dtype == "int8" or "calibrate" in options else None
        # Without a dataset, a softmax of an input would go to the host and test no kernel.
        pinned = {
            node.name: "npu"
            for node in self.nodes
            if node.op_type.endswith("Softmax")
            and node.input[0] in self.feeds
            and node.output[0] in self.outputs
        }
        options = {"op_target": pinned, **options}
        building = BuildOptions(
            target, dataset, **({"effort": "fast"} if dtype == "int8" else {}) | options
        )
        with tempfile.TemporaryDirectory() as folder:
            return pipeline.convert(self.save(Path(folder, "m.onnx")), ImportOptions(), building)

    def check_on_own_inputs(self, dtype):
        """A made-up input holds a zero, for which a float16 division would go to the host."""
        return self.check(dtype, calibrate=dtype == "int8")

    def check(self, dtype, tolerance=None, *, on_host=(), dropped_rules=(), **options):
        """Compares every engine with ONNX Runtime, and the all-int8 ones with each other.

        That would compare ONNX Runtime with itself if it ran a layer, so `on_host` must name those
        layers' operators. Likewise `dropped_rules` must name the rules found faulty.
        """
        conversion = self.convert(dtype, **options)
        assert_no_fallback(conversion, on_host, dropped_rules)
        expected = self.expected()
        results = run_everywhere(conversion.model._session.data, self.arrays)
        for engine, found in results.items():
            assert_close(found, expected, tolerance or TOLERANCES[dtype], engine)
        if all(layer.dtype == "int8" for layer in conversion.program.layers):
            assert_identical(results, results["scalar", 1])
        return conversion


def assert_no_fallback(conversion, on_host=(), dropped_rules=()):
    notices = "\n".join(conversion.notices)
    assert "Even with no rule" not in notices and "was not pruned" not in notices, notices
    assert set(re.findall(r"With the rule '(\w+)'", notices)) <= set(dropped_rules), notices
    hosts = [layer for layer in conversion.program.layers if isinstance(layer, Host)]
    operators = {op for layer in hosts for op in layer.node_ops.split()} - {"Constant"}
    assert operators <= set(on_host), f"ONNX Runtime runs {sorted(operators)}"


def run_onnx(proto, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


@functools.cache
def instruction_sets():
    """Those that this CPU has."""
    graph = Graph()
    data = graph.returning(graph.Relu(graph.input(1))).convert("float16").model._session.data
    found = ["scalar"]
    for isa in ("avx2", "avxvnni", "avx512", "neon", "dotprod"):
        try:
            found.append(Engine(data, "the probe", 1, isa).isa)
        except OptionError:
            continue
    return found


def run_everywhere(data, arrays):
    """A model file's outputs, by instruction set and number of threads."""
    return {
        (isa, threads): Engine(data, "the test model", threads, isa).run(arrays)
        for isa in instruction_sets()
        for threads in (1, 2)
    }


def assert_close(found, expected, tolerance, label=""):
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert ours.shape == theirs.shape
        span = theirs.max(initial=0) - theirs.min(initial=0)
        np.testing.assert_allclose(
            ours, theirs, rtol=0, atol=tolerance * span, err_msg=f"output {index} {label}"
        )


def assert_identical(results, expected):
    for engine, found in results.items():
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, err_msg=str(engine))
