"""Which files of a folder are samples, and why the others are not."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from knapper.core.inputs import InputSpec, has_state, main_input
from knapper.tasks.data.folders import contents_of, repeats_among
from knapper.tasks.data.images import PICTURE_SUFFIXES
from knapper.tasks.data.named import ARCHIVE_SUFFIX, is_archive
from knapper.tasks.data.omissions import Omissions
from knapper.tasks.data.picture_size import size_in_file
from knapper.tasks.data.video import VIDEO_SUFFIXES

DATASET_SUFFIXES = PICTURE_SUFFIXES | {".npy", ARCHIVE_SUFFIX}

# Labels, notes, models and the system's clutter, which nobody means as samples.
_COMPANIONS = frozenset(
    ".txt .csv .tsv .json .xml .yaml .yml .names .md .html .log .py .sh .cache .db .ini "
    ".onnx .tflite .pt .knap .rknn".split()
)
UNREADABLE_PICTURES = frozenset(
    ".heic .heif .hif .avif .gif .jxl .exr .psd .svg .tga .ico .dcm "
    ".dng .cr2 .cr3 .nef .arw .orf .raf .rw2".split()
)


def sample_files(
    folder: Path,
    specs: Sequence[InputSpec] = (),
    omissions: Omissions | None = None,
    arrays: bool = True,
) -> list[Path]:
    """The pictures and .npy files in and below a folder; or else its .npz files, or its videos.

    A .npz among pictures or arrays that serve the model is more likely a run's saved outputs.
    """
    contents, by_kind = contents_of(folder), defaultdict[str, list[Path]](list)
    for file in contents.files:
        by_kind[_kind_of(file)].append(file)
    plain = sorted(by_kind["picture"] + by_kind["array"] * arrays)
    archives = by_kind["archive"] * arrays
    takes_one_file = not specs or main_input(specs) is not None
    files = ((plain or archives) if takes_one_file else (archives or plain)) or by_kind["video"]
    if has_state(specs):
        files = sorted(files, key=_running_order)
    repeats = repeats_among(files)

    used = set(files)
    rest = {kind: [f for f in some if f not in used] for kind, some in by_kind.items()}
    unused = [f for kind in ("picture", "array", "archive", "video") for f in rest.get(kind, ())]
    reasons = {
        "OpenCV can't read their format, so save them as JPEG or PNG": rest.get("unreadable"),
        "they are another kind of sample than the rest, so give them by themselves": unused,
        "they are neither pictures nor arrays": rest.get("other"),
        "they are links that lead nowhere": rest.get("broken"),
        "they are links to what is read already, or to a folder around it": [
            *repeats,
            *contents.revisits,
        ],
        "they are folders that you may not read": contents.closed,
    }
    for reason, some in reasons.items():
        if some and omissions:
            names = _examples(some, folder)
            notice = f"{len(some)} file(s) in {folder} are passed over ({names}): {reason}."
            omissions.add("files", len(some), notice)
    used.difference_update(repeats)
    return [file for file in files if file in used]


def _kind_of(file: Path) -> str:
    suffix = file.suffix.lower()
    if suffix in DATASET_SUFFIXES:
        return "archive" if is_archive(file) else "array" if suffix == ".npy" else "picture"
    if suffix in _COMPANIONS:
        return "companion"
    if not os.path.exists(file):  # noqa: PTH110, as it never raises
        return "broken"
    if suffix in VIDEO_SUFFIXES:
        return "video"
    if suffix in UNREADABLE_PICTURES:
        return "unreadable"
    return "picture" if not suffix and all(size_in_file(file)) else "other"


def _examples(files: Sequence[Path], folder: Path) -> str:
    """Three at most, of different suffixes first."""
    firsts = {file.suffix.lower(): file for file in reversed(files)}
    shown = list(dict.fromkeys([*sorted(firsts.values()), *files[:3]]))[:3]
    return ", ".join([*(f"'{f.relative_to(folder)}'" for f in shown), *["..."] * (len(files) > 3)])


def _running_order(file: Path) -> list[list[str | int]]:
    """A key that puts 2.npy before 10.npy."""
    return [
        [int(word) if word.isdecimal() else word for word in re.split(r"(\d+)", part)]
        for part in (str(file.parent), file.name)
    ]
