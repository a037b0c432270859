"""What Knapper knows of: chips, devices, formats, recipes and rules. `--help` imports this."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from knapper.backends import BACKENDS, DEVICES
from knapper.core.options import BuildOptions

if TYPE_CHECKING:
    from knapper.device.targets import Target as Chip

__all__ = [
    "DEVICES",
    "FORMATS",
    "Chip",
    "check_types",
    "chips",
    "find_chip",
    "native_prefix",
    "recipe_names",
    "rule_names",
    "sample_suffixes",
    "wider_type",
]

FORMATS = tuple(BACKENDS)


def chips() -> dict[str, Chip]:
    from knapper.device.targets import TARGETS

    return TARGETS


def find_chip(name: str) -> Chip:
    from knapper.device.targets import find_target

    return find_target(name)


def check_types(options: BuildOptions) -> None:
    """Fails if the chip lacks the quantized type, even before there is a dataset."""
    from knapper.compiler.quantize import check_target_types

    check_target_types(find_chip(options.target), replace(options, dataset=()))


def wider_type(chip: str, asker: str) -> str:
    """The chip's 16-bit type. `asker` is named in the error if it has none."""
    from knapper.compiler.quantize import rules

    return rules.wider_type(find_chip(chip), asker)


def recipe_names() -> list[str]:
    from knapper.tasks.recipes.families import AUTO, RECIPES

    return [AUTO, *RECIPES]


def rule_names() -> list[str]:
    from knapper.compiler.rewrite.families import ALL_RULES

    return list(ALL_RULES)


def sample_suffixes() -> list[str]:
    from knapper.tasks.data.dataset import DATASET_SUFFIXES

    return sorted(DATASET_SUFFIXES)


def native_prefix() -> Path:
    """The folder that holds the C libraries in lib, and their headers in include."""
    from knapper.runtime.library import library_path

    return library_path().resolve().parents[1]
