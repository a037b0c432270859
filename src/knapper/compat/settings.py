"""The arguments of RKNN.config, as Knapper's options."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from knapper.api import per_input
from knapper.errors import OptionError, suggestion
from knapper.targets import find_target

_CHOICES = {
    "quantized_dtype": ("w8a8", "asymmetric_quantized-8"),
    "quantized_algorithm": ("normal",),
    "quantized_method": ("channel", "layer"),
}
# These concern only how Rockchip's compiler builds the file. It checks their values.
_FOR_THE_COMPILER = (
    "optimization_level",
    "custom_string",
    "remove_weight",
    "compress_weight",
    "single_core_mode",
    "mini_rknn",
    "enable_flash_attention",
    "memory_plan_strategy",
    "compute_order",
    "disable_rules",
    "sram_prefer",
    "nbuf_prefer",
    "enable_const_share",
    "enable_core0_only_mode",
)
_HANDLED = {
    "mean_values",
    "std_values",
    "target_platform",
    "quant_img_RGB2BGR",
    *_CHOICES,
    *_FOR_THE_COMPILER,
}


class _Default(str):
    """Reads as the vendor's default, yet can be told from the same word passed on purpose."""


DEFAULT_ALGORITHM = _Default("normal")


@dataclass(frozen=True)
class Settings:
    target: str
    means: list[list[float]]
    stds: list[list[float]]
    bgr: bool | list[bool]
    effort: str
    per_channel: bool
    vendor_config: Mapping[str, Any]


def read_settings(config: Callable[..., Any], given: Mapping[str, Any]) -> Settings:
    refuse_unhandled(config, given, _HANDLED)
    for name, choices in _CHOICES.items():
        if given[name] not in choices:
            raise OptionError(
                f"{name}={given[name]!r} is not supported. Use {' or '.join(map(repr, choices))}."
            )
    if not isinstance(given["target_platform"], str):
        raise OptionError("target_platform must name one chip, as in target_platform='rk3588'.")
    bgr = given["quant_img_RGB2BGR"]
    return Settings(
        target=find_target(given["target_platform"]).name,
        means=per_input("mean", given["mean_values"]),
        stds=per_input("std", given["std_values"]),
        bgr=[bool(flag) for flag in bgr] if isinstance(bgr, list | tuple) else bool(bgr),
        effort="balanced" if given["quantized_algorithm"] is DEFAULT_ALGORITHM else "fast",
        per_channel=given["quantized_method"] == "channel",
        vendor_config={
            name: value
            for name, value in changed(config, given).items()
            if name in _FOR_THE_COMPILER
        },
    )


def changed(method: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that don't have their default value."""
    parameters = inspect.signature(method).parameters

    def is_default(name: str, value: Any) -> bool:
        default = parameters[name].default
        return value is default or (np.isscalar(value) and value == default)

    return {
        name: value
        for name, value in given.items()
        if name not in parameters or not is_default(name, value)
    }


def refuse_unhandled(
    method: Callable[..., Any], given: Mapping[str, Any], handled: set[str]
) -> None:
    """An argument that would have no effect may only have its default value."""
    parameters = inspect.signature(method).parameters
    for name, value in changed(method, given).items():
        if name in handled:
            continue
        if name not in parameters:
            raise OptionError(
                f"The argument '{name}' is not supported.{suggestion(name, parameters)}"
            )
        raise OptionError(f"{name}={value!r} is not supported. Leave it out.")
