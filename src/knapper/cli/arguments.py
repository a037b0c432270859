"""Options as people type them."""

import re

from knapper.errors import OptionError
from knapper.options import InputRequest

_SHAPE = re.compile(r"-?\d+(?:\s*[x\u00d7,*]\s*-?\d+)*", re.IGNORECASE)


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
