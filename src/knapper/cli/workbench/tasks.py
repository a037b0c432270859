"""Work on a finished build: exports, scores and tried photos. It keeps the last of each kind."""

import json
import shutil
import time
from pathlib import Path
from typing import Any

from pydantic import Field

from knapper.api import catalog, toolkit
from knapper.cli.workbench.builds import Builds, command_of, stem_of
from knapper.cli.workbench.form import Form, Strict, given_in, whole_of
from knapper.cli.workbench.jobs import Background, Job
from knapper.cli.workbench.workspace import Item, Missing, Workspace
from knapper.core.files import make_folder, read_file, write_file

_DEPLOYED = "zip"


class Exporting(Strict):
    photos: int | None = None  # to verify it on; by default those of the build
    accept_loss: bool = False
    time_limit: float | None = Field(default=None, gt=0)


class Scoring(Strict):
    photos: int
    labels: int | None = None
    by_folder: bool = False  # the photos' folders are their classes
    label_offset: int = 0


class Tasks:
    def __init__(self, workspace: Workspace, builds: Builds, background: Background) -> None:
        self._workspace, self._builds, self._background = workspace, builds, background

    def export(self, number: int, suffix: str, form: Exporting) -> None:
        if suffix not in (*catalog.FORMATS, _DEPLOYED):
            raise Missing(f"There is no format {suffix!r}.")
        build, model = self._workspace.about("builds", number), self._model(number)
        output = f"{Path(model).parent.as_posix()}/{stem_of(build)}.{suffix}"
        compiles = suffix in ("rknn", _DEPLOYED) and toolkit.is_installed()
        photos = (form.photos or build["form"]["photos"]) if compiles else None
        dataset = whole_of(self._workspace, "photos", photos) if photos else None
        given = form.model_dump(exclude={"photos"}, exclude_defaults=True)
        if suffix == _DEPLOYED:
            words = ["deploy", model, f"--output={Path(output).stem}"]
        else:
            words = ["export", model, f"--output={output}"]
        words += [f"--dataset={dataset}"] * bool(dataset) + ["--accept-loss"] * form.accept_loss
        words += [f"--time-limit={form.time_limit}"] * bool(form.time_limit)
        job = Job(
            self._workspace, words[0], model=model, output=output, dataset=dataset, given=given
        )
        about = {"command": command_of(words), "form": {"photos": photos}}
        self._start(number, suffix, job, about, is_long=compiles)

    def score(self, number: int, form: Scoring) -> None:
        workspace, labels = self._workspace, None
        if form.labels is not None:
            labels = whole_of(workspace, "labels", form.labels)
        elif form.by_folder:
            labels = workspace.relative(workspace.top_of("photos", form.photos))
        images = whole_of(workspace, "photos", form.photos)
        job = self._evaluation(number, images, labels=labels, label_offset=form.label_offset)
        self._start(number, "score", job, {"form": form.model_dump()}, is_long=True)

    def try_photo(self, number: int, photo: Path) -> None:
        """It takes the file, and the place of a photo that is still being tried."""
        with self._workspace.lock:
            folder = self._folder(number) / "photo"
            job = self._evaluation(number, self._workspace.relative(folder / photo.name))
            self._background.cancel((number, "photo"))
            shutil.rmtree(folder, ignore_errors=True)
            make_folder(folder)
            photo.replace(folder / photo.name)
            self._start(number, "photo", job, {}, is_long=False)

    def result(self, number: int, name: str) -> Any:
        if name not in self._workspace.about("builds", number).get("tasks", {}):
            raise Missing("This is no longer in the workspace.")
        return json.loads(read_file(self._folder(number) / f"{name}.json", "result", Missing))

    def cancel(self, number: int, name: str) -> None:
        if self._background.cancel((number, name)):
            self._note(number, name, {"state": "cancelled"})

    def _model(self, number: int) -> str:
        return self._workspace.relative(self._builds.file(number, "model.knap"))

    def _folder(self, number: int) -> Path:
        return self._workspace.folder("builds", number) / "tasks"

    def _evaluation(self, number: int, images: str, **more: Any) -> Job:
        build = self._workspace.about("builds", number)
        form = Form(model=build["form"]["model"], constants=build["form"].get("constants", ""))
        more |= {"sources": build["sources"], "given": given_in(self._workspace, form)}
        return Job(self._workspace, "evaluate", model=self._model(number), images=images, **more)

    def _start(self, number: int, name: str, job: Job, about: Item, is_long: bool) -> None:
        """Does nothing while the same task runs, which would write the same files."""
        about = about | {"started": time.time()}

        def record(outcome: Item) -> None:
            if (result := outcome.pop("result", None)) is not None:
                make_folder(self._folder(number))
                write_file(self._folder(number) / f"{name}.json", json.dumps(result).encode())
            self._note(number, name, about | outcome)

        with self._workspace.lock:
            if (number, name) not in self._background:
                self._note(number, name, about | {"state": "running"})
                self._background.start((number, name), job, record, is_long)

    def _note(self, number: int, name: str, task: Item) -> None:
        with self._workspace.lock:
            tasks = self._workspace.about("builds", number).get("tasks", {})
            self._workspace.update("builds", number, {"tasks": tasks | {name: task}})
