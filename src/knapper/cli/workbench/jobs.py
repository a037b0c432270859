"""The API's calls in child processes, so that a crash or a cancel costs the server nothing."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from typing import IO, Any

from knapper.cli.workbench.workspace import Item, Workspace
from knapper.core.errors import KnapperError

_LOG_BYTES = 3000


class Job:
    """`function` is one of the module `work`."""

    def __init__(self, workspace: Workspace, function: str, **arguments: Any) -> None:
        self._workspace, self._call = workspace, [function, arguments]
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = threading.Lock()
        self.is_cancelled = False
        self.stages: list[Item] = []

    def run(self) -> Item:
        """The outcome has a `state`, and a `result` or an `error`."""
        with tempfile.TemporaryFile(dir=self._workspace.scratch) as log:
            with self._starting:
                if self.is_cancelled:
                    return {"state": "cancelled"}
                self._process = process = self._start(log)
            with process:
                outcome = self._follow(process)
                status = process.wait()
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
            crash = f"The work crashed, with status {status}."
            said = log.read().decode(errors="replace")
        return outcome or {"state": "failed", "error": crash, "log": said}

    def _start(self, log: IO[bytes]) -> subprocess.Popen[bytes]:
        scratch = str(self._workspace.scratch)
        return subprocess.Popen(
            [sys.executable, "-m", "knapper.cli.workbench.child"],
            cwd=self._workspace.root,
            env=os.environ | {"TMPDIR": scratch, "PYTHONUTF8": "1", "KNAPPER_LANG": "en"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )

    def _follow(self, process: subprocess.Popen[bytes]) -> Item | None:
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError, ValueError):  # it may be killed at any point
            process.stdin.write(json.dumps(self._call).encode() + b"\n")
            process.stdin.flush()
            for message in map(json.loads, process.stdout):
                if "state" in message:
                    return message
                self.stages = [*(self.stages[:-1] if message["done"] else self.stages), message]
        return None

    def cancel(self) -> None:
        with self._starting, suppress(ProcessLookupError):
            self.is_cancelled = True
            if self._process and self._process.poll() is None:
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, 9)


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
