"""Options as people type them."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from knapper.core.errors import OptionError
from knapper.core.options.values import InputRequest

_WHOLE = r"-?\d{1,600}"  # Python refuses to read far longer ones
_SHAPE = re.compile(rf"{_WHOLE}(?:\s*[x\u00d7,*]\s*{_WHOLE})*", re.IGNORECASE)


def parse_numbers(option: str, text: str) -> list[float]:
    """Takes a Chinese keyboard's comma too."""
    try:
        return [float(word) for word in re.split(r"\s*[,\uff0c]\s*|\s+", text.strip("[]() "))]
    except ValueError:
        raise OptionError(
            f"{option} is '{text}'. Give numbers with commas, such as 127.5,127.5,127.5."
        ) from None


def parse_input(text: str) -> InputRequest:
    """NAME=SHAPE, SHAPE, or the NAME of a tensor to cut at."""
    name, equals, shape = text.rpartition("=")
    shape = shape.strip("[]() ")
    if _SHAPE.fullmatch(shape) and (equals or not shape.isdigit()):
        return InputRequest(name or None, tuple(map(int, re.findall(r"-?\d+", shape))))
    if equals:
        raise OptionError(f"--input is '{text}'. Give a shape such as {name}=1x3x640x640.")
    return InputRequest(text)


def parse_shape_set(text: str) -> list[InputRequest]:
    words = re.split(r"\s*;\s*|(?<![,\s])\s+(?![,\s])", text.strip())
    if not all(_SHAPE.fullmatch(word.rpartition("=")[2].strip("[]() ")) for word in words):
        raise OptionError(
            f"--shape-set is '{text}'. Give a shape per input, such as 1x3x224x224 or "
            "'image=1x3x224x224 scale=1x2'."
        )
    return [parse_input(word if "=" in word else f"={word}") for word in words]


def parse_constants(texts: Sequence[str]) -> dict[str, Any]:
    pairs = _pairs("--constant", texts, "scale=1,1 or scale=values.npy")
    return {name: _constant(text) for name, text in pairs.items()}


def _constant(text: str) -> Any:
    if text.lower().endswith(".npy"):
        return Path(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(rf"{_WHOLE}(\s*,\s*{_WHOLE})*", text):  # a float would round the widest
        return [int(word) for word in text.split(",")]
    return parse_numbers("--constant", text)


def parse_op_targets(texts: Sequence[str]) -> dict[str, str]:
    return _pairs("--op-target", texts, "Softmax=cpu")


def parse_state(texts: Sequence[str]) -> dict[str, str]:
    return _pairs("--state", texts, "state_out=state_in")


def parse_vendor_options(texts: Sequence[str]) -> dict[str, Any]:
    options = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise OptionError(
                f"--vendor-option is '{text}'. Give NAME=VALUE, such as compress_weight=True."
            )
        try:
            options[name] = ast.literal_eval(
                value.capitalize() if value in ("true", "false") else value
            )
        except (ValueError, SyntaxError):
            options[name] = value
    return options


def _pairs(option: str, texts: Sequence[str], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name or not value:
            raise OptionError(f"{option} is '{text}'. Give a name and a value, as in {example}.")
        if name in pairs:
            raise OptionError(f"{option} names '{name}' twice.")
        pairs[name] = value
    return pairs
