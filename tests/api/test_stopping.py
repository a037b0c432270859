"""Ctrl-C ends work that would never end. The limits on time allow for a busy machine."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.api.test_failed_writes import record
from tests.processes import wait_until

ROOT = Path(__file__).parents[2]
# A decoder inside a native call that takes no notice of signals.
STUCK = """
import hashlib, pathlib
calls = []
def decode(outputs, height, width):
    if calls:
        pathlib.Path("stuck").touch()
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
    calls.append(1)
    return []
"""


def test_endless_loops_stop_and_the_model_still_runs(tmp_path):
    line = [sys.executable, "-m", "tests.api.interrupted", tmp_path]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    seconds = json.loads(done.stdout)
    assert len(seconds) == 7 and max(seconds.values()) < 5, seconds


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_command_ends_inside_a_long_call_and_leaves_no_draft(classifier_knap, tmp_path, number):
    record(tmp_path / "v.avi")
    (tmp_path / "stuck.py").write_text(STUCK)
    (tmp_path / "o.avi").write_bytes(b"old")
    arguments = ["run", classifier_knap, "v.avi", "--decoder", "stuck.py", "-o", "o.avi"]
    with subprocess.Popen(
        [sys.executable, "-m", "knapper", *arguments],
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            wait_until((tmp_path / "stuck").exists)
            assert list(tmp_path.glob(".o.avi.*"))
            child.send_signal(number)
            assert child.wait(10) == 128 + number and child.stderr.read() == b""
        finally:
            child.kill()
    assert (tmp_path / "o.avi").read_bytes() == b"old" and not list(tmp_path.glob(".*"))
