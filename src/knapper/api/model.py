"""`knapper.Model`. Each method imports its command when it is called."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knapper.api.keywords import log_warnings, takes_options
from knapper.backends import BACKENDS
from knapper.core.files import PathLike, as_path, optional_path
from knapper.core.options import RKNN, DatasetSource, from_python
from knapper.core.progress import Progress, ProgressCallback
from knapper.runtime import model as running

if TYPE_CHECKING:
    from knapper.api.converting import ConvertResult
    from knapper.api.evaluating import Evaluation
    from knapper.api.exporting import ExportResult
    from knapper.api.inspecting import Description
    from knapper.api.profiling import ProfileResult
    from knapper.api.request import Source
    from knapper.tasks.recipes.predictor import CustomDecoder


class Model(running.Model):
    """A converted model, simulated on this CPU or run on the NPU. Get one from `convert` or `load`.

    Threads may share it; their runs take turns.
    """

    # What `convert` found, with the comparison in `errors`, and its `warnings`. None after `load`.
    conversion: ConvertResult | None = None

    def save(self, path: PathLike) -> None:
        """Writes the .knap file. If that fails, a file already at `path` stays whole."""
        super().save(path)
        if (suffix := Path(path).suffix.lower())[1:] in BACKENDS:
            log_warnings(
                [
                    f"{path} holds a .knap, which only Knapper can load. For a real {suffix} file, "
                    f"call export({os.fspath(path)!r}) in place of save."
                ]
            )

    @takes_options([RKNN])
    def export(
        self,
        path: PathLike,
        format: str | None = None,
        *,
        dataset: DatasetSource | None = None,
        skip_bad: bool = False,
        progress: ProgressCallback | None = None,
        **options: Any,
    ) -> ExportResult:
        """Writes a .rknn through Rockchip's compiler, quantized ONNX, or TFLite.

        A .rknn that is refused raises an error, whose `result` has the verdict.

        format: "rknn", "onnx" or "tflite". By default the path's suffix.
        dataset: real samples to verify and repair a .rknn on. By default some of those that it was
            just converted with. A .knap file holds none.
        skip_bad: go on without the dataset's pictures that can't be read.
        """
        from knapper.api import exporting

        output = as_path("path", path)
        result = exporting.export(
            self, output, format, dataset, options, Progress(progress), skip_bad
        )
        log_warnings(result.warnings)
        return result

    def inspect(self) -> Description:
        """Its inputs, outputs and layers."""
        from knapper.api import inspecting

        return inspecting.inspect(self)

    def profile(
        self,
        target: str | Sequence[str] | None = None,
        *,
        split: bool = False,
        shape_set: Any = None,
        measure: bool = False,
    ) -> ProfileResult:
        """Estimates its time and memory on the chip.

        target: other chips than its own. Those after the first are in `other_targets`.
        split: give the times of the model split across all cores.
        shape_set: one of its sets of input shapes, in a form of `convert`'s `inputs`.
        measure: also time the simulator's layers on this CPU.
        """
        from knapper.api import profiling

        targets = [] if target is None else from_python.names(target)
        shapes = None if shape_set is None else from_python.input_requests(shape_set)
        result = profiling.profile(self, targets, split, shapes, measure)
        log_warnings(result.warnings)
        return result

    def evaluate(
        self,
        images: DatasetSource,
        labels: PathLike | None = None,
        *,
        original: Source | None = None,
        constants: Mapping[str, Any] | None = None,
        confidence: float | None = None,
        iou: float | None = None,
        classes: PathLike | None = None,
        decoder: CustomDecoder | None = None,
        then: running.Model | Sequence[running.Model] | None = None,
        label_offset: int = 0,
        skip_bad: bool = False,
        worst: int = 5,
        output: PathLike | None = None,
        progress: ProgressCallback | None = None,
    ) -> Evaluation:
        """Scores it on many pictures, by their labels, against its float original, or both.

        images: a folder, a list file, a video, a picture, or a sequence of pictures' paths. Any
            other dataset is scored by its outputs' distance from the original's.
        labels: for classes a CSV file, a text list or a folder of class folders. For objects
            COCO's JSON, or a folder of YOLO's text files. For text JSON or PaddleOCR's list. For
            other tasks a folder with each picture's wanted result.
        original, constants: the source model, and the constants that it was converted with.
        confidence, iou, decoder, then: as for `predict`.
        classes: a file with the classes' names.
        label_offset: is added to each class label, as for a background class.
        skip_bad: go on without the pictures that can't be read.
        worst, output: how many of the worst pictures to list, and a folder to draw them in.
        """
        from knapper.api import evaluating
        from knapper.api.decoding import Decoder
        from knapper.api.request import Request, source_and_partner

        source = None if original is None else source_and_partner(original)
        truth = evaluating.Truth(
            optional_path("labels", labels),
            label_offset,
            source and Request(*source),
            constants or {},
        )
        decoding = Decoder(confidence, iou, optional_path("classes", classes), decoder, then)
        folder = optional_path("output", output)
        result = evaluating.evaluate(
            self, images, truth, decoding, worst, folder, Progress(progress), skip_bad
        )
        log_warnings(result.warnings)
        return result
