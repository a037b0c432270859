"""Knapper's environment variables (docs/reference/command-line.md)."""

import difflib
import os

from knapper.core.errors import OptionError

_PREFIX = "KNAPPER_"
_NAMES = (
    "FONT",
    "HOME",
    "ISA",
    "LANG",
    "ONNXRUNTIME",
    "RKNNRT",
    "SIMULATE",
    "STRICT",
    "TARGET",
    "TEFLON",
    "THREADS",
    "VENDOR_PYTHON",
)
_MOST_THREADS = 256  # as in the native library


def simulates_boards() -> bool:
    value = os.environ.get("KNAPPER_SIMULATE") or "0"
    if value not in ("0", "1"):
        raise OptionError(f"KNAPPER_SIMULATE is {value!r}. Give 1 or 0.")
    return value == "1"


def chosen_threads() -> int | None:
    if not (value := os.environ.get("KNAPPER_THREADS")):
        return None
    if value.strip().lstrip("+0") not in map(str, range(1, _MOST_THREADS + 1)):
        raise OptionError(f"KNAPPER_THREADS is '{value}'. Use a number from 1 to {_MOST_THREADS}.")
    return int(value)


def misspelt_variables() -> list[str]:
    """A warning for each. A name that resembles none of Knapper's may be the user's own."""
    return [
        f"The variable '{name}' has no effect. Did you mean '{_PREFIX}{near}'?"
        for name in sorted(os.environ)
        if name.upper().startswith(_PREFIX)
        for near in difflib.get_close_matches(name.upper().removeprefix(_PREFIX), _NAMES, 1, 0.65)
        if name != _PREFIX + near
    ]
