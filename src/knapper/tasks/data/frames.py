"""A video as a dataset. Each frame is a picture with a path below the video's: clip.mp4/000012.png.

Decoding it again for each pass would be slow, so the frames wait in a temporary file.
"""

import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from knapper.core.errors import DataError
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.video import VIDEO_SUFFIXES, Video

FRAME_COUNT = 100  # from all of a dataset's videos together
_FARTHEST_STEP = 250  # frames. Beyond that, seeking is faster than decoding them all


class _Store:
    def __init__(self) -> None:
        self.file, self.lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self.file.close)


_stored: dict[Path, tuple[_Store, int, int]] = {}  # with each frame's offset and length


def is_video(entry: object) -> bool:
    return isinstance(entry, Path) and entry.suffix.lower() in VIDEO_SUFFIXES


def is_frame(path: Path) -> bool:
    return path in _stored


def stored_frame(path: Path) -> bytes:
    """As a PNG file."""
    store, offset, length = _stored[path]
    with store.lock:
        store.file.seek(offset)
        return store.file.read(length)


def frames_of(
    videos: Sequence[Path], in_a_row: bool, omissions: Omissions, faults: list[str]
) -> dict[Path, list[Path]]:
    """Evenly spaced, or with `in_a_row` the first ones. `faults` gets the unreadable videos."""
    count, frames, total = max(FRAME_COUNT // len(videos), 1), dict[Path, list[Path]](), 0
    try:
        store = _Store()
        for video in videos:
            try:
                frames[video], length = _extract(video, count, in_a_row, store)
                total += length
            except DataError as fault:
                faults.append(str(fault))
        store.file.flush()
    except OSError as failure:
        raise DataError(
            f"Can't keep the video's frames in {tempfile.gettempdir()}: {failure.strerror}."
        ) from None
    if (taken := sum(map(len, frames.values()))) < total:
        omissions.add(
            "frames",
            total - taken,
            f"The first {taken} of {total} video frames are used, since the model has state."
            if in_a_row
            else f"{taken} evenly spaced frames of {total} are used from the video.",
        )
    return frames


def _extract(video: Path, count: int, in_a_row: bool, store: _Store) -> tuple[list[Path], int]:
    """Also returns the video's length."""

    def take(length: int, may_seek: bool) -> list[Path]:
        wanted = min(count, length)
        numbers = [n if in_a_row else (2 * n + 1) * length // (2 * wanted) for n in range(wanted)]
        return [
            _keep(video / f"{number:06}.png", frame, store)
            for number, frame in zip(numbers, _frames_at(video, numbers, may_seek), strict=False)
        ]

    length = Video(video).frame_count
    frames = take(length, may_seek=True)
    if not frames or len(frames) < min(count, length):  # its header is silent or wrong
        capture = cv2.VideoCapture(str(video.absolute()))
        length = sum(1 for _ in iter(capture.grab, False))
        frames = take(length, may_seek=False)
    return frames, length


def _frames_at(video: Path, numbers: Sequence[int], may_seek: bool) -> Iterator[np.ndarray]:
    capture, position = cv2.VideoCapture(str(video.absolute())), 0
    for number in numbers:
        is_far = may_seek and number - position > _FARTHEST_STEP
        if is_far and capture.set(cv2.CAP_PROP_POS_FRAMES, number):
            position = number
        if not all(capture.grab() for _ in range(position, number + 1)):
            return
        is_read, frame = capture.retrieve()
        if not is_read:
            return
        position = number + 1
        yield frame


def _keep(path: Path, frame: np.ndarray, store: _Store) -> Path:
    data = cv2.imencode(".png", frame)[1].tobytes()
    with store.lock:
        _stored[path] = store, store.file.seek(0, 2), len(data)
        store.file.write(data)
    return path
