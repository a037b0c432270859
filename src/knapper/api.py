"""The two public functions."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from knapper.errors import ModelError, OptionError
from knapper.files import PathLike, read_file
from knapper.options import BuildOptions, DatasetSource, ImportOptions, InputRequest
from knapper.runtime.model import Model

Shape = Sequence[int]
PerChannel = float | Sequence[float] | Sequence[Sequence[float]]


def load(
    path: PathLike,
    *,
    threads: int | None = None,
    device: str = "cpu",
    cores: Sequence[int] | None = None,
) -> Model:
    """Opens a .knap file.

    threads: defaults to KNAPPER_THREADS, or else one per CPU core, up to 8.
    device: "cpu" simulates. "npu" runs the file's compiled segments on this board's NPU.
    cores: the NPU cores to use, such as [2] or [0, 1, 2]. By default a run takes an idle one.
    """
    data = read_file(Path(path), "model file", ModelError)
    return Model(data, origin=str(path), threads=threads, device=device, cores=cores)


def convert(
    source: PathLike,
    target: str = "rk3588",
    *,
    dataset: DatasetSource | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    bgr: bool = False,
    inputs: Mapping[str, Shape | None] | Shape | Sequence[Shape] | None = None,
    outputs: str | Sequence[str] | None = None,
    effort: str = "balanced",
    io: str = "auto",
) -> Model:
    """Converts a model file for a chip: to int8 with a dataset, to float16 without.

    dataset: a folder, a list file, or a sequence of samples. A sample is a path or an array, or a
        tuple with one of those per input.
    mean, std: per channel, on the scale of the raw data, for the first input; or a list per input.
    bgr: the model expects pictures with blue first.
    inputs: shapes, by name or in the inputs' order. The name of an inner tensor cuts the graph.
    outputs: the tensors to return, in order.
    effort: "fast" makes every layer int8; "balanced" uses float16 where int8 won't do.
    io: "int8" or "float16" sets the stored type of inputs and outputs.

    The result is compared with the original, and doubts go to the "knapper" logger as warnings.
    """
    from knapper import pipeline  # so that `load` never pays for the converter

    importing = ImportOptions(
        inputs=input_requests(inputs),
        outputs=[outputs] if isinstance(outputs, str) else list(outputs or ()),
        means=per_input("mean", mean),
        stds=per_input("std", std),
        bgr=bgr,
    )
    building = BuildOptions(target, dataset, effort, io)
    conversion = pipeline.convert(Path(source), importing, building)
    conversion.log_notices()
    return conversion.model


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


def per_input(name: str, values: Any) -> list[list[float]]:
    try:
        rows: list[Any] = [[values]] if np.isscalar(values) else _as_rows(values)
        return [[] if row is None else [float(value) for value in np.ravel(row)] for row in rows]
    except (TypeError, ValueError):
        raise OptionError(f"The {name} is {values!r}. Give one number per channel.") from None


def _as_rows(values: Any) -> list[Any]:
    """A flat sequence is about the first input."""
    if values is None or len(values) == 0:
        return []
    return [values] if all(np.isscalar(value) for value in values) else list(values)
