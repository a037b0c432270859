"""This core's peak rate of int8 multiply-adds, from a loop of AVX-512 VNNI instructions."""

import ctypes
import functools
import subprocess
import tempfile
import time
from collections.abc import Callable

_TURNS, _SUMS, _MACS_EACH = 2_000_000, 24, 64
_STEPS = "".join(f"vpdpbusd %%zmm30, %%zmm31, %%zmm{index};" for index in range(_SUMS))
_SOURCE = f'void spin(long turns) {{ while (turns--) __asm__ volatile("{_STEPS}" ::); }}'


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
    return _TURNS * _SUMS * _MACS_EACH / (time.perf_counter() - start)
