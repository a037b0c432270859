"""Attaches mean, std and colour order to a graph's inputs."""

from collections.abc import Sequence
from itertools import islice, zip_longest

import numpy as np
import onnx_ir as ir

from knapper.errors import OptionError, shape_text
from knapper.graph import values
from knapper.inputs import PICTURE_CHANNELS, InputSpec
from knapper.options import ImportOptions


def input_specs(model: ir.Model, options: ImportOptions) -> list[InputSpec]:
    inputs = model.graph.inputs
    for name, lists in (("mean", options.means), ("std", options.stds)):
        if len(lists) > len(inputs) and not options.drop_surplus:
            raise OptionError(
                f"A {name} is given for {len(lists)} inputs, but the model has {len(inputs)}."
            )
    flags = options.bgr if isinstance(options.bgr, Sequence) else [options.bgr] * len(inputs)
    columns = islice(zip_longest(inputs, options.means, options.stds, flags), len(inputs))
    specs = [_spec(value, mean or (), std or (), bool(bgr)) for value, mean, std, bgr in columns]
    if any(flags) and not any(spec.bgr for spec in specs) and not options.drop_surplus:
        raise OptionError("BGR is asked for, but no input has 3 or 4 channels. Leave it out.")
    return specs


def _spec(value: ir.Value, mean: Sequence[float], std: Sequence[float], bgr: bool) -> InputSpec:
    name, shape = values.name_of(value), values.shape_of(value)
    count = max(len(mean), len(std), 1)
    axis = _channel_axis(value, count)
    channels = 1 if axis is None else shape[axis]
    for kind, numbers in (("mean", mean), ("std", std)):
        if len(numbers) not in (0, 1, channels):
            raise OptionError(
                f"The {kind} has {len(numbers)} values, but the input '{name}' "
                f"({shape_text(shape)}) "
                f"has {channels} channel(s). Give one value per channel."
            )
        if not all(abs(number) <= float(np.finfo(np.float32).max) for number in numbers):
            raise OptionError(
                f"The {kind} of the input '{name}' is {list(numbers)}. Give finite numbers."
            )
    if any(np.float32(number) == 0 for number in std):
        raise OptionError(
            f"The std of the input '{name}' holds 0, and values are divided by it. Use 1 for no "
            "scaling."
        )
    mean, std = (
        np.resize(np.array(v, np.float32), count).tolist() for v in (mean or [0], std or [1])
    )
    return InputSpec(name, shape, axis, tuple(mean), tuple(std), bgr and channels in (3, 4))


def _channel_axis(value: ir.Value, count: int) -> int | None:
    """Axis 1, unless the shape says that this is a picture laid out otherwise."""
    shape = values.shape_of(value)
    if len(shape) < 2:
        return 0 if shape else None
    if any(user.op_type == "Conv" for user in value.consumers()):
        return 1
    candidates = {3: (0, 2, 1), 4: (1, 3)}.get(len(shape), (1,))
    for size in (count,) if count > 1 else (3, *PICTURE_CHANNELS):
        for axis in candidates:
            if shape[axis] == size:
                return axis
    return 1
