"""Rockchip's toolkit in a child process and a scratch folder: it can crash, hang and litter."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
import weakref
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from knapper.backends.rknn.toolkit import worker
from knapper.backends.rknn.toolkit.environment import child_environment
from knapper.core.children import ending_with_parent
from knapper.core.errors import VendorError
from knapper.core.room import check_scratch, reporting_full_scratch

DEFAULT_TIME_LIMIT = 1800.0
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_MOST_REPEATS = 50  # of one rule on the very same nodes
_WATCHED_BYTES = 2**18


class ToolkitFailure(VendorError):
    """A call crashed, raised or returned an error."""


class ToolkitLoop(ToolkitFailure):
    """The compiler's rules undo each other, and would for ever."""

    def __init__(self, rules: list[str]) -> None:
        super().__init__(f"build never ends: its rules {', '.join(rules)} undo each other")
        self.rules = rules


class ToolkitTimeout(VendorError):
    pass


class Toolkit:
    """Calls the methods of an RKNN object by name. Close it, or use `with`."""

    def __init__(self, python: Path, time_limit: float = DEFAULT_TIME_LIMIT) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="knapper-"))
        self._python, self.time_limit = python, time_limit
        self._children: list[subprocess.Popen[bytes]] = []
        self._log = self.folder / "toolkit.log"
        self._log_start = 0
        self.slot = 0  # which object is meant. A new one in slot 0 ends all others
        self._finalizer = weakref.finalize(self, _clean_up, self._children, self.folder)

    def __enter__(self) -> "Toolkit":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._finalizer()

    @property
    def log(self) -> str:
        """What the present RKNN object has printed."""
        return self._printed_since(self._log_start)

    def start(self) -> None:
        """Lets the toolkit load, which takes seconds, while the caller goes on."""
        if not self._children or self._children[0].poll() is not None:
            self._children[:] = [self._start()]

    def begin(self, verbose: bool = True) -> None:
        """Makes a new RKNN object."""
        self.start()
        self._log_start = self._log.stat().st_size
        try:
            self.call("RKNN", verbose=verbose)
        except ToolkitFailure as failure:
            raise VendorError(
                f"Rockchip's toolkit doesn't start in {self._python} ({failure}). Run `knapper "
                "vendor status`."
            ) from None

    def configure(self, **arguments: Any) -> None:
        """A refusal here is of the options, and not of the model."""
        try:
            self.call("config", **arguments)
        except ToolkitFailure as failure:
            raise VendorError(f"Rockchip's toolkit refuses the options: {failure}") from None

    def call(self, method: str, **arguments: Any) -> Any:
        """On a full disk the toolkit fails as if by the model's fault, or cuts its file short."""
        try:
            with reporting_full_scratch(self.folder):
                result = self._call(method, arguments)
        except VendorError:
            check_scratch(self.folder)
            raise
        if method != "inference":
            check_scratch(self.folder)
        return result

    def _call(self, method: str, arguments: dict[str, Any]) -> Any:
        child, reply_file = self._children[0], self.folder / "reply.json"
        start = self._log.stat().st_size
        request = {"method": method, "arguments": arguments, "slot": self.slot}
        worker.send(request, self.folder / "request.json")
        assert child.stdin is not None
        with suppress(OSError):  # a dead child is noticed below
            child.stdin.write(b"\n")
        deadline, next_look = time.monotonic() + self.time_limit, time.monotonic() + 0.5
        while not reply_file.exists():
            if child.poll() is not None and not reply_file.exists():
                raise ToolkitFailure(
                    f"{method} {_ending(child.returncode)}{self._complaint(start)}"
                )
            if time.monotonic() > deadline:
                _stop(self._children)
                raise ToolkitTimeout(
                    f"Rockchip's toolkit did not finish {method} in {self.time_limit:g} seconds, "
                    "and was stopped."
                )
            if time.monotonic() > next_look:
                self._stop_a_loop(start)
                next_look += 0.5
            time.sleep(0.002)
        reply = worker.receive(reply_file)
        if "ended" in reply:
            raise ToolkitFailure(f"{method} {_ending(reply['ended'])}{self._complaint(start)}")
        if "raised" in reply:
            raise ToolkitFailure(f"{method} raised {_gist(reply['raised'])}")
        if (
            reply["result"] == -1
            if isinstance(reply["result"], int)
            else method == "inference" and reply["result"] is None
        ):
            raise ToolkitFailure(f"{method} failed{self._complaint(start)}")
        return reply["result"]

    def _stop_a_loop(self, start: int) -> None:
        recent = self._printed_since(max(start, self._log.stat().st_size - _WATCHED_BYTES))
        repeats = Counter(fired_rules(recent))
        if rules := [rule for (rule, _), count in repeats.items() if count > _MOST_REPEATS]:
            _stop(self._children)
            (self.folder / "reply.json").unlink(missing_ok=True)
            raise ToolkitLoop(list(dict.fromkeys(rules)))

    def _start(self) -> "subprocess.Popen[bytes]":
        script = shutil.copy(worker.__file__, self.folder / "knapper_worker.py")
        environment = child_environment()
        environment |= {"TMPDIR": str(self.folder), "PYTHONIOENCODING": "utf-8"}
        environment["PYTHONHASHSEED"] = "0"  # so that a graph compiles alike each time
        try:
            with self._log.open("ab") as log:
                return subprocess.Popen(
                    [self._python, "-u", script],
                    bufsize=0,
                    cwd=self.folder,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    preexec_fn=ending_with_parent(),
                )
        except OSError as failure:
            raise VendorError(
                f"Can't run {self._python}: {failure.strerror}. Run `knapper vendor status`."
            ) from None

    def _printed_since(self, start: int) -> str:
        with self._log.open("rb") as file:
            file.seek(start)
            return _COLOURS.sub("", file.read().decode(errors="replace"))

    def _complaint(self, start: int) -> str:
        errors = error_lines(self._printed_since(start))
        return f": {errors[-1]}" if errors else ""


def error_lines(log: str) -> list[str]:
    """The toolkit's complaints, without their time stamps, each once."""
    found = re.findall(
        r"(?:^|(?<=\]))E (?:RKNN: \[[\d:.]+\] )?(.+)", log.replace("\r", "\n"), re.MULTILINE
    )
    return list(dict.fromkeys(line.strip() for line in found if line.strip()))


def fired_rules(log: str) -> list[tuple[str, str]]:
    """Each rewrite that the compiler printed: its rule, and the nodes that it names."""
    return re.findall(r"^[DI] {5}(\w+): (.*)", log, re.MULTILINE)


def _gist(raised: str) -> str:
    """The toolkit's exceptions hold a traceback, which ends in the cause."""
    lines = raised.strip().splitlines()
    return next((line for line in reversed(lines) if re.match(r"[\w.]+: ", line)), lines[-1])


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"crashed ({signal.strsignal(-status) or f'signal {-status}'})"


def _stop(children: "list[subprocess.Popen[bytes]]") -> None:
    for child in children:
        with suppress(OSError):
            if hasattr(os, "killpg") and child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()
        child.communicate()
    children.clear()


def _clean_up(children: "list[subprocess.Popen[bytes]]", folder: Path) -> None:
    _stop(children)
    shutil.rmtree(folder, ignore_errors=True)
