"""One loaded model in the native library."""

import ctypes
import operator
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from knapper.core.errors import (
    DataError,
    DeviceError,
    KnapperError,
    ModelError,
    OptionError,
    shape_text,
)
from knapper.core.inputs import InputSpec, has_state
from knapper.core.stopping import Stoppable
from knapper.runtime import library as native
from knapper.runtime.custom import make_callback
from knapper.runtime.frames import Frame, prediction_of
from knapper.runtime.precompiled import PrecompiledFile
from knapper.tasks.recipes.prediction import Prediction

Thresholds = tuple[float, float]  # confidence and IoU; a negative one is the recipe's own
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_TYPE_CODES = {np.dtype(name): code for code, name in enumerate(native.ELEMENT_TYPES)}
_RUN_ERRORS = {
    native.ERROR_MODEL: ModelError,
    native.ERROR_ARGUMENT: DataError,
    native.ERROR_DEVICE: DeviceError,
}
_CODE_TYPES = ("int8", "uint8", "int16")
_LOAD_ERRORS = {native.ERROR_ARGUMENT: OptionError, native.ERROR_DEVICE: DeviceError}


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. Stored as `dtype`, its real value is (stored - zero_point) * scale.

    An output's shape has -1 for a size that depends on the data.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float
    zero_point: int


def _described(info: native.TensorInfo) -> TensorInfo:
    name, shape = info.name.decode(errors="replace"), tuple(info.shape[: info.rank])
    return TensorInfo(name, shape, native.ELEMENT_TYPES[info.type], info.scale, info.zero_point)


def _spec(info: native.TensorInfo) -> InputSpec:
    described = _described(info)
    return InputSpec(
        described.name,
        described.shape,
        None if info.channel_axis < 0 else info.channel_axis,
        bgr=bool(info.bgr),
        dtype=_value_type(info),
    )


def _value_type(info: native.TensorInfo) -> str:
    """The type in which the caller sees its values."""
    stored = native.ELEMENT_TYPES[info.type]
    return "float32" if info.quantized or stored == "float16" else stored


