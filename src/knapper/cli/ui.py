"""`knapper ui`."""

import secrets
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from knapper.cli.output import shown
from knapper.core.errors import OptionError
from knapper.core.files import data_folder

_USUAL_PORT = 8588


def ui(
    workspace: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Where uploads and builds are kept. By default in your data folder.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"By default {_USUAL_PORT}, or else a free one."),
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    upload_limit: Annotated[
        int, typer.Option(metavar="MB", min=1, help="For one model, or one set of photos.")
    ] = 4000,
) -> None:
    """Serve the workbench: convert, inspect and try models in a browser on this computer."""
    try:
        import uvicorn

        from knapper.cli.workbench.server import make_app
    except ModuleNotFoundError as failure:
        raise OptionError(
            f"The workbench needs {failure.name}. In Knapper's folder, run: pip install '.[ui]'"
        ) from None
    from knapper.cli.workbench.workspace import Workspace

    folder, token = Workspace(workspace or data_folder() / "workspace"), secrets.token_urlsafe(24)
    app = make_app(folder, token, upload_limit * 10**6)
    with _listen(port) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}"
        print(
            shown(f"The workbench is at {address}"),
            shown(f"Its files are in {folder.root}. Ctrl-C stops it."),
            sep="\n",
            flush=True,
        )
        if browser and sys.stdout.isatty():
            import threading
            import webbrowser

            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        settings = uvicorn.Config(
            app,
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        uvicorn.Server(settings).run([listener])


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", _USUAL_PORT if port is None else port))
    except OSError as failure:
        if port is None:
            return _listen(0)
        raise OptionError(
            f"Can't listen on port {port}: {failure.strerror}. Name another."
        ) from None
