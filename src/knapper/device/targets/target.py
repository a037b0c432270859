"""What is known about a chip, and how well."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from knapper.device.targets.compiler import FULL_RUNTIME, CpuOperators
from knapper.device.targets.refusal import Refusal
from knapper.device.targets.teflon import TeflonLimits

T = TypeVar("T")

_CENTRED = ("half_pixel", "pytorch_half_pixel")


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

    def refusals(
        self,
        kernel: Sequence[int],
        strides: Sequence[int],
        pads: Sequence[int],
        dilations: Sequence[int],
    ) -> list[Refusal]:
        return [
            Refusal(subject, max(sizes), f"up to {limit}")
            for subject, sizes, limit in (
                ("kernel", kernel, self.kernel),
                ("stride", strides, self.stride),
                ("padding", pads, self.pad),
                ("dilation", dilations, self.dilation),
            )
            if max(sizes) > limit
        ]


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
    largest_rank: int = 4
    pad_modes: tuple[str, ...] = ("constant", "reflect")
    largest_resize_factor: int = 8
    largest_matmul_depth: int = 8192
    exponents: tuple[float, ...] = (0, 1, 2, 3, 0.5, -0.5)
    missing_functions: frozenset[str] = frozenset({"exp", "log", "sqrt", "erf"})
    missing_layers: frozenset[str] = frozenset({"reduce"})
    float16_only: frozenset[str] = frozenset({"div", "norm", "recurrence"})
    transposes: tuple[tuple[int, ...], ...] | None = None  # None: every permutation
    unaligned_transpose: int | None = 8192  # the most groups of 8 values, if rows end inside one

    def overflows_transposing(self, row_length: int, channels: int) -> bool:
        limit = self.unaligned_transpose or math.inf
        return bool(row_length % 8) and math.ceil(row_length / 8) * channels > limit

    def transposed_refusals(
        self,
        kernel: Sequence[int],
        strides: tuple[int, ...],
        pads: Sequence[int],
        dilations: Sequence[int],
    ) -> list[Refusal]:
        found = self.conv_transpose.refusals(kernel, [1], pads, dilations)
        if not set(strides) <= set(self.conv_transpose_strides):
            found.append(Refusal("stride", strides, f"only {self.conv_transpose_strides}"))
        for size, pad, dilation in zip(kernel, pads, dilations, strict=False):
            if pad > (size - 1) * dilation:
                found.append(Refusal("leading padding", pad, "less than the kernel"))
        return found

    def resize_refusals(
        self,
        mode: str,
        coordinates: str,
        rounding: str,
        factors: tuple[float, ...],
        size: tuple[int, ...],
    ) -> list[Refusal]:
        found = [Refusal("mode", mode, "nearest or linear")] if mode == "cubic" else []
        if size == (1, 1):
            return found
        limit = self.largest_resize_factor
        if not all(factor.is_integer() and factor <= limit for factor in factors):
            found.append(Refusal("factor", factors, f"whole factors up to {limit}"))
        if mode == "linear" and coordinates not in (*_CENTRED, "align_corners"):
            found.append(Refusal("coordinate mode", coordinates, "half_pixel or align_corners"))
        repeats = (
            rounding.startswith("round")
            if coordinates in _CENTRED
            else rounding == "floor" and coordinates in ("asymmetric", "tf_half_pixel_for_nn")
        )
        if mode == "nearest" and not repeats:
            found.append(Refusal("sampling", f"{coordinates}, {rounding}", "only repeated pixels"))
        return found


@dataclass(frozen=True)
class MatrixLayouts:
    """The native layouts of the matmul API. With the blocks (a, n, k) of a type, A is stored as
    [K/a, M, a] and B as [N/n, K/k, n, k]. A type without blocks has no product on the chip.
    """

    int8: tuple[int, int, int] | None = None
    float16: tuple[int, int, int] | None = None
    int4: tuple[int, int, int] | None = None
    segment: int | None = None  # a native B is cut into pieces of this many rows


@dataclass(frozen=True)
class Target:
    """A figure that is None, or a type without an entry, was not found in any source."""

    name: str
    cores: Fact[int]
    macs_per_cycle: Mapping[str, Fact[int]]  # per core, by type
    npu_mhz: Fact[int]
    has_float16: Fact[bool]
    limits: Fact[OperatorLimits]
    quantized_types: tuple[str, ...]  # of options.QUANTIZED_TYPES
    rated_tops: Fact[float] | None = None
    buffer_kib: Fact[int] | None = None  # per core
    dram_mhz: Fact[int] | None = None
    dram_bus_bits: Fact[int] | None = None
    # In bytes: an int8 tensor has this many channels per plane, a float16 one half as many.
    channel_group: Fact[int] | None = None
    conv_output_alignment: Fact[int] | None = None
    input_width_alignment: Fact[int] | None = None
    largest_input_width: Fact[int] | None = None
    nhwc_channel_alignment: int = 1  # of a native NHWC output of the C API, in bytes
    matrix_layouts: MatrixLayouts = field(default_factory=MatrixLayouts)
    timed_as: str | None = None  # a chip whose published frame rates hold for this one too
    cpu_operators: CpuOperators = FULL_RUNTIME  # of the vendor's runtime
    splits_table_activations: bool = False  # whether cores can share a layer with SiLU and the like
    first_generation: bool = False  # served by the vendor's older toolkit
    backend: str = "rknn"  # that makes the file which runs on it
    teflon: TeflonLimits | None = None  # for a chip that is driven by Mesa
