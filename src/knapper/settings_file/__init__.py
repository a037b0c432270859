"""The file that records a build's options and decisions, for editing and for building again."""

from collections.abc import Mapping
from typing import Any

from knapper.errors import OptionError
from knapper.files import PathLike
from knapper.options import BuildOptions, ImportOptions


def combine(
    path: PathLike | None, importing: ImportOptions, building: Mapping[str, Any]
) -> tuple[ImportOptions, BuildOptions]:
    if path is not None:
        raise OptionError("Settings files are not supported.")
    given = {name: value for name, value in building.items() if value is not None}
    return importing, BuildOptions(**({"target": "rk3588"} | given))
