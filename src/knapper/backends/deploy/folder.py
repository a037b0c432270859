"""Writes into a folder that may hold a user's work. A list there says what is Knapper's."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from knapper.core.errors import OutputError, listed
from knapper.core.files import make_folder, write_together

PLAIN_MODEL, NPU_MODEL = "model.knap", "model.npu.knap"
_LIST = ".knapper-deploy.json"


def check_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Fails if a user's file is in the way. An edit of ours is not, unless it is of a model."""
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"Can't deploy to {folder}: it is a file. Name a folder.")
    written = _written(folder)
    others = [
        name
        for name in dict.fromkeys([*files, NPU_MODEL])
        if _is_users(folder, name, files, written)
        and (name not in written or name in (PLAIN_MODEL, NPU_MODEL))
    ]
    if others:
        raise OutputError(
            f"{folder} has {listed(others)}, which `knapper deploy` didn't write. "
            "Name another folder, or move what is in the way."
        )


def write_folder(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Removes what the last deployment has left over. Returns notes on the edits that it kept."""
    check_folder(folder, files)
    written = _written(folder)
    edited = [name for name in written if _is_users(folder, name, files, written)]
    # A file that stays as it is keeps its time, and isn't compiled again.
    changed = {
        folder / name: data
        for name, data in files.items()
        if name not in edited and _digest_at(folder / name) != _digest(data)
    }
    digests = {name: _digest(data) for name, data in files.items()}
    digests |= {name: written[name] for name in edited}
    changed[folder / _LIST] = json.dumps(digests, indent=0).encode()
    _write(changed, [folder / name for name in written.keys() - files.keys() - set(edited)])
    if not edited:
        return []
    return [f"Your edits of {listed(edited)} are kept. Delete a file to get Knapper's again."]


def _write(contents: Mapping[Path, bytes], obsolete: list[Path]) -> None:
    """A failure leaves the last deployment as it was."""
    parents = {parent for path in contents for parent in path.parents}
    new_folders = sorted(parent for parent in parents if not parent.is_dir())
    try:
        for each in new_folders:
            make_folder(each)
        write_together(contents, obsolete)
    except BaseException:
        for each in reversed(new_folders):
            with suppress(OSError):
                each.rmdir()
        raise


def _is_users(
    folder: Path, name: str, files: Mapping[str, bytes], written: Mapping[str, str]
) -> bool:
    found = _digest_at(folder / name)
    return found not in (None, written.get(name), _digest(files[name]) if name in files else None)


def _written(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError):
        digests, root = json.loads((folder / _LIST).read_bytes()), folder.resolve()
        return {
            name: digest
            for name, digest in digests.items()
            if (root / name).parent.resolve().is_relative_to(root)
        }
    return {}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digest_at(path: Path) -> str | None:
    """None if nothing is there. Knapper writes only plain files, so no link is its own."""
    if path.is_symlink():
        return "link"
    with suppress(OSError):
        if path.is_file():
            return _digest(path.read_bytes())
        if not path.exists():
            return None
    return "unreadable"
