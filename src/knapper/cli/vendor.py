import sys
from typing import Annotated

import typer

from knapper.api import toolkit
from knapper.cli.output import JsonFlag, print_json, print_notices, say, shown
from knapper.cli.progress import progress_bars
from knapper.core.errors import VendorError

vendor = typer.Typer(
    name="vendor", no_args_is_help=True, help="Manage Rockchip's toolkit, which writes .rknn files."
)


@vendor.command()
def install(
    version: Annotated[
        str, typer.Option(help="Of rknn-toolkit2. It should match the runtime on the board.")
    ] = toolkit.DEFAULT_VERSION,
    accept_license: Annotated[
        bool, typer.Option("--accept-license", help="Accept Rockchip's licence without a question.")
    ] = False,
) -> None:
    """Install Rockchip's toolkit into a private environment, and use that version from now on."""
    if address := toolkit.license_to_accept(version):
        typer.echo(
            shown("rknn-toolkit2 is Rockchip's proprietary software, under a licence of its own:")
            + f"\n{address}",
            err=True,
        )
        if warning := toolkit.download_warning():
            print_notices([warning])
        if not accept_license:
            _ask_for_acceptance()
    with progress_bars() as progress:
        result = toolkit.install(version, progress)
    say(f"rknn-toolkit2 {version} is installed in {result.folder}.")
    print_notices(result.warnings)


def _ask_for_acceptance() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise VendorError(
            "Nothing was installed. Read the licence, and pass --accept-license if you accept it."
        )
    if not typer.confirm(shown("Do you accept it?"), err=True):
        raise VendorError("The licence was not accepted, so nothing was installed.")


@vendor.command()
def status(as_json: JsonFlag = False) -> None:
    """Say which of Rockchip's toolkits is in use, and whether it starts."""
    result = toolkit.status()
    if as_json:
        print_json(result)
    elif result.python is None:
        say("Rockchip's toolkit is not installed. Run `knapper vendor install`.")
    elif result.installed:
        say(f"rknn-toolkit2 {result.version} works.")
        say(f"Python: {result.python} (from {result.source})")
    if result.versions and not as_json:
        say(f"Versions in {result.folder}: {', '.join(result.versions)}")
    if result.problem:
        raise VendorError(result.problem)
