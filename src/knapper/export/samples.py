"""Made-up inputs for checking an export, since a .knap holds no data."""

from dataclasses import replace

import numpy as np

from knapper.data.dataset import Sample, smooth_noise, synthetic_sample
from knapper.inputs import InputSpec
from knapper.layers import Input, Program


def sample_for(program: Program) -> Sample:
    """An int8 input's grid says which values it expects."""
    sample = synthetic_sample([_typed(port) for port in program.inputs])
    generator = np.random.default_rng(0)
    for index, port in enumerate(program.inputs):
        if port.tensor.scale is not None and port.tensor.zero_point is not None:
            codes = np.rint(smooth_noise(port.spec, generator) * 255) - 128
            mean, std = port.spec.mean_and_std
            raw = (codes - port.tensor.zero_point.item()) * port.tensor.scale.item() * std + mean
            sample[index] = raw.astype(np.float32).reshape(port.spec.shape)
    return sample


def normalized(port: Input, raw: np.ndarray) -> np.ndarray:
    """As the input's tensor holds it."""
    spec = _typed(port)
    if np.dtype(spec.dtype).kind != "f":
        return np.asarray(raw, spec.dtype)
    mean, std = spec.mean_and_std
    return np.asarray((raw - mean) / std, spec.dtype).reshape(spec.shape)


def _typed(port: Input) -> InputSpec:
    return replace(port.spec, dtype=port.tensor.dtype if port.tensor.on_host else "float32")
