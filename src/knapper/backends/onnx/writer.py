"""Collects nodes, and puts the quantization pairs around each layer's."""

from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from knapper.device.layers import Layer, Program, Tensor
from knapper.device.layers.groups import group_length, per_group
from knapper.device.layers.movement import Convert
from knapper.device.plan.boundaries import Boundaries
from knapper.device.quantization import qparams_for, to_codes
from knapper.graph.builder import Constant, ProtoBuilder


class Writer(ProtoBuilder):
    def __init__(
        self,
        program: Program,
        quantized: bool,
        alternate_forms: Container[str] = (),
        saturating: bool = False,
    ) -> None:
        """Without `quantized` the graph is a float one with our weights, dequantized.

        alternate_forms: the outputs of the layers that are emitted in their other form.
        saturating: a range that may stand for a Relu is kept as a Clip.
        """
        inputs = [port.spec.name for port in program.inputs]
        super().__init__([*inputs, *(port.name for port in program.outputs)])
        self.program, self.quantized = program, quantized
        self._alternate_forms, self._saturating = alternate_forms, saturating
        self.producers, self.consumers = program.producers(), program.consumers()
        self.has_int8 = any(layer.dtype == "int8" for layer in program.layers)
        self.layer_of: dict[str, Layer] = {}  # by the name of a node or of a value
        self.values: dict[Tensor, str] = {}  # each tensor's real values, before any rounding
        self.inner_values: list[
            tuple[Tensor, str]
        ] = []  # each after a tensor with its quantization parameters
        self.made_earlier: dict[Layer, str] = {}  # results that came from another layer's node
        self._codes: dict[Tensor, str] = {}
        self._layer: Layer | None = None
        self._inputs: list[onnx.ValueInfoProto] = []

    def declare_input(self, name: str, shape: Sequence[int], dtype: str = "float32") -> str:
        self.layer = name
        self._inputs.append(_described(name, shape, dtype))
        return name

    def begin(self, layer: Layer) -> None:
        self._layer, self.layer = layer, layer.name

    @cached_property
    def lone_layers(self) -> set[Layer]:
        return Boundaries(self.program).lone_layers()

    @cached_property
    def softmaxes_of_int8_products(self) -> set[Layer]:
        return Boundaries(self.program).softmaxes_of_int8_products()

    def uses_alternate_form(self, layer: Layer) -> bool:
        return layer.outputs[0].name in self._alternate_forms

    def node(self, op_type: str, *inputs: str | Constant, **attributes: Any) -> str:
        """Adds one that counts as part of the current layer."""
        name = self(op_type, *inputs, **attributes)
        if self._layer:
            self.layer_of[name] = self._layer
        return name

    def adopt(
        self, nodes: Sequence[onnx.NodeProto], constants: Iterable[onnx.TensorProto] = ()
    ) -> None:
        """Their names must have come from `names`."""
        self.nodes += nodes
        self.initializers += constants
        if self._layer:
            self.layer_of |= dict.fromkeys((node.name for node in nodes), self._layer)

    @property
    def node_count(self) -> int:
        return len(self.nodes)

    def take_nodes(self, start: int) -> list[onnx.NodeProto]:
        """Removes the last ones, for a subgraph."""
        taken, self.nodes = self.nodes[start:], self.nodes[:start]
        return taken

    def read(self, tensor: Tensor) -> str:
        """Each use gets its own DequantizeLinear: a shared one can crash the vendor's compiler."""
        if tensor.dtype == "int4":
            return self._read_int4(tensor)
        if tensor.data is not None and self.quantized and self._layer in self.lone_layers:
            finite = np.nan_to_num(tensor.data).astype(np.float32)
            scale, zero_point = qparams_for(finite.min(initial=0), finite.max(initial=0))
            return self.read_constant(to_codes(finite, scale, zero_point), scale, zero_point)
        if tensor.data is not None:
            return self.read_constant(tensor.data, tensor.scale, tensor.zero_point)
        source = self.producers.get(tensor)
        if self.quantized and isinstance(source, Convert) and self._layer in self.lone_layers:
            tensor = source.inputs[0]  # the compiler makes that layer int8
        if tensor not in self._codes:
            return self.values[tensor]
        return self.node("DequantizeLinear", self._codes[tensor], *_qparams_of(tensor))

    def _read_int4(self, weights: Tensor) -> str:
        assert weights.scale is not None
        if not self.quantized:
            values = weights.values.reshape(len(weights.scale), -1) * weights.scale[:, None]
            return self.value(values.reshape(weights.shape))
        codes = weights.values.astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
        if not weights.group_size:
            return self.node("DequantizeLinear", codes, weights.scale.squeeze(), axis=0)
        rows, scale = codes.reshape(len(codes), -1), per_group(weights.scale, weights)
        length = min(group_length(weights), rows.shape[1])
        values_name = self.node("DequantizeLinear", rows, scale, axis=1, block_size=length)
        return self.node("Reshape", values_name, weights.shape)

    def read_constant(
        self,
        data: np.ndarray,
        scale: np.ndarray | None,
        zero_point: np.ndarray | None,
        axis: int = 0,
    ) -> str:
        if scale is None or zero_point is None:
            return self.value(data.astype(np.float32))
        if not self.quantized or data.dtype == np.int64:  # which DequantizeLinear doesn't take
            shape = [-1 if each == axis else 1 for each in range(data.ndim)]
            return self.value(
                ((data - zero_point.reshape(shape)) * scale.reshape(shape)).astype(np.float32)
            )
        per_axis = {"axis": axis} if scale.size > 1 else {}
        return self.node(
            "DequantizeLinear", data, *_qparams(scale, zero_point, data.dtype), **per_axis
        )

    def rounded(self, value: str, like: Tensor) -> str:
        """`value` through a pair, inside a layer."""
        self.inner_values.append((like, value))
        if not self.quantized or like.scale is None:
            return value
        codes = self.node("QuantizeLinear", value, *_qparams_of(like))
        return self.node("DequantizeLinear", codes, *_qparams_of(like))

    def copied(self, value: str) -> str:
        """The compiler merges outputs that are plain copies. Any type rounds this factor away."""
        return self.node("Mul", value, 1 + 2**-20) if self.quantized else value

    def moved(
        self, value: str, like: Tensor, order: Sequence[int] = (), shape: Sequence[int] = ()
    ) -> str:
        """Transposed and then reshaped, inside a layer."""
        if list(order) != sorted(order):
            value = self.rounded(self.node("Transpose", value, perm=order), like)
        return self.rounded(self.node("Reshape", value, shape), like) if shape else value

    def finish(self, tensor: Tensor, value: str) -> None:
        layer = self.producers.get(tensor)
        if self._saturating and layer and not layer.activation and (clip := tensor.saturation):
            value = self.node("Clip", value, clip.alpha, clip.beta)
        self.values[tensor] = value
        if self.quantized and tensor.is_quantized:
            self._codes[tensor] = self.node("QuantizeLinear", value, *_qparams_of(tensor))

    def graph(self) -> onnx.GraphProto:
        self._layer, given = None, set[Tensor]()
        named = {port.spec.name for port in self.program.inputs}
        for port in self.program.outputs:
            if port.name in named:  # an input that is an output, or an output listed twice
                continue
            value = self.read(port.tensor)
            if port.tensor in given and not port.tensor.on_host:
                value = self.rounded(self.copied(value), port.tensor)
            given.add(port.tensor)
            if value in named or port.tensor.on_host:  # renaming doesn't reach into subgraphs
                value = self.node("Identity", value)
            self._rename(value, port.name)
            named.add(port.name)
        outputs = [
            _described(p.name, p.tensor.shape, p.tensor.dtype if p.tensor.on_host else "float32")
            for p in self.program.outputs
        ]
        return helper.make_graph(self.nodes, "knapper", self._inputs, outputs, self.initializers)

    def _rename(self, old: str, new: str) -> None:
        for node in self.nodes:
            for names in (node.input, node.output):
                if old in names:
                    names[:] = [new if name == old else name for name in names]
        self.values = {tensor: new if name == old else name for tensor, name in self.values.items()}
        if old in self.layer_of:
            self.layer_of[new] = self.layer_of[old]


def _qparams_of(tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return _qparams(tensor.scale, tensor.zero_point, tensor.dtype)


def _qparams(
    scale: np.ndarray | None, zero_point: np.ndarray | None, dtype: Any
) -> tuple[np.ndarray, np.ndarray]:
    assert scale is not None and zero_point is not None
    return scale.astype(np.float32).squeeze(), zero_point.astype(dtype).squeeze()


def _described(name: str, shape: Sequence[int], dtype: str) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, [None if n < 0 else n for n in shape])
