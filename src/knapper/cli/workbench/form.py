"""From the page's form to the API's options, and to the command line that does the same.

Paths are relative to the workspace, and none comes from the page.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from knapper.api import catalog
from knapper.cli.workbench import typed
from knapper.cli.workbench.workspace import Workspace
from knapper.core.errors import OptionError
from knapper.core.options import BUILD_OPTIONS, IMPORT_OPTIONS

OPTIONS = IMPORT_OPTIONS | BUILD_OPTIONS
Given = dict[str, Any]  # by option, as the command line would hand it over

_SPLITTERS = {
    "inputs": typed.shapes,
    "outputs": typed.names,
    "mean": typed.per_input,
    "std": typed.per_input,
    "constants": typed.pairs,
    "state": typed.pairs,
    "op_target": typed.pairs,
}
_WORDS = ("target", "recipe", "resize", "io", "quantized_type", "algorithm")
_NUMBERS = ("time_budget", "accuracy_goal")
_SWITCHES = ("cut_head", "split_outputs")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=2000, str_strip_whitespace=True)


class Form(Strict):
    """An empty field leaves its option to Knapper."""

    model: int
    source: int | None = Field(default=None, ge=0)  # which of the upload's models
    target: str = "rk3588"
    recipe: str = ""
    classes: int | None = None
    photos: int | None = None
    effort: Literal["fast", "balanced", "best"] = "balanced"
    inputs: str = ""
    outputs: str = ""
    mean: str = ""
    std: str = ""
    colours: Literal["", "rgb", "bgr"] = ""
    resize: str = ""
    cut_head: Literal["", "yes", "no"] = ""
    split_outputs: Literal["", "yes", "no"] = ""
    constants: str = ""
    state: str = ""
    op_target: str = ""
    io: str = ""
    quantized_type: str = ""
    algorithm: str = ""
    time_budget: str = ""
    accuracy_goal: str = ""
    parent: int | None = None  # a build whose decisions are kept
    # The outputs of its layers that get 16 bits, and of those that go back to 8.
    wide: list[str] = Field(default=[], max_length=10_000)
    narrow: list[str] = Field(default=[], max_length=10_000)


def sources_of(workspace: Workspace, form: Form) -> list[str]:
    """The one or two paths of the chosen model."""
    models = workspace.about("models", form.model).get("models", [])
    if not models:
        raise OptionError("The model has no files. Upload it again.")
    if (form.source is None and models[1:]) or (form.source or 0) >= len(models):
        raise OptionError(f"These files hold {len(models)} models. Choose one.")
    return [workspace.path_of("models", form.model, name) for name in models[form.source or 0]]


def given_in(workspace: Workspace, form: Form) -> Given:
    if form.recipe and form.recipe not in catalog.recipe_names():  # it would be read as a path
        raise OptionError(f"There is no recipe {form.recipe!r}.")
    fields = {name: text for name, text in form.model_dump().items() if text}
    given: Given = {name: fields[name] for name in _WORDS if name in fields}
    given |= {name: split(fields[name]) for name, split in _SPLITTERS.items() if name in fields}
    given |= {name: _number(name, fields[name]) for name in _NUMBERS if name in fields}
    given |= {name: fields[name] == "yes" for name in _SWITCHES if name in fields}
    if form.colours:
        given["bgr"] = form.colours == "bgr"
    if "constants" in given:
        given["constants"] = [_constant(workspace, form.model, each) for each in given["constants"]]
    if form.photos is not None:
        given["effort"] = form.effort
    return given | files_in(workspace, form)


def files_in(workspace: Workspace, form: Form) -> Given:
    given = {}
    if form.classes is not None:
        given["classes"] = whole_of(workspace, "classes", form.classes)
    if form.photos is not None:
        given["dataset"] = whole_of(workspace, "photos", form.photos)
    return given


def whole_of(workspace: Workspace, kind: str, number: int) -> str:
    """The path that stands for an upload: its list of samples, its only file, or its folder."""
    folder, files = workspace.folder(kind, number), workspace.files(kind, number)
    if listing := workspace.sample_list(kind, number):
        return workspace.relative(listing)
    if kind == "photos" or not files:
        return workspace.relative(folder / "files")
    return workspace.relative(workspace.top_of(kind, number) if files[1:] else files[0])


def flags_for(given: Given) -> list[str]:
    """A value is joined to its flag, so it can't pass for another."""
    words = []
    for name, value in given.items():
        flag = OPTIONS[name].flags[0]
        if isinstance(value, bool):
            words.append(flag.split("/")[not value])
        else:
            words += [f"{flag}={each}" for each in (value if isinstance(value, list) else [value])]
    return words


def _number(name: str, text: str) -> float:
    try:
        return float(text.lower().removesuffix("db").rstrip("%\uff05"))
    except ValueError:
        flag = OPTIONS[name].flags[0]
        raise OptionError(f"{flag} is '{text}'. Give a number.") from None


def _constant(workspace: Workspace, model: int, text: str) -> str:
    """An array's file is one of those that came with the model."""
    name, _, value = text.rpartition("=")
    if not value.lower().endswith(".npy"):
        return text
    return f"{name}={workspace.path_of('models', model, value)}"
