"""Further builds of the native libraries. They are kept in build/, so only changes recompile."""

import fcntl
import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.native.programs import ROOT

SANITIZERS = [
    "",
    pytest.param("address,undefined", marks=pytest.mark.slow),
    pytest.param("thread", marks=pytest.mark.slow),
]


@dataclass
class Build:
    folder: Path
    options: list[str]
    launcher: tuple[str, ...] = ()

    def flags(self, library):
        linking = [f"-L{self.folder}", f"-Wl,-rpath,{self.folder}", f"-l{library}"]
        return [*self.options, f"-I{ROOT / 'native/include'}", *linking]

    def flags_for_internals(self):
        """For a program that calls what libknapper doesn't export."""
        targets = (self.folder / "CMakeFiles" / name for name in ("core.dir", "knapper.dir"))
        objects = [each for target in targets for each in target.rglob("*.o")]
        headers = [f"-I{ROOT / 'native'}", f"-I{ROOT / 'native/include'}"]
        return [*self.options, *headers, *objects, "-pthread", "-ldl"]


def built(name, options, *settings):
    (folder := ROOT / "build" / name).mkdir(parents=True, exist_ok=True)
    settings = ["-DCMAKE_BUILD_TYPE=None", f"-DCMAKE_CXX_FLAGS={' '.join(options)}", *settings]
    settings += ["-DCMAKE_UNITY_BUILD=ON", "-DCMAKE_UNITY_BUILD_BATCH_SIZE=0"]  # far sooner done
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for command in (
            ["-S", ROOT / "native", "-B", folder, *settings],
            ["--build", folder, "-j2"],
        ):
            result = subprocess.run(["cmake", *command], capture_output=True, text=True)
            assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return folder


def sanitized(sanitizers):
    options = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    # GCC 12's sanitizers can't start under the address randomization of newer kernels.
    launcher = ("setarch", platform.machine(), "-R")
    return Build(built(sanitizers.replace(",", "-"), options), options, launcher)
