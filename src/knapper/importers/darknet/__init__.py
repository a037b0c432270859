from pathlib import Path

NAME = "Darknet"


def role_of(path: Path, head: bytes) -> str | None:
    return None
