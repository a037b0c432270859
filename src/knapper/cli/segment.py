from pathlib import Path
from typing import Annotated

import typer

import knapper
from knapper.cli.options import Knap
from knapper.cli.output import JsonFlag, print_json, print_notices, print_table, say


def segment(
    model: Knap,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .knap file to write.")],
    after: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="A layer to cut after. Repeatable.")
    ] = None,
    budget_ms: Annotated[
        float | None,
        typer.Option(metavar="MS", help="Cut so that no piece's estimated time is longer."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Cut a model into pieces, between which a more urgent model can use the NPU."""
    from knapper.api import segmenting

    result = segmenting.segment(knapper.load(model), output, after or (), budget_ms)
    if as_json:
        print_json(result)
    else:
        say(f"Wrote {output}, in {len(result.pieces)} piece(s)")
        rows = [
            (f"{each.time_ms:.2f}", each.first_layer, each.last_layer) for each in result.pieces
        ]
        print_table(("Estimated ms", "From", "To"), rows, right=[0])
    print_notices(result.warnings)
