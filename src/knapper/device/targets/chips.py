"""The chips. docs/reference/chips.md gives the sources, and how inferred figures were derived.

After a change, `python -m scripts.chip_tables` rewrites the C++ table and the docs' tables.
"""

from dataclasses import replace

from knapper.device.targets.compiler import MINI_RUNTIME
from knapper.device.targets.target import Fact, MatrixLayouts, OperatorLimits, Target, inferred
from knapper.device.targets.teflon import TeflonLimits

_LIMITS = OperatorLimits()
_INT8 = ("w8a8", "w8a8_symmetric")
_POWER_OF_TWO_STRIDES = replace(_LIMITS, conv_transpose_strides=(1, 2, 4, 8))

_RK3588 = Target(
    name="rk3588",
    cores=Fact(3),
    macs_per_cycle={
        "int4": Fact(2048),
        "int8": Fact(1024),
        "int16": Fact(512),
        "float16": Fact(512),
        "bfloat16": Fact(512),
        "tfloat32": Fact(256),
    },
    npu_mhz=Fact(1000),
    has_float16=Fact(True),
    limits=Fact(_POWER_OF_TWO_STRIDES),
    quantized_types=(*_INT8, "dfp16"),
    rated_tops=Fact(6),
    buffer_kib=Fact(384),
    dram_mhz=Fact(2112),
    dram_bus_bits=Fact(64),
    channel_group=Fact(16),
    conv_output_alignment=Fact(32),
    input_width_alignment=Fact(16),
    largest_input_width=Fact(8192),
    nhwc_channel_alignment=16,
    matrix_layouts=MatrixLayouts((16, 32, 32), (8, 16, 32), (32, 64, 32), segment=8192),
)

_RK3588_MAINLINE = replace(
    _RK3588,
    name="rk3588-mainline",
    cores=inferred(1),
    npu_mhz=Fact(200),  # the stock driver leaves the clock as it is at boot
    has_float16=Fact(False),
    quantized_types=("uint8",),
    rated_tops=None,
    backend="tflite",
    teflon=TeflonLimits(),
)

_RK3576 = replace(
    _RK3588,
    name="rk3576",
    cores=Fact(2),
    # Its weight block implies 1024 and its rating 1536; measured frame rates side with 1024.
    macs_per_cycle={"int8": inferred(1024), "float16": inferred(512)},
    limits=Fact(replace(_LIMITS, unaligned_transpose=None)),
    quantized_types=(*_INT8, "dfp16", "w4a16"),
    buffer_kib=inferred(512),  # half of the 1 MiB that its cores share
    dram_bus_bits=Fact(32),
    largest_input_width=Fact(4096),
    nhwc_channel_alignment=1,
    matrix_layouts=replace(_RK3588.matrix_layouts, segment=4096),
    splits_table_activations=True,
)

_RK3568 = Target(
    name="rk3568",
    cores=Fact(1),
    macs_per_cycle={"int8": inferred(512), "float16": inferred(128)},
    npu_mhz=Fact(1000),
    has_float16=Fact(True),
    limits=Fact(
        replace(
            _POWER_OF_TWO_STRIDES,
            missing_layers=_LIMITS.missing_layers | {"softmax"},
            transposes=((2, 1, 0, 3), (2, 1, 3, 0), (3, 1, 0, 2), (3, 1, 2, 0)),
        )
    ),
    quantized_types=(*_INT8, "dfp16"),
    rated_tops=Fact(1),
    buffer_kib=inferred(256),
    dram_mhz=Fact(1560),
    dram_bus_bits=inferred(32),
    channel_group=Fact(8),
    conv_output_alignment=Fact(16),
    input_width_alignment=Fact(8),
    largest_input_width=Fact(4096),
    nhwc_channel_alignment=8,
    matrix_layouts=MatrixLayouts((8, 16, 32), (4, 8, 16)),
)

_RK3562 = replace(
    _RK3568,
    name="rk3562",
    cores=inferred(1),
    macs_per_cycle={"int8": inferred(512), "float16": inferred(256)},
    limits=Fact(replace(_LIMITS, missing_layers=_LIMITS.missing_layers | {"min"})),
    quantized_types=(*_INT8, "dfp16", "w8a16"),
    channel_group=Fact(16),
    conv_output_alignment=Fact(32),
    input_width_alignment=Fact(16),
    nhwc_channel_alignment=1,
    matrix_layouts=MatrixLayouts((16, 16, 32), (8, 8, 32)),
)

