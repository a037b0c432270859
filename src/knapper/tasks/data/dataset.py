"""Samples for calibration, read one at a time."""

import io
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from knapper.core.errors import DataError, shape_text
from knapper.core.files import read_file
from knapper.core.guard import note_inputs
from knapper.core.inputs import InputSpec, Resizing, has_state, main_input, without_state
from knapper.core.options import DatasetSource, from_python
from knapper.tasks.data.frames import frames_of, is_video
from knapper.tasks.data.images import fit_picture, fit_with_sides
from knapper.tasks.data.list_file import list_entries
from knapper.tasks.data.mistakes import MistakeFinder
from knapper.tasks.data.named import (
    ARCHIVE_SUFFIX,
    as_entry,
    in_input_order,
    is_archive,
    read_archive,
    unused_keys,
)
from knapper.tasks.data.named import Entry as Entry
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.picture_size import size_in_file
from knapper.tasks.data.placement import place
from knapper.tasks.data.sample_files import DATASET_SUFFIXES as DATASET_SUFFIXES
from knapper.tasks.data.sample_files import UNREADABLE_PICTURES
from knapper.tasks.data.sample_files import sample_files as sample_files
from knapper.tasks.data.screening import bad_pictures, refuse_or_skip
from knapper.tasks.data.side_inputs import side_values

T = TypeVar("T")
Sample = list[np.ndarray]  # raw values for each input, in the model's own layout


class Dataset:
    def __init__(
        self, entries: Sequence[Sequence[Entry]], specs: Sequence[InputSpec], crop: bool = False
    ) -> None:
        self.entries = entries
        self.crop = crop
        self._batch = specs[0].batch if specs else 1
        self.specs = specs
        self.mistakes = MistakeFinder(specs)

    def __len__(self) -> int:
        return math.ceil(len(self.entries) / self._batch)

    def __getitem__(self, index: int) -> Sample:
        if self._batch == 1:
            return self._read(index, self.specs)
        singles = [replace(spec, shape=(1, *spec.shape[1:]), batch=1) for spec in self.specs]
        start = range(len(self))[index] * self._batch
        # The last batch is filled from the start.
        rows = [self._read((start + n) % len(self.entries), singles) for n in range(self._batch)]
        return [np.concatenate(column) for column in zip(*rows, strict=True)]

    def _read(self, index: int, specs: Sequence[InputSpec]) -> Sample:
        entries = self.entries[index]
        origin = _origin(entries, index % len(self.entries))
        entries = unpacked(entries, specs, self.mistakes.unused_keys)
        sample = read_sample(entries, specs, self.crop, origin)
        if len(entries) < len(specs):
            entries = [a if s.side else entries[0] for a, s in zip(sample, specs, strict=True)]
        pictures = list(map(is_picture, entries))
        if is_archive(archive := self.entries[index][0]):
            entries = [archive] * len(specs)
        self.mistakes.see(index % len(self.entries), entries, sample, pictures)
        return sample

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def name_of(self, index: int) -> str:
        return self.name_of_entry(index * self._batch)

    def name_of_entry(self, index: int) -> str:
        entries = self.entries[index]
        first = entries[0 if len(entries) < len(self.specs) else main_input(self.specs) or 0]
        return str(first) if isinstance(first, Path) else f"sample {index}"

    def has_pictures(self, input_index: int) -> bool:
        return not self.specs[input_index].side and any(
            is_picture(sample[input_index if len(sample) > 1 else 0]) for sample in self.entries
        )


def open_dataset(
    source: DatasetSource,
    specs: Sequence[InputSpec],
    crop: bool = False,
    skip_bad: bool = False,
    omissions: Omissions | None = None,
) -> Dataset:
    """With `crop`, arrays larger than their input give their centre."""
    entries: Sequence[Sequence[Entry]]
    unused, faults, omissions = set[str](), list[str](), omissions or Omissions()
    count, one_is_enough = len(without_state(specs)), main_input(specs) is not None
    if not isinstance(source, str | os.PathLike):
        samples = enumerate(from_python.samples(source))
        name, entries = "", [_given(each, specs, f"sample {n}", unused) for n, each in samples]
    elif (path := Path(source)).is_dir() or _is_sample(path):
        files = sample_files(path, specs, omissions) if path.is_dir() else [path]
        name, entries = f" {path}", [[file] for file in files]
        if not (one_is_enough or all(map(is_archive, files))):
            raise DataError(
                f"The model has {count} inputs, so the dataset {path} must be .npz files that are "
                "keyed by their names, or a list file with one path per input on each line."
            )
    else:
        name, (entries, faults) = f" {path}", list_entries(path, count, one_is_enough, len(specs))
    if not entries:
        empty = (
            f"The dataset{name} is empty. It needs at least one picture, .npy or .npz file."
            if name
            else "The dataset is empty. It needs at least one sample, and a generator serves once."
        )
        raise DataError(" ".join([empty, *omissions.notices]))
    note_inputs((entry for each in entries for entry in each), "sample")
    entries = _with_frames(entries, has_state(specs), omissions, faults)
    pictures = (e for each in entries for e in each if isinstance(e, Path) and is_picture(e))
    bad = bad_pictures(pictures) if takes_pictures(specs) else {}
    entries = [each for each in entries if not any(isinstance(e, Path) and e in bad for e in each)]
    refuse_or_skip([*faults, *bad.values()], len(entries), skip_bad, omissions)
    dataset = Dataset(entries, specs, crop)
    dataset.mistakes.unused_keys |= unused
    return dataset


