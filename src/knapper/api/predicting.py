"""`run` for a model with a recipe: labelled results, and annotated pictures or video."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from knapper.core.errors import OutputError
from knapper.core.files import check_writable, make_folder, write_file
from knapper.core.results import hidden, optional
from knapper.runtime.pictures import predictions_in
from knapper.runtime.session import Session
from knapper.tasks.data.frames import is_video as is_video
from knapper.tasks.data.images import PICTURE_SUFFIXES, encoded
from knapper.tasks.data.prefetch import prefetched
from knapper.tasks.data.video import CODECS, VIDEO_SUFFIXES, Video, video_writer
from knapper.tasks.drawing import annotated
from knapper.tasks.recipes.chaining import Stage
from knapper.tasks.recipes.prediction import Prediction
from knapper.tasks.recipes.predictor import Predictor

_WRITTEN_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})


@dataclass
class Pace:
    """How a live run is keeping up."""

    fps: float | None  # over the last frames
    dropped: int  # so far


@dataclass(kw_only=True)
class PictureRun:
    inputs: list[str]
    frame: int | None = optional()  # of a video
    width: int
    height: int
    predictions: list[Prediction]
    pace: Pace | None = hidden()


@dataclass
class Predicting:
    session: Session
    predictor: Predictor
    stages: Sequence[Stage]
    drawn: dict[Path, Path]  # where each file's annotated copy goes
    warnings: list[str]
    frame_limit: int | None = None  # for each video

    def runs(self, files: Sequence[Path]) -> Iterator[PictureRun]:
        yield from self._pictures([file for file in files if not is_video(file)])
        for file in filter(is_video, files):
            yield from self._video(file)

    def _pictures(self, files: Sequence[Path]) -> Iterator[PictureRun]:
        results = self.results(prefetched(self.predictor.read, files, 2))
        for (picture, found), file in zip(results, files, strict=True):
            yield picture_run(str(file), None, picture, found)
            if drawn := self.drawn.get(file):
                write_file(drawn, encoded(annotated(picture, found), drawn.suffix))

    def _video(self, file: Path) -> Iterator[PictureRun]:
        video, number, drawn = Video(file), 0, self.drawn.get(file)
        with ExitStack() as stack:
            write = stack.enter_context(video_writer(drawn, video.rate)) if drawn else None
            frames = islice(video.frames(), self.frame_limit)
            for number, (frame, found) in enumerate(self.results(frames)):
                yield picture_run(str(file), number, frame, found)
                if write:
                    write(annotated(frame, found))
        if number + 1 != self.frame_limit and number + 1 < 0.95 * video.frame_count - 1:
            self.warnings.append(
                f"Only {number + 1} of the {video.frame_count} frames of {file} decode."
            )

    def results(
        self, pictures: Iterable[np.ndarray], singly: bool = False
    ) -> Iterator[tuple[np.ndarray, list[Prediction]]]:
        return predictions_in(pictures, self.session, self.predictor, self.stages, singly)


def picture_run(
    name: str, frame: int | None, picture: np.ndarray, found: list[Prediction]
) -> PictureRun:
    height, width = picture.shape[:2]
    return PictureRun(inputs=[name], frame=frame, width=width, height=height, predictions=found)


def destinations(files: Sequence[Path], output: Path) -> dict[Path, Path]:
    suffix = output.suffix.lower()
    if output.is_dir() or suffix not in PICTURE_SUFFIXES | VIDEO_SUFFIXES:
        names: Counter[str] = Counter()
        places = {}
        for file in dict.fromkeys(files):
            names[key := file.stem.casefold()] += 1
            stem = file.stem + f"~{names[key]}" * (names[key] > 1)
            own = file.suffix if file.suffix.lower() in _WRITTEN_SUFFIXES else ".png"
            places[file] = output / (stem + (".mp4" if is_video(file) else own))
        make_folder(output)
    else:
        fitting = CODECS if is_video(files[0]) else _WRITTEN_SUFFIXES
        if len(files) > 1 or suffix not in fitting:
            raise OutputError(
                f"Can't write the results to {output}. Name a folder or a .json file; or, for "
                f"{files[0].name} alone, a file that ends in {' or '.join(sorted(fitting))}."
            )
        places = {files[0]: output}
    for place in places.values():
        check_writable(place)
    return places
