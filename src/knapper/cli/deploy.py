import shlex
from pathlib import Path
from typing import Annotated

import typer

import knapper
from knapper.cli.options import Knap, SkipBad
from knapper.cli.output import (
    JsonFlag,
    print_json,
    print_notices,
    reporting_refusal,
    say,
)
from knapper.cli.progress import progress_bars
from knapper.core.text import printable


def deploy(
    model: Knap,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="The folder to write.")
    ],
    arch: Annotated[
        str | None,
        typer.Option(metavar="aarch64|armhf", help="Also build it, with a cross compiler."),
    ] = None,
    dataset: Annotated[
        Path | None,
        typer.Option(
            metavar="LIST|FOLDER", help="Real samples, to verify and repair the compiled model on."
        ),
    ] = None,
    skip_bad: SkipBad = False,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Write it even if the verdict is refused.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a C++ project that runs a model on photos and cameras, on a board or a PC."""
    from knapper.api import deploying

    loaded = knapper.load(model)
    with reporting_refusal(as_json), progress_bars() as progress:
        result = deploying.deploy(loaded, output, arch, dataset, accept_loss, progress, skip_bad)
    if as_json:
        print_json(result)
    else:
        source, build = shlex.quote(str(output)), shlex.quote(str(output / "build"))
        steps = [
            "To try it here (its README.md has the steps for boards):",
            f"  cmake -S {source} -B {build} && cmake --build {build} -j2",
            f"  {build}/predict photo.jpg",
        ]
        if result.board:
            steps = [f"Copy {result.board} to the board, and run `predict --help` in it."]
        say(*map(printable, [f"Wrote {output}", *result.summary, *steps]))
    print_notices(result.warnings)
