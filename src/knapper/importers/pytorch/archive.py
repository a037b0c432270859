"""Tells PyTorch's kinds of file apart, without torch and without unpickling."""

import re
import zipfile
from pathlib import Path

from knapper.core.errors import ModelError
from knapper.core.limits import bytes_in, check_weight_bytes

TORCHSCRIPT, EXPORTED, CHECKPOINT, DAMAGED = "TorchScript", ".pt2", "checkpoint", "damaged"

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")  # the number that torch.save pickles
# By a member's name. The first that fits decides.
_MARKS = {
    EXPORTED: r"[^/]*/archive_format|serialized_exported_program\.json",
    TORCHSCRIPT: r"[^/]*/(constants\.pkl|code/.+\.py)",
    CHECKPOINT: r"[^/]*/data\.pkl",
}
_FIRST_MEMBER = rb"[^/]*/(data/|data\.pkl|code/|extra/|models/|archive_format)|serialized_exported"
_PLAUSIBLE_BYTES, _PLAUSIBLE_RATIO = 2**28, 100


def kind_of(path: Path, head: bytes) -> str | None:
    if not head.startswith(_ZIP_MAGIC):
        return CHECKPOINT if _is_unzipped_checkpoint(head) else None
    try:
        with zipfile.ZipFile(path) as file:
            names = file.namelist()
    except Exception:  # zipfile raises many kinds
        first = head[30 : 30 + int.from_bytes(head[26:28], "little")]
        return DAMAGED if re.match(_FIRST_MEMBER, first) else None
    return _kind_by(names)


def _kind_by(names: list[str]) -> str | None:
    fitting = (k for k, mark in _MARKS.items() if any(re.fullmatch(mark, each) for each in names))
    return next(fitting, None)


def _is_unzipped_checkpoint(head: bytes) -> bool:
    pickled = head[:1] == b"\x80" and _LEGACY_MAGIC in head[:24]
    tarred = head[257:262] == b"ustar" and b"sys_info\0" in head[:2048]
    safetensors = head[4:10] == b'\0\0\0\0{"' and b'"data_offsets"' in head
    return pickled or tarred or safetensors


def check(path: Path) -> str | None:
    """Returns the kind. It spares a damaged file torch's slow start, and checks every byte."""
    check_weight_bytes(bytes_in([path]), path)
    try:
        with zipfile.ZipFile(path) as file:
            declared = sum(member.file_size for member in file.infolist())
            if declared > max(_PLAUSIBLE_BYTES, _PLAUSIBLE_RATIO * path.stat().st_size):
                raise ValueError(f"it claims to hold {declared} bytes")
            check_weight_bytes(declared, path)
            if name := file.testzip():
                raise ValueError(f"the checksum of {name} is wrong")
            return _kind_by(file.namelist())
    except ModelError:
        raise
    except Exception as failure:
        cause = "its index is missing" if "not a zip" in str(failure) else failure
        raise ModelError(
            f"{path} is a truncated or damaged PyTorch archive: {cause}. Download or save it again."
        ) from None


def has_examples(path: Path) -> bool:
    with zipfile.ZipFile(path) as file:
        return any(name.endswith("/traced_inputs.pkl") for name in file.namelist())


def operators_named(path: Path) -> set[tuple[str, str]]:
    """The namespaces and names of the operators that the code calls through torch.ops."""
    calls = {".py": rb"(?<![\w.])ops\.(\w+)\.(\w+)\(", ".json": rb'"torch\.ops\.(\w+)\.(\w+)'}
    with zipfile.ZipFile(path) as file:
        return {
            (space.decode(), operator.decode())
            for name in file.namelist()
            if (call := calls.get(Path(name).suffix)) and "/extra/" not in name
            for space, operator in re.findall(call, file.read(name))
        }
