"""Options as Python programs pass them."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from knapper.core.errors import OptionError
from knapper.core.options import from_text
from knapper.core.options.values import InputRequest


def names(given: Any) -> Any:
    if isinstance(given, str):
        return [given]
    return list(given) if isinstance(given, Iterable) else given


def state(given: Any) -> dict[str, str]:
    """A dict, pairs, or texts as on the command line."""
    if isinstance(given, Mapping):
        pairs: list[Any] = list(given.items())
    else:
        pairs = names(given) if isinstance(given, Iterable) else [given]
    if all(
        isinstance(pair, tuple | list) and list(map(type, pair)) == [str, str] for pair in pairs
    ):
        return from_text.parse_state(list(map("=".join, pairs)))
    if all(isinstance(pair, str) for pair in pairs):
        return from_text.parse_state(pairs)
    raise OptionError(f"state is {given!r}. Give a dict of names, such as {{'h_out': 'h_in'}}.")


def dataset(given: Any) -> Any:
    """In a form that can be read more than once."""
    return given if given is None or isinstance(given, str | os.PathLike) else samples(given)


def samples(given: Any) -> Sequence[Any]:
    if isinstance(given, Mapping):
        return [given]
    if isinstance(given, Sequence) or getattr(given, "shape", None):
        return given
    try:
        remaining = iter(given)
    except TypeError:
        raise OptionError(
            f"The dataset is {given!r}. Give a path, or samples in a list or from a generator."
        ) from None
    return list(map(_snapshot, remaining))


def _snapshot(sample: Any) -> Any:
    """A generator may fill the same dict or array again for its next sample."""
    if isinstance(sample, Mapping):
        return {name: _snapshot(value) for name, value in sample.items()}
    if isinstance(sample, list | tuple):
        return list(map(_snapshot, sample))
    if hasattr(sample, "detach"):  # torch's
        return sample.detach().clone()
    return sample.copy() if hasattr(sample, "copy") else sample


def input_requests(inputs: Any) -> list[InputRequest]:
    try:
        if isinstance(inputs, Mapping):
            pairs = list(inputs.items())
        else:
            pairs = [(None, shape) for shape in _as_rows(inputs)]
        return [
            InputRequest(name, None if shape is None else tuple(map(operator.index, shape)))
            for name, shape in pairs
        ]
    except TypeError:
        raise OptionError(
            f"The input shapes are {inputs!r}. Give whole numbers, such as (1, 3, 224, 224)."
        ) from None


def shape_set_requests(sets: Any) -> list[list[InputRequest]]:
    import numpy as np

    if sets is None:
        return []
    if not isinstance(sets, list | tuple | np.ndarray) or any(map(np.isscalar, sets)):
        raise OptionError(
            f"The shape sets are {sets!r}. Give a list with a shape per input in each entry, such "
            "as [[[1, 3, 224, 224]], [[1, 3, 160, 160]]]."
        )
    return [input_requests(shapes) for shapes in sets]


def per_input(name: str, values: Any) -> list[list[float]]:
    import numpy as np

    try:
        rows: list[Any] = [[values]] if np.isscalar(values) else _as_rows(values)
        return [[] if row is None else [float(value) for value in np.ravel(row)] for row in rows]
    except (TypeError, ValueError, OverflowError):
        raise OptionError(f"The {name} is {values!r}. Give one number per channel.") from None


def _as_rows(values: Any) -> list[Any]:
    """A flat sequence is about the first input."""
    import numpy as np

    if values is None or len(values) == 0:
        return []
    return [values] if all(np.isscalar(value) for value in values) else list(values)
