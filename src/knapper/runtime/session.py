"""A loaded .knap file with all that Knapper's own code needs of it. Users see it as a `Model`."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from knapper.core.errors import ModelError, OptionError
from knapper.core.files import read_file
from knapper.core.guard import MODEL_FILE, Inputs, guarding, note_earlier, note_input
from knapper.core.inputs import Resizing, without_state
from knapper.core.state import Loop
from knapper.runtime.container import fingerprints_in, read_records
from knapper.runtime.engine import Engine
from knapper.runtime.input_check import InputCheck
from knapper.runtime.precompiled import PrecompiledFile

if TYPE_CHECKING:
    from knapper.device.layers import Program
    from knapper.tasks.recipes.chaining import Stage
    from knapper.tasks.recipes.predictor import CustomDecoder, Predictor

RECIPE_HINT = "Convert it with --recipe auto."


class Delegate(Protocol):
    """A back end's engine, which runs the model in place of ours, a sample at a time."""

    name: str

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]: ...


class Session:
    def __init__(
        self,
        data: bytes | PrecompiledFile,
        origin: str,
        threads: int | None = None,
        device: str = "cpu",
        cores: Sequence[int] | None = None,
    ) -> None:
        """`origin` names the model in messages."""
        self._file, self.origin = data, origin
        self.path: Path | None = None
        self.delegate: Delegate | None = None
        self.samples: Sequence[list[np.ndarray]] = ()  # of its conversion, to verify an export on
        self.is_precompiled = isinstance(data, PrecompiledFile)
        self.engine = engine = Engine(data, origin, threads, device=device, cores=cores)
        # These fields are of no use to the native library, so it doesn't show them.
        records = read_records(
            data if isinstance(data, bytes) else data.read_at, ("model", "input")
        )
        model = next(each.fields for each in records if each.kind == "model")
        inputs = [each.fields for each in records if each.kind == "input"]
        self.recipe, self._metadata = _text(model, "recipe"), _text(model, "metadata")
        self.inputs = Inputs(sources=set(fingerprints_in(model)))  # which no output may replace
        places = ((specs, index) for specs in engine.spec_sets for index in range(len(specs)))
        for (specs, index), fields in zip(places, inputs, strict=True):
            specs[index] = replace(
                specs[index],
                side=_text(fields, "side"),
                codes=_text(fields, "codes"),
                resize=Resizing.parse(_text(fields, "resize") or "stretch"),
            )
            if specs[index].codes:  # they turn real values into codes
                mean, std = (tuple(fields[name].tolist()) for name in ("mean", "std"))
                specs[index] = replace(specs[index], mean=mean, std=std)
        self._normalization = normalization = [(each["mean"], each["std"]) for each in inputs]
        self.input_check = InputCheck(engine.input_sets, engine.spec_sets, normalization)
        engine.watch_input = self.input_check.see
        # A delegate's state. The engine keeps its own.
        self._loop, self._loop_lock = Loop([info.name for info in engine.outputs]), threading.Lock()

    @classmethod
    def open(
        cls,
        path: Path,
        threads: int | None = None,
        device: str = "cpu",
        cores: Sequence[int] | None = None,
    ) -> Session:
        data = PrecompiledFile.open(path) or read_file(path, MODEL_FILE, ModelError)
        session = cls(data, str(path), threads, device, cores)
        with guarding(session.inputs) as inputs:
            note_input(path, MODEL_FILE)
        session.path, session.inputs = path, inputs
        note_earlier(inputs)
        return session

    @property
    def data(self) -> bytes:
        if isinstance(self._file, PrecompiledFile):
            self._file = self._file.read()
        return self._file

    @property
    def metadata(self) -> dict[str, Any]:
        return json.loads(self._metadata or "{}")

    @property
    def device(self) -> str:
        return self.delegate.name if self.delegate else self.engine.device

    def program(self) -> Program:
        """A new copy, which the caller may change."""
        from knapper.runtime.modelfile import read_program

        return read_program(self.data, self.origin)

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not (self.delegate and self.engine.has_state):
            return (self.delegate or self.engine).run(arrays)
        with self._loop_lock:
            specs = self.engine.spec_sets[self.engine.check_inputs(arrays)]
            outputs = self.delegate.run(self._loop.completed(arrays, specs))
            self._loop.keep(outputs, specs)
        return outputs

    def reset_state(self) -> None:
        with self._loop_lock:
            self._loop.reset()
        self.engine.reset_state()

    def map(self, samples: Iterable[Sequence[np.ndarray]]) -> Iterator[list[np.ndarray]]:
        return map(self.run, samples) if self.delegate else self.engine.map(samples)

    def set_priority(self, priority: int) -> None:
        if self.delegate:
            raise OptionError(
                f"device='{self.device}' has no priorities. They are for 'cpu' and 'npu'."
            )
        self.engine.set_priority(priority)

    def predictor(self, decoder: CustomDecoder | None = None) -> Predictor | None:
        from knapper.tasks.recipes.predictor import Predictor
        from knapper.tasks.recipes.recipe import Decoding

        if not (self.recipe or decoder):
            return None
        decoding = Decoding.from_json(self.recipe) if self.recipe else Decoding("", "custom")
        names = [info.name for info in self.engine.outputs]
        metadata = self.metadata if decoding.decoder == "darknet" else {}
        specs = [  # a model that gives a picture has normalized it as its input
            replace(spec, mean=tuple(mean.tolist()), std=tuple(std.tolist()))
            for spec, (mean, std) in zip(self.engine.specs, self._normalization, strict=False)
        ]
        return Predictor(decoding, without_state(specs), names, metadata, decoder)

    def stage(self) -> Stage:
        """As a later model of a chain."""
        from knapper.tasks.recipes.chaining import Stage

        if (predictor := self.predictor()) is None:
            raise OptionError(f"{self.origin} has no recipe, so it can't read crops. {RECIPE_HINT}")
        return Stage(predictor, self.map)

    def plain_classifier(self) -> Predictor | None:
        """A vector of scores needs no recipe."""
        from knapper.tasks.recipes.families import RECIPES
        from knapper.tasks.recipes.predictor import Predictor

        first, *others = self.engine.outputs
        sizes = [size for size in first.shape if size != 1]
        if (
            others
            or self.engine.has_state
            or len(sizes) != 1
            or sizes[0] < 1
            or "float" not in self.engine.output_types[0]
        ):
            return None
        decoding = replace(RECIPES["classify"].decoding, class_count=sizes[0])
        try:
            return Predictor(decoding, self.engine.specs, [first.name])
        except OptionError:  # it takes no picture
            return None

    def recipe_hint(self) -> str:
        return "Convert it with --recipe classify." if self.plain_classifier() else RECIPE_HINT


def _text(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    return value if isinstance(value, str) else ""
