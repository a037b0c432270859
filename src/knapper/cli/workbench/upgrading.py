"""Adds to the records of an older workspace what the page now needs. The format stays the same."""

from contextlib import suppress

from knapper.cli.workbench.builds import Builds, name_of
from knapper.cli.workbench.uploads import described
from knapper.cli.workbench.workspace import Item, Workspace
from knapper.core.errors import KnapperError
from knapper.core.files import make_folder, write_file


def upgrade(workspace: Workspace, builds: Builds) -> None:
    """An item that is damaged must not keep the rest from opening."""
    for kind, sign in (("models", "models"), ("photos", "folders")):
        for item in workspace.listed(kind):
            with suppress(KnapperError, OSError):
                if sign not in item and workspace.files(kind, item["id"]):
                    workspace.update(kind, item["id"], described(workspace, kind, item["id"]))
                    if kind == "models":
                        _classes_of(workspace, item["id"])
    for build in workspace.listed("builds"):
        if "sources" in build and "source" not in build["form"]:
            with suppress(KnapperError, OSError):
                builds.note_types(build["id"])
                changes = {"name": name_of(build["sources"]), "form": _form_of(workspace, build)}
                workspace.update("builds", build["id"], changes)


def _form_of(workspace: Workspace, build: Item) -> Item:
    """It left the choice among several models, and the class names, to the model's folder."""
    form, model = build["form"], build["form"]["model"]
    found = [
        [workspace.path_of("models", model, name) for name in names]
        for names in workspace.about("models", model).get("models", [])
    ]
    form = form | {"source": found.index(build["sources"]) if build["sources"] in found else None}
    if any(word.startswith("--classes=") for word in build["words"]):
        form["classes"] = _classes_of(workspace, model)
    return form


def _classes_of(workspace: Workspace, model: int) -> int | None:
    """The names that lay among a model's files become an upload of their own."""
    if not (old := workspace.file("models", model, "classes.txt")).is_file():
        return None
    names = old.read_bytes()
    for item in workspace.listed("classes"):
        if [file.read_bytes() for file in workspace.files("classes", item["id"])] == [names]:
            return item["id"]
    number = workspace.create("classes", {})
    make_folder((path := workspace.file("classes", number, "classes.txt")).parent)
    write_file(path, names)
    workspace.update("classes", number, described(workspace, "classes", number))
    return number
