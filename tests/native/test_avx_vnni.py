"""The AVX-VNNI kernels of the real library, with their two instructions emulated by a trap."""

import ctypes
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from knapper.runtime.library import library
from tests.graphs import instruction_sets
from tests.runtime.kernels import test_exact_sums as sums

PLAIN = {"strides": (1, 1), "dilations": (1, 1), "pads": (1, 1, 1, 1)}


def check_under(emulator):
    """Layers stay small, since each instruction takes microseconds."""
    emulator.emulate()
    library().knapper_internal_assume_avx_vnni()
    assert "avxvnni" in instruction_sets()
    for seed, style in enumerate(["random", "extreme", "uniform", "ties"] * 2):
        draw = sums.Draw(style, seed)
        depth, channels = draw.pick(3, 17, 32, 66), draw.pick(1, 16, 27)
        sums.check_convolution(draw, 1, depth, channels, draw.pick((1, 1), (2, 3)), (7, 6))
        sums.check_convolution(draw, channels + 1, 1, 1, (3, 3), (4, 9), dilations=(1, 1))
        sums.check_convolution(draw, channels + 1, 1, 1, (5, 5), (9, 9))
        sums.test_matmul(draw)
    counts = (ctypes.c_long * 2).in_dll(emulator, "emulated")
    bytes_, words = counts
    assert bytes_ and words
    sums.check_convolution(sums.Draw("random", 0), 1, 64, 16, (3, 3), (24, 24), **PLAIN)
    assert counts[0] == bytes_  # so it went through Winograd's tiles


def test_the_bits_are_exact(tmp_path):
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the trap is for Linux on x86-64")
    if "avx2" not in instruction_sets() or "avxvnni" in instruction_sets():
        pytest.skip("this CPU either can't run the rest, or runs them in every kernel test")
    emulator, source = tmp_path / "emulator.so", Path(__file__).with_name("emulated_vnni.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", emulator], check=True)
    command = [sys.executable, "-m", "tests.native.test_avx_vnni", emulator]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


if __name__ == "__main__":
    check_under(ctypes.CDLL(sys.argv[1]))
