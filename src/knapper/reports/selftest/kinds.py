"""A tiny ONNX model for each kind of layer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from knapper.graph.builder import Constant, ProtoBuilder

SHAPE = (1, 16, 12, 16)


class Sketch(ProtoBuilder):
    """Calling it adds a node. A tuple stands for random weights, a list for int64 values."""

    def __init__(self) -> None:
        super().__init__(layer="kind")
        self.inputs: dict[str, tuple[int, ...]] = {}
        self._pictures: set[str] = set()
        self._generator = np.random.default_rng(0)

    def input(self, shape: tuple[int, ...] = SHAPE) -> str:
        self.inputs[name := f"x{len(self.inputs)}"] = shape
        return name

    def picture(self) -> str:
        """Pixels, of a width that the chip must pad."""
        self._pictures.add(name := self.input((1, 3, 12, 21)))
        return name

    def conv(self, kernel: int = 3, groups: int = 1, **attributes: Any) -> str:
        weights = (32 if groups == 1 else 16, 16 // groups, kernel, kernel)
        return self(
            "Conv",
            self.input(),
            weights,
            weights[:1],
            group=groups,
            pads=[kernel // 2] * 4,
            **attributes,
        )

    def value(self, operand: str | Constant) -> str:
        if isinstance(operand, tuple):
            operand = self._generator.normal(0, 0.2, operand).astype(np.float32)
        elif isinstance(operand, np.ndarray):
            operand = operand.astype(np.float32)
        return super().value(operand)

    def model(self) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s)
            for n, s in self.inputs.items()
        ]
        output = helper.make_tensor_value_info(
            self.nodes[-1].output[0], onnx.TensorProto.FLOAT, None
        )
        graph = helper.make_graph(self.nodes, "kind", inputs, [output], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)

    def sample(self) -> list[np.ndarray]:
        return [self._values(name).astype(np.float32) for name in self.inputs]

    def _values(self, name: str) -> np.ndarray:
        if name in self._pictures:
            return self._generator.integers(0, 256, self.inputs[name])
        return self._generator.uniform(-2, 3, self.inputs[name])


Kind = Callable[[Sketch], str]


def _fused(op_type: str, *operands: float) -> Kind:
    return lambda g: g(op_type, g.conv(1), *operands)


def _alone(op_type: str, *operands: Any, **attributes: Any) -> Kind:
    return lambda g: g(op_type, g.input(), *operands, **attributes)


def _binary(op_type: str, shape: tuple[int, ...] = SHAPE, **attributes: Any) -> Kind:
    return lambda g: g(op_type, g.input(), g.input(shape), **attributes)


_TWICE = np.array([1, 1, 2, 2])

KINDS: dict[str, Kind] = {
    "conv": lambda g: g.conv(),
    "conv_strided": lambda g: g.conv(strides=[2, 2]),
    "conv_dilated": lambda g: g.conv(dilations=[2, 2]),
    "conv_grouped": lambda g: g.conv(groups=2),
    "conv_depthwise": lambda g: g.conv(groups=16),
    "conv_picture": lambda g: g("Conv", g.picture(), (19, 3, 3, 3), (19,), pads=[1] * 4),
    "conv_relu": _fused("Relu"),
    "conv_relu6": _fused("Clip", 0.0, 6.0),
    "conv_leaky_relu": _fused("LeakyRelu"),
    "conv_sigmoid": _fused("Sigmoid"),
    "conv_hard_swish": _fused("HardSwish"),
    "conv_gelu": _fused("Gelu"),
    "conv_silu": lambda g: g("Mul", y := g.conv(1), g("Sigmoid", y)),
    "conv_transpose": _alone("ConvTranspose", (16, 8, 2, 2), (8,), strides=[2, 2]),
    "linear": lambda g: g("Gemm", g.input((1, 64)), (64, 32), (32,)),
    "linear_rows": lambda g: g("Add", g("MatMul", g.input((1, 12, 64)), (64, 32)), (32,)),
    "matmul": _binary("MatMul", (1, 16, 16, 8)),
    "lstm": lambda g: g("LSTM", g.input((12, 1, 16)), (1, 64, 16), (1, 64, 16), hidden_size=16),
    "add": _binary("Add"),
    "sub": _binary("Sub"),
    "mul": _binary("Mul", (1, 16, 1, 1)),
    "mul_constant": _alone("Mul", (16, 1, 1)),
    "max": _binary("Max"),
    "prelu": _alone("PRelu", (16, 1, 1)),
    "sigmoid": _alone("Sigmoid"),
    "tanh": _alone("Tanh"),
    "max_pool": _alone("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "avg_pool": _alone("AveragePool", kernel_shape=[2, 2], strides=[2, 2]),
    "global_avg_pool": _alone("GlobalAveragePool"),
    "resize_nearest": _alone(
        "Resize", "", _TWICE, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "resize_linear": _alone("Resize", "", _TWICE, mode="linear"),
    "concat": _binary("Concat", axis=1),
    "slice": _alone("Slice", [2], [10], [2]),
    "gather": _alone("Gather", [5, 1, 2], axis=2),
    "pad": _alone("Pad", [0, 0, 1, 2, 0, 0, 2, 1]),
    "expand": lambda g: g("Expand", g.input((1, 16, 1, 1)), list(SHAPE)),
    "reshape": _alone("Reshape", [1, 16, 6, 32]),
    "transpose": _alone("Transpose", perm=[0, 2, 3, 1]),
    "softmax": _alone("Softmax", axis=1),
    "layer_norm": _alone("LayerNormalization", (16,), (16,)),
    "reduce": _alone("ReduceSum", [1]),
}
