"""The files of an export: one .rknn per segment, and the .knap that carries them all."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from knapper import modelfile
from knapper.errors import KnapperError, shape_text
from knapper.export.rknn.entrance import declared_shape
from knapper.export.rknn.pieces import is_one_segment, piece_of, runs_of
from knapper.export.rknn.sidecar import belongs_to, segments_of, sidecar_of
from knapper.files import check_writable, write_file
from knapper.layers import Program
from knapper.layers.host import JoinBatch, SplitBatch


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class SegmentFile:
    file: str
    shape_set: int  # which of the model's sets of input shapes it serves
    per_chunk: bool  # it runs once for each chunk of a batch whose size depends on the data
    inputs: list[Port]
    outputs: list[Port]


def paths_for(program: Program, path: Path) -> list[Path]:
    """Only a file that holds the whole model gets the plain name."""
    if is_one_segment(program):
        return [path]
    count = sum(run.compiled for each in (program, *program.variants) for run in runs_of(each))
    return [_numbered(path, index) for index in range(count)]


def _numbered(path: Path, index: int) -> Path:
    return path.with_name(f"{path.stem}.{index}{path.suffix}")


def check_files(program: Program, path: Path) -> None:
    for each in (path, sidecar_of(path), *paths_for(program, path)):
        check_writable(each)


def write_files(program: Program, path: Path) -> list[str]:
    """Removes what the last export to `path` has left over. Returns notes on any other leftover."""
    paths = paths_for(program, path)
    earlier = None
    if sidecar_of(path).is_file():
        with suppress(OSError, KnapperError):
            earlier = modelfile.read_program(sidecar_of(path).read_bytes(), "the earlier export")
    write_file(sidecar_of(path), modelfile.encode(program))
    for each, segment in zip(paths, segments_of(program), strict=True):
        write_file(each, segment.data)

    count = len(segments_of(earlier)) if earlier else 0
    leftovers = [
        each
        for each in (path, *(_numbered(path, index) for index in range(count)))
        if each not in paths and each.is_file()
    ]
    for each in leftovers:
        with suppress(OSError):
            if earlier and belongs_to(earlier, each.read_bytes()):
                each.unlink()
    return [
        f"{each} was there before, and is no part of this export. Don't deploy it with these files."
        for each in leftovers
        if each.exists()
    ]


def describe_files(program: Program, path: Path) -> list[SegmentFile]:
    paths, found = iter(paths_for(program, path)), []
    for index, variant in enumerate((program, *program.variants)):
        for segment in variant.compiled:
            first = segment.first_layer
            piece = piece_of(variant, first, first + segment.layer_count)
            marks = [e for e in variant.layers[:first] if isinstance(e, SplitBatch | JoinBatch)]
            inputs = [
                Port(port.spec.name, declared_shape(port.spec), port.tensor.dtype)
                for port in piece.inputs
            ]
            outputs = [Port(p.name, p.tensor.shape, p.tensor.dtype) for p in piece.outputs]
            found.append(SegmentFile(str(next(paths)), index, len(marks) % 2 == 1, inputs, outputs))
    return found


def instructions(files: list[SegmentFile], path: Path) -> list[str]:
    """Lines that say how to run what was written."""
    sidecar = sidecar_of(path)
    if [each.file for each in files] == [str(path)]:
        return [f"{sidecar} holds the same model for Knapper, to simulate or to run on the board."]
    lines = [
        f"No single .rknn can hold this model, so {path} is not written. To run the whole, copy "
        f"{sidecar} to the board and load it with knapper.load(..., device='npu'), or from C "
        "through knapper.h. It carries these NPU segments, and runs all else on the CPU:"
    ]
    several_sets = any(each.shape_set for each in files)
    for each in files:
        when = f", for shape set {each.shape_set}" * several_sets
        when += ", once per chunk of the batch" * each.per_chunk
        lines += [
            f"  {each.file}{when}",
            f"    takes {_listed(each.inputs)}",
            f"    gives {_listed(each.outputs)}",
        ]
    return lines


def _listed(ports: list[Port]) -> str:
    return ", ".join(f"'{port.name}' ({shape_text(port.shape)}, {port.dtype})" for port in ports)
