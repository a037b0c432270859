"""Recognises a model's format by content, and finds the second file of a pair."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

import onnx_ir as ir

from knapper.core.errors import ModelError
from knapper.core.files import read_file
from knapper.core.options import InputRequest
from knapper.importers.common import Network

# Formats with a magic number come first. ONNX is told apart before any of them is imported.
_MODULES = ("tflite", "pytorch", "mxnet", "paddle", "tensorflow", "caffe", "darknet")
_HEAD_BYTES = 2**16
_ONNX_IR_VERSIONS = range(1, 32)
_ONNX_SECOND_TAGS = b"\x12\x1a\x22\x28\x32\x3a\x42"
_NO_SOURCES = {
    b"\x89KNAP": "is already a .knap file. Run it with `knapper run`",
    b"RKNN": "is a compiled .rknn file, which can't be converted. Give the model it was made from",
}

# Gives an ONNX model. It gets the input shapes that the user asks for, and may ignore them.
Exporter = Callable[[Sequence[InputRequest]], ir.Model]
NOTICE_KEY = "knapper.notice"  # in its metadata, a message for the user


class Format(Protocol):
    """An importer's module."""

    NAME: str

    def role_of(self, path: Path, head: bytes) -> str | None:
        """ "graph" or "weights", by a file's first bytes even if it is truncated. None if it is of
        another format. A folder, whose head is empty, is a "graph" if it holds a model.
        """

    def read(self, graph: Path | None, weights: Path | None) -> Network | Exporter:
        """At least one is given. It looks for a missing partner beside the other, or refuses."""


@dataclass(frozen=True)
class Opened:
    framework: str
    source: Network | Exporter


def open_model(path: Path, partner: Path | None, expected: str | None = None) -> Opened:
    """`expected` is the framework's name, if the caller has said which it is."""
    from knapper.importers.onnx_file import onnx_exporter

    paths = [path] if partner is None else [path, partner]
    heads = [_head(each) for each in paths]
    found = [_recognised(each, head) for each, head in zip(paths, heads, strict=True)]
    # Weights say little about themselves, so a graph decides.
    known = [(each, match) for each, match in zip(paths, found, strict=True) if match]
    known.sort(key=lambda entry: entry[1][1] != "graph")
    onnx = next((each for each, head in zip(paths, heads, strict=True) if _is_onnx(head)), None)
    if not known and expected not in (None, "ONNX") and onnx is None:
        raise ModelError(f"{path} is not a {expected} model: it is damaged or in another format.")
    if (
        not known
        and onnx is None
        and (partner or path.is_dir() or (expected is None and path.suffix.lower() != ".onnx"))
    ):
        raise ModelError(
            f"{' and '.join(map(str, paths))}: no model was recognised. Knapper reads ONNX, "
            f"{', '.join(each.NAME for each in _formats())}; the file may be damaged."
        )
    first, framework = (
        (onnx or path, "ONNX") if onnx or not known else (known[0][0], known[0][1][0].NAME)
    )
    if expected not in (None, framework):
        raise ModelError(f"{first} is a {framework} model, not a {expected} one.")
    if framework == "ONNX":
        if partner:
            raise ModelError(f"{first} is an ONNX model, which needs no second file. Give only it.")
        return Opened(framework, onnx_exporter(path))
    module, role = known[0][1]
    other = partner if first is path else path
    if known[1:] and known[1][1][1] == role:
        kinds = "graphs" if role == "graph" else "weights"
        raise ModelError(f"{path} and {partner} both hold {kinds}. Give one graph and its weights.")
    pair = (first, other) if role == "graph" else (other, first)
    return Opened(framework, module.read(*pair))


def is_model_file(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0 and bool(_recognised(path, _head(path)))


def identify(path: Path) -> tuple[str, str] | None:
    """A file's framework, and whether it is a "graph" or "weights"."""
    if _is_onnx(head := _head(path)):
        return "ONNX", "graph"
    found = _recognised(path, head)
    return found and (found[0].NAME, found[1])


def _formats() -> Iterator[Format]:
    for name in _MODULES:
        yield cast(Format, importlib.import_module(f"knapper.importers.{name}"))


def _head(path: Path) -> bytes:
    if path.is_dir():
        return b""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        head = b""
    if len(head) < 1024:
        head = read_file(path, "model", ModelError)  # names what is wrong with it
    for magic, explanation in _NO_SOURCES.items():
        if head.startswith(magic):
            raise ModelError(f"{path} {explanation}.")
    return head


def _is_onnx(head: bytes) -> bool:
    return (
        len(head) > 2
        and head[0] == 8
        and head[1] in _ONNX_IR_VERSIONS
        and head[2] in _ONNX_SECOND_TAGS
        and not _is_saved_model(head)
    )


def _is_saved_model(head: bytes) -> bool:
    """It begins with a version of 1 and a long message, where ONNX has a short producer's name."""
    return head[1] == 1 and head[2] == 0x12


def _recognised(path: Path, head: bytes) -> tuple[Format, str] | None:
    for module in () if _is_onnx(head) else _formats():
        if role := module.role_of(path, head):
            return module, role
    return None
