"""The workbench's routes. They are internal, and change with its page."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated, Any, get_args

from fastapi import Body, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from knapper.api import catalog, pages, toolkit
from knapper.cli.workbench.builds import Builds, stem_of
from knapper.cli.workbench.form import OPTIONS, Form, given_in, sources_of
from knapper.cli.workbench.guard import Guard
from knapper.cli.workbench.jobs import Background, Job
from knapper.cli.workbench.messages import with_chinese
from knapper.cli.workbench.tasks import Exporting, Scoring, Tasks
from knapper.cli.workbench.upgrading import upgrade
from knapper.cli.workbench.uploads import Kind, TooLarge, Uploads
from knapper.cli.workbench.workspace import Missing, Workspace, usable_name
from knapper.core.errors import KnapperError, OptionError
from knapper.core.files import make_folder, replacing

_STATIC = Path(__file__).with_name("static")


def make_app(workspace: Workspace, token: str, upload_limit: int) -> Guard:
    """`upload_limit` is in bytes, for all the files of one upload."""
    app, background = FastAPI(openapi_url=None), Background(workspace)
    builds = Builds(workspace, background)
    upgrade(workspace, builds)
    _add_error_handlers(app)
    _add_form_routes(app, workspace, builds)
    _add_build_routes(app, workspace, builds)
    _add_task_routes(app, workspace, Tasks(workspace, builds, background), upload_limit)
    _add_upload_routes(app, workspace, upload_limit)
    app.mount("/report", StaticFiles(directory=pages.STATIC))
    app.mount("/", StaticFiles(directory=_STATIC, html=True))
    return Guard(app, token)


def _add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(KnapperError)
    def explain(_: Request, error: KnapperError) -> Response:
        status = 404 if isinstance(error, Missing) else 413 if isinstance(error, TooLarge) else 400
        return JSONResponse(with_chinese({"error": str(error)}), status)

    @app.exception_handler(RequestValidationError)
    def name_the_field(request: Request, invalid: RequestValidationError) -> Response:
        fault = invalid.errors()[0]
        field = str(fault["loc"][:2][-1])
        flag = OPTIONS[field].flags[0] if field in OPTIONS else f"--{field.replace('_', '-')}"
        if fault["type"].endswith("too_long"):
            return explain(request, OptionError(f"{flag} is too long. Shorten it."))
        return explain(request, OptionError(f"{flag} has a value that can't be used. Correct it."))

    @app.exception_handler(ClientDisconnect)
    def hang_up(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=400)


def _add_form_routes(app: FastAPI, workspace: Workspace, builds: Builds) -> None:
    choices = {name: option.kind.choices for name, option in OPTIONS.items() if option.kind.choices}
    choices |= {"target": list(catalog.chips()), "recipe": catalog.recipe_names()}

    @app.get("/api/state")
    def state() -> Any:
        with workspace.lock:
            uploads = {kind: workspace.listed(kind) for kind in get_args(Kind)}
            items = uploads | {"builds": builds.listed()}
        setup = {
            "choices": choices,
            "sample_suffixes": catalog.sample_suffixes(),
            "has_toolkit": toolkit.is_installed(),
            "workspace": str(workspace.root),
        }
        return with_chinese(setup | items)

    @app.post("/api/check")
    async def check(form: Form, request: Request, finds_recipe: bool = False) -> Any:
        """The page hangs up on a check that its form has moved on from."""
        sources, given = sources_of(workspace, form), given_in(workspace, form)
        job = Job(workspace, "check", sources=sources, given=given, finds_recipe=finds_recipe)
        running = asyncio.ensure_future(run_in_threadpool(job.run))
        while not (await asyncio.wait([running], timeout=0.1))[0]:
            if await request.is_disconnected():
                job.cancel()
        answer = running.result().get("result") or running.result()
        return await run_in_threadpool(with_chinese, answer, answer.get("check"))


def _add_build_routes(app: FastAPI, workspace: Workspace, builds: Builds) -> None:
    @app.post("/api/builds")
    def start(form: Form) -> int:
        return builds.start(form)

    @app.get("/api/builds/{number}")
    def facts(number: int) -> Response:
        found = builds.facts(number)
        return JSONResponse(with_chinese({}, found) | {"facts": found})

    @app.post("/api/builds/{number}/cancel")
    def cancel(number: int) -> None:
        builds.cancel(number)

    @app.delete("/api/builds/{number}")
    def remove(number: int) -> None:
        builds.remove(number)

    @app.get("/api/builds/{number}/files/{name}")
    def download(number: int, name: str) -> Response:
        path, stem = builds.file(number, name), stem_of(workspace.about("builds", number))
        name = name if name.startswith(stem) else stem + path.suffix
        return FileResponse(path, filename=name, media_type="application/octet-stream")


def _add_task_routes(app: FastAPI, workspace: Workspace, tasks: Tasks, limit: int) -> None:
    @app.post("/api/builds/{number}/export/{suffix}")
    def export(number: int, suffix: str, form: Exporting) -> None:
        tasks.export(number, suffix, form)

    @app.post("/api/builds/{number}/score")
    def score(number: int, form: Scoring) -> None:
        tasks.score(number, form)

    @app.put("/api/builds/{number}/photo/{name}")
    async def try_photo(number: int, name: str, request: Request) -> None:
        photo = Path(usable_name(name))
        if photo.suffix.lower() not in catalog.sample_suffixes():  # it would be read as a list
            raise OptionError(f"{photo.name} is neither a picture nor an array.")
        with tempfile.TemporaryDirectory(dir=workspace.scratch) as folder:
            await _receive(request, folder / photo, limit, limit)
            await run_in_threadpool(tasks.try_photo, number, folder / photo)

    @app.get("/api/builds/{number}/tasks/{name}")
    def result(number: int, name: str) -> Any:
        return with_chinese(tasks.result(number, name))

    @app.post("/api/builds/{number}/tasks/{name}/cancel")
    def cancel(number: int, name: str) -> None:
        tasks.cancel(number, name)


def _add_upload_routes(app: FastAPI, workspace: Workspace, limit: int) -> None:
    uploads = Uploads(workspace)

    @app.post("/api/batches")
    def begin(kind: Annotated[Kind, Body(embed=True)]) -> str:
        return uploads.begin(kind)

    @app.put("/api/batches/{key}/{name:path}")
    async def upload(key: str, name: str, request: Request) -> None:
        batch = uploads.batch(key)
        used = sum(batch.sizes.values()) - batch.sizes.get(name, 0)
        await _receive(request, batch.place_for(name), limit - used, limit)
        await run_in_threadpool(batch.take, name)

    @app.post("/api/batches/{key}")
    def finish(
        key: str, count: Annotated[int, Body()], base: Annotated[int | None, Body()] = None
    ) -> Any:
        return with_chinese(uploads.finish(key, count, base))

    @app.delete("/api/batches/{key}")
    def abandon(key: str) -> None:
        uploads.abandon(key)

    @app.get("/api/{kind}/{number}")
    def names(kind: Kind, number: int) -> list[str]:
        return workspace.names(kind, number)

    @app.post("/api/{kind}/{number}/without")
    def without(kind: Kind, number: int, name: Annotated[str, Body(embed=True)]) -> int | None:
        return uploads.without(kind, number, name)

    @app.delete("/api/{kind}/{number}")
    def remove(kind: Kind, number: int) -> None:
        uploads.remove(kind, number)


async def _receive(request: Request, path: Path, room: int, limit: int) -> None:
    too_large = TooLarge(
        f"An upload may have {limit / 1e6:,.0f} MB. Start the workbench with a higher upload limit."
    )
    if int(request.headers.get("content-length", 0)) > room:
        raise too_large
    make_folder(path.parent)
    size = 0
    with replacing(path) as file:
        async for piece in request.stream():
            if (size := size + len(piece)) > room:
                raise too_large
            file.write(piece)
