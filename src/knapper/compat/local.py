"""A model on the NPU of the board that the script runs on, under the vendor's conventions."""

import os
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from knapper.api import catalog
from knapper.api.board import LocalBoard, compiled_files
from knapper.api.model import Model
from knapper.api.model_files import ForeignModel
from knapper.api.runner import Runner
from knapper.compat.arrays import for_foreign_model, in_model_layout, typed
from knapper.compat.log import Log
from knapper.core.environment import simulates_boards
from knapper.core.errors import OptionError

_DEVICE_TREE = Path("/proc/device-tree/compatible")
_ALL_CORES = 0xFFFF


def _compatible() -> bytes:
    try:
        return _DEVICE_TREE.read_bytes()
    except OSError:
        return b""


def is_on_a_board() -> bool:
    if simulates_boards():
        return False
    return bool(os.environ.get("KNAPPER_RKNNRT")) or b"rockchip" in _compatible()


def local_chip() -> str | None:
    compatible = _compatible()
    named = [chip for chip in catalog.chips() if f"rockchip,{chip}".encode() in compatible]
    return max(named, key=len, default=None)


def checked_core_mask(mask: int, chip: str | None) -> int:
    """0 where there is no choice to make. For an unknown chip, the runtime has the last word."""
    if mask not in (0, 1, 2, 3, 4, 7, _ALL_CORES):
        raise OptionError(f"core_mask is {mask!r}. Use one of the NPU_CORE_ constants.")
    if chip is None:
        return int(mask)
    count = catalog.find_chip(chip).cores.value
    mask = 2**count - 1 if mask == _ALL_CORES else int(mask)
    if mask >> count:
        raise OptionError(f"core_mask is {mask!r}, and the {chip} has {count} core(s).")
    return mask if count > 1 else 0


class LocalModel:
    def __init__(
        self,
        model: Model | ForeignModel,
        target: str | None,
        core_mask: int,
        log: Log,
        per_layer: bool = False,
    ) -> None:
        self._model, self._log, self._per_layer = model, log, per_layer
        self._runner: Runner | LocalBoard
        if isinstance(model, ForeignModel):
            self._mask = checked_core_mask(core_mask, local_chip() or target)
            self._runner = LocalBoard(model.data, self._mask)
        else:
            self._runner = runner = Runner(model)
            self._mask = mask = checked_core_mask(core_mask, runner.target)
            runner.move_to_npu([n for n in range(mask.bit_length()) if mask >> n & 1] or None)
            runner.warn_through(lambda text: log.warning(f"inference: {text}"))

    def inference(
        self, inputs: Any, data_type: Any, data_format: Any, pass_through: Any
    ) -> list[np.ndarray]:
        runner, log = self._runner, self._log
        inputs = typed(inputs, data_type, runner.spec_sets[0])
        if isinstance(runner, LocalBoard):
            specs = runner.spec_sets
            return runner.run(*for_foreign_model(inputs, data_format, pass_through, specs, log))
        return runner.run(*in_model_layout(inputs, data_format, pass_through, runner, log))

    def eval_perf(self, is_print: bool) -> str:
        lines, total = ["Measured by the runtime at the present clock, without host layers"], 0
        for board in self._boards(self._per_layer):
            total += board.timed_run()
            lines += [board.layer_times()] if self._per_layer else []
        text = "\n".join([*lines, f"Total Time(us): {total}", f"FPS: {1e6 / max(total, 1):.2f}"])
        if is_print:
            print(text)
        return text

    def eval_memory(self, is_print: bool) -> dict[str, int]:
        parts = [board.memory() for board in self._boards()]
        weights, internal, total = map(sum, zip(*parts, strict=True))
        sizes = {
            "weight_memory": weights,
            "internal_memory": internal,
            "other_memory": total - weights - internal,
            "total_memory": total,
        }
        if is_print:
            for name, size in sizes.items():
                print(f"{name.replace('_', ' ').title()}: {size / 2**20:.2f} MiB")
        return sizes

    def get_sdk_version(self) -> str:
        with closing(self._boards()) as boards:
            runtime, driver = next(boards).versions()
        return f"RKNN VERSION:\n  API: {runtime}\n  DRV: {driver}\n"

    def close(self) -> None:
        if isinstance(self._runner, LocalBoard):
            self._runner.close()

    def _boards(self, time_layers: bool = False) -> Generator[LocalBoard, None, None]:
        """Each compiled file in turn. Timing its layers is slow, so `inference` never does."""
        if isinstance(self._runner, LocalBoard) and not time_layers:
            yield self._runner
            return
        model = self._model
        files = [model.data] if isinstance(model, ForeignModel) else compiled_files(model)
        if not files:
            raise OptionError("No layer of the model runs on the NPU, so there is nothing to ask.")
        for data in files:
            with LocalBoard(data, self._mask, time_layers) as board:
                yield board
