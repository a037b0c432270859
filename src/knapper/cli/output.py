"""How commands print. Results go to standard output; progress and notices to standard error."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from knapper.core.errors import RefusalError
from knapper.core.results import as_json
from knapper.core.text import printable
from knapper.core.translation import chosen_language, translate

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def shown(text: str) -> str:
    """A message in the reader's language. A user's name or label by itself must not come here."""
    return translate(text, chosen_language())


def say(*lines: str) -> None:
    print(*map(shown, lines), sep="\n")


def padded(text: str, width: int) -> str:
    """To so many columns of a terminal, of which a Chinese character takes two."""
    from rich.cells import cell_len

    return text + " " * (width - cell_len(text))


def print_json(result: Any) -> None:
    print(json.dumps(as_json(result), allow_nan=False))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()
) -> None:
    """Plain columns that are never cut short, so that names can be searched for and copied.

    The headings are translated, and the cells are not.
    """
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (map(shown, headings), *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [gaps[i] + cell if i in right else cell + gaps[i] for i, cell in enumerate(line)]
        if any(line):
            typer.secho("  ".join(cells).rstrip(), bold=number == 0)


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        typer.secho(shown(f"Warning: {printable(notice)}"), err=True, fg="yellow", bold=True)


def size_text(size: int) -> str:
    return f"{size / 1e6:.2f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


@contextmanager
def reporting_refusal(wants_json: bool) -> Iterator[None]:
    """A refused export is an error, but its verdict is JSON too."""
    try:
        yield
    except RefusalError as refusal:
        if wants_json:
            print_json(refusal.result)
        raise
