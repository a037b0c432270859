from pathlib import Path

NAME = "MXNet"


def role_of(path: Path, head: bytes) -> str | None:
    return None
