"""An analysis as tables."""

import math

from knapper.api.analyzing import HARMLESS_DB, AnalyzeResult, Error, OutputFigures
from knapper.cli.output import print_table, say, shown
from knapper.core.text import printable

_NAMES_SHOWN = 4


def print_report(result: AnalyzeResult, explain: bool) -> None:
    basis = result.samples[0] if len(result.samples) == 1 else f"{len(result.samples)} samples"
    say(printable(f"Simulated error against float, on {basis}."))
    say("Accumulated includes all layers before; isolated is the layer alone.\n")
    headings = ["Layer", "Op", "Type", "Accumulated cos", "Euclid", "SQNR dB"]
    headings += ["Isolated cos", "Euclid", "SQNR dB", "Clipped", "Tensor"]
    rows = [
        [
            *(layer.name, layer.op, layer.dtype),
            *_cells(layer.accumulated),
            *_cells(layer.isolated),
            _rate(layer.clipping_rate),
            layer.tensor,
        ]
        for layer in result.layers
    ]
    print_table(headings, rows, right=range(3, 10))
    print()
    rows = [[output.name, *_cells(output)] for output in result.outputs]
    print_table(("Output", "Cosine", "Euclid", "SQNR dB"), rows, right=[1, 2, 3])
    if explain:
        say("\nWorst layers:" if result.worst else f"\nNo layer alone is below {HARMLESS_DB} dB.")
    for number, layer in enumerate(result.worst, 1):
        figures = f"{_cells(layer.isolated)[2]} dB alone"
        if layer.effect_db is not None:
            figures += f"; its rounding limits the outputs to {layer.effect_db:.1f} dB"
        print(printable(f"{number}. {layer.name} ({layer.op}): {shown(figures)}"))
        print(printable(f"   {shown(layer.problem)} {shown(layer.remedy)}"))
        for line in (layer.settings or "").splitlines():
            print(f"     {line}")
    if result.suggestions:
        _print_suggestions(result)


def _print_suggestions(result: AnalyzeResult) -> None:
    say("\nWhat gains most from 16 bits, by simulation. Each line adds to those before it:")
    rows = [
        (
            f"{each.gain_db:+.1f} dB",
            f"{each.added_ms:+.2f} ms",
            _some_of(["--io float16"] * each.float16_io + each.layers),
        )
        for each in result.suggestions
    ]
    print_table(("Outputs' SQNR", "Estimated time", "Layers"), rows, right=[0, 1])
    say("\nFor the first line, put this in a --settings file. --json has it for the others.")
    for line in result.suggestions[0].settings.splitlines():
        print(printable(f"  {line}"))


def _some_of(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f", ... (+{rest})" if rest > 0 else "")


def _cells(error: Error | OutputFigures | None) -> list[str]:
    if error is None or error.cosine is None:
        return ["-"] * 3
    sqnr = "exact" if error.sqnr_db == math.inf else f"{error.sqnr_db:.1f}"
    return [f"{error.cosine:.5f}", f"{error.euclidean:.4g}", sqnr]


def _rate(rate: float | None) -> str:
    if not rate:
        return "-" if rate is None else "0"
    return f"{rate:.2%}" if rate >= 1e-4 else "<0.01%"
