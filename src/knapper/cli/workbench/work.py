"""What a job's child process does: a call of the API. Paths start at the workspace."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import knapper
from knapper.api.request import Request, source_and_partner
from knapper.core.errors import KnapperError
from knapper.core.files import drafting
from knapper.core.options import BUILD_OPTIONS, IMPORT_OPTIONS
from knapper.core.progress import Progress
from knapper.core.results import as_json

_WORST_SHOWN = 4


def _request(sources: list[str], given: dict[str, Any], settings: str | None = None) -> Request:
    values = {}
    for name, text in given.items():
        option = (IMPORT_OPTIONS | BUILD_OPTIONS)[name]
        is_path = option.kind.flag_type is Path
        values[name] = Path(text) if is_path else option.kind.from_text(option.flags[0], text)
    return Request(*source_and_partner(sources), values, Path(settings) if settings else None)


def check(progress: Progress, sources: list[str], given: dict[str, Any], finds_recipe: bool) -> Any:
    """The recipe that it has found counts even if the check then fails."""
    from knapper.api import previewing

    request, recipe = _request(sources, given), None
    try:
        if finds_recipe and (recipe := previewing.sure_recipe(request)):
            request = replace(request, given={**request.given, "recipe": recipe})
        return as_json(previewing.preview(request, progress)) | {"recipe": recipe}
    except KnapperError as failure:
        return {"error": str(failure), "recipe": recipe}


def convert(
    progress: Progress, sources: list[str], given: dict[str, Any], settings: str | None, folder: str
) -> None:
    from knapper.api import converting

    files = (Path(folder, name) for name in ("model.knap", "settings.yaml", "report.html"))
    request = _request(sources, given, settings)
    converting.convert(request, converting.Files(*files), progress=progress)


def export(
    progress: Progress, model: str, output: str, dataset: str | None, given: dict[str, Any]
) -> Any:
    from knapper.api import exporting

    result = exporting.export(knapper.load(model), Path(output), None, dataset, given, progress)
    found = as_json(result)
    files = [found["file"], *(each["file"] for each in found.get("segments", ()))]
    return _with_files(found, list(filter(None, [*files, found.get("knap_file")])))


def deploy(
    progress: Progress, model: str, output: str, dataset: str | None, given: dict[str, Any]
) -> Any:
    from knapper.api import deploying

    archive, samples = Path(output), Path(dataset) if dataset else None
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, archive.stem)
        result = deploying.deploy(
            knapper.load(model), folder, dataset=samples, progress=progress, **given
        )
        packed = shutil.make_archive(str(folder), "zip", scratch, folder.name)
        with drafting(archive) as draft:
            shutil.move(packed, draft)
    return _with_files(as_json(result), [output])


def _with_files(result: dict[str, Any], files: list[str]) -> dict[str, Any]:
    kept = {key: result[key] for key in ("verdict", "summary", "warnings") if key in result}
    return kept | {"files": list(dict.fromkeys(Path(file).name for file in files))}


def evaluate(
    progress: Progress,
    model: str,
    sources: list[str],
    given: dict[str, Any],
    images: str,
    labels: str | None = None,
    label_offset: int = 0,
) -> Any:
    from knapper.api import evaluating, showing
    from knapper.api.decoding import Decoder

    original = _request(sources, given)
    constants = original.given.get("constants", {})
    truth = evaluating.Truth(Path(labels) if labels else None, label_offset, original, constants)
    result = evaluating.evaluate(
        knapper.load(model), Path(images), truth, Decoder(), _WORST_SHOWN, progress=progress
    )
    shown = list(filter(None, map(showing.shown, result.worst)))
    return as_json(replace(result, worst=[])) | {"shown": shown}
