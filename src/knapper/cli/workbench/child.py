"""A job's process. It sends its progress and then its outcome, and ends with the server."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from typing import Any

from knapper.cli.workbench import work
from knapper.core.errors import KnapperError, RefusalError
from knapper.core.progress import Progress
from knapper.core.results import as_json


def do(
    function: str, arguments: dict[str, Any], root: str, scratch: str, log: str, pipe: Connection
) -> None:
    if sys.platform != "win32":
        os.setsid()  # so that a cancel also ends the vendor's compiler
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    os.chdir(root)
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)

    def send(**message: Any) -> None:
        pipe.send(as_json(message))

    progress = Progress(lambda stage, done, total: send(description=stage, done=done, total=total))
    try:
        send(state="done", result=getattr(work, function)(progress, **arguments))
    except RefusalError as refusal:
        send(state="failed", error=str(refusal), verdict="refused")
    except KnapperError as failure:
        send(state="failed", error=str(failure))
    except MemoryError:
        send(state="failed", error="The memory ran out. Check the model's input shape.")


def _end_with_the_server() -> None:
    server = multiprocessing.parent_process()
    assert server
    server.join()
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
