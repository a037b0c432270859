"""Python acts on Ctrl-C only between native calls. So a long one is made on another thread."""

import contextvars
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_BRIEF_SECONDS = 0.2
_CALLS_AFTER_A_LONG_ONE = 32  # that are expected to be long too


class Stoppable:
    """Makes one kind of native call. Those that have proved brief are spared the thread's cost."""

    def __init__(self, may_be_endless: bool = False) -> None:
        self.may_be_endless, self._doubted_calls = may_be_endless, 1
        self._abandoned: tuple[threading.Event, int] | None = None  # its end, and its process

    def call(
        self,
        work: Callable[[], T],
        halt: Callable[[bool], object],
        patience: float | None = _BRIEF_SECONDS,
    ) -> T:
        """`halt(True)` asks the work to end, and `halt(False)` takes that back once it has.

        After `patience` seconds it is left to end by itself.
        """
        if abandoned := self._abandoned:
            if abandoned[1] == os.getpid():
                abandoned[0].wait()
            self._abandoned = None
        start = time.monotonic()
        is_brief = not (self.may_be_endless or self._doubted_calls)
        if is_brief or threading.current_thread() is not threading.main_thread():
            result = work()
        else:
            result = self._on_a_thread(work, halt, patience)
            self._doubted_calls = max(self._doubted_calls - 1, 0)
        if time.monotonic() - start > _BRIEF_SECONDS:
            self._doubted_calls = _CALLS_AFTER_A_LONG_ONE
        return result

    def _on_a_thread(
        self, work: Callable[[], T], halt: Callable[[bool], object], patience: float | None
    ) -> T:
        results: list[T] = []
        failures: list[BaseException] = []
        lock, ended = threading.Lock(), threading.Event()
        has_begun = is_halted = False

        def serve() -> None:
            nonlocal has_begun
            with lock:
                if is_halted:
                    return
                has_begun = True
            try:
                results.append(work())
            except BaseException as failure:
                failures.append(failure)
            with lock:
                if is_halted:
                    halt(False)
                ended.set()

        run = contextvars.copy_context().run
        try:
            try:
                threading.Thread(target=run, args=(serve,), name="knapper", daemon=True).start()
            except RuntimeError:  # no thread is to be had
                return work()
            while not ended.wait(_BRIEF_SECONDS):  # a signal that another thread takes wakes none
                pass
        except BaseException:
            with holding_signals():
                with lock:
                    is_halted = True
                    if is_running := has_begun and not ended.is_set():
                        halt(True)
                if is_running and not ended.wait(patience):
                    self._abandoned = ended, os.getpid()
            raise
        if failures:
            raise failures.pop()
        return results.pop()


@contextmanager
def holding_signals() -> Iterator[None]:
    """For brief steps that belong together. Ctrl-C and SIGTERM take effect after them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) is not None]
    usual = {each: signal.signal(each, lambda number, _: held.append(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        for each in held[:1]:
            signal.raise_signal(each)