def takes_pictures(specs: Sequence[InputSpec]) -> bool:
    return any(spec.picture_shape or spec.batch > 1 for spec in specs)


def _is_sample(path: Path) -> bool:
    """Any other file is a list."""
    suffix = path.suffix.lower()
    is_known = suffix in DATASET_SUFFIXES | UNREADABLE_PICTURES or is_video(path)
    return is_known or all(size_in_file(path))


def _with_frames(
    entries: Sequence[Sequence[Entry]], in_a_row: bool, omissions: Omissions, faults: list[str]
) -> Sequence[Sequence[Entry]]:
    """A sample that is a video becomes some of its frames."""
    videos = [
        each[0] if len(each) == 1 and isinstance(each[0], Path) and is_video(each[0]) else None
        for each in entries
    ]
    if not any(videos):
        return entries
    frames = frames_of(list(dict.fromkeys(filter(None, videos))), in_a_row, omissions, faults)
    samples: list[Sequence[Entry]] = []
    for each, video in zip(entries, videos, strict=True):
        samples += [[frame] for frame in frames.get(video, ())] if video else [each]
    return samples


def samples_of(files: Sequence[Path], specs: Sequence[InputSpec]) -> list[Sequence[Path]]:
    """Files on a command line: one per input for each sample, though side inputs need none."""
    if any(map(is_archive, files)):
        if not all(map(is_archive, files)):
            raise DataError("A .npz file holds a whole sample. Give only those, or none.")
        return [[file] for file in files]
    specs = without_state(specs)
    count, main = len(specs), main_input(specs)
    if count > 1 and main is not None and not any(map(_is_parameter, files)):
        count = 1
    if not count or len(files) % count:
        listed = ", ".join(spec.name for spec in specs)
        raise DataError(
            f"The model takes {len(specs)} inputs ({listed}), but got {len(files)} file(s)."
        )
    return [files[start : start + count] for start in range(0, len(files), count)]


def _is_parameter(file: Path) -> bool:
    return not is_picture(file) and read_array(file).ndim < 3


def _origin(entries: Sequence[Entry], number: int) -> str:
    return str(entries[0]) if entries and is_archive(entries[0]) else f"Sample {number}"


def unpacked(
    entries: Sequence[Entry], specs: Sequence[InputSpec], unused: set[str]
) -> Sequence[Entry]:
    """A .npz file's arrays in place of the file. `unused` receives its other keys."""
    archive = next(filter(is_archive, entries), None)
    if not isinstance(archive, Path):
        return entries
    if len(entries) > 1:
        raise DataError(f"{archive} holds a whole sample, so it can't stand for one input.")
    arrays = read_archive(archive)
    unused.update(unused_keys(arrays, specs))
    return in_input_order(arrays, specs, str(archive))


def read_sample(
    entries: Sequence[Entry], specs: Sequence[InputSpec], crop: bool = False, origin: str = ""
) -> Sample:
    """From an entry for each input, a .npz file, or one entry whose size gives the side inputs."""
    if entries and is_archive(entries[0]):
        origin = str(entries[0])
    entries, main = unpacked(entries, specs, set()), main_input(specs)
    if main is None or len(entries) == len(specs):
        pairs = zip(entries, specs, strict=True)
        return [read_entry(entry, spec, crop, origin) for entry, spec in pairs]
    (entry,) = entries
    if is_picture(entry):
        return fit_with_sides(entry, specs, main)
    array, size = read_entry(entry, specs[main], crop, origin), _plane(specs[main])
    return [
        side_values(spec, place(size, size, Resizing())) if spec.side else array for spec in specs
    ]


def _plane(spec: InputSpec) -> tuple[int, ...]:
    return (spec.picture_shape or spec.shape[-2:])[:2]


