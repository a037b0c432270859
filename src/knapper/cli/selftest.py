from typing import TYPE_CHECKING, Annotated

import typer

from knapper.cli.output import JsonFlag, print_json, print_table, shown
from knapper.cli.progress import progress_bars

if TYPE_CHECKING:
    from knapper.api.selftesting import Outcome


def selftest(
    target: Annotated[
        str, typer.Option("--target", "-t", metavar="CHIP", help="The board's chip.")
    ],
    kinds: Annotated[
        list[str] | None, typer.Argument(help="Kinds of layer. By default, all.")
    ] = None,
    on_board: Annotated[
        bool,
        typer.Option(
            "--on-board", help="Use this machine's NPU, and not adb. Also tests zero copy."
        ),
    ] = False,
    device_id: Annotated[
        str | None, typer.Option(help="The board's adb id, if several are attached.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare a board with the simulator, one kind of layer at a time."""
    from knapper.api import selftesting

    with progress_bars() as progress:
        result = selftesting.selftest(target, kinds or (), on_board, device_id, progress)
    if as_json:
        print_json(result)
    else:
        _print_outcomes(result.kinds)
    if not all(each.passed for each in result.kinds):
        raise typer.Exit(1)


def _print_outcomes(outcomes: list["Outcome"]) -> None:
    columns = [
        ("Most steps apart", "g", [each.largest_difference for each in outcomes]),
        ("Values that differ", ".1%", [each.differing_share for each in outcomes]),
    ]
    zero_copy = [each.zero_copy_difference for each in outcomes]
    if any(steps is not None for steps in zero_copy):
        columns.append(("Zero copy's steps from copying", "g", zero_copy))
    rows = [
        (
            each.kind,
            *("" if values[i] is None else format(values[i], form) for _, form, values in columns),
            shown(_verdict(each)),
        )
        for i, each in enumerate(outcomes)
    ]
    titles = ("Kind", *(title for title, _, _ in columns), "Verdict")
    print_table(titles, rows, right=list(range(1, len(columns) + 1)))


def _verdict(outcome: "Outcome") -> str:
    if not outcome.matches_simulator:
        return outcome.error or "DIFFERS"
    if outcome.zero_copy_error:
        return f"With zero copy: {outcome.zero_copy_error}"
    return "ok" if outcome.passed else "ZERO COPY DIFFERS"
