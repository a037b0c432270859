from pathlib import Path

NAME = "PyTorch"


def role_of(path: Path, head: bytes) -> str | None:
    return None