def read_entry(entry: Entry, spec: InputSpec, crop: bool = False, origin: str = "") -> np.ndarray:
    """`origin` names the sample that an array is from."""
    if is_picture(entry):
        return fit_picture(entry, spec)
    array = read_array(entry) if isinstance(entry, Path) else entry
    origin = str(entry) if isinstance(entry, Path) else origin or "A sample"
    if array.dtype.kind not in "biuf":
        raise DataError(f"{origin} holds {array.dtype}, not numbers, for the input '{spec.name}'.")
    fitted = array.reshape((1,) * (len(spec.shape) - array.ndim) + array.shape)
    if spec.picture_shape and len(spec.shape) == 3 and fitted.shape[:-3] == (1,):
        fitted = fitted[0]
    if spec.sample_layout and fitted.ndim == len(spec.shape) == 4:
        fitted = _in_own_layout(fitted, spec)
    if (
        (crop or fitted.shape in spec.sample_shapes)
        and fitted.size
        and fitted.ndim == len(spec.shape)
    ):
        fitted = _centre(fitted, spec.shape)
    if fitted.shape != spec.shape:
        raise DataError(
            f"{origin} has the shape {shape_text(array.shape)}, but the input '{spec.name}' is "
            f"{shape_text(spec.shape)}. Arrays are neither resized nor transposed."
        )
    if not np.isfinite(array).all():
        raise DataError(f"{origin} holds NaN or infinite values for the input '{spec.name}'.")
    if np.dtype(spec.dtype).kind == "f":
        return spec.as_raw(fitted)
    with np.errstate(invalid="ignore"):
        exact = fitted.astype(spec.dtype)
    if not np.array_equal(exact, fitted):
        raise DataError(
            f"{origin} holds values that the {spec.dtype} input '{spec.name}' can't represent."
        )
    return exact


def _in_own_layout(array: np.ndarray, spec: InputSpec) -> np.ndarray:
    """The layout that fits. If both do, `spec.sample_layout` is the array's."""
    own, order = ("nhwc", (0, 2, 3, 1)) if spec.channel_axis == 3 else ("nchw", (0, 3, 1, 2))
    readings = [array, array.transpose(order)][:: 1 if spec.sample_layout == own else -1]
    fitting = (each for each in readings if each.shape in (spec.shape, *spec.sample_shapes))
    return next(fitting, array)


def _centre(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An axis that is too short repeats."""
    margins = [max(have - want, 0) // 2 for have, want in zip(array.shape, shape, strict=True)]
    for axis, (margin, size) in enumerate(zip(margins, shape, strict=True)):
        array = array.take(range(margin, margin + size), axis, mode="wrap")
    return array


def smooth_noise(spec: InputSpec, generator: np.random.Generator) -> np.ndarray:
    """From 0 to 1, and closer to a photo than white noise is."""
    values = generator.random(spec.shape)
    for axis in range(values.ndim):
        if axis != spec.channel_axis and values.shape[axis] >= 16:
            values = sum((np.roll(values, shift, axis) for shift in range(1, 8)), values)
    return np.asarray(
        (values - values.min()) / np.ptp(values) if values.size > 1 else values, np.float32
    )


def synthetic_sample(specs: Sequence[InputSpec]) -> Sample:
    """Pixels where a mean or std suggests them, else values from 0 to 1."""
    generator = np.random.default_rng(0)
    size = next((_plane(spec) for spec in specs if len(spec.shape) > 2), (1, 1))
    return [
        side_values(spec, place(size, size, Resizing()))
        if spec.side
        else _synthetic(spec, generator)
        for spec in specs
    ]


def _synthetic(spec: InputSpec, generator: np.random.Generator) -> np.ndarray:
    kind = np.dtype(spec.dtype).kind
    if kind == "f" or (spec.dtype == "uint8" and spec.picture_shape):
        noise = smooth_noise(spec, generator)
        if spec.codes:
            return np.asarray(np.rint(noise * 255), np.uint8)
        is_pixels = kind != "f" or spec.pixels or max(map(abs, spec.mean + spec.std)) > 8
        return np.asarray(np.rint(noise * 255) if is_pixels else noise, spec.dtype)
    # Ones hide nothing as a mask, and are valid as a size, a count or a divisor.
    if kind == "b" or "mask" in spec.name.lower() or math.prod(spec.shape) <= 8:
        return np.ones(spec.shape, spec.dtype)
    return generator.integers(0, 2, spec.shape).astype(spec.dtype)


def is_picture(entry: Entry) -> bool:
    return isinstance(entry, Path) and entry.suffix.lower() not in (".npy", ARCHIVE_SUFFIX)


def read_array(path: Path) -> np.ndarray:
    data = read_file(path, "array", DataError)
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as failure:  # NumPy's header parser raises many kinds
        raise DataError(f"{path} is not a readable .npy file: {failure}") from None


def _given(sample: Any, specs: Sequence[InputSpec], origin: str, unused: set[str]) -> list[Entry]:
    if isinstance(sample, Mapping):
        unused.update(unused_keys(sample, specs))
        return in_input_order(sample, specs, f"The dataset's {origin}")
    parts = sample if isinstance(sample, tuple | list) else [sample]
    entries = [as_entry(part, f"The dataset's {origin}") for part in parts]
    is_enough = len(parts) == 1 and (main_input(specs) is not None or is_archive(entries[0]))
    if len(parts) not in (len(specs), len(without_state(specs))) and not is_enough:
        raise DataError(
            f"A sample has {len(parts)} entries and the model has {len(specs)} input(s)."
        )
    return entries


def spread(items: Sequence[T], count: int) -> list[T]:
    """Evenly, since a folder's neighbours are often alike."""
    count = min(count, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]
