from pathlib import Path
from typing import Annotated

import typer

import knapper
from knapper.cli.options import Knap
from knapper.cli.output import JsonFlag, print_json, print_notices
from knapper.core.files import check_writable, write_file
from knapper.core.options.from_text import parse_shape_set


def profile(
    model: Knap,
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target", "-t", metavar="CHIP", help="Another chip than the model's. Repeatable."
        ),
    ] = None,
    split: Annotated[
        bool, typer.Option("--split", help="Give the layers' times when split across all cores.")
    ] = False,
    shape_set: Annotated[
        str | None,
        typer.Option(metavar="SHAPES", help="One of the model's sets, such as 1x3x224x224."),
    ] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="Also time the simulator's layers on this CPU.")
    ] = False,
    csv: Annotated[Path | None, typer.Option(help="Write the layers to this CSV file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate a model's time and memory on the chip, without a board."""
    from knapper.api import profiling
    from knapper.cli.profile_tables import csv_bytes, print_profile

    loaded = knapper.load(model)
    if csv is not None:
        check_writable(csv)
    shapes = None if shape_set is None else parse_shape_set(shape_set)
    result = profiling.profile(loaded, targets or (), split, shapes, measure)
    if csv is not None:
        write_file(csv, csv_bytes([result, *result.other_targets]))
    if as_json:
        print_json(result)
    else:
        print_profile([result, *result.other_targets])
    print_notices(result.warnings)
