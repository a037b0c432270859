"""The RKNN class. Methods have the vendor's signatures, and return 0 or -1."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from knapper import api, custom_ops
from knapper.compat.arrays import in_model_layout
from knapper.compat.attached import AttachedModel
from knapper.compat.estimates import Estimates
from knapper.compat.log import Log, on_failure
from knapper.compat.model_files import ForeignModel, cut_model, read_model, write_model
from knapper.compat.settings import (
    DEFAULT_ALGORITHM,
    Settings,
    changed,
    read_settings,
    refuse_unhandled,
)
from knapper.errors import DataError, DeviceError, KnapperError, ModelError, OptionError
from knapper.files import PathLike
from knapper.options import ImportOptions, InputRequest
from knapper.runtime.model import Model
from knapper.targets import find_target
from knapper.vendor import adb
from knapper.vendor.board import Board

if TYPE_CHECKING:
    from knapper.importers import SourceModel


def _arguments(scope: dict[str, Any]) -> dict[str, Any]:
    named = {name: value for name, value in scope.items() if name not in ("self", "kwargs")}
    return named | scope.get("kwargs", {})


class RKNN:
    NPU_CORE_AUTO = 0
    NPU_CORE_0 = 1
    NPU_CORE_1 = 2
    NPU_CORE_2 = 4
    NPU_CORE_0_1 = 3
    NPU_CORE_0_1_2 = 7
    NPU_CORE_ALL = 0xFFFF

    def __init__(self, verbose: bool = False, verbose_file: str | None = None) -> None:
        self._log = Log(bool(verbose), verbose_file)
        self._settings: Settings | None = None
        self._source: SourceModel | None = None
        self._model: Model | ForeignModel | None = None
        self._runtime: Model | AttachedModel | None = None
        self._estimates: Estimates | None = None  # while the simulator runs

    @on_failure(-1)
    def config(
        self,
        mean_values: Any = None,
        std_values: Any = None,
        quantized_dtype: str = "w8a8",
        quantized_algorithm: str = DEFAULT_ALGORITHM,
        quantized_method: str = "channel",
        quantized_hybrid_level: int = 0,
        target_platform: str | None = None,
        quant_img_RGB2BGR: bool | list[bool] = False,
        float_dtype: str = "float16",
        optimization_level: int = 3,
        custom_string: str | None = None,
        remove_weight: bool = False,
        compress_weight: bool = False,
        inputs_yuv_fmt: Any = None,
        single_core_mode: bool = False,
        dynamic_input: Any = None,
        model_pruning: bool = False,
        op_target: dict[str, str] | None = None,
        quantize_weight: bool = False,
        remove_reshape: bool = False,
        sparse_infer: bool = False,
        mini_rknn: bool = False,
        enable_flash_attention: bool = False,
        auto_hybrid_cos_thresh: float = 0.98,
        auto_hybrid_euc_thresh: float | None = None,
        memory_plan_strategy: str = "BestFit",
        compute_order: str = "WidthFirst",
        compiler_control_file: str | None = None,
        **kwargs: Any,
    ) -> int:
        given = _arguments(locals())
        if self._source or self._model:
            raise OptionError("Call config before loading a model.")
        self._settings = None  # a script that ignores a failure must not build with older settings
        self._settings = read_settings(self.config, given, self._log)
        return 0

    @on_failure(-1)
    def reg_custom_op(self, custom_op: Any) -> int:
        name = custom_ops.op_type_of(custom_op)
        if self._source is not None:
            raise OptionError("Call reg_custom_op before load_onnx.")
        if custom_ops.is_standard(name):
            self._log.warning(f"reg_custom_op: {name} is a standard operator, and stays as it is.")
        elif custom_ops.is_registered(name):
            self._log.warning(f"reg_custom_op: {name} is already registered, and stays as it is.")
        else:
            custom_ops.register_op(custom_op)
        return 0

    @on_failure(-1)
    def load_onnx(
        self,
        model: PathLike,
        inputs: list[str] | None = None,
        input_size_list: list[list[int]] | None = None,
        input_initial_val: list[np.ndarray | None] | None = None,
        outputs: list[str] | None = None,
    ) -> int:
        from knapper.importers import import_model

        settings = self._configured()
        self._unload()
        for name, tensors in (("inputs", inputs), ("outputs", outputs)):
            if not isinstance(tensors, list | tuple | None):
                raise OptionError(f"{name} is {tensors!r}. Give a list of tensor names.")
        if inputs and len(inputs) != len(input_size_list or inputs):
            raise OptionError("inputs and input_size_list must have the same length.")
        shapes = dict(zip_longest(inputs, input_size_list or ())) if inputs else input_size_list
        requests = api.input_requests(shapes)
        constants = _constants(inputs, input_initial_val)
        shape_sets = settings.shape_sets
        if shape_sets:  # they replace input_size_list, but have no entries for constants
            fixed = [each for each in requests if each.name in constants]
            free = [InputRequest(name) for name in inputs or () if name not in constants]
            requests = free + fixed
        options = ImportOptions(
            requests,
            outputs or (),
            settings.means,
            settings.stds,
            settings.bgr,
            drop_surplus=True,
            keep_fixed_shapes=not inputs,
            shape_sets=shape_sets,
            constants=constants,
            drop_constant_outputs=True,
        )
        self._source = import_model(_path(model), options)
        for name in self._source.dropped_outputs:
            self._log.warning(f"load_onnx: the output '{name}' is now constant, and is dropped.")
        pairs = zip(requests, self._source.inputs, strict=False)
        if not inputs and any(
            request.shape not in (spec.shape, (1, *spec.shape)) for request, spec in pairs
        ):
            self._log.warning(
                "load_onnx: the model keeps its own input shapes. For input_size_list to replace "
                "them, pass inputs too."
            )
        return 0

    @on_failure(-1)
    def build(
        self,
        do_quantization: bool = True,
        dataset: PathLike | None = None,
        rknn_batch_size: int | None = None,
        auto_hybrid: bool = False,
        *,
        pre_compile: bool = False,
    ) -> int:
        refuse_unhandled(
            self.build,
            _arguments(locals()),
            {"do_quantization", "dataset", "rknn_batch_size", "pre_compile"},
        )
        from knapper import pipeline
        from knapper.importers import with_batch

        if self._source is None:
            raise OptionError(
                "The model is already built." if self._model else "Load a model before build."
            )
        if do_quantization and dataset is None:
            raise OptionError(
                "Quantization needs a dataset. Give one, or pass do_quantization=False."
            )
        options = replace(
            self._configured().building,
            dataset=dataset,
            calibrate=bool(do_quantization),
            precompile=bool(pre_compile),
        )
        source = with_batch(self._source, 1 if rknn_batch_size is None else rknn_batch_size)
        try:
            conversion = pipeline.build(source, options, self._log)
        except DataError as failure:
            if do_quantization or dataset is None:
                raise
            self._log.info(f"build: a float build needs no dataset, so it goes without: {failure}")
            conversion = pipeline.build(source, replace(options, dataset=None), self._log)
        for each in conversion.comparison.deviations:
            self._log.info(
                f"build: '{each.part or each.output}' is {each.relative_error:.2%} from float"
            )
        for notice in conversion.notices:
            self._log.warning(f"build: {notice}")
        self._source, self._model = None, conversion.model
        return 0

    @on_failure(-1)
    def export_rknn(self, export_path: PathLike, **kwargs: Any) -> int:
        path = _path(export_path)
        model = self._simulable()
        self._model = write_model(model, path, self._vendor_config(), self._log) or model
        for name in kwargs:
            self._log.warning(f"export_rknn: the argument '{name}' has no effect.")
        return 0

    @on_failure(-1)
    def export_rknn_sync_model(
        self, input_model: PathLike, sync_uids: list[int], output_model: PathLike
    ) -> int:
        model = read_model(_path(input_model))
        if isinstance(model, ForeignModel):
            raise ModelError(model.explanation)
        write_model(
            cut_model(model, sync_uids, self._log),
            _path(output_model),
            self._vendor_config(),
            self._log,
        )
        return 0

    @on_failure(-1)
    def load_rknn(self, path: PathLike) -> int:
        self._unload()
        model = read_model(_path(path))
        if isinstance(model, ForeignModel):
            try:
                attached = adb.READY in adb.device_states().values()
            except DeviceError as error:
                raise ModelError(f"{model.explanation} {error}") from None
            if not attached:
                raise ModelError(f"{model.explanation} No board is attached.")
            self._log.warning(f"load_rknn: {model.explanation}")
        self._model = model
        return 0

    @on_failure(-1)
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
        options = changed(self.init_runtime, _arguments(locals()))
        self._stop()
        model, chip = self._built(), None
        if target is None:
            if needy := sorted(options.keys() - {"perf_debug", "eval_mem", "async_mode"}):
                raise OptionError(f"{needy[0]} is for a board. Pass target too, or leave it out.")
        elif os.environ.get("KNAPPER_SIMULATE") == "1":
            chip = find_target(options.pop("target"))
            self._simulable()
            self._log.warning(
                "init_runtime: KNAPPER_SIMULATE=1, so results are simulated on this computer. "
                f"They don't come from an {chip.name}."
            )
        else:
            options = {k: v for k, v in options.items() if k not in ("target", "device_id")}
            self._runtime = AttachedModel(
                model, target, device_id, options, self._vendor_config(), self._log
            )
            return 0
        simulated = self._simulable()
        self._estimates = Estimates(simulated, chip, bool(perf_debug), core_mask, self._log)
        self._runtime = simulated
        for name in sorted(options.keys() - {"perf_debug", "eval_mem", "core_mask"}):
            self._log.warning(f"init_runtime: {name} has no effect in the simulator.")
        return 0

    @on_failure(None)
    def inference(
        self,
        inputs: list[np.ndarray],
        data_format: str | list[str] | None = None,
        inputs_pass_through: list[int] | None = None,
        get_frame_id: bool = False,
    ) -> list[np.ndarray]:
        if self._runtime is None:
            raise OptionError("Call init_runtime before inference.")
        if get_frame_id:
            self._log.warning("inference: get_frame_id has no effect.")
        if isinstance(self._runtime, AttachedModel):
            return self._runtime.inference(inputs, data_format, inputs_pass_through)
        engine = self._runtime._engine
        return engine.run(
            *in_model_layout(
                inputs,
                data_format,
                inputs_pass_through,
                engine.spec_sets,
                self._log,
            )
        )

    @on_failure(-1)
    def eval_perf(self, is_print: bool = True, fix_freq: bool = True) -> Any:
        if self._estimates:
            return self._estimates.eval_perf(is_print, fix_freq)
        board = self._board()
        result = board.eval_perf(is_print, fix_freq)
        print(board.printed, end="")
        return result

    @on_failure(-1)
    def eval_memory(self, is_print: bool = True) -> Any:
        if self._estimates:
            return self._estimates.eval_memory(is_print)
        board = self._board()
        result = board.eval_memory(is_print)
        print(board.printed, end="")
        return result

    @on_failure(-1)
    def get_sdk_version(self) -> Any:
        return self._board().get_sdk_version()

    def list_devices(self) -> tuple[list[str], list[str]]:
        """The ids of adb devices, and of NTB devices, which only first-generation chips are."""
        try:
            states = adb.device_states()
        except DeviceError as error:
            self._log.warning(f"list_devices: {error}")
            return [], []
        for name, state in states.items():
            if state != adb.READY:
                self._log.warning(f"list_devices: {name} is not ready: {state}.")
        ready = [name for name, state in states.items() if state == adb.READY]
        print(f"Boards attached through adb: {', '.join(ready) or 'none'}")
        return ready, []

    def release(self) -> None:
        self._unload()
        self._settings = None

    def _stop(self) -> None:
        if isinstance(self._runtime, AttachedModel):
            self._runtime.board.close()
        self._runtime = self._estimates = None

    def _unload(self) -> None:
        self._stop()
        self._source, self._model = None, None

    def _board(self) -> Board:
        if self._runtime is None:
            raise OptionError("Call init_runtime first.")
        if not isinstance(self._runtime, AttachedModel):
            raise DeviceError(
                "This needs a board, and the simulator is running. Attach one, and pass its chip "
                "to init_runtime as target, without KNAPPER_SIMULATE."
            )
        return self._runtime.board

    def _vendor_config(self) -> Mapping[str, Any]:
        return self._settings.vendor_config if self._settings else {}

    def _simulable(self) -> Model:
        model = self._built()
        if isinstance(model, ForeignModel):
            raise ModelError(model.explanation)
        return model

    def _configured(self) -> Settings:
        if self._settings is None:
            raise OptionError("Call config, with a target_platform, before loading a model.")
        return self._settings

    def _built(self) -> Model | ForeignModel:
        if self._model is None:
            raise OptionError("There is no model yet. Call build or load_rknn first.")
        return self._model


def _constants(names: list[str] | None, arrays: Any) -> dict[str, Any]:
    if arrays is None or (isinstance(arrays, list | tuple) and all(a is None for a in arrays)):
        return {}
    if not isinstance(arrays, list | tuple) or not names or len(names) != len(arrays):
        raise OptionError("input_initial_val must list an array or None for each name in inputs.")
    return {name: array for name, array in zip(names, arrays, strict=True) if array is not None}


def _path(value: Any) -> Path:
    try:
        return Path(value)
    except TypeError:
        raise KnapperError(
            f"Expected the path of a file, but got {type(value).__name__}."
        ) from None
