"""Ctrl-C on the command line."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from knapper.core.files import abandon_drafts

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_GRACE_SECONDS = 0.6
_SHOW_CURSOR = b"\x1b[?25h\n"  # which progress bars hide


@contextmanager
def ending_promptly() -> Iterator[None]:
    """Ctrl-C or SIGTERM unwinds the work. If a library's call holds that up, the process ends."""
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    threading.Thread(target=_watch, args=(reading,), name="knapper-watch", daemon=True).start()
    usual_descriptor = signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    if unwinds := signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        if unwinds:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(usual_descriptor)
        os.close(writing)


def _watch(descriptor: int) -> None:
    """Python writes each signal's number there as it arrives, whatever the main thread is in."""
    while (arrived := os.read(descriptor, 1)) and arrived[0] not in _SIGNALS:
        pass
    if not arrived:
        os.close(descriptor)
        return
    time.sleep(_GRACE_SECONDS)
    try:
        abandon_drafts()
        atexit._run_exitfuncs()  # they end child processes and remove temporary folders
        with suppress(OSError):
            if os.isatty(2):
                os.write(2, _SHOW_CURSOR)
    finally:
        os._exit(128 + arrived[0])


@contextmanager
def setting_on_interrupt(stop: threading.Event) -> Iterator[None]:
    """For work that has no end of its own.

    The first Ctrl-C or SIGTERM sets `stop`. A second one has its usual effect.
    """

    def restore() -> None:
        signal.set_wakeup_fd(usual_descriptor, warn_on_full_buffer=False)
        for number, handler in usual.items():
            signal.signal(number, handler)

    def ask_to_stop(*_: object) -> None:
        restore()
        stop.set()

    usual_descriptor = signal.set_wakeup_fd(-1)
    usual = {number: signal.getsignal(number) for number in _SIGNALS}
    for number in usual:
        signal.signal(number, ask_to_stop)
    try:
        yield
    finally:
        restore()
