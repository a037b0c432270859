"""How the user wants a model's outputs decoded, for `run` and `evaluate`."""

from __future__ import annotations

import runpy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from knapper.core.errors import DataError, OptionError
from knapper.core.guard import note_earlier, note_input, note_inputs

if TYPE_CHECKING:
    from knapper.runtime.model import Model
    from knapper.tasks.recipes.chaining import Stage
    from knapper.tasks.recipes.predictor import CustomDecoder, Predictor


@dataclass(frozen=True)
class Decoder:
    confidence: float | None = None
    iou: float | None = None
    classes: Path | None = None
    function: CustomDecoder | None = None  # in place of the recipe's
    then: Model | Sequence[Model] | None = None

    @property
    def has_thresholds(self) -> bool:
        return (self.confidence, self.iou) != (None, None)

    def note_inputs(self) -> None:
        """Its files are read only when they are needed."""
        from knapper.runtime.model import Model, session_of

        note_inputs([self.classes], "class list")
        for each in self.then if isinstance(self.then, list | tuple) else [self.then]:
            if isinstance(each, Model):
                note_earlier(session_of(each).inputs)

    def stages_after(self, predictor: Predictor) -> list[Stage]:
        from knapper.runtime.model import stages_of
        from knapper.tasks.recipes.chaining import check_chain

        check_chain(predictor, stages := stages_of(self.then))
        return stages

    def with_names(self, predictor: Predictor) -> Predictor:
        from knapper.tasks.recipes.class_names import fitted_to, read_class_names

        if self.classes is None:
            return predictor
        names = read_class_names(self.classes)
        fit = predictor.task.named if predictor.task else fitted_to
        try:
            return replace(predictor, decoding=fit(replace(predictor.decoding, classes=names)))
        except OptionError as failure:
            raise DataError(f"{self.classes}: {failure}") from None


def load_decoder(path: Path | None) -> CustomDecoder | None:
    if path is None:
        return None
    if not path.is_file():
        raise OptionError(f"The decoder {path} does not exist. Check the path.")
    note_input(path, "decoder")
    try:
        decode = runpy.run_path(str(path), run_name=path.stem).get("decode")
    except (Exception, SystemExit) as failure:
        raise OptionError(f"Running {path} raised {failure!r}.") from None
    if not callable(decode):
        raise OptionError(f"{path} defines no decode(outputs, height, width).")
    return decode
