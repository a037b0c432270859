from pathlib import Path

NAME = "Paddle"


def role_of(path: Path, head: bytes) -> str | None:
    return None
