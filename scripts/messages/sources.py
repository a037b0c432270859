"""Where messages come from, and the text there that is no message."""

import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from typer.main import get_command

from knapper.cli import app
from knapper.core.translation.template import placeholders
from scripts.messages import cpp_source, python_source

ROOT = Path(__file__).parents[2]
_PACKAGE = ROOT / "src" / "knapper"
_NATIVE = ("c_api", "runtime", "vision")  # the rest reports only to C programs

# Their text goes into a file or a picture.
_SKIPPED_FILES = (
    "compiler/settings_file/writing.py",
    "tasks/data/page.py",
)
# In these, words in a row are code or a list of names, unless there is a small word among them.
_FILES_WITH_LISTS = (
    "backends/rknn/toolkit/probe.py",
    "importers/*/schema.py",
    "importers/paddle/ops/*",
    "importers/mxnet/operators/*",
    "importers/caffe/caffemodel.py",
    "compat/arguments.py",
    "compat/calls.py",
    "graph/work.py",
    "tasks/recipes/class_names.py",
)
_SMALL_WORDS = re.compile(
    r"\b(an?|are|as|can't|don't|every|give|has|have|in|is|its?|no|of|one|or|the|to|try|use)\b(?!_)"
    r"|\.$",
    re.IGNORECASE,
)
_NOT_MESSAGES = re.compile(
    r"^(#|<|\||~/|io: |version https|default-src)|\]\(|%d|\.ttc$|</\w+>"  # files and markup
    r"|^(knapper[ -](\{|vendor)|cmake -)"  # commands
    r"|^(entire|single|API|DRV): |^(Total Time|Unkown|module ')"  # the vendor's words, and Python's
    r"|^(p\d\d|\{\w+\}) ms(, \{\w+\} FPS)?$"  # figures
    r"|^(end|host|result|Python|Knapper, for) \S+$"  # names
)


def shape(template: str) -> str:
    """Templates that differ only in their placeholders' names are one message."""
    names = dict.fromkeys(placeholders(template))
    return template.format_map({name: f"{{{number}}}" for number, name in enumerate(names)})


def messages() -> dict[str, str]:
    """Each template, with the first file that has it."""
    found: dict[str, tuple[str, str]] = {}
    for template, path in _templates():
        if not _NOT_MESSAGES.search(template):
            found.setdefault(shape(template), (template, path.relative_to(ROOT).as_posix()))
    return dict(found.values())


def _templates() -> Iterator[tuple[str, Path]]:
    for path in sorted(_PACKAGE.rglob("*.py")):
        name = path.relative_to(_PACKAGE).as_posix()
        if any(fnmatch(name, pattern) for pattern in _SKIPPED_FILES):
            continue
        has_lists = any(fnmatch(name, pattern) for pattern in _FILES_WITH_LISTS)
        for template in python_source.templates(path.read_text("utf-8"), path.parent.name == "cli"):
            if not has_lists or _SMALL_WORDS.search(template):
                yield template, path
    for folder in _NATIVE:
        for path in sorted((ROOT / "native" / folder).rglob("*")):
            if path.suffix in (".cpp", ".h"):
                yield from ((each, path) for each in cpp_source.templates(path.read_text("utf-8")))
    commands = [get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        panels = {getattr(each, "rich_help_panel", None) or "" for each in command.params} - {""}
        for template in (*python_source.paragraphs(command.help or ""), *sorted(panels)):
            yield template, _PACKAGE / "cli" / "__init__.py"
