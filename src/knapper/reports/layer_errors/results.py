"""An analysis as users get it: plain figures by layer, and as CSV."""

import csv
import io
import math
from dataclasses import dataclass, field
from typing import Any

from knapper.core.error_measures import Distance
from knapper.core.results import hidden
from knapper.core.text import as_text_cell
from knapper.reports.layer_errors import Analysis, Row
from knapper.reports.layer_errors.remedies import Widening

_COLUMNS = ("name", "op", "tensor", "dtype", "device", "clipping_rate", "effect_db", "file")
_KINDS = ("accumulated", "isolated")
_MEASURES = ("cosine", "euclidean", "sqnr_db")


@dataclass
class Error:
    cosine: float
    euclidean: float
    sqnr_db: float


@dataclass
class OutputFigures:
    """The figures are None if the samples gave nothing to compare."""

    name: str
    cosine: float | None = None
    euclidean: float | None = None
    sqnr_db: float | None = None


@dataclass(kw_only=True)
class LayerError:
    name: str
    op: str
    tensor: str
    dtype: str
    device: str | None
    accumulated: Error | None  # with the error of all layers before it
    isolated: Error | None  # of the layer alone, fed with the float model's values
    clipping_rate: float | None
    effect_db: float | None  # the SQNR to which its rounding alone limits the outputs
    file: str | None
    nodes: list[tuple[str, str]] = hidden()  # the operator and result of each node that it computes
    in_float32: bool = hidden()


@dataclass(kw_only=True)
class WorstLayer(LayerError):
    cause: str
    problem: str
    remedy: str
    settings: str | None  # lines for a settings file


@dataclass
class AnalyzeResult:
    samples: list[str]
    layers: list[LayerError]
    outputs: list[OutputFigures]
    worst: list[WorstLayer]
    warnings: list[str]
    suggestions: list[Widening] = field(default_factory=list)  # best first


def result_of(analysis: Analysis, samples: list[str], with_files: bool) -> AnalyzeResult:
    stems = analysis.stems if with_files else {}
    outputs = {name: _error(row.accumulated) for name, row in analysis.outputs.items()}
    return AnalyzeResult(
        samples,
        [_layer(row, stems.get(row)) for row in analysis.rows],
        [OutputFigures(name, **(vars(error) if error else {})) for name, error in outputs.items()],
        [
            WorstLayer(
                **vars(_layer(each.row, stems.get(each.row))),
                cause=each.cause,
                problem=each.problem,
                remedy=each.remedy,
                settings="".join(f"{line}\n" for line in each.settings) or None,
            )
            for each in analysis.worst
        ],
        list(analysis.notices),
        analysis.suggestions,
    )


def _layer(row: Row, stem: str | None) -> LayerError:
    return LayerError(
        name=row.name,
        op=row.op,
        tensor=row.tensor.name,
        dtype=row.tensor.dtype,
        device=row.layer.device if row.layer else None,
        accumulated=_error(row.accumulated),
        isolated=_error(row.isolated),
        clipping_rate=row.storage.clipping_rate if row.storage.size else None,
        effect_db=-10 * math.log10(row.effect) if row.effect else None,
        file=stem and f"{stem}.npy",
        nodes=row.nodes,
        in_float32=row.tensor.on_host,
    )


def _error(distance: Distance) -> Error | None:
    return Error(distance.cosine, distance.euclidean, distance.sqnr_db) if distance.count else None


def csv_text(result: AnalyzeResult) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*_COLUMNS, *(f"{kind}_{key}" for kind in _KINDS for key in _MEASURES)])
    for layer in result.layers:
        errors = (getattr(getattr(layer, kind), key, None) for kind in _KINDS for key in _MEASURES)
        writer.writerow([*(_cell(getattr(layer, key)) for key in _COLUMNS), *errors])
    return text.getvalue()


def _cell(value: Any) -> Any:
    return as_text_cell(value) if isinstance(value, str) else value
