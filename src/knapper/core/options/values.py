"""Option values that are more than a number or a word."""

import math
from dataclasses import dataclass

from knapper.core.errors import OptionError, shape_text
from knapper.core.limits import TENSOR_VALUES


@dataclass(frozen=True)
class InputRequest:
    """A shape for an input, or a tensor at which to cut. Without a name: the next input."""

    name: str | None = None
    shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if math.prod(max(abs(size), 1) for size in self.shape or ()) > TENSOR_VALUES:
            raise OptionError(
                f"The input shape is {shape_text(self.shape or ())}, and Knapper's limit is "
                f"{TENSOR_VALUES:,} values."
            )
