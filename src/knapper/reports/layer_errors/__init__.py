"""Where a converted model departs from float, layer by layer (docs/guides/accuracy-analysis.md)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from knapper.compiler.advice import Advice
from knapper.compiler.conversion import Conversion
from knapper.core.dumps import file_stems
from knapper.core.progress import SILENT, Progress
from knapper.reports.layer_errors.remedies import Finding, Widening, widenings, worst_layers
from knapper.reports.layer_errors.rows import Row, empty_rows
from knapper.reports.layer_errors.tracing import Trace, Tracer
from knapper.tasks.data.dataset import Dataset, Sample

__all__ = ["Analysis", "Dump", "Finding", "Row", "Trace", "analyze"]

Dump = Callable[[int, str, Trace], None]  # gets the sample's number and a stem for file names


@dataclass
class Analysis:
    rows: list[Row]  # in running order
    stems: dict[Row, str]
    outputs: dict[str, Row]
    worst: list[Finding]
    notices: list[str]
    suggestions: list[Widening]


def analyze(
    conversion: Conversion,
    samples: Sequence[Sample] | Dataset,
    dump: Dump | None = None,
    progress: Progress = SILENT,
    worst_count: int = 5,
    advice: Advice | None = None,
) -> Analysis:
    """Of a model with several sets of shapes, the first is analyzed."""
    program, outcome = conversion.program, conversion.outcome
    tracer = Tracer(program, conversion.graph, outcome)
    by_tensor = empty_rows(tracer)
    rows = list(by_tensor.values())
    stems = dict(zip(rows, file_stems(row.tensor.name for row in rows), strict=True))
    reached, reshaped = set(), {}
    for number, sample in enumerate(progress.track(samples, "Analyzing", len(samples))):
        for trace in tracer.trace(sample):
            if row := by_tensor.get(trace.tensor):
                row.add(trace)
                reached.add(row)
                if trace.found.shape != trace.expected.shape:
                    reshaped[row] = True
                if dump:
                    dump(number, stems[row], trace)
    effects = advice.effects if advice else outcome.effects
    for row in rows:
        if row.tensor.scale is not None and row.tensor.dtype != "int16":
            row.effect = effects.get(tracer.origin(row.tensor).name)

    notices = []
    if missed := [row for row in rows if row not in reached]:
        notices.append(
            f"The samples give no float values for {len(missed)} layer(s), from "
            f"'{missed[0].name}' on. If those follow a selection, use samples with objects to find."
        )
    if reshaped:
        notices.append(
            f"From '{next(iter(reshaped)).name}' on, {len(reshaped)} tensor(s) have another size "
            "than in float, since a selection chose differently. Their accumulated error leaves "
            "out the samples where that happens."
        )
    outputs = {
        port.name: by_tensor.get(port.tensor) or by_tensor[tracer.origin(port.tensor)]
        for port in program.outputs
    }
    worst = worst_layers(rows, tracer, worst_count)
    stems = {row: stems[row] for row in rows if row in reached}
    suggestions = widenings(advice, program) if advice else []
    return Analysis(rows, stems, outputs, worst, notices, suggestions)
