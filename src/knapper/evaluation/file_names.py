"""Finds the picture that a file of labels means by a name."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from knapper.errors import DataError


class PictureFinder:
    def __init__(self, files: Sequence[Path], labels: Path) -> None:
        self._labels = labels
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        for file in files:
            for key in (file.name, file.stem):
                self._by_name[key.casefold()].append(file)

    def find(self, name: str) -> Path | None:
        """None if it is no picture of ours. A name may lack folders or its suffix."""
        *folders, last = name.strip().replace("\\", "/").split("/")
        candidates = self._by_name.get(last.casefold(), [])
        with suppress(OSError, ValueError):
            if (
                candidates
                and folders
                and (exact := self._labels.parent.joinpath("/".join([*folders, last]))).is_file()
            ):
                same = [file for file in candidates if file.samefile(exact)]
                if same or not any(file.parent.name == folders[-1] for file in candidates):
                    return same[0] if same else None
        for depth, folder in enumerate(reversed(folders), start=2):
            if len(candidates) > 1:
                candidates = [f for f in candidates if f.absolute().parts[-depth:][0] == folder]
        if len(candidates) > 1:
            raise DataError(
                f"{self._labels} names '{name}', which could be {candidates[0]} or "
                f"{candidates[1]}. Give its folder and suffix too."
            )
        return candidates[0] if candidates else None
