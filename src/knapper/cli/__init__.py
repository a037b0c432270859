"""The command line. Each command imports what it needs when it runs, so that help is quick."""

import logging
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from knapper.cli.analyze import analyze
from knapper.cli.bench import bench
from knapper.cli.c_flags import c_flags
from knapper.cli.check import check
from knapper.cli.convert import convert
from knapper.cli.deploy import deploy
from knapper.cli.eval import evaluate
from knapper.cli.export import export
from knapper.cli.inspect import inspect
from knapper.cli.interrupts import ending_promptly
from knapper.cli.language import translate_help, translated_panels, translated_usage_errors
from knapper.cli.output import print_notices
from knapper.cli.profile import profile
from knapper.cli.run import run
from knapper.cli.script import SETTINGS as SCRIPT_SETTINGS
from knapper.cli.script import script
from knapper.cli.segment import segment
from knapper.cli.selftest import selftest
from knapper.cli.standard_output import reporting_failed_printing
from knapper.cli.ui import ui
from knapper.cli.vendor import vendor
from knapper.core.environment import misspelt_variables
from knapper.core.errors import KnapperError
from knapper.core.guard import guarding
from knapper.core.translation import chosen_language, translate


class _Root(TyperGroup):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        if chosen_language() == "en":
            return super().main(*arguments, **keywords)
        translate_help(self)
        with translated_panels():
            return super().main(*arguments, **keywords)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with translated_usage_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with translated_usage_errors():
            return super().invoke(ctx)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """English is plain text, since importing what draws the panels would double its time."""
        for each in self.commands.values():
            each.short_help = (each.help or "").partition("\n\n")[0]  # or it would be cut short
        if chosen_language() == "en":
            super(TyperGroup, self).format_help(ctx, formatter)
        else:
            super().format_help(ctx, formatter)


def _as_a_job(command: Callable[..., None]) -> Callable[..., None]:
    """Its outputs replace none of its inputs, and Ctrl-C ends it promptly."""
    return guarding()(ending_promptly()(command))


app = typer.Typer(
    cls=_Root, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
for command in (convert, check, run, inspect, profile, analyze, export, segment, selftest):
    app.command()(_as_a_job(command))
app.command()(ui)
app.command()(_as_a_job(bench))
app.command()(_as_a_job(deploy))
app.command("eval")(_as_a_job(evaluate))
app.command(context_settings=SCRIPT_SETTINGS)(script)
app.command("c-flags")(c_flags)
app.add_typer(vendor)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"knapper {version('knapper')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Convert, quantize and simulate neural networks for Rockchip NPUs.

    Not affiliated with Rockchip.
    """
    print_notices(misspelt_variables())


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notices([record.getMessage()])


def main() -> None:
    logger, notices = logging.getLogger("knapper"), _Notices(logging.WARNING)
    logger.addHandler(notices)
    language = "en"  # until it is known to be valid
    try:
        language = chosen_language()
        with reporting_failed_printing():
            app(prog_name="knapper")
    except KnapperError as error:
        sys.exit(translate(f"Error: {error}", language))
    except MemoryError:
        sys.exit(translate("Error: out of memory. Check the model's input shape.", language))
    finally:
        logger.removeHandler(notices)
