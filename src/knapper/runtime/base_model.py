"""What a model does on arrays. It needs only NumPy, so both wheels have it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from knapper.core.errors import OptionError
from knapper.core.files import PathLike, check_writable, write_file
from knapper.core.guard import MODEL_FILE, guarding
from knapper.runtime.engine import TensorInfo
from knapper.runtime.session import Session

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class BaseModel:
    def __init__(self, session: Session) -> None:
        self._session, self._engine = session, session.engine

    @property
    def device(self) -> str:
        """Where it runs: "cpu", which is the simulator, "npu", "teflon" or "vendor"."""
        return self._session.device

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._engine.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._engine.outputs

    @property
    def state(self) -> dict[str, str]:
        """The names of the outputs that feed an input on the next run, each with that input's."""
        return {spec.fed_by: spec.name for spec in self._engine.specs if spec.fed_by}

    def reset_state(self) -> None:
        """Starts a new sequence: all state is zeros again."""
        self._session.reset_state()

    def run(self, *arrays: ArrayLike) -> list[np.ndarray]:
        """Runs on one array of raw values per input, in the source model's layout and colour order.

        Returns real values, in the source model's order, shapes and layout. If the model was
        converted for several sets of shapes, the arrays' shapes choose one.

        Leave out the inputs that are state, which the model keeps from the last run. If they are
        given too, it goes on from those values.

        For a quantized source that was given no mean or std, floats are real values, and
        integers are its codes.

        Values far from those that it was calibrated on bring one warning on the "knapper" logger.
        """
        return self._session.run([np.asarray(array) for array in arrays])

    def map(
        self, samples: Iterable[ArrayLike | tuple[ArrayLike, ...]]
    ) -> Iterator[list[np.ndarray]]:
        """Yields what `run` gives for each sample, in order, running one on each core at once.

        A sample is an array, or a tuple with one per input. At most two samples per core are read
        ahead. An error is raised in its sample's turn, and ends the iteration. A model with state
        runs them one after another, as steps of its present sequence.
        """
        return self._session.map(
            [np.asarray(array) for array in (sample if isinstance(sample, tuple) else [sample])]
            for sample in samples
        )

    def set_priority(self, priority: int) -> None:
        """Above 0, its runs take turns with those of this process's other such models.

        A run gives way to a higher priority at the model's cuts (`knapper segment`).
        """
        self._session.set_priority(priority)

    def save(self, path: PathLike) -> None:
        """Writes the .knap file. If that fails, a file already at `path` stays whole."""
        with guarding(self._session.inputs):
            check_writable(Path(path), updates=MODEL_FILE)
            write_file(Path(path), self._session.data)


def as_picture(image: PathLike | ArrayLike) -> Path | np.ndarray:
    return Path(image) if isinstance(image, str | os.PathLike) else np.asarray(image)


def frame_series(frames: Iterable[PathLike | ArrayLike]) -> Iterator[Path | np.ndarray]:
    if isinstance(frames, str | os.PathLike) or not isinstance(frames, Iterable):
        raise OptionError(f"frames is {frames!r}. Give a list of pictures, or a generator of them.")
    if isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] in (3, 4):
        raise OptionError("frames is one picture. Put it in a list, or call predict.")
    return map(as_picture, frames)
