"""Builds MXNet's files in code. It needs only NumPy, so that MXNet's own environment can use it."""

import json
import struct
import zlib

import numpy as np

TYPES = ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]


class Symbol:
    """An attribute is an operator: `s.Convolution(x, w, kernel=(3, 3))`."""

    def __init__(self, seed=""):
        self.nodes, self.heads, self.params, self.feeds = [], [], {}, {}
        self.random = np.random.RandomState(zlib.crc32(seed.encode()))

    def __getattr__(self, op):
        def add(*inputs, name=None, **settings):
            node = {"op": op, "name": name or f"layer{len(self.nodes)}", "inputs": list(inputs)}
            texts = {key: str(value) for key, value in settings.items()}
            self.nodes.append({**node, "attrs": texts} if texts else node)
            return [len(self.nodes) - 1, 0, 0]

        return add

    def values(self, *shape, low=-1, high=1):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def fed(self, data, name=None):
        name = name or f"data{len(self.feeds) or ''}"
        self.feeds[name] = np.asarray(data, np.float32)
        return self.null(name=name)

    def stored(self, data, name=None):
        name = name or f"weights{len(self.params)}"
        self.params[name] = np.asarray(data, np.float32)
        return self.null(name=name)

    def x(self, *shape, **span):
        return self.fed(self.values(*shape, **span))

    def w(self, *shape, name=None, **span):
        return self.stored(self.values(*shape, **span), name)

    def returning(self, heads):
        self.heads = heads if isinstance(heads[0], list) else [heads]
        return self

    def document(self):
        return {
            "nodes": self.nodes,
            "arg_nodes": [place for place, node in enumerate(self.nodes) if node["op"] == "null"],
            "heads": self.heads,
            "attrs": {"mxnet_version": ["int", 10901]},
        }

    def save(self, folder, document=None):
        graph, weights = folder / "net-symbol.json", folder / "net-0000.params"
        graph.write_text(json.dumps(document or self.document(), indent=2))
        weights.write_bytes(params_file({f"arg:{k}": v for k, v in self.params.items()}))
        return graph, weights


def outputs(entry, count):
    return [[entry[0], number, 0] for number in range(count)]


def params_file(arrays, version=2):
    parts = [struct.pack("<3Q", 0x112, 0, len(arrays))]
    for array in arrays.values():
        parts += [struct.pack("<I", 0xF993FAC7 + version)] if version else []
        parts += [struct.pack("<i", 0)] if version >= 2 else []
        parts.append(
            struct.pack(f"<I{array.ndim}{'q' if version else 'I'}", array.ndim, *array.shape)
        )
        parts += [struct.pack("<3i", 1, 0, TYPES.index(array.dtype.name)), array.tobytes()]
    parts.append(struct.pack("<Q", len(arrays)))
    parts += [struct.pack("<Q", len(name.encode())) + name.encode() for name in arrays]
    return b"".join(parts)


def small_network():
    s = Symbol("small")
    x = s._minus_scalar(s.x(1, 3, 8, 8), scalar=0.5)
    w, b = s.w(4, 3, 3, 3, name="conv_weight"), s.w(4, name="conv_bias")
    x = s.Convolution(x, w, b, name="conv", kernel=(3, 3), num_filter=4, pad=(1, 1))
    kinds = ("gamma", "beta", "moving_mean", "moving_var")
    x = s.BatchNorm(x, *[s.w(4, name=f"bn_{kind}", low=0.5) for kind in kinds], name="bn")
    x = s.Activation(x, name="relu", act_type="relu")
    x = s.Pooling(x, name="pool", kernel=(3, 3), stride=(2, 2), pooling_convention="full")
    x = s.Reshape(x, name="rows", shape=(0, -1))
    x = s.FullyConnected(
        x,
        s.w(5, 64, name="fc_weight", low=-0.1, high=0.1),
        s.w(5, name="fc_bias"),
        name="fc",
        num_hidden=5,
    )
    return s.returning(s.SoftmaxOutput(x, s.null(name="softmax_label"), name="softmax"))


def legacy_document(symbol):
    """As before 0.9: settings in "param", no version, and no auxiliary states."""
    kept = [n for n, node in enumerate(symbol.nodes) if "_moving_" not in node["name"]]

    def entries(found):
        return [[kept.index(node), output] for node, output, _ in found if node in kept]

    nodes = [
        {
            "op": {"_minus_scalar": "_MinusScalar"}.get(node["op"], node["op"]),
            "param": node.get("attrs", {}),
            "name": node["name"],
            "inputs": entries(node["inputs"]),
            "backward_source_id": -1,
            "attr": {"lr_mult": "0.1"},
        }
        for node in map(symbol.nodes.__getitem__, kept)
    ]
    variables = [number for number, node in enumerate(nodes) if node["op"] == "null"]
    return {"nodes": nodes, "arg_nodes": variables, "heads": entries(symbol.heads)}
