"""What a layer asks of a chip. A program's layers and a board's log rows both map to this."""

import math
from dataclasses import dataclass, replace

from knapper.device.estimate.storage import Storage
from knapper.device.layers import Layer, Output, Program, Tensor
from knapper.device.layers.arithmetic import Activate, Add, Binary, Mul
from knapper.device.layers.base import Shape
from knapper.device.layers.convolution import Conv, ConvTranspose, Linear, MatMul
from knapper.device.layers.host import Host, JoinBatch, SplitBatch
from knapper.device.layers.movement import (
    Concat,
    Convert,
    Expand,
    Gather,
    Pad,
    Reshape,
    Slice,
    Transpose,
)
from knapper.device.layers.pooling import Pool
from knapper.device.layers.recurrence import Recurrence
from knapper.device.layers.reduction import Norm, Reduce, Softmax
from knapper.device.layers.resize import Resize

# How each layer on the NPU is costed.
_KINDS: dict[str, tuple[type[Layer], ...]] = {
    "product": (Conv, Linear, MatMul, Recurrence),
    "elementwise": (Binary, Activate, Convert),
    "pool": (Pool, Reduce),
    "normalize": (Norm,),
    "softmax": (Softmax,),
    "shuffle": (Reshape, Transpose),
    "copy": (Concat, Slice, Gather, Expand, Pad, Resize),
}
_STRAIGHT_LINES = ("clip", "leaky_relu")  # every other function goes through a look-up table


@dataclass(frozen=True)
class Block:
    """A tensor as the chip stores it."""

    channels: int
    positions: int
    itemsize: int
    is_int16: bool = False

    @property
    def size(self) -> int:
        return self.channels * self.positions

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
    weight_bits: int | None = None  # if they are not those of its input

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.depth == self.width == 1


@dataclass(frozen=True)
class Work:
    # One of _KINDS, or host, handover (to the CPU) or free
    kind: str
    reads: tuple[Block, ...] = ()
    writes: tuple[Block, ...] = ()
    product: Product | None = None
    table: bool = False  # whether its results pass through a look-up table
    splits: bool = False  # whether it is of a kind that a chip can share among its cores
    host_macs: int = 0
    is_softmax: bool = False  # on the host
    matrices: int = 0  # of a product of two tensors, which the chip takes one by one
    extras: tuple["Work", ...] = ()  # what the compiler adds around the layer
    repeats: int = 1  # of this piece, without its extras


def describe(layer: Layer, on_host: bool, storage: Storage | None = None) -> Work:
    """Without its program's `storage`, the layer is taken by itself."""
    storage = storage or Storage(Program("", [], [Output("", layer.outputs[0])], [layer]), ())
    work = _own_work(layer, on_host, storage)
    blocks = [(_stored(tensor, storage),) for tensor in storage.reordered.get(layer, ())]
    extras = tuple(Work("shuffle", block, block) for block in blocks)
    return replace(work, extras=work.extras + extras) if extras else work


def in_float16(work: Work) -> Work:
    """A layer that the chip has only in float16 runs between two conversions."""
    narrow = work.reads[:1], work.writes
    source, result = (tuple(replace(b, itemsize=2, is_int16=False) for b in x) for x in narrow)
    conversions = Work("elementwise", narrow[0], source), Work("elementwise", result, narrow[1])
    reads = source + work.reads[1:]
    return replace(work, reads=reads, writes=result, extras=work.extras + conversions)


def _own_work(layer: Layer, on_host: bool, storage: Storage) -> Work:
    operands = layer.inputs[:1] if layer.has_weights else layer.inputs
    reads, writes = (
        tuple(block_of(t) if on_host else _stored(t, storage) for t in side)
        for side in (operands, layer.outputs)
    )
    if isinstance(layer, Slice | Gather | SplitBatch):
        reads = writes
    elif isinstance(layer, JoinBatch):
        writes = reads
    elif isinstance(layer, Host) and layer.dynamic_values:
        reads += (Block(1, layer.dynamic_values, 4),)
    if layer in storage.cancelled:
        return Work("host" if on_host else "free")
    if on_host:
        is_softmax = isinstance(layer, Softmax)
        return Work("host", reads, writes, host_macs=layer.macs, is_softmax=is_softmax)
    if isinstance(layer, Recurrence):
        return _steps(layer)
    if isinstance(layer, Linear | MatMul):
        # The second operand takes the place of weights.
        reads, writes = _matrices(layer.inputs[:1]), _matrices(layer.outputs)
    splits = isinstance(layer, Conv | Linear | Add | Mul | Concat)
    splits &= not isinstance(layer, ConvTranspose)
    product = _product(layer)
    matrices = product.groups if product and isinstance(layer, MatMul) else 0
    kind = kind_of(type(layer))
    return Work(kind, reads, writes, product, _needs_table(layer), splits, matrices=matrices)