_RV1106 = Target(
    name="rv1106",
    cores=inferred(1),
    macs_per_cycle={"int8": inferred(512)},
    npu_mhz=Fact(500),
    has_float16=Fact(False),
    limits=Fact(
        replace(
            _LIMITS,
            missing_layers=_LIMITS.missing_layers | {"div", "gather", "min", "norm", "recurrence"},
            missing_functions=_LIMITS.missing_functions | {"mish"},
            exponents=(0, 1, 2, 3),
            float16_only=frozenset(),
        )
    ),
    cpu_operators=MINI_RUNTIME,
    quantized_types=(*_INT8, "dfp16", "w16a16i"),
    rated_tops=Fact(0.5),
    buffer_kib=inferred(256),
    dram_mhz=Fact(924),
    channel_group=Fact(16),
    conv_output_alignment=Fact(32),
    input_width_alignment=Fact(16),
    largest_input_width=Fact(4096),
)

# Only its alignments are published. The rest is taken from the RV1106.
_RV1106B = Target(
    name="rv1106b",
    cores=inferred(1),
    macs_per_cycle={"int8": inferred(512)},
    npu_mhz=inferred(500),
    has_float16=Fact(False),
    limits=inferred(_RV1106.limits.value),
    cpu_operators=MINI_RUNTIME,
    quantized_types=(*_INT8, "dfp16"),
    channel_group=Fact(8),
    conv_output_alignment=Fact(8),
    input_width_alignment=Fact(8),
)

_RV1126B = Target(
    name="rv1126b",
    cores=inferred(1),
    macs_per_cycle={},
    npu_mhz=Fact(950),
    has_float16=Fact(True),
    limits=_RK3576.limits,
    quantized_types=(*_INT8, "dfp16", "w4a16"),
    channel_group=Fact(16),
    conv_output_alignment=Fact(32),
    input_width_alignment=Fact(16),
    largest_input_width=Fact(4096),
)

_RK3399PRO = Target(
    name="rk3399pro",
    cores=inferred(1),
    macs_per_cycle={"int8": Fact(1920), "int16": Fact(192), "float16": Fact(64)},
    npu_mhz=Fact(792),
    has_float16=Fact(True),
    limits=inferred(_LIMITS),  # the later chips' limits stand in for this generation's
    quantized_types=(*_INT8, "uint8", "dfp8", "dfp16"),  # w8a8 is uint8, 128 lower
    rated_tops=inferred(3),
    dram_mhz=Fact(934),
    first_generation=True,
)

_RK1808 = replace(
    _RK3399PRO,
    name="rk1808",
    macs_per_cycle={name: inferred(fact.value) for name, fact in _RK3399PRO.macs_per_cycle.items()},
    has_float16=inferred(True),
    rated_tops=Fact(3),
    dram_mhz=Fact(924),
)

TARGETS: dict[str, Target] = {
    target.name: target
    for target in (
        _RK3588,
        replace(_RK3588, name="rk3588s", timed_as="rk3588"),
        _RK3588_MAINLINE,
        _RK3576,
        replace(_RK3568, name="rk3566", rated_tops=Fact(0.8), dram_mhz=Fact(1056)),
        replace(_RK3568, timed_as="rk3566"),
        _RK3562,
        replace(_RV1106, name="rv1103"),
        replace(_RV1106B, name="rv1103b"),
        _RV1106,
        _RV1106B,
        _RV1126B,
        _RK1808,
        _RK3399PRO,
        replace(
            _RK1808,
            name="rv1109",
            macs_per_cycle={"int8": inferred(1010)},
            npu_mhz=Fact(594),
            rated_tops=Fact(1.2),
        ),
        replace(
            _RK1808,
            name="rv1126",
            macs_per_cycle={"int8": inferred(1070)},
            npu_mhz=Fact(934),
            rated_tops=Fact(2),
        ),
    )
}
