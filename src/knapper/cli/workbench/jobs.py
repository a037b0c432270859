"""The API's calls in child processes, so that a crash or a cancel costs the server nothing."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from knapper.cli.workbench import child
from knapper.cli.workbench.workspace import Item, Workspace
from knapper.core.errors import KnapperError

_LOG_BYTES = 3000

if sys.platform == "linux":
    # Importing the converter takes longer than checking a small model, so it is done once.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # its thread would make forking unsafe
    _PROCESSES = multiprocessing.get_context("forkserver")
    _PROCESSES.set_forkserver_preload(
        [child.__name__, "knapper.api.converting", "knapper.api.previewing"]
    )
else:
    _PROCESSES = multiprocessing.get_context("spawn")


class Job:
    """`function` is one of the module `work`."""

    def __init__(self, workspace: Workspace, function: str, **arguments: Any) -> None:
        self._workspace, self._call = workspace, (function, arguments)
        self._process: BaseProcess | None = None
        self.is_cancelled = False
        self.stages: list[Item] = []

    def run(self) -> Item:
        """The outcome has a `state`, and a `result` or an `error`."""
        if self.is_cancelled:
            return {"state": "cancelled"}
        with tempfile.TemporaryDirectory(
            dir=self._workspace.scratch, ignore_cleanup_errors=True
        ) as scratch:
            (log := Path(scratch, "log")).touch()
            ours, theirs = _PROCESSES.Pipe(duplex=False)
            given = (*self._call, str(self._workspace.root), scratch, str(log), theirs)
            process = _PROCESSES.Process(target=child.do, args=given, daemon=True)
            with ours:
                with theirs:
                    process.start()
                self._process = process
                if self.is_cancelled:  # while it started
                    self.cancel()
                outcome = self._follow(ours)
            process.join()
            self._process = None
            said = log.read_bytes()[-_LOG_BYTES:].decode(errors="replace")
        crash = f"The work crashed, with status {process.exitcode}."
        return outcome or {"state": "failed", "error": crash, "log": said}

    def _follow(self, pipe: Connection) -> Item | None:
        try:
            while "state" not in (message := pipe.recv()):
                self.stages = [*(self.stages[:-1] if message["done"] else self.stages), message]
        except (EOFError, OSError):  # it may be killed at any point
            return None
        return message

    def cancel(self) -> None:
        self.is_cancelled = True
        if (process := self._process) and process.pid:
            process.kill()
            if sys.platform != "win32":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


class Background:
    """Jobs that outlast their request. The long ones take turns, since each uses all cores."""

    def __init__(self, workspace: Workspace) -> None:
        self._lock, self._turn = workspace.lock, threading.Lock()
        self._jobs: dict[Hashable, Job] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._jobs

    def start(
        self, key: Hashable, job: Job, record: Callable[[Item], None], is_long: bool = True
    ) -> None:
        """`record` gets the outcome, unless the job is cancelled."""

        def run() -> None:
            try:
                with self._turn if is_long else nullcontext():
                    outcome = job.run()
            except (KnapperError, OSError) as failure:
                outcome = {"state": "failed", "error": str(failure)}
            with self._lock:
                if not job.is_cancelled:
                    del self._jobs[key]
                    record(outcome)

        self._jobs[key] = job
        threading.Thread(target=run, daemon=True).start()

    def cancel(self, key: Hashable) -> bool:
        with self._lock:
            if job := self._jobs.pop(key, None):
                job.cancel()
        return job is not None

    def as_it_is(self, key: Hashable, record: Item) -> Item:
        """A record that says "running" with no job behind it is from before a restart."""
        if record.get("state", "running") != "running":
            return record
        job = self._jobs.get(key)
        now = {"state": "running", "stages": job.stages} if job else {"state": "interrupted"}
        return record | now
