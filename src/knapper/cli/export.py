from pathlib import Path
from typing import Annotated, Any

import typer

import knapper
from knapper.api.catalog import FORMATS
from knapper.cli.options import CustomOps, Knap, SkipBad, load_custom_ops, with_flags
from knapper.cli.output import (
    JsonFlag,
    print_json,
    print_notices,
    reporting_refusal,
    say,
)
from knapper.cli.progress import progress_bars
from knapper.core.options import RKNN, options_in
from knapper.core.text import printable


@with_flags(options_in([RKNN]))
def export(
    model: Knap,
    file_format: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="|".join(FORMATS), help="By default, the output's suffix."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="The file to write. By default NAME.rknn, NAME.qdq.onnx or NAME.tflite, here.",
        ),
    ] = None,
    dataset: Annotated[
        Path | None,
        typer.Option(
            metavar="LIST|FOLDER",
            help="Real samples, to verify and repair it on.",
            rich_help_panel=RKNN,
        ),
    ] = None,
    skip_bad: SkipBad = False,
    custom_ops: CustomOps = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Write a converted model as quantized ONNX, as a .rknn for a board, or as TFLite."""
    from knapper.api import exporting

    load_custom_ops(custom_ops)
    loaded = knapper.load(model)
    with reporting_refusal(as_json), progress_bars() as progress:
        result = exporting.export(loaded, output, file_format, dataset, given, progress, skip_bad)
    if as_json:
        print_json(result)
    else:
        say(f"Wrote {result.file}", *map(printable, result.summary))
    print_notices(result.warnings)
