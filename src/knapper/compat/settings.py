"""The arguments of RKNN.config, as Knapper's options."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from knapper.api import per_input, shape_set_requests
from knapper.compat.log import Log
from knapper.compat.quantization import ARGUMENTS, Thresholds, quantization_fields
from knapper.errors import KnapperError, OptionError, suggestion
from knapper.options import BuildOptions, InputRequest
from knapper.targets import find_target

# These concern how Rockchip's compiler builds the file. It checks their values.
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
    "dynamic_input",
    "op_target",
    "model_pruning",
    *ARGUMENTS,
    *_FOR_THE_COMPILER,
}


@dataclass(frozen=True)
class Settings:
    means: list[list[float]]
    stds: list[list[float]]
    bgr: bool | list[bool]
    shape_sets: list[list[InputRequest]]
    building: BuildOptions  # without the dataset
    thresholds: Thresholds
    vendor_config: Mapping[str, Any]


def read_settings(config: Callable[..., Any], given: dict[str, Any], log: Log) -> Settings:
    refuse_unhandled(config, given, _HANDLED)
    if not isinstance(given["target_platform"], str):
        raise OptionError("target_platform must name one chip, as in target_platform='rk3588'.")
    bgr = given["quant_img_RGB2BGR"]
    level = given["optimization_level"]
    if isinstance(level, int) and level > 3:
        log.warning(f"config: optimization_level is {level}. The highest, 3, is used.")
        given["optimization_level"] = 3
    our_rules, their_rules = _split_rules(given.pop("disable_rules", None) or [])
    vendor_config = {k: v for k, v in changed(config, given).items() if k in _FOR_THE_COMPILER}
    settings = Settings(
        means=per_input("mean", given["mean_values"]),
        stds=per_input("std", given["std_values"]),
        bgr=[bool(flag) for flag in bgr] if isinstance(bgr, list | tuple) else bool(bgr),
        shape_sets=shape_set_requests(given["dynamic_input"]),
        building=BuildOptions(
            find_target(given["target_platform"]).name,
            optimization_level=given["optimization_level"],
            compress_weights=bool(given["compress_weight"]),
            prune=bool(given["model_pruning"]),
            disabled_rules=our_rules,
            op_target=given["op_target"] or {},
            **quantization_fields(given),
        ),
        thresholds=Thresholds(given["auto_hybrid_cos_thresh"], given["auto_hybrid_euc_thresh"]),
        vendor_config=vendor_config | ({"disable_rules": their_rules} if their_rules else {}),
    )
    if given["quantized_dtype"] != "w8a8" or settings.building.group_size is not None:
        from knapper.quantize import check_target_types

        building = replace(settings.building, dataset=())
        check_target_types(find_target(building.target), building)
    return settings


def _split_rules(names: Any) -> tuple[list[str], list[str]]:
    """Knapper's rules, and the rest, which are taken for those of Rockchip's compiler."""
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise OptionError(f"disable_rules is {names!r}. Give a list of names.")
    if not names:
        return [], []
    from knapper.rewrite.families import ALL_RULES

    return [n for n in names if n in ALL_RULES], [n for n in names if n not in ALL_RULES]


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


def arguments(scope: dict[str, Any]) -> dict[str, Any]:
    named = {name: value for name, value in scope.items() if name not in ("self", "kwargs")}
    return named | scope.get("kwargs", {})


def as_path(value: Any) -> Path:
    try:
        return Path(value)
    except TypeError:
        raise KnapperError(
            f"Expected the path of a file, but got {type(value).__name__}."
        ) from None
