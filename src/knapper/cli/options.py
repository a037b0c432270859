"""The arguments that several commands share, and flags made from `core.options`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from knapper.core.options import GRAPH, Option

Command = Callable[..., None]

Source = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="An ONNX, PyTorch, TensorFlow, TFLite, Caffe, Darknet, MXNet or Paddle model, or its "
        "folder.",
    ),
]
Partner = Annotated[
    Path | None,
    typer.Argument(
        metavar="[FILE2]", help="The other file, if graph and weights are apart. In either order."
    ),
]
Knap = Annotated[Path, typer.Argument(help="A .knap file.")]
SettingsFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A file as --save-settings writes it. Flags overrule what it says."
    ),
]
SkipBad = Annotated[
    bool, typer.Option("--skip-bad", help="Go on without the pictures that can't be read.")
]
CustomOps = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE.py",
        help="Runs this Python file and uses the operators that it defines. Repeatable.",
        rich_help_panel=GRAPH,
    ),
]


def load_custom_ops(files: Sequence[Path] | None) -> None:
    from knapper.core.custom_ops import register_file

    for file in files or ():
        register_file(file)


def with_flags(options: Sequence[Option]) -> Callable[[Command], Command]:
    """Adds a flag for each option. The command's `**given` gets those that were used."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def parsing(**arguments: Any) -> None:
            for each in options:
                if (value := arguments.pop(each.name)) is not None:
                    arguments[each.name] = each.kind.from_text(each.flags[0], value)
            command(**arguments)

        *own, _ = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [*own, *map(_parameter, options)]
        vars(parsing)["__signature__"] = inspect.Signature(parameters)
        parsing.__annotations__ = {each.name: each.annotation for each in parameters}
        return parsing

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    kind = option.kind.flag_type
    flag = typer.Option(
        *option.flags,
        metavar=option.metavar,
        help=option.help + " Repeatable." * (get_origin(kind) is list),
        show_default=False,
        rich_help_panel=option.group,
    )
    annotation = Annotated[kind | None, flag]  # type: ignore[valid-type]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
