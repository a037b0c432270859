"""Video files, a frame at a time, in RGB."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from knapper.core.errors import DataError, OutputError
from knapper.core.files import drafting
from knapper.core.room import check_room

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".flv", ".ts"}
)
CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_FRAMES_PER_CHECK = 100

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # a damaged file gets one message of ours


class Video:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise DataError(f"The video {path} does not exist. Check the path.")
        self._capture = capture = cv2.VideoCapture(str(path.absolute()))
        is_read, self._first = capture.read()
        if not is_read:
            raise DataError(f"Can't decode the video {path}: it is damaged, or not a video.")
        self.rate = frame_rate(capture)
        self.frame_count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)  # as its header says

    def frames(self) -> Iterator[np.ndarray]:
        is_read, frame = True, self._first
        while is_read:
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
            is_read, frame = self._capture.read()
        self._capture.release()


def frame_rate(capture: cv2.VideoCapture) -> float:
    rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if 0 < rate <= 1000 else 25


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], object]]:
    with drafting(path, path.suffix) as draft, _as_plain_file(draft) as file:
        recording = _Recording(file, rate)
        try:
            yield recording.write
        finally:
            recording.close()
        recording.check_room()
        if not recording.count or _stored_frames(file) != recording.count:
            raise OutputError(f"Can't write the video {path}. Check the folder and its free space.")


class _Recording:
    """OpenCV's writer reports no failure, so the disk is asked, and the result is read again."""

    def __init__(self, file: Path, rate: float) -> None:
        self._file, self._rate = file, rate
        self._writer, self._size, self.count = cv2.VideoWriter(), (0, 0), 0

    def write(self, frame: np.ndarray) -> None:
        if not self.count:  # the first frame shows the size, which a model may change
            self._size = frame.shape[1], frame.shape[0]
            codec = cv2.VideoWriter.fourcc(*CODECS[self._file.suffix.lower()])
            self._writer.open(str(self._file), codec, self._rate, self._size)
        if self.count % _FRAMES_PER_CHECK == 0:
            self.check_room()
        if frame.shape[1::-1] != self._size:  # a stream may change it, and those would be skipped
            frame = cv2.resize(frame, self._size)
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        self.count += 1

    def check_room(self) -> None:
        check_room(self._file.parent, self._file.stat().st_size if self._file.exists() else 0)

    def close(self) -> None:
        self._writer.release()


@contextmanager
def _as_plain_file(draft: Path) -> Iterator[Path]:
    """A pipe or a device gets a copy, since it can't be read again."""
    if not draft.exists():
        yield draft
        return
    with tempfile.TemporaryDirectory(prefix="knapper-") as folder:
        yield (file := Path(folder, draft.name))
        with file.open("rb") as source, draft.open("wb") as target:
            shutil.copyfileobj(source, target)


def _stored_frames(file: Path) -> int:
    capture, count = cv2.VideoCapture(str(file)), 0
    capture.set(cv2.CAP_PROP_FORMAT, -1)  # packets, without decoding them
    while capture.grab():
        count += 1
    capture.release()
    return count
