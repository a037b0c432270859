"""Tensors and layers as the device sees them. Shapes and axes keep ONNX's meaning."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

Shape = tuple[int, ...]
MAX_RANK = 8
# The first and last code of each type that stands for real values. Only weights may be int4.
CODE_LIMITS = {"int4": (-7, 7), "int8": (-128, 127), "uint8": (0, 255), "int16": (-32768, 32767)}


@dataclass(eq=False)
class Tensor:
    name: str
    shape: Shape
    dtype: str = "float32"
    data: np.ndarray | None = None
    # real = (stored - zero_point) * scale; an entry per row of data.reshape(len(scale), -1)
    scale: np.ndarray | None = None
    zero_point: np.ndarray | None = None
    # Its place in the arena: a byte offset, and strides in elements.
    offset: int | None = None
    strides: Shape | None = None
    # A host tensor lies outside the arena, holds plain values of any type, and has -1 for each size
    # that only a run decides.
    on_host: bool = False
    group_size: int | None = None  # of int4 weights: the input channels that share a scale

    @classmethod
    def constant(cls, name: str, values: np.ndarray) -> Tensor:
        return cls(name, values.shape, values.dtype.name, values)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.dtype == "int4":
            return (self.size + 1) // 2
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_quantized(self) -> bool:
        return self.dtype in CODE_LIMITS and not self.on_host

    @property
    def values(self) -> np.ndarray:
        assert self.data is not None, f"{self.name} is not constant"
        return self.data

    @property
    def saturation(self) -> Activation | None:
        """The clip that its range implies, if that starts at zero: it may stand for a Relu."""
        if not self.is_quantized or self.scale is None or self.zero_point is None:
            return None
        low, high = CODE_LIMITS[self.dtype]
        clip = Activation("clip", 0.0, (high - low) * float(self.scale[0]))
        return clip if self.zero_point[0] == low else None

    def same_coding(self, other: Tensor) -> bool:
        pairs = ((self.scale, other.scale), (self.zero_point, other.zero_point))
        return self.dtype == other.dtype and all(
            a is b or (a is not None and b is not None and np.array_equal(a, b)) for a, b in pairs
        )


@dataclass(frozen=True)
class Activation:
    function: str
    alpha: float = 0.0
    beta: float = 0.0

    @property
    def label(self) -> str:
        if self.function == "clip":
            return {(0, math.inf): "relu", (0, 6.0): "relu6"}.get((self.alpha, self.beta), "clip")  # type: ignore[arg-type]
        return self.function


LAYER_TYPES: dict[str, type[Layer]] = {}


@dataclass(eq=False, kw_only=True)
class Layer:
    """A subclass's own fields are its attributes, and go into the file under their names."""

    op: ClassVar[str]
    takes_activation: ClassVar[bool] = False
    has_weights: ClassVar[bool] = False  # inputs 1 and 2 are weights, channels first, and a bias

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    activation: Activation | None = None
    device: str = "npu"

    def __init_subclass__(cls) -> None:
        if "op" in vars(cls):
            LAYER_TYPES[cls.op] = cls

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only

    @property
    def dtype(self) -> str:
        return self.outputs[0].dtype

    @property
    def is_host_side(self) -> bool:
        """Whether it touches a host tensor, and so belongs to no NPU segment."""
        return any(tensor.on_host for tensor in self.inputs + self.outputs)

    @property
    def macs(self) -> int:
        return 0

    @property
    def shares_scale(self) -> bool:
        """Whether its output keeps its first input's scale: it only picks or blends values."""
        return False

    def dense_axis(self, tensor: Tensor) -> int | None:
        """The axis of one of its tensors that the kernels want innermost in memory."""
        return None


class Unsupported(Exception):
    """An ONNX node has a form that no device layer covers. The message says which."""


class OnnxNode(Protocol):
    """What a reader may ask of the node that it turns into layers."""

    op_type: str
    name: str
    outputs: list[Tensor]

    @property
    def input_count(self) -> int: ...

    def attribute(self, name: str, default: Any = None) -> Any: ...

    def has_input(self, index: int) -> bool: ...

    def gives(self, index: int) -> bool:
        """Whether that output is used. `outputs` leaves out later ones that aren't."""

    def tensor(self, index: int) -> Tensor: ...

    def constant(self, index: int) -> np.ndarray:
        """Raises Unsupported if the input is computed at run time."""

    def optional(self, index: int) -> np.ndarray | None:
        """As `constant`, or None if the input is absent."""

    def layer(self, kind: type[AnyLayer], *inputs: Tensor, **attributes: Any) -> AnyLayer:
        """A layer with the node's name and outputs."""


AnyLayer = TypeVar("AnyLayer", bound=Layer)
Reader = Callable[[OnnxNode], Layer | Sequence[Layer]]
READERS: dict[str, Reader] = {}


def reads(*op_types: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(op_types, reader))
        return reader

    return register


def ints(values: Any) -> Shape:
    return tuple(int(value) for value in values)