def _steps(layer: Recurrence) -> Work:
    """No timing of the chip's own operator is known, so it costs what its steps would."""
    (steps, batch, features), (directions, width, size) = (layer.inputs[n].shape for n in (0, 2))
    state, sums = (Block(size, batch, 2),), (Block(width, batch, 2),)
    gates, rows = (Block(width - size, batch, 2),), steps * batch
    curves, products_and_sums = (2, 4) if layer.cell == "lstm" else (1, 5)
    each_step = [
        Work("elementwise", gates, gates, table=True),
        *[Work("elementwise", state, state, table=True)] * curves,
        *[Work("elementwise", state * 2, state)] * products_and_sums,
    ]
    x, projected = (Block(features, rows, 2),), (Block(width, rows, 2),)
    extras = [Work("product", x, projected, Product(rows, 1, features, width), repeats=directions)]
    extras += [replace(work, repeats=steps * directions) for work in each_step]
    recall = Product(batch, 1, size, width)
    return Work(
        "product", state + sums, sums, recall, extras=tuple(extras), repeats=steps * directions
    )


def fused_adds(program: Program, on_host: set[Layer]) -> dict[Layer, Layer]:
    """Each Add that the chip does on the way out of a convolution or a Linear, and that layer."""
    producers, consumers = program.producers(), program.consumers()
    order = {layer: index for index, layer in enumerate(program.layers)}
    fused: dict[Layer, Layer] = {}
    for add in program.layers:
        if not isinstance(add, Add) or add in on_host or _needs_table(add):
            continue
        if any(tensor.shape != add.output.shape for tensor in add.inputs):
            continue
        candidates = [
            conv
            for tensor in add.inputs
            if isinstance(conv := producers.get(tensor), Conv | Linear)
            and conv not in on_host
            and len(consumers[tensor]) == 1
            and not _needs_table(conv)
        ]
        if candidates:
            fused[add] = max(candidates, key=order.__getitem__)
    return fused


def fused_silus(program: Program, on_host: set[Layer]) -> dict[Layer, Layer]:
    """Each SiLU that a quantized source keeps apart, and the convolution that the compiler joins
    it to."""
    consumers = program.consumers()
    return {
        reader: conv
        for conv in program.layers
        if isinstance(conv, Conv) and conv.activation is None and len(consumers[conv.output]) == 1
        for reader in consumers[conv.output]
        if isinstance(reader, Activate)
        and reader.activation is not None
        and reader.activation.function == "silu"
        and conv.dtype == reader.dtype == "int8"
        and on_host.isdisjoint((conv, reader))
    }


def with_added_operand(work: Work, add: Work) -> Work:
    return replace(work, reads=work.reads + work.writes, extras=work.extras + add.extras)


def block_of(tensor: Tensor) -> Block:
    if tensor.on_host:
        return Block.of(tensor.shape, 4)
    block = Block.of(tensor.shape, 1 if tensor.dtype in ("int8", "uint8") else 2)
    return replace(block, is_int16=True) if tensor.dtype == "int16" else block


def _stored(tensor: Tensor, storage: Storage) -> Block:
    block = block_of(tensor)
    if tensor.data is not None:
        return block
    positions = storage.order_of(tensor).positions
    return replace(block, channels=block.size // positions, positions=positions)


def _matrices(tensors: list[Tensor]) -> tuple[Block, ...]:
    """Their last axis becomes the channels, whatever their rank."""
    return tuple(
        replace(block_of(each), channels=each.shape[-1], positions=each.size // each.shape[-1])
        for each in tensors
    )


def _needs_table(layer: Layer) -> bool:
    return layer.activation is not None and layer.activation.function not in _STRAIGHT_LINES


def kind_of(layer_type: type[Layer]) -> str:
    for kind, types in _KINDS.items():
        if issubclass(layer_type, types):
            return kind
    raise NotImplementedError(f"{layer_type.__name__} has no cost")


def _narrow_bits(layer: Layer) -> int | None:
    return {"int4": 4, "int8": 8}.get(layer.inputs[1].dtype) if layer.dtype == "float16" else None


def _product(layer: Layer) -> Product | None:
    if isinstance(layer, Conv):
        outputs, depth, *kernel = layer.inputs[1].shape
        # A transposed one runs as an ordinary one over an input spread out with zeros.
        positions = layer.output.size // outputs
        width = outputs // layer.groups
        return Product(
            positions, math.prod(kernel), depth, width, layer.groups, _narrow_bits(layer)
        )
    if isinstance(layer, Linear):
        width, depth = layer.inputs[1].shape
        return Product(layer.output.size // width, 1, depth, width, weight_bits=_narrow_bits(layer))
    if isinstance(layer, MatMul):
        *batches, rows, width = layer.output.shape
        return Product(rows, 1, layer.inputs[0].shape[-1], width, math.prod(batches))
    return None
