"""This core's peak rate of exact int8 multiply-adds, from a loop that touches no memory."""

import ctypes
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

_TURNS, _SUMS = 2_000_000, 12
HAS_VNNI = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
_STEP, _MACS_EACH = (
    ("vpdpbusd %%zmm14, %%zmm15, %%zmm{0};", 64)
    if HAS_VNNI
    else ("vpmaddwd %%ymm14, %%ymm15, %%ymm13; vpaddd %%ymm13, %%ymm{0}, %%ymm{0};", 16)
)
_STEPS = "".join(map(_STEP.format, range(_SUMS))) * 2
_SOURCE = f'void spin(int turns) {{ while (turns--) __asm__ volatile("{_STEPS}" ::); }}'


@functools.cache
def _spin() -> Callable[[int], None]:
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", file.name]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        return ctypes.CDLL(file.name).spin


def peak_macs_per_second() -> float:
    spin = _spin()
    start = time.perf_counter()
    spin(_TURNS)
    return _TURNS * 2 * _SUMS * _MACS_EACH / (time.perf_counter() - start)
