"""An engine whose run can be stopped, looked into and changed."""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from knapper.runtime.engine import Engine

_AFTER_LAYER = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class SteppingEngine(Engine):
    """An engine that can stop between layers. It is for one thread only."""

    def arena(self, size: int) -> np.ndarray:
        """Valid for as long as the engine is."""
        if not size:
            return np.empty(0, np.uint8)
        address = self._library.knapper_internal_arena(self._handle)
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def feed(self, arrays: Sequence[np.ndarray], normalized: bool) -> None:
        self._set_inputs(arrays, [normalized] * len(arrays))

    def run_layers(self, first: int, end: int, after: Callable[[int], None] | None = None) -> None:
        if self._calls.may_be_endless:
            self._calls.call(lambda: self._run_layers(first, end, after), self._halt)
        else:
            self._run_layers(first, end, after)

    def _run_layers(self, first: int, end: int, after: Callable[[int], None] | None) -> None:
        failures: list[BaseException] = []

        def guarded(index: int) -> None:
            try:
                if after and not failures:
                    after(index)
            except BaseException as failure:  # it can't pass through the library
                failures.append(failure)
                self._halt(True)

        callback = _AFTER_LAYER(guarded) if after else None
        status = self._library.knapper_internal_run_layers(self._handle, first, end, callback)
        if failures:
            self._halt(False)
            raise failures[0]
        self._check(status)

    def results(self) -> list[np.ndarray]:
        """After a run that reached the end."""
        return self._outputs()
