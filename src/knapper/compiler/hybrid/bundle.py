"""The .model and .data files, which carry all but the user's edits from step 1 to step 2.

The first is the ONNX graph without its large weights. The second is a zip archive of those, the
options and the calibration samples.
"""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from knapper.core.errors import DataError, ModelError
from knapper.core.files import read_file, replacing, write_file
from knapper.core.inputs import InputSpec, Resizing
from knapper.graph.serialize import from_skeleton, skeleton
from knapper.importers import SourceModel
from knapper.tasks.data.dataset import Entry
from knapper.tasks.data.frames import is_frame, stored_frame

_FORMAT = 1
_INDEX = "knapper.json"


@dataclass
class Bundle:
    source: SourceModel
    samples: list[list[Entry]]
    settings: str  # as a settings file
    vendor_config: Mapping[str, Any]
    records: dict[str, Any]  # the cfg's quantize_parameters, before any edit


def write_bundle(bundle: Bundle, model_path: Path, data_path: Path) -> None:
    with replacing(data_path) as file, zipfile.ZipFile(file, "w") as archive:
        stored: dict[int, str] = {}  # the sets of shapes share their weights

        def add(entry: Entry | bytes, key: object) -> str:
            if id(key) in stored:
                return stored[id(key)]
            name = entry.name if isinstance(entry, Path) else "array.npy"
            name = f"{len(stored)}/{'graph.onnx' if isinstance(entry, bytes) else name}"
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                if isinstance(entry, np.ndarray):
                    np.save(member, entry, allow_pickle=False)
                elif isinstance(entry, bytes):
                    member.write(entry)
                elif is_frame(entry):
                    member.write(stored_frame(entry))
                else:
                    member.write(read_file(entry, "sample", DataError))
            return stored.setdefault(id(key), name)

        sources = [bundle.source, *bundle.source.variants]
        skeletons = [skeleton(source.model) for source in sources]
        graphs = [proto.SerializeToString() for proto, _ in skeletons]
        index = {
            "format": _FORMAT,
            "model_sha256": hashlib.sha256(graphs[0]).hexdigest(),
            "sources": [
                {
                    "graph": add(graph, graph),
                    "weights": {name: add(array, array) for name, array in weights.items()},
                    "inputs": [vars(spec) | {"resize": str(spec.resize)} for spec in source.inputs],
                    "metadata": source.metadata,
                    "fingerprints": source.fingerprints,
                }
                for source, graph, (_, weights) in zip(sources, graphs, skeletons, strict=True)
            ],
            "samples": [[add(entry, entry) for entry in sample] for sample in bundle.samples],
            "settings": bundle.settings,
            "vendor_config": dict(bundle.vendor_config),
            "records": bundle.records,
        }
        text = json.dumps(index, default=lambda value: np.asarray(value).tolist())
        archive.writestr(zipfile.ZipInfo(_INDEX), text)
    write_file(model_path, graphs[0])


def read_bundle(model_path: Path, data_path: Path, scratch: Path) -> Bundle:
    """The samples are unpacked into `scratch`."""
    digest = hashlib.sha256(read_file(model_path, "model_input", ModelError)).hexdigest()
    again = "Run hybrid_quantization_step1 again."
    try:
        with zipfile.ZipFile(data_path) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format"] != _FORMAT:
                raise ModelError(f"{data_path} comes from a later release of Knapper. {again}")
            if index["model_sha256"] != digest:
                raise ModelError(f"{model_path} was not written along with {data_path}. {again}")
            source, *variants = (_source(archive, each) for each in index["sources"])
            source.variants = variants
            samples: list[list[Entry]] = [
                [Path(archive.extract(name, scratch)) for name in sample]
                for sample in index["samples"]
            ]
            return Bundle(
                source, samples, index["settings"], index["vendor_config"], index["records"]
            )
    except OSError as failure:
        raise ModelError(f"Can't read the data_input {data_path}: {failure.strerror}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError):
        raise ModelError(
            f"{data_path} is damaged, or was not written by Knapper. {again}"
        ) from None


def _source(archive: zipfile.ZipFile, facts: Mapping[str, Any]) -> SourceModel:
    weights = {}
    for name, member in facts["weights"].items():
        with archive.open(member) as file:
            weights[name] = np.lib.format.read_array(file, allow_pickle=False)
    model = from_skeleton(onnx.load_from_string(archive.read(facts["graph"])), weights)
    fields = [spec | {"resize": Resizing.parse(spec["resize"])} for spec in facts["inputs"]]
    specs = [InputSpec(**{k: _frozen(v) for k, v in spec.items()}) for spec in fields]
    fingerprints = _frozen(facts.get("fingerprints", []))
    return SourceModel(model, specs, metadata=facts["metadata"], fingerprints=fingerprints)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
