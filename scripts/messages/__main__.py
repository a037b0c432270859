"""Lists the messages that lack a translation, adds translations, and drops obsolete ones."""

import argparse
import sys
from pathlib import Path

from scripts.messages import po_file
from scripts.messages.sources import messages, shape


def print_missing(under: str) -> None:
    """In the form that `add` reads."""
    known, last = po_file.read(), ""
    for english, path in messages().items():
        if shape(english) not in known and under in path:
            print(f"# {path}\n" * (path != last) + f"{english}\n= \n")
            last = path


def add(path: Path, assembled: bool) -> None:
    lines = [line for line in path.read_text("utf-8").splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith("# ")]
    with po_file.editing() as entries:
        for english, answer in zip(lines[::2], [*lines[1::2], ""], strict=False):
            chinese = answer.removeprefix("=").strip()
            if not answer.startswith("=") or not chinese:
                sys.exit(f"{path}: no line `= translation` follows: {english}")
            if problem := po_file.disagreement(english, chinese):
                sys.exit(f"{path}: {problem} in: {english}")
            entries[shape(english)] = po_file.Entry(english, chinese, assembled)


def prune() -> None:
    used = set(map(shape, messages()))
    with po_file.editing() as entries:
        for key, entry in list(entries.items()):
            if key not in used and not entry.is_assembled:
                print(f"Dropped: {entries.pop(key).english}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.messages", description=__doc__)
    commands = parser.add_subparsers(required=True)
    missing = commands.add_parser("missing", help="list the messages that lack a translation")
    missing.add_argument("under", nargs="?", default="", help="part of their files' paths")
    missing.set_defaults(run=lambda given: print_missing(given.under))
    adding = commands.add_parser("add", help="merge such a list, once it is filled in")
    adding.add_argument("file", type=Path)
    adding.add_argument("--assembled", action="store_true", help="for what `missing` can't see")
    adding.set_defaults(run=lambda given: add(given.file, given.assembled))
    pruning = commands.add_parser("prune", help="drop the entries that the source no longer has")
    pruning.set_defaults(run=lambda _: prune())
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
