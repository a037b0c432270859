"""The files of an export: the .rknn, one per segment, and the .knap that carries the segments."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from knapper.backends.rknn.entrance import declared_shape
from knapper.backends.rknn.pieces import is_one_segment, piece_of, runs_of
from knapper.backends.rknn.sidecar import belongs_to, segments_of, sidecar_of
from knapper.core.errors import KnapperError, shape_text
from knapper.core.files import check_writable, write_together
from knapper.core.guard import MODEL_FILE
from knapper.device.layers import Program
from knapper.device.layers.host import JoinBatch, SplitBatch
from knapper.runtime import modelfile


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
    """Of the segments. Only one that is the whole model gets the plain name."""
    if is_one_segment(program):
        return [path]
    count = sum(run.compiled for each in (program, *program.variants) for run in runs_of(each))
    return [_numbered(path, index) for index in range(count)]


def _numbered(path: Path, index: int) -> Path:
    return path.with_name(f"{path.stem}.{index}{path.suffix}")


def check_files(program: Program, path: Path) -> None:
    # A model that is compiled already may be this export's earlier result.
    check_writable(sidecar_of(path), updates=MODEL_FILE if program.compiled else None)
    for each in (path, *paths_for(program, path)):
        check_writable(each)


def write_files(program: Program, path: Path, whole: bytes, one_file: bool) -> list[str]:
    """Removes what the last export to `path` has left over. Returns notes on any other leftover."""
    segments = (segment.data for segment in segments_of(program))
    contents = (
        {} if whole and one_file else dict(zip(paths_for(program, path), segments, strict=True))
    )
    contents |= {path: whole} if whole else {}
    earlier = None
    if sidecar_of(path).is_file():
        with suppress(OSError, KnapperError):
            earlier = modelfile.read_program(sidecar_of(path).read_bytes(), "the earlier export")
    write_together({sidecar_of(path): modelfile.encode(program)} | contents)

    count = len(segments_of(earlier)) if earlier else 0
    leftovers = [
        each
        for each in (path, *(_numbered(path, index) for index in range(count)))
        if each not in contents and each.is_file()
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


def describe_files(program: Program, path: Path, one_file: bool) -> list[SegmentFile]:
    if program.whole and one_file:
        return [_described(piece_of(program, 0, len(program.layers)), path)]
    paths, found = iter(paths_for(program, path)), []
    for index, variant in enumerate((program, *program.variants)):
        for segment in variant.compiled:
            first = segment.first_layer
            piece = piece_of(variant, first, first + segment.layer_count)
            marks = [e for e in variant.layers[:first] if isinstance(e, SplitBatch | JoinBatch)]
            found.append(_described(piece, next(paths), index, len(marks) % 2 == 1))
    return found


def _described(piece: Program, path: Path, shape_set: int = 0, chunk: bool = False) -> SegmentFile:
    inputs = [Port(p.spec.name, declared_shape(p.spec), p.tensor.dtype) for p in piece.inputs]
    outputs = [Port(p.name, p.tensor.shape, p.tensor.dtype) for p in piece.outputs]
    return SegmentFile(str(path), shape_set, chunk, inputs, outputs)


def instructions(files: list[SegmentFile], path: Path, why_not_whole: str) -> list[str]:
    """Lines that say how to run what was written."""
    sidecar = sidecar_of(path)
    lines = [f"{sidecar} holds the same model for Knapper, to simulate or to run on the board."]
    if [each.file for each in files] == [str(path)]:
        return lines
    if why_not_whole:
        lines = [
            f"No single .rknn can hold this model, since {why_not_whole}. So {path} is not "
            f"written. To run the whole, copy {sidecar} to the board and load it with "
            "knapper.load(..., device='npu'), or from C through knapper.h. It carries these NPU "
            "segments, and runs all else on the CPU:"
        ]
    else:
        lines.append(f"{path} needs no other file. These are its NPU segments by themselves:")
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
