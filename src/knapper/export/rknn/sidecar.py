"""Our file beside a .rknn. It carries the same compiled bytes, so the two can be matched."""

import hashlib
from pathlib import Path

from knapper.layers import Program
from knapper.layers.program import CompiledSegment


def sidecar_of(rknn_path: Path) -> Path:
    return rknn_path.with_name(f"{rknn_path.name}.knap")


def segments_of(program: Program) -> list[CompiledSegment]:
    return [segment for each in (program, *program.variants) for segment in each.compiled]


def belongs_to(program: Program, rknn_data: bytes) -> bool:
    digest = hashlib.sha256(rknn_data).digest()
    return any(hashlib.sha256(segment.data).digest() == digest for segment in segments_of(program))
