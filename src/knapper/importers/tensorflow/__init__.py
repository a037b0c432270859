from pathlib import Path

NAME = "TensorFlow"


def role_of(path: Path, head: bytes) -> str | None:
    return None
