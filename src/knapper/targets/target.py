"""What is known about a chip, and how well."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Fact(Generic[T]):
    value: T
    inferred: bool = False  # derived or assumed, not read in a source


def inferred(value: T) -> Fact[T]:
    return Fact(value, inferred=True)


@dataclass(frozen=True)
class WindowLimits:
    """The largest values, on each axis."""

    kernel: int
    stride: int
    pad: int
    dilation: int


@dataclass(frozen=True)
class OperatorLimits:
    """What the vendor's compiler documents as running on the NPU."""

    conv: WindowLimits = field(default=WindowLimits(kernel=31, stride=7, pad=15, dilation=31))
    depthwise: WindowLimits = field(default=WindowLimits(kernel=8, stride=7, pad=15, dilation=32))
    conv_transpose: WindowLimits = field(
        default=WindowLimits(kernel=31, stride=8, pad=15, dilation=1)
    )
    pool: WindowLimits = field(default=WindowLimits(kernel=7, stride=8, pad=7, dilation=1))
    conv_transpose_strides: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7, 8)
    largest_resize_factor: int = 8
    largest_matmul_depth: int = 8192
    exponents: tuple[float, ...] = (0, 1, 2, 3, 0.5, -0.5)
    missing_functions: frozenset[str] = frozenset({"exp", "log", "sqrt", "erf"})
    missing_layers: frozenset[str] = frozenset({"reduce"})
    float16_only: frozenset[str] = frozenset({"div", "norm"})
    transposes: tuple[tuple[int, ...], ...] | None = None  # None: every permutation


@dataclass(frozen=True)
class Target:
    """A figure that is None, or a type without an entry, was not found in any source."""

    name: str
    cores: Fact[int]
    macs_per_cycle: Mapping[str, Fact[int]]  # per core, by type
    npu_mhz: Fact[int]
    has_float16: Fact[bool]
    limits: Fact[OperatorLimits]
    quantization_modes: tuple[str, ...]  # of the vendor's toolkit
    rated_tops: Fact[float] | None = None
    buffer_kib: Fact[int] | None = None  # per core
    dram_mhz: Fact[int] | None = None
    dram_bus_bits: Fact[int] | None = None
    # In bytes: an int8 tensor has this many channels per plane, a float16 one half as many.
    channel_group: Fact[int] | None = None
    conv_output_alignment: Fact[int] | None = None
    input_width_alignment: Fact[int] | None = None
    largest_input_width: Fact[int] | None = None
    first_generation: bool = False  # served by the vendor's older toolkit
