"""`segment`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from knapper.backends import BACKENDS
from knapper.core.errors import OptionError
from knapper.core.files import check_writable, write_file
from knapper.core.guard import MODEL_FILE, guarding, note_earlier
from knapper.device.estimate.cuts import Piece, cut, pieces_of
from knapper.runtime.model import Model, session_of
from knapper.runtime.modelfile import encode


@dataclass
class SegmentResult:
    file: str
    pieces: list[Piece]
    warnings: list[str]


@guarding()
def segment(
    model: Model, output: Path, after: Sequence[str] = (), budget_ms: float | None = None
) -> SegmentResult:
    if not after and budget_ms is None:
        raise OptionError("Say where to cut, with --after or --budget-ms.")
    if output.suffix[1:].lower() in BACKENDS:
        raise OptionError(
            f"segment writes a .knap file, but the output is {output}. Name a .knap file, and "
            "then pass that to `knapper export`."
        )
    session = session_of(model)
    note_earlier(session.inputs)
    check_writable(output, updates=MODEL_FILE)
    program = session.program()
    warnings = cut(program, after, budget_ms)
    if session.is_precompiled:
        warnings.append(
            f"{session.origin} is precompiled, but the cut model isn't, so it loads more slowly."
        )
    write_file(output, encode(program))
    return SegmentResult(str(output), pieces_of(program), warnings)
