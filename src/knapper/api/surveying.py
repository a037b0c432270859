"""What a user's loose files hold: models, parts of models, and usable samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from knapper.core.errors import ModelError
from knapper.importers.formats import identify
from knapper.tasks.data.dataset import is_picture, read_array
from knapper.tasks.data.images import read_picture
from knapper.tasks.data.named import is_archive, read_archive

_IN_TWO_FILES = ("Caffe", "Darknet", "MXNet", "Paddle")
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
# Not .pb or .bin, which an ONNX model's external weights may have.
_MODEL_SUFFIXES = {
    *(".tflite", ".pt", ".pth", ".pt2", ".torchscript", ".keras", ".h5"),
    *(".safetensors", ".gguf", ".engine", ".zip", ".tar", ".gz", ".7z", ".rar"),
}


@dataclass(frozen=True)
class _Part:
    path: Path
    framework: str
    role: str  # "graph", "weights", or "whole" for a file that holds both


def models_among(files: Sequence[Path]) -> list[list[Path]]:
    """The one or two paths of each model. With no model, what a conversion can best explain."""
    parts = list(_parts(files))
    found = [paths for part in parts if part.role != "weights" for paths in _pairs(part, parts)]
    rest = [part.path for part in parts] or files
    return found or [[max(rest, key=lambda file: file.stat().st_size)]]


def belong_together(earlier: Sequence[Path], later: Sequence[Path]) -> bool:
    """Whether the later files supply what the earlier lack, and are no other model."""
    ours, theirs = _roles(earlier), _roles(later)
    if not (ours and theirs):
        return True
    frameworks, roles = map(set, zip(*ours, *theirs, strict=True))
    return len(frameworks) == 1 and "whole" not in roles and not ours & theirs


def check_sample(path: Path) -> None:
    """Fails unless it is a picture, .npy or .npz file that can be read."""
    (read_picture if is_picture(path) else read_archive if is_archive(path) else read_array)(path)


def _roles(files: Sequence[Path]) -> set[tuple[str, str]]:
    """A model that is damaged, packed or of an unknown format is still another model."""
    found = {(part.framework, part.role) for part in _parts(files)}
    is_meant = any(file.suffix.lower() in _MODEL_SUFFIXES for file in files)
    return {("unknown", "whole")} if is_meant and not found else found


def _parts(files: Sequence[Path]) -> Iterator[_Part]:
    folders = dict.fromkeys(file.parent for file in files if file.name in _SAVED_MODELS)
    yield from (_Part(folder, "TensorFlow", "whole") for folder in folders)
    for file in files:
        if any(map(file.is_relative_to, folders)):
            continue
        try:
            found = identify(file)
        except ModelError:  # it is empty, a pointer, or already converted
            found = None
        if found is None and file.suffix.lower() in (".onnx", ".knap", ".rknn"):
            found = "ONNX", "graph"  # meant as a model: reading it will say what is wrong
        if found:
            framework, role = found
            is_whole = role == "graph" and framework not in _IN_TWO_FILES
            yield _Part(file, framework, "whole" if is_whole else role)


def _pairs(graph: _Part, parts: Sequence[_Part]) -> list[list[Path]]:
    if graph.role == "whole":
        return [[graph.path]]
    kin = [part for part in parts if part.framework == graph.framework]
    weights = [part.path for part in kin if part.role == "weights"]
    weights = [each for each in weights if each.parent == graph.path.parent] or weights
    if graph.framework == "Paddle" and weights[1:]:  # they may be a file for each variable
        return [[graph.path]]
    if sum(part.role == "graph" for part in kin) > 1:
        stem = graph.path.stem.removesuffix("-symbol")
        named = [each for each in weights if stem in (each.stem, each.stem.rpartition("-")[0])]
        weights = named or weights
    return [[graph.path, each] for each in weights] or [[graph.path]]
