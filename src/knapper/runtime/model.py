"""The model that `convert` and `load` return."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from knapper.errors import DataError
from knapper.files import PathLike, write_file
from knapper.inputs import main_input
from knapper.runtime.engine import Engine, TensorInfo
from knapper.runtime.input_check import InputCheck
from knapper.runtime.normalization import read_input_texts, read_normalization
from knapper.runtime.precompiled import PrecompiledFile

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Model:
    """A converted model, simulated on this CPU or run on the NPU. Get one from `convert` or `load`.

    Threads may share it; their runs take turns.
    """

    def __init__(
        self,
        data: bytes | PrecompiledFile,
        *,
        origin: str,
        threads: int | None = None,
        device: str = "cpu",
        cores: Sequence[int] | None = None,
    ) -> None:
        self._file = data
        self._engine = engine = Engine(data, origin, threads, device=device, cores=cores)
        sides, codes = (iter(read_input_texts(data, field)) for field in ("side", "codes"))
        for specs in engine.spec_sets:
            specs[:] = [replace(spec, side=next(sides), codes=next(codes)) for spec in specs]
        self._input_check = InputCheck(
            engine._input_sets, engine.spec_sets, read_normalization(data)
        )
        engine.watch_input = self._input_check.see

    @property
    def _data(self) -> bytes:
        file = self._file
        if isinstance(file, PrecompiledFile):
            self._file = file = file.read()
        return file

    @property
    def device(self) -> str:
        """Where it runs: "cpu", which is the simulator, or "npu"."""
        return self._engine.device

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._engine.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._engine.outputs

    def run(self, *arrays: ArrayLike) -> list[np.ndarray]:
        """Runs on one array of raw values per input, in the source model's layout and colour order.

        Returns real values, in the source model's order, shapes and layout. If the model was
        converted for several sets of shapes, the arrays' shapes choose one.

        For a quantized source that was given no mean or std, floats are real values, and
        integers are its codes.

        Values far from those that it was calibrated on bring one warning on the "knapper" logger.
        """
        return self._engine.run([np.asarray(array) for array in arrays])

    def map(
        self, samples: Iterable[ArrayLike | tuple[ArrayLike, ...]]
    ) -> Iterator[list[np.ndarray]]:
        """Yields what `run` gives for each sample, in order, running one on each core at once.

        A sample is an array, or a tuple with one per input. At most two samples per core are read
        ahead. An error is raised in its sample's turn, and ends the iteration.
        """
        return self._engine.map(
            [np.asarray(array) for array in (sample if isinstance(sample, tuple) else [sample])]
            for sample in samples
        )

    def run_image(self, image: PathLike | ArrayLike) -> list[np.ndarray]:
        """Runs on a picture file or an RGB height x width x 3 array, fitted to the input.

        Its size gives side inputs such as a Paddle detector's `scale_factor`.
        """
        from knapper.data.images import fit_with_sides  # OpenCV is slow to import

        if (main := main_input(self._engine.specs)) is None:
            raise DataError(
                f"The model has {len(self.inputs)} inputs. Use run(), with an array for each."
            )
        picture = Path(image) if isinstance(image, str | os.PathLike) else np.asarray(image)
        return self.run(*fit_with_sides(picture, self._engine.specs, main))

    def set_priority(self, priority: int) -> None:
        """Above 0, its runs take turns with those of this process's other such models.

        A run gives way to a higher priority at the model's cuts (`knapper segment`).
        """
        self._engine.set_priority(priority)

    def save(self, path: PathLike) -> None:
        """Writes the .knap file. If that fails, a file already at `path` stays whole."""
        write_file(Path(path), self._data)
