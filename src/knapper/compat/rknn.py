"""The RKNN class. Methods have the vendor's signatures, and return 0 or -1."""

from __future__ import annotations

from typing import Any

import numpy as np

from knapper.api.board import (
    READY,
    Board,
    check_served,
    device_states,
    needs_compiling,
    with_compiled_segments,
)
from knapper.api.catalog import find_chip
from knapper.api.model_files import ForeignModel, read_model, read_own_model
from knapper.api.runner import Runner
from knapper.compat.attached import AttachedModel
from knapper.compat.calls import vendor_method
from knapper.compat.converting import Converting
from knapper.compat.estimates import Estimates, as_in_toolkit1
from knapper.compat.local import LocalModel, is_on_a_board, local_chip
from knapper.compat.model_files import cut_model, write_model
from knapper.compat.running import Running
from knapper.compat.settings import arguments, as_path, changed
from knapper.compat.tools import Tools
from knapper.core.environment import simulates_boards
from knapper.core.errors import DeviceError, ModelError, OptionError
from knapper.core.files import PathLike


def _means_this_board(target: str, device_id: str | None) -> bool:
    """A board may itself be the PC of another, which has an id or a different chip."""
    if device_id is not None or not is_on_a_board():
        return False
    if (local_chip() or "").startswith(find_chip(target).name):  # an rk3588s is an rk3588
        return True
    try:
        return READY not in device_states().values()
    except DeviceError:  # there is no adb
        return True


class RKNN(Converting, Running, Tools):
    @vendor_method(-1)
    def export_rknn(self, export_path: PathLike, **kwargs: Any) -> int:
        path = as_path(export_path)
        model = self._simulable()
        accept_loss = bool(kwargs.pop("accept_loss", False))
        written = write_model(model, path, self._vendor_config, self._log, accept_loss)
        self._model = written or model
        self._exported = path.absolute()
        for name in kwargs:
            self._log.warning(f"export_rknn: the argument '{name}' has no effect.")
        return 0

    @vendor_method(-1)
    def export_rknn_sync_model(
        self, input_model: PathLike, sync_uids: list[int], output_model: PathLike
    ) -> int:
        model = read_own_model(as_path(input_model))
        write_model(
            cut_model(model, sync_uids, self._log),
            as_path(output_model),
            self._vendor_config,
            self._log,
        )
        return 0

    @vendor_method(-1)
    def load_rknn(self, path: PathLike) -> int:
        self._unload()
        model = read_model(as_path(path))
        if isinstance(model, ForeignModel) and not is_on_a_board():
            try:
                attached = READY in device_states().values()
            except DeviceError as error:
                raise ModelError(f"{model.explanation} {error}") from None
            if not attached:
                raise ModelError(f"{model.explanation} No board is attached.")
            self._log.warning(f"load_rknn: {model.explanation}")
        self._model, self._exported = model, as_path(path).absolute()
        return 0

    @vendor_method(-1)
    def init_runtime(
        self,
        target: str | None = None,
        device_id: str | None = None,
        perf_debug: bool = False,
        eval_mem: bool = False,
        async_mode: bool = False,
        core_mask: int = 0,
        fallback_prior_device: str = "cpu",
    ) -> int:
        options = changed(self.init_runtime, arguments(locals()))
        self._stop()
        model, chip = self._built(), None
        if target is None:
            if needy := sorted(options.keys() - {"perf_debug", "eval_mem", "async_mode"}):
                raise OptionError(f"{needy[0]} is for a board. Pass target too, or leave it out.")
            if isinstance(model, ForeignModel) and is_on_a_board():
                raise ModelError(f"{model.explanation} To run it on this board, pass target.")
        elif simulates_boards():
            chip = find_chip(options.pop("target"))
            self._simulable()
            self._log.warning(
                "init_runtime: KNAPPER_SIMULATE=1, so results are simulated on this computer. "
                f"They don't come from an {chip.name}."
            )
        elif _means_this_board(target, device_id):
            self._runtime = self._on_this_board(target, core_mask, bool(perf_debug))
            for name in sorted(options.keys() & {"async_mode", "fallback_prior_device"}):
                self._log.warning(f"init_runtime: {name} has no effect on this board's own NPU.")
            return 0
        else:
            options = {k: v for k, v in options.items() if k not in ("target", "device_id")}
            self._runtime = AttachedModel(
                model, target, device_id, options, self._vendor_config, self._log
            )
            return 0
        simulated = self._simulable()
        self._estimates = Estimates(simulated, chip, bool(perf_debug), core_mask, self._log)
        self._start(Runner(simulated))
        for name in sorted(options.keys() - {"perf_debug", "eval_mem", "core_mask"}):
            self._log.warning(f"init_runtime: {name} has no effect in the simulator.")
        return 0

    @vendor_method(None)
    def inference(
        self,
        inputs: list[np.ndarray],
        data_format: str | list[str] | None = None,
        inputs_pass_through: list[int] | None = None,
        get_frame_id: bool = False,
        *,
        data_type: str | None = None,
    ) -> list[np.ndarray]:
        return self._infer(inputs, data_type, data_format, inputs_pass_through)

    @vendor_method(-1)
    def eval_perf(self, is_print: bool = True, fix_freq: bool = True) -> Any:
        if self._estimates:
            return self._estimates.eval_perf(is_print, fix_freq)
        if isinstance(self._runtime, LocalModel):
            return self._runtime.eval_perf(is_print)
        board = self._board()
        result = board.eval_perf(is_print, fix_freq)
        print(board.printed, end="")
        return result

    @vendor_method(-1)
    def eval_memory(self, is_print: bool = True) -> Any:
        if self._estimates:
            sizes = self._estimates.eval_memory(is_print)
            return as_in_toolkit1(sizes) if self._settings and self._settings.old else sizes
        if isinstance(self._runtime, LocalModel):
            return self._runtime.eval_memory(is_print)
        board = self._board()
        result = board.eval_memory(is_print)
        print(board.printed, end="")
        return result

    @vendor_method(-1)
    def get_sdk_version(self) -> Any:
        if isinstance(self._runtime, LocalModel):
            return self._runtime.get_sdk_version()
        return self._board().get_sdk_version()

    def release(self) -> None:
        self._unload()
        self._settings, self._vendor_config = None, {}

    def _on_this_board(self, target: str, core_mask: int, per_layer: bool) -> LocalModel:
        check_served(target)
        model, log = self._built(), self._log
        if not isinstance(model, ForeignModel) and needs_compiling(model):
            model, summary, warnings = with_compiled_segments(
                model, self._vendor_config, log.progress
            )
            log.report("init_runtime", summary, warnings)
        return LocalModel(model, find_chip(target).name, core_mask, log, per_layer)

    def _board(self) -> Board:
        if self._runtime is None:
            raise OptionError("Call init_runtime first.")
        if not isinstance(self._runtime, AttachedModel):
            raise DeviceError(
                "This needs a board, and the simulator is running. Attach one, and pass its chip "
                "to init_runtime as target, without KNAPPER_SIMULATE."
            )
        return self._runtime.board
