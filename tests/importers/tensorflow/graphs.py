"""Builds small frozen graphs without TensorFlow."""

import numpy as np

from knapper.importers.tensorflow.schema import MESSAGES

_TYPES = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int64": 9, "bool": 10, "float16": 19}
STRING, QUINT8 = 7, 12


class Type(int):
    @classmethod
    def of(cls, dtype):
        return cls(_TYPES[np.dtype(dtype).name])


class Function(str):
    pass


class Graph:
    """`g.Relu(x)` adds a node and gives its name. Numbers and arrays become constants."""

    def __init__(self, seed=0):
        self.proto = MESSAGES["Graph"]()
        self.proto.versions.producer = 27
        self.nodes = self.proto.node
        self.random = np.random.default_rng(seed)
        self.feeds = {}

    def __getattr__(self, op):
        return lambda *inputs, **attributes: self.add(op, *inputs, **attributes)

    def add(self, op, *inputs, name=None, **attributes):
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        node = self.nodes.add(
            name=name or f"{op.strip('_')}_{len(self.nodes)}", op=op, input=inputs
        )
        for key, value in attributes.items():
            _set(node.attr.add(key=key).value, value)
        return node.name

    def constant(self, data, dtype=None, name=None):
        if not isinstance(data, np.ndarray | np.generic):
            data = np.array(data)
            data = data.astype({"f": np.float32, "i": np.int32, "b": bool}[data.dtype.kind])
        dtype = Type(dtype) if dtype else Type.of(data.dtype)
        name = self.add("Const", name=name, dtype=dtype)
        tensor = self.nodes[-1].attr.add(key="value").value.tensor
        tensor.dtype, tensor.tensor_content = dtype, data.tobytes()
        _set_shape(tensor.tensor_shape, data.shape)
        return name

    def weights(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def positive(self, *shape):
        return self.weights(*shape) + 1.25

    def input(self, *shape, data=None, name=None):
        data = self.weights(*shape) if data is None else data
        name = self.add("Placeholder", name=name, dtype=Type.of(data.dtype), shape=data.shape)
        self.feeds[name] = data
        return name

    def conv(self, x, *shape, op="Conv2D", padding="SAME", stride=1, **attributes):
        attributes.setdefault("strides", [1, *[stride] * (len(shape) - 2), 1])
        return self.add(op, x, self.weights(*shape), padding=padding, **attributes)

    def batch_norm(self, x, channels, op="FusedBatchNorm", **attributes):
        statistics = [*(self.weights(channels) for _ in range(3)), self.positive(channels)]
        return self.add(op, x, *statistics, **attributes)

    def function(self, name, arguments, body):
        """`body` adds the nodes, and gives the results as they are written inside functions."""
        function = self.proto.library.function.add()
        function.signature.name, self.nodes = name, function.node_def
        for argument in arguments:
            function.signature.input_arg.add(name=argument)
        for index, result in enumerate(body(*arguments)):
            function.signature.output_arg.add(name=f"result{index}")
            function.ret.add(key=f"result{index}", value=result)
        self.nodes = self.proto.node
        return Function(name)

    def save(self, folder):
        (path := folder / "graph.pb").write_bytes(self.proto.SerializeToString())
        return path


def _set(attribute, value):
    """A tuple is a shape."""
    if isinstance(value, tuple):
        _set_shape(attribute.shape, value)
    elif isinstance(value, Function):
        attribute.func.name = value
    elif isinstance(value, list):
        attribute.list.SetInParent()
        for field, item in map(_field, value):
            getattr(attribute.list, field).append(item)
    else:
        setattr(attribute, *_field(value))


def _field(value):
    if isinstance(value, str):
        return "s", value.encode()
    return {Type: "type", bool: "b", int: "i", float: "f"}[type(value)], value


def _set_shape(message, shape):
    message.SetInParent()
    for size in shape:
        message.dim.add(size=size)
