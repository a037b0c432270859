import platform
import subprocess
from pathlib import Path

import pytest

from tests.native.programs import ROOT
from tests.native.rknn_api.binding import compiled


@pytest.mark.parametrize("options", [[], ["-fsanitize=thread"]], ids=["plain", "sanitized"])
def test_the_caller_finishes_when_helpers_come_late_or_never(tmp_path, options):
    flags = [f"-I{ROOT / 'native'}", ROOT / "native/runtime/thread_pool.cpp", "-pthread", "-ldl"]
    program = compiled(
        Path(__file__).with_name("late_helpers.cpp"), tmp_path, *options, flags=flags
    )
    # GCC 12's sanitizers can't start under the address randomization of newer kernels.
    subprocess.run(["setarch", platform.machine(), "-R", program], check=True, timeout=60)