class Engine:
    """`inputs`, `outputs` and `specs` are those of the first set of shapes."""

    def __init__(
        self,
        data: bytes | PrecompiledFile,
        origin: str,
        threads: int | None = None,
        isa: str | None = None,
        device: str = "cpu",
        cores: Sequence[int] | None = None,
    ) -> None:
        if threads is not None and not (isinstance(threads, int) and 0 < threads < 2**31):
            raise OptionError(f"threads is {threads!r}. Use a whole number from 1 up.")
        if device not in native.DEVICES:
            raise OptionError(f"The native runtime has no device {device!r}.")
        self.device = device
        # Gets the set of shapes, the input's index, its array and whether that is normalized.
        self.watch_input: Callable[[int, int, np.ndarray, bool], None] | None = None
        self._library = library = native.library()
        self._handle = handle = ctypes.c_void_p()
        options = native.Options(
            ctypes.sizeof(native.Options),
            threads or 0,
            isa and isa.encode(),
            native.DEVICES.index(device),
            _core_mask(cores),
        )
        if isinstance(data, PrecompiledFile):
            status = library.knapper_internal_load_descriptor(
                data.descriptor, options, ctypes.byref(handle)
            )
        else:
            status = library.knapper_load_memory(data, len(data), options, ctypes.byref(handle))
        if status:
            error = _LOAD_ERRORS.get(status, ModelError)
            raise error(f"Can't load {origin}: {native.last_error()}.")
        # At exit a daemon thread may still be running the model.
        weakref.finalize(self, library.knapper_free, handle).atexit = False
        self._lock = threading.Lock()
        _engines.add(self)
        self._calls = Stoppable(may_be_endless=bool(library.knapper_internal_has_loop(handle)))
        self._custom_failures: dict[int, BaseException] = {}
        self._custom_callback = make_callback(self._custom_failures)
        library.knapper_internal_set_custom(handle, self._custom_callback)

        sets = [
            [
                library.knapper_shape_set_input(handle, number, i)[0]
                for i in range(library.knapper_input_count(handle))
            ]
            for number in range(library.knapper_shape_set_count(handle))
        ]
        self.input_sets = [tuple(map(_described, inputs)) for inputs in sets]
        self.inputs = self.input_sets[0]
        outputs = [
            library.knapper_output(handle, i)[0]
            for i in range(library.knapper_output_count(handle))
        ]
        self.outputs = tuple(map(_described, outputs))
        self.output_types = list(map(_value_type, outputs))
        sources = [library.knapper_state_source(handle, i) for i in range(len(self.inputs))]
        feeding = [self.outputs[index].name if index >= 0 else "" for index in sources]
        self.spec_sets = [
            [replace(_spec(info), fed_by=name) for info, name in zip(inputs, feeding, strict=True)]
            for inputs in sets
        ]
        self.specs = self.spec_sets[0]
        self.has_state = has_state(self.specs)
        self._not_state = [index for index, name in enumerate(feeding) if not name]

    @property
    def isa(self) -> str:
        return self._library.knapper_internal_isa(self._handle).decode()

    def run(
        self, arrays: Sequence[np.ndarray], normalized: Sequence[bool] = ()
    ) -> list[np.ndarray]:
        def work() -> list[np.ndarray]:
            with self._lock:
                self._set_inputs(arrays, normalized)
                self._check(self._library.knapper_run(self._handle))
                return self._outputs()

        return self._calls.call(work, self._halt)

    def _halt(self, wanted: bool) -> None:
        self._library.knapper_internal_halt(self._handle, wanted)

    def check_inputs(self, arrays: Sequence[np.ndarray]) -> int:
        """Returns their set of shapes."""
        with self._lock:
            return self._set_inputs(arrays)

    def reset_state(self) -> None:
        with self._lock:
            self._check(self._library.knapper_reset_state(self._handle))

    def map(self, samples: Iterable[Sequence[np.ndarray]]) -> Iterator[list[np.ndarray]]:
        if self.has_state:  # each run needs the one before
            return map(self.run, samples)
        return self._pooled(
            samples,
            self._set_inputs,
            lambda pool, _: self._library.knapper_pool_submit(pool),
            lambda _: self._outputs(),
        )

    def run_frame(self, frame: Frame) -> list[np.ndarray]:
        def work() -> list[np.ndarray]:
            with self._lock:
                self._select_for_frames((-1, -1))
                self._check(self._library.knapper_set_frame(self._handle, frame.described))
                self._check(self._library.knapper_run(self._handle))
                return self._outputs()

        return self._calls.call(work, self._halt)

    def predict(self, frame: Frame, thresholds: Thresholds) -> list[Prediction]:
        def work() -> list[Prediction]:
            with self._lock:
                self._select_for_frames(thresholds)
                self._check(self._library.knapper_predict(self._handle, frame.described))
                return self._results(frame)

        return self._calls.call(work, self._halt)

    def predict_many(
        self, frames: Iterable[Frame], thresholds: Thresholds
    ) -> Iterator[list[Prediction]]:
        return self._pooled(
            frames,
            lambda _: self._select_for_frames(thresholds),
            lambda pool, frame: self._library.knapper_pool_submit_frame(pool, frame.described),
            self._results,
        )

    def _select_for_frames(self, thresholds: Thresholds) -> int:
        self._check(self._library.knapper_select_shape_set(self._handle, 0))
        self._check(self._library.knapper_set_thresholds(self._handle, *thresholds))
        return 0

    def _results(self, frame: Frame) -> list[Prediction]:
        return [
            prediction_of(self._library.knapper_result_at(self._handle, index)[0], frame.size)
            for index in range(self._library.knapper_result_count(self._handle))
        ]

    def _pooled(
        self,
        items: Iterable[_Item],
        select: Callable[[_Item], int],
        queue: Callable[[ctypes.c_void_p, _Item], int],
        fetch: Callable[[_Item], _Result],
    ) -> Iterator[_Result]:
        """`select` readies the model for an item, and returns its set of shapes."""
        library, process = self._library, os.getpid()
        pools: dict[int, ctypes.c_void_p] = {}  # by set of shapes
        pending: deque[tuple[int, _Item]] = deque()
        waits = Stoppable(self._calls.may_be_endless)

        def submit(item: _Item) -> None:
            with self._lock:
                number = select(item)
                if number not in pools:
                    pool = ctypes.c_void_p()
                    self._check(library.knapper_pool_create(self._handle, ctypes.byref(pool)))
                    pools[number] = pool
                self._check(queue(pools[number], item))
            pending.append((number, item))

        def collect() -> _Result:
            if os.getpid() != process:
                raise KnapperError("A map() can't go on in a forked process. Start a new one.")
            # The pools are freed next, so the wait for one must have ended.
            return waits.call(partial(wait_for, *pending.popleft()), halt, patience=None)

        def halt(_: bool) -> None:
            for pool in pools.values():
                library.knapper_internal_halt_pool(pool)

        def wait_for(number: int, item: _Item) -> _Result:
            with self._lock:
                self._check(library.knapper_select_shape_set(self._handle, number))
                self._check(library.knapper_pool_collect(pools[number]))
                return fetch(item)

        try:
            remaining, failure = iter(items), None
            while True:
                try:
                    if (item := next(remaining, None)) is None:
                        break
                    submit(item)
                except Exception as error:  # it waits its turn, so no earlier result is lost
                    failure = error
                    break
                if len(pending) == library.knapper_pool_capacity(pools[pending[0][0]]):
                    yield collect()
            while pending:
                yield collect()
            if failure is not None:
                raise failure
        finally:
            if os.getpid() == process:  # a forked child has none of the threads to wait for
                for pool in pools.values():
                    library.knapper_pool_free(pool)

    def set_priority(self, priority: int) -> None:
        if not (isinstance(priority, int | np.integer) and 0 <= priority < 2**31):
            raise OptionError(f"The priority is {priority!r}. Use a whole number from 0 up.")
        with self._lock:
            self._library.knapper_set_priority(self._handle, int(priority))

    def time_layers(self) -> np.ndarray:
        """Seconds per layer of one more run on the last inputs."""

        def work() -> np.ndarray:
            with self._lock:
                seconds = np.zeros(self._library.knapper_internal_layer_count(self._handle))
                self._check(
                    self._library.knapper_internal_time_layers(self._handle, seconds.ctypes.data)
                )
            return seconds

        return self._calls.call(work, self._halt)

    def shape_set_for(self, shapes: Sequence[tuple[int, ...] | None]) -> int:
        """The first set that has these shapes. None stands for any shape."""
        if len(self.spec_sets) == 1:
            return 0  # setting each input gives a more exact message
        for number, specs in enumerate(self.spec_sets):
            if all(shape in (None, spec.shape) for shape, spec in zip(shapes, specs, strict=True)):
                return number
        listed = "; ".join(
            ", ".join(f"{spec.name}={shape_text(spec.shape)}" for spec in specs)
            for specs in self.spec_sets
        )
        given = ", ".join("a picture" if shape is None else shape_text(shape) for shape in shapes)
        raise DataError(
            f"The model was converted for these input shapes: {listed}. It got {given}. "
            "Use one of those, or convert it with this shape too."
        )

    def by_input(self, items: Sequence[_Item]) -> dict[int, _Item]:
        """One for each input, or for each that is not state, by the input's index."""
        if len(items) == len(self.inputs):
            return dict(enumerate(items))
        if len(items) != len(self._not_state):
            names = ", ".join(self.inputs[index].name for index in self._not_state)
            raise DataError(
                f"The model takes {len(self._not_state)} input(s) ({names}), but got {len(items)}. "
                "Pass one array per input"
                + f", or all {len(self.inputs)} to set its state too" * self.has_state
                + "."
            )
        return dict(zip(self._not_state, items, strict=True))

    def _set_inputs(self, arrays: Sequence[np.ndarray], normalized: Sequence[bool] = ()) -> int:
        """Returns the set of shapes that it selected."""
        given = self.by_input(arrays)
        shapes = [given[i].shape if i in given else None for i in range(len(self.inputs))]
        number = self.shape_set_for(shapes)
        self._check(self._library.knapper_select_shape_set(self._handle, number))
        # All are checked first, so that a refused call leaves the state as it was.
        given = {i: _checked(array, self.input_sets[number][i]) for i, array in given.items()}
        for index, array in given.items():
            axis = self.spec_sets[number][index].channel_axis
            untouched = index < len(normalized) and normalized[index]
            self._set_input(index, array, axis, untouched)
            if self.watch_input:
                self.watch_input(number, index, array, untouched)
        return number

    def _set_input(self, index: int, array: np.ndarray, axis: int | None, normalized: bool) -> None:
        flags = native.NORMALIZED if normalized else 0
        if not array.flags.c_contiguous:
            interleaved = array if axis is None else np.moveaxis(array, axis, -1)
            if interleaved.flags.c_contiguous:
                array, flags = interleaved, flags | native.CHANNELS_LAST
            else:
                array = np.ascontiguousarray(array)
        code = _TYPE_CODES[array.dtype]
        self._check(
            self._library.knapper_set_input(
                self._handle, index, array.ctypes.data, array.nbytes, code, flags
            )
        )

    def _outputs(self) -> list[np.ndarray]:
        return [self._output(index) for index in range(len(self.outputs))]

    def _output(self, index: int) -> np.ndarray:
        info = self._library.knapper_output(self._handle, index)[0]
        array = np.empty(info.shape[: info.rank], _value_type(info))
        code = _TYPE_CODES[array.dtype]
        self._check(
            self._library.knapper_get_output(
                self._handle, index, array.ctypes.data, array.nbytes, code
            )
        )
        return array

    def _check(self, status: int) -> None:
        if status:
            if number := self._library.knapper_internal_custom_failure():
                raise self._custom_failures.pop(number)
            error = _RUN_ERRORS.get(status, KnapperError)
            raise error(f"The model failed to run: {native.last_error()}.")


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that was running a model at the fork does not exist in the child to unlock it."""
    for engine in _engines:
        engine._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


def _core_mask(cores: Sequence[int] | None) -> int:
    if cores is None:
        return 0
    try:
        numbers = set(map(operator.index, cores))
    except TypeError:
        numbers = set()
    if not numbers or not numbers <= set(range(32)):
        raise OptionError(
            f"cores is {cores!r}. List NPU cores by number, such as [0] or [0, 1, 2]."
        )
    return sum(1 << number for number in numbers)


def _checked(array: np.ndarray, info: TensorInfo) -> np.ndarray:
    if array.shape != info.shape:
        raise DataError(
            f"The input '{info.name}' has the shape {shape_text(info.shape)}, but got "
            f"{shape_text(array.shape)}. Arrays are neither resized nor transposed."
        )
    if array.dtype.kind not in "biuf":
        raise DataError(f"The input '{info.name}' takes numbers, but got {array.dtype}.")
    if array.dtype not in _TYPE_CODES:
        native_order = array.dtype.newbyteorder("=")
        array = array.astype(native_order if native_order in _TYPE_CODES else np.float64)
    if (
        info.dtype in _CODE_TYPES
        and array.dtype.kind == "f"
        and array.size
        and np.isnan(array.min())
    ):
        raise DataError(f"The input '{info.name}' holds NaN, which {info.dtype} can't represent.")
    return array
