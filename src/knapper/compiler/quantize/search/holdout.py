"""Divides a dataset into the samples that methods are fitted on and those that validate them."""

from dataclasses import dataclass, field

import numpy as np

from knapper.core.inputs import InputSpec
from knapper.tasks.data.dataset import Dataset, Sample, spread
from knapper.tasks.data.sequences import Sequences

_ENOUGH = 4  # samples for one to be spared
_ALTERED_COPIES = 8


@dataclass
class Holdout:
    dataset: Dataset
    fitting: list[int]
    validation: list[Sample]
    unseen: bool  # otherwise it validates on the fitting samples, which hides overfitting
    # Of a model with state: how many steps of `validation` each run in a loop takes.
    lengths: list[int] = field(default_factory=list)

    @property
    def is_from_the_dataset(self) -> bool:
        """Whether `validation` holds the samples that `fitting` lacks, and no altered copies."""
        return len(self.fitting) < len(self.dataset)

    def normalized(self, sample: Sample) -> list[np.ndarray]:
        return [spec.normalize(raw) for spec, raw in zip(self.dataset.specs, sample, strict=True)]


def hold_out(dataset: Dataset, most: int, longest: int = 1) -> Holdout:
    """Holds out a quarter. With too few pictures for that, it validates on augmented copies.

    Of sequences it takes at `most` so many stretches, of up to `longest` steps.
    """
    everything = list(range(len(dataset)))
    if not most:
        return Holdout(dataset, everything, [], unseen=False)
    if isinstance(dataset, Sequences) and len(dataset) >= _ENOUGH:
        stretches = dataset.stretches(max(min(longest, len(dataset) // (2 * _ENOUGH)), 1))
        stretches = spread(stretches, min(len(stretches) // 4, most))
        steps = [index for stretch in stretches for index in stretch]
        fitting, validation = sorted(set(everything) - set(steps)), [dataset[i] for i in steps]
        return Holdout(dataset, fitting, validation, True, list(map(len, stretches)))
    if len(dataset) < _ENOUGH:
        samples = list(dataset)
        pictures = [
            any(holds_pixels(spec, sample[number]) for sample in samples)
            for number, spec in enumerate(dataset.specs)
        ]
        if any(pictures):
            generator = np.random.default_rng(0)
            copies = [
                [
                    _altered(spec, raw, generator) if is_picture else raw
                    for spec, raw, is_picture in zip(
                        dataset.specs, samples[n % len(samples)], pictures, strict=True
                    )
                ]
                for n in range(min(_ALTERED_COPIES, most))
            ]
            return Holdout(dataset, everything, copies, unseen=True)
        if len(samples) == 1:
            return Holdout(dataset, everything, samples, unseen=False)
    held = spread(everything, min(max(len(dataset) // 4, 1), most))
    fitting = sorted(set(everything) - set(held))
    return Holdout(dataset, fitting, [dataset[index] for index in held], unseen=True)


def holds_pixels(spec: InputSpec, raw: np.ndarray) -> bool:
    if spec.picture_shape is None or min(spec.picture_shape[:2]) < 8:
        return False
    return bool(raw.min() >= 0 and 8 < raw.max() <= 255 and (raw == np.rint(raw)).all())


def _altered(spec: InputSpec, raw: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A copy of the picture that is zoomed, mirrored and recoloured."""
    assert spec.picture_shape and spec.channel_axis is not None
    picture = np.moveaxis(raw, spec.channel_axis, -1).astype(np.float32)
    zoom = generator.uniform(0.7, 1.4)
    for axis, size in zip((-3, -2), spec.picture_shape, strict=False):
        places = (generator.integers(2 * size) + np.arange(size) * zoom).astype(int) % (2 * size)
        picture = picture.take(np.minimum(places, 2 * size - 1 - places), axis)
    colours = min(picture.shape[-1], 3)
    picture[..., :colours] = picture[..., generator.permutation(colours)]
    contrast, light = generator.uniform(0.7, 1.4), generator.uniform(-30, 30)
    picture = np.clip(
        np.rint((picture - picture.mean()) * contrast + picture.mean() + light), 0, 255
    )
    return np.moveaxis(picture, -1, spec.channel_axis).astype(raw.dtype)
