"""What a layer asks of a chip. A program's layers and a board's log rows both map to this."""

import math
from dataclasses import dataclass, replace

from knapper.layers import Layer, Program, Tensor
from knapper.layers.arithmetic import Activate, Add, Binary, Mul
from knapper.layers.base import Shape
from knapper.layers.convolution import Conv, ConvTranspose, Linear, MatMul
from knapper.layers.movement import Concat, Convert, Reshape, Transpose
from knapper.layers.pooling import Pool
from knapper.layers.reduction import Norm, Reduce, Softmax
from knapper.layers.resize import Resize

_STRAIGHT_LINES = ("clip", "leaky_relu")  # every other function goes through a look-up table


@dataclass(frozen=True)
class Block:
    """A tensor as the chip stores it."""

    channels: int
    positions: int
    itemsize: int

    @classmethod
    def of(cls, shape: Shape, itemsize: int) -> "Block":
        shape = tuple(abs(size) for size in shape)  # a size that only a run decides counts as 1
        channels = shape[1] if len(shape) == 4 else shape[-1] if shape else 1
        return cls(channels, math.prod(shape) // max(channels, 1), itemsize)


@dataclass(frozen=True)
class Product:
    """At each position, `taps` x `depth` multiply-adds for each of `width` outputs per group."""

    positions: int
    taps: int
    depth: int
    width: int
    groups: int = 1

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.depth == self.width == 1

    @property
    def macs(self) -> int:
        return self.positions * self.taps * self.depth * self.width * self.groups


@dataclass(frozen=True)
class Work:
    kind: str  # product, elementwise, copy, pool, resize, shuffle, normalize, host or free
    reads: tuple[Block, ...] = ()
    writes: tuple[Block, ...] = ()
    product: Product | None = None
    table: bool = False  # whether its results pass through a look-up table
    host_macs: int = 0

    @property
    def itemsize(self) -> int:
        return self.writes[0].itemsize


def describe(layer: Layer, on_host: bool) -> Work:
    operands = layer.inputs[:1] if layer.has_weights else layer.inputs
    reads, writes = tuple(map(_block, operands)), tuple(map(_block, layer.outputs))
    if on_host:
        return Work("host", reads, writes, host_macs=layer.macs)
    if isinstance(layer, Reshape) and reads == writes:
        return Work("free")
    table = layer.activation is not None and layer.activation.function not in _STRAIGHT_LINES
    return Work(_kind(layer), reads, writes, _product(layer), table)


def fused_adds(program: Program, on_host: set[Layer]) -> dict[Layer, Layer]:
    """Each Add that the chip does on the way out of a convolution, and that convolution."""
    producers, consumers = program.producers(), program.consumers()
    order = {layer: index for index, layer in enumerate(program.layers)}
    fused = {}
    for add in program.layers:
        if not isinstance(add, Add) or add in on_host or describe(add, False).table:
            continue
        if any(tensor.shape != add.output.shape for tensor in add.inputs):
            continue
        hosts = [
            conv
            for tensor in add.inputs
            if isinstance(conv := producers.get(tensor), Conv)
            and conv not in on_host
            and len(consumers[tensor]) == 1
            and not describe(conv, False).table
        ]
        if hosts:
            fused[add] = max(hosts, key=order.__getitem__)
    return fused


def with_added_operand(work: Work) -> Work:
    return replace(work, reads=work.reads + work.writes)


def can_split(layer: Layer, work: Work, splits_tables: bool) -> bool:
    """Whether the chip shares it among its cores."""
    if work.kind == "host" or isinstance(layer, ConvTranspose):
        return False
    if isinstance(layer, Conv | Linear):
        return splits_tables or not work.table
    if isinstance(layer, MatMul):
        return splits_tables
    return isinstance(layer, Add | Mul | Concat) and not work.table


def _block(tensor: Tensor) -> Block:
    if tensor.on_host:
        return Block.of(tensor.shape, 4)
    return Block.of(tensor.shape, 1 if tensor.dtype in ("int8", "uint8") else 2)


def _kind(layer: Layer) -> str:
    if isinstance(layer, Conv | Linear | MatMul):
        return "product"
    if isinstance(layer, Binary | Activate | Convert):
        return "elementwise"
    if isinstance(layer, Pool | Reduce):
        return "pool"
    if isinstance(layer, Resize):
        return "resize"
    if isinstance(layer, Softmax | Norm):
        return "normalize"
    return "shuffle" if isinstance(layer, Reshape | Transpose) else "copy"


def _product(layer: Layer) -> Product | None:
    if isinstance(layer, Conv):
        outputs, depth, *kernel = layer.inputs[1].shape
        positions = layer.output.size // outputs
        return Product(positions, math.prod(kernel), depth, outputs // layer.groups, layer.groups)
    if isinstance(layer, Linear):
        width, depth = layer.inputs[1].shape
        return Product(layer.output.size // width, 1, depth, width)
    if isinstance(layer, MatMul):
        *batches, rows, width = layer.output.shape
        return Product(rows, 1, layer.inputs[0].shape[-1], width, math.prod(batches))
    return None
