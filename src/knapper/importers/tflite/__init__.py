from pathlib import Path

NAME = "TFLite"


def role_of(path: Path, head: bytes) -> str | None:
    return None
