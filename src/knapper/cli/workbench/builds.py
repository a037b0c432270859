"""Conversions, and the records of them."""

import json
import shlex
from pathlib import Path
from typing import Any

from knapper.api import pages
from knapper.cli.workbench.form import Form, files_in, flags_for, given_in, sources_of
from knapper.cli.workbench.jobs import Background, Job
from knapper.cli.workbench.workspace import Item, Missing, Workspace
from knapper.core.errors import KnapperError
from knapper.core.files import make_folder, read_file, write_file


class Builds:
    def __init__(self, workspace: Workspace, background: Background) -> None:
        self._workspace, self._background = workspace, background

    def start(self, form: Form) -> int:
        """A form that is being built already gives that build."""
        workspace, fields = self._workspace, form.model_dump()
        with workspace.lock:
            for build in self.listed():
                if build["state"] == "running" and build["form"] == fields:
                    return build["id"]
            if form.parent is None:
                sources, given, rules = sources_of(workspace, form), given_in(workspace, form), ""
            else:  # its settings hold all else, but their paths are wrong once a workspace moves
                rules, given = self._settings_after(form.parent, form), files_in(workspace, form)
                sources = workspace.about("builds", form.parent)["sources"]
            number = workspace.create("builds", {})
            make_folder(folder := workspace.folder("builds", number) / "files")
            place = workspace.relative(folder)
            words, settings = ["convert", *sources, *flags_for(given)], None
            if rules:
                write_file(folder / "given.yaml", rules.encode())
                words.append(f"--settings={(settings := f'{place}/given.yaml')}")
            words.append(f"--output={place}/model.knap")
            about = {"name": name_of(sources), "form": fields, "sources": sources, "words": words}
            workspace.update("builds", number, about | {"state": "running"})
            job = Job(
                workspace, "convert", sources=sources, given=given, settings=settings, folder=place
            )
            self._background.start(number, job, lambda outcome: self._record(number, outcome))
        return number

    def _settings_after(self, parent: int, form: Form) -> str:
        saved = self.file(parent, "settings.yaml").read_text(encoding="utf-8")
        if not (form.wide or form.narrow):
            return saved
        return pages.settings_with(saved, self.facts(parent), form.wide, form.narrow)

    def _record(self, number: int, outcome: Item) -> None:
        self._workspace.update("builds", number, outcome)
        self.note_types(number)

    def note_types(self, number: int) -> None:
        """What the layers really are. The form doesn't tell, as a source may be quantized."""
        try:
            self._workspace.update("builds", number, {"types": pages.types_of(self.facts(number))})
        except KnapperError:  # it has failed, or lost its report
            return

    def file(self, number: int, name: str) -> Path:
        path = self._workspace.file("builds", number, name)
        if self._workspace.about("builds", number).get("state") != "done" or not path.is_file():
            raise Missing(f"Build {number} has no file '{name}'.")
        return path

    def facts(self, number: int) -> Any:
        page = read_file(self.file(number, "report.html"), "report", Missing)
        try:
            return json.loads(pages.facts_in(page))
        except ValueError:
            raise Missing(f"The report of build {number} is damaged.") from None

    def listed(self) -> list[Item]:
        with self._workspace.lock:
            items = self._workspace.listed("builds")
            return [self._as_shown(item) for item in items]

    def _as_shown(self, item: Item) -> Item:
        as_it_is, number = self._background.as_it_is, item["id"]
        tasks = {name: as_it_is((number, name), t) for name, t in item.get("tasks", {}).items()}
        shown = {
            "tasks": tasks,
            "command": command_of(item.get("words", [])),
            "stem": stem_of(item),
        }
        return as_it_is(number, item) | shown

    def cancel(self, number: int) -> None:
        if self._background.cancel(number):
            self._workspace.update("builds", number, {"state": "cancelled"})

    def remove(self, number: int) -> None:
        with self._workspace.lock:
            for task in self._workspace.about("builds", number).get("tasks", {}):
                self._background.cancel((number, task))
            self._background.cancel(number)
            self._workspace.remove("builds", number)


def name_of(sources: list[str]) -> str:
    """The path within the upload. Of a pair, it names both if their names differ."""
    first, *others = (each.partition("/files")[2].lstrip("/") or "saved_model" for each in sources)
    stem = Path(first).stem.removesuffix("-symbol")
    return " + ".join([first, *(Path(e).name for e in others if Path(e).stem != stem)])


def stem_of(build: Item) -> str:
    """For downloads: the model, the chip, the types and the build's number."""
    path = Path(build["name"].partition(" + ")[0])
    stem = path.stem.removesuffix("-symbol")
    if stem in ("model", "inference", "__model__", "saved_model"):
        stem = path.parent.name or stem
    types = build.get("types", "").replace(" + ", "-")
    words = [stem.strip("._")[:40], build.get("form", {}).get("target"), types, f"b{build['id']}"]
    return "-".join(filter(None, words))


def command_of(words: list[str]) -> str:
    return shlex.join(["knapper", *words])
