"""The help and the usage errors, in the language that KNAPPER_LANG names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from knapper.cli.output import shown

# Typer keeps the words around its panels in these variables.
_PANEL_WORDS = (
    *("ARGUMENTS_PANEL_TITLE", "OPTIONS_PANEL_TITLE", "COMMANDS_PANEL_TITLE", "ERRORS_PANEL_TITLE"),
    *("DEFAULT_STRING", "REQUIRED_LONG_STRING", "RICH_HELP", "ABORTED_TEXT"),
)


def translate_help(command: Any) -> None:
    """Of a command that Typer has built, and of those under it."""
    command.help = shown(command.help or "")
    for parameter in command.params:
        _translate_parameter(parameter)
    usage, help_option = command.get_usage, command.get_help_option
    command.get_usage = lambda context: usage(context).replace("Usage:", shown("Usage:"), 1)
    command.get_help_option = lambda context: _translate_parameter(help_option(context))
    for each in getattr(command, "commands", {}).values():
        translate_help(each)


def _translate_parameter(parameter: Any) -> Any:
    for name in ("help", "rich_help_panel"):
        if isinstance(text := getattr(parameter, name, None), str):
            setattr(parameter, name, shown(text))
    return parameter


@contextmanager
def translated_panels() -> Iterator[None]:
    from typer import rich_utils

    def folding(text: Any) -> Any:
        """Chinese has few spaces to break at, and a long run would be cut short."""
        text = english["highlighter"](text)
        text.overflow = "fold"
        return text

    english = {name: getattr(rich_utils, name) for name in (*_PANEL_WORDS, "highlighter")}
    words = {name: shown(english[name]) for name in _PANEL_WORDS}
    vars(rich_utils).update(words, highlighter=folding)
    try:
        yield
    finally:
        vars(rich_utils).update(english)


@contextmanager
def translated_usage_errors() -> Iterator[None]:
    """Known by their method, as Typer's releases keep their class in different packages."""
    try:
        yield
    except Exception as error:
        message: Callable[[], str] | None = getattr(error, "format_message", None)
        if message:
            vars(error)["format_message"] = lambda: shown(message())
        raise
