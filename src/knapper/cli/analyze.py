from pathlib import Path
from typing import Annotated, Any

import typer

from knapper.cli.options import CustomOps, SettingsFile, Source, load_custom_ops, with_flags
from knapper.cli.output import JsonFlag, print_json, print_notices, say
from knapper.cli.progress import progress_bars
from knapper.core.options import FOR_ANALYZE, options_in


@with_flags(options_in(FOR_ANALYZE))
def analyze(
    source: Source,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE2] [M.knap] [SAMPLES]...",
            help="The model's other file, if it has one. Pictures or .npy files, one "
            "per input for each sample; or .npz files, a folder or a list file. "
            "By default a few of the dataset. A .knap is checked to be this very build.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FOLDER", help="Write layers.csv and every tensor there."
        ),
    ] = None,
    worst: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many of the worst layers to explain.")
    ] = 5,
    settings: SettingsFile = None,
    custom_ops: CustomOps = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Convert a model as `convert` would, and show each layer's error against float."""
    from knapper.api import analyzing
    from knapper.api.request import Request
    from knapper.cli.analysis_report import print_report

    partner, built, samples = analyzing.sorted_files(files or ())
    request = Request(source, partner, given, settings)
    load_custom_ops(custom_ops)
    with progress_bars() as progress:
        result = analyzing.analyze(request, samples or None, worst, output, built, progress)
    if as_json:
        print_json(result)
    else:
        print_report(result, explain=worst > 0)
        if output:
            say(f"\nWrote layers.csv and the tensors to {output}")
    print_notices(result.warnings)
