"""The comparison with the float original that ends every conversion."""

import math
from dataclasses import dataclass

import numpy as np

from knapper.data.dataset import Dataset, Sample, synthetic_sample
from knapper.errors import ModelError, shape_text
from knapper.graph.reference import FloatSession
from knapper.importers import SourceModel
from knapper.layers import Program
from knapper.layers.heads import Head
from knapper.runtime.model import Model

SAMPLE_COUNT = 8
FLOAT16_TOLERANCE = 0.02
INT8_TOLERANCE = 0.15
_FLOAT16_STEP = 2.0**-24


@dataclass
class Reference:
    samples: list[Sample]
    outputs: list[list[np.ndarray]]
    synthetic: bool


@dataclass(frozen=True)
class Deviation:
    output: str
    part: str | None  # the tensor that this part of a joined output comes from
    relative_error: float

    @property
    def sqnr_db(self) -> float:
        return -20 * math.log10(self.relative_error) if self.relative_error else math.inf


@dataclass
class Comparison:
    deviations: list[Deviation]
    sample_count: int
    synthetic: bool
    quantized: bool

    @property
    def basis(self) -> str:
        if self.synthetic:
            return "a synthetic input"
        return f"{self.sample_count} calibration sample{'s' * (self.sample_count != 1)}"

    def doubts(self) -> list[str]:
        """One warning for each output that is, wholly or in part, too far from float."""
        tolerance = INT8_TOLERANCE if self.quantized else FLOAT16_TOLERANCE
        worst: dict[str, Deviation] = {}
        for deviation in sorted(self.deviations, key=lambda each: each.relative_error):
            if deviation.relative_error > tolerance:
                worst[deviation.output] = deviation
        return [self._doubt(deviation) for deviation in worst.values()]

    def _doubt(self, deviation: Deviation) -> str:
        subject = f"Output '{deviation.output}'"
        if deviation.part:
            subject += f", in its part '{deviation.part}',"
        if math.isinf(deviation.relative_error):
            finding = "has infinite or NaN values where the float model has none"
        else:
            finding = f"differs from the float model by {deviation.relative_error:.0%}"
        remedy = (
            "Check the mean, std and dataset, or build in float16."
            if self.quantized
            else "Check the mean and std; values beyond 65504 overflow float16."
        )
        return f"{subject} {finding} on {self.basis}. {remedy}"


def run_original(source: SourceModel, dataset: Dataset | None) -> Reference:
    if dataset is None:
        samples = [synthetic_sample(source.inputs)]
    else:
        picks = np.linspace(0, len(dataset) - 1, min(SAMPLE_COUNT, len(dataset)))
        samples = [dataset[int(index)] for index in picks]
    try:
        session = FloatSession(source.model)
        outputs = [
            session.run(
                [spec.normalize(raw) for spec, raw in zip(source.inputs, sample, strict=True)]
            )
            for sample in samples
        ]
    except ModelError as failure:
        shapes = ", ".join(f"'{spec.name}' is {shape_text(spec.shape)}" for spec in source.inputs)
        raise ModelError(f"{str(failure).rstrip('.')}. Check the input shapes: {shapes}.") from None
    return Reference(samples, outputs, synthetic=dataset is None)


def compare(model: Model, program: Program, reference: Reference) -> Comparison:
    results = [model.run(*sample) for sample in reference.samples]
    producers = program.producers()
    deviations = []
    for index, port in enumerate(program.outputs):
        head = Head(port.tensor, producers)
        labels = head.labels().ravel()
        noise, signal = np.zeros((2, len(head.parts)))
        for expected, found in zip(reference.outputs, results, strict=True):
            squared_error, squared_value = _squares(expected[index], found[index])
            noise += np.bincount(labels, squared_error, len(head.parts))
            signal += np.bincount(labels, squared_value, len(head.parts))
        deviations.append(Deviation(port.name, None, _ratio(noise.sum(), signal.sum())))
        if len(head.parts) > 1:
            # Scores that are all but zero, on a picture of nothing, may well underflow.
            counts = np.bincount(labels, minlength=len(head.parts)) * len(results)
            audible = np.where(noise > counts * _FLOAT16_STEP**2, noise, 0)
            deviations += [
                Deviation(port.name, part.name, _ratio(audible[label], signal[label]))
                for label, part in enumerate(head.parts)
            ]
    quantized = any(layer.dtype == "int8" for layer in program.layers)
    return Comparison(deviations, len(results), reference.synthetic, quantized)


def relative_error(expected: np.ndarray, found: np.ndarray) -> float:
    noise, signal = _squares(expected, found)
    return _ratio(noise.sum(), signal.sum())


def _squares(expected: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    expected, found = expected.ravel().astype(np.float64), found.ravel().astype(np.float64)
    known = np.isfinite(expected)
    expected, found = np.where(known, expected, 0), np.where(known, found, 0)
    return np.where(np.isfinite(found), (found - expected) ** 2, np.inf), expected**2


def _ratio(noise: float, signal: float) -> float:
    """Against an answer of all zeros, any noise is wholly wrong."""
    return math.sqrt(noise / signal) if signal else float(noise > 0)
