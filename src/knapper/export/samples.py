"""Made-up inputs for checking an export, since a .knap holds no data."""

import numpy as np

from knapper.data.dataset import Sample, smooth_noise, synthetic_sample
from knapper.layers import Input, Program
from knapper.layers.base import CODE_LIMITS


def sample_for(program: Program) -> Sample:
    """A quantized input's grid says which values it expects."""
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
        if port.spec.pixels and not mean.any() and all(std.ravel() == 1)
        else port.spec.dtype
    )


def as_in_the_source(port: Input, raw: np.ndarray) -> np.ndarray:
    return port.spec.normalize(raw).astype(source_type(port))
