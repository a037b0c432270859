"""Has an installed TensorFlow freeze a SavedModel or a Keras file, in a process of its own."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from knapper.core.children import ending_with_parent
from knapper.core.errors import ModelError
from knapper.core.guard import SOURCE_MODEL, note_input
from knapper.core.limits import bytes_in, check_weight_bytes

_SCRIPT = Path(__file__).with_name("freeze.py")


def frozen(path: Path, kind: str) -> bytes:
    """`kind` is "SavedModel", "h5" or "keras"."""
    what = "a SavedModel" if kind == "SavedModel" else "a Keras file"
    source = path.parent if kind == "SavedModel" and path.is_file() else path
    check_weight_bytes(bytes_in(source.glob("variables/*") if source.is_dir() else [source]), path)
    if importlib.util.find_spec("tensorflow") is None:
        raise ModelError(
            f"{path} is {what}, which only TensorFlow can read. Run `pip install tensorflow`, or "
            f"where TensorFlow is installed run `python {_SCRIPT} {source} frozen.pb` and convert "
            "frozen.pb."
        )
    patterns = ("saved_model.pb*", "variables/*", "assets/*") if source.is_dir() else ()
    for file in (each for pattern in patterns for each in source.glob(pattern)):
        note_input(file, SOURCE_MODEL, is_source=True)
    with tempfile.TemporaryDirectory(prefix="knapper-") as folder:
        script, result = shutil.copy(_SCRIPT, folder), Path(folder, "frozen.pb")
        child = subprocess.run(
            [sys.executable, script, str(source), str(result)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"},
            preexec_fn=ending_with_parent(),
            check=False,
        )
        if child.returncode or not result.is_file():
            lines = child.stderr.decode(errors="replace").strip().splitlines()
            cause = lines[-1] if lines else f"it ended with the status {child.returncode}"
            raise ModelError(f"{path} is {what} that TensorFlow could not freeze: {cause}")
        return result.read_bytes()
