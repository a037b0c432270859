from pathlib import Path

NAME = "Caffe"


def role_of(path: Path, head: bytes) -> str | None:
    return None
