"""Inputs for checking an export. A .knap holds no data, so without a dataset they are made up."""

from collections.abc import Sequence

import numpy as np

from knapper.core.options import DatasetSource
from knapper.device.layers import Input, Program
from knapper.device.layers.base import CODE_LIMITS
from knapper.runtime.simulation import Simulation
from knapper.tasks.data.dataset import Sample, open_dataset, smooth_noise, spread, synthetic_sample
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.sequences import Sequences

SAMPLE_COUNT = 16


def samples_from(
    source: DatasetSource,
    program: Program,
    skip_bad: bool = False,
    omissions: Omissions | None = None,
) -> list[Sample]:
    largest = program.largest_variant()
    specs = [port.spec for port in largest.inputs]
    dataset = open_dataset(source, specs, bool(program.variants), skip_bad, omissions)
    if largest.state_pairs():  # there is no float model here, so the simulator gives the state
        dataset = Sequences(dataset, Simulation(largest).run, [p.name for p in largest.outputs])
    picks = spread(range(len(dataset)), SAMPLE_COUNT)
    return [dataset[index] for start in range(4) for index in picks[start::4]]  # any few are apart


def held_out_first(held_out: Sequence[Sample], others: Sequence[Sample]) -> list[Sample]:
    """Both simulators share the calibration, so its own samples favour neither."""

    def is_new(sample: Sample) -> bool:
        return not any(all(map(np.array_equal, sample, each)) for each in held_out)

    return [*spread(held_out, SAMPLE_COUNT), *filter(is_new, others)][:SAMPLE_COUNT]


def sample_for(program: Program) -> Sample:
    """A made-up sample. A quantized input gets values that span its range."""
    sample = synthetic_sample([port.spec for port in program.inputs])
    generator = np.random.default_rng(0)
    for index, port in enumerate(program.inputs):
        if port.tensor.scale is not None and port.tensor.zero_point is not None:
            low, high = CODE_LIMITS[port.tensor.dtype]
            codes = np.rint(smooth_noise(port.spec, generator) * (high - low)) + low
            mean, std = port.spec.mean_and_std
            raw = (codes - port.tensor.zero_point.item()) * port.tensor.scale.item() * std + mean
            sample[index] = raw.astype(np.float32).reshape(port.spec.shape)
    return sample


def source_type(port: Input) -> str:
    """In which the input's normalized values come. Pixels with a mean or std can't stay uint8."""
    mean, std = port.spec.mean_and_std
    return (
        "uint8"
        if port.spec.from_uint8 and not mean.any() and all(std.ravel() == 1)
        else port.spec.dtype
    )


def as_in_the_source(port: Input, raw: np.ndarray) -> np.ndarray:
    return port.spec.normalize(raw).astype(source_type(port))
