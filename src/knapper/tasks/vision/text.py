"""The text of one line, from a recognizer that was trained with CTC: PP-OCR's, or LPRNet."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from knapper.core.errors import OptionError
from knapper.tasks.data.placement import Size
from knapper.tasks.decoders.base import Found, Mismatch, Outputs, Setting, softmax
from knapper.tasks.recipes.prediction import Side
from knapper.tasks.recipes.recipe import Decoding
from knapper.tasks.scoring.agreement import Alike, Tally
from knapper.tasks.scoring.pooled import PooledScorer
from knapper.tasks.scoring.scorer import Labels, Scorer
from knapper.tasks.scoring.text_labels import Line, read_text_labels
from knapper.tasks.vision.task import Task

# The characters of Chinese plates, in the order of the LPRNet that the vendor's zoo has.
_PLATES = tuple(
    "京沪津渝冀晋蒙辽吉黑苏浙皖闽赣鲁豫鄂湘粤桂琼川贵云藏陕甘青宁新"
    "0123456789ABCDEFGHJKLMNPQRSTUVWXYZIO"
)
_FEWEST_CHARACTERS = 10
_LEAST_ASPECT = 2


def _table(outputs: Outputs, setting: Setting, steps_last: bool) -> np.ndarray:
    """Steps x characters. A step covers a few of the input's columns."""
    first, (height, width) = outputs[0], setting.size
    table = first.reshape([size for size in first.shape if size != 1])
    if len(outputs) == 1 and table.ndim == 2 and table.dtype.kind == "f":
        table = table.T if steps_last else table
        is_line = width >= _LEAST_ASPECT * height and 3 * len(table) <= width <= 16 * len(table)
        if is_line and table.shape[1] > _FEWEST_CHARACTERS:
            return table
    order = "characters x steps" if steps_last else "steps x characters"
    raise Mismatch(f"1 x {order}, for an input that is a wide line")


def _ctc(outputs: Outputs, setting: Setting, is_lprnet: bool) -> Found:
    table = _table(outputs, setting, steps_last=is_lprnet)
    count, best = table.shape[1], table.argmax(axis=1)
    blank = count - 1 if is_lprnet else 0
    (steps,) = np.nonzero((best != blank) & (np.diff(best, prepend=-1) != 0))
    are_shares = table.min() > -0.01 and table.max() < 1.01
    shares = (table[steps] if are_shares else softmax(table[steps])).max(axis=1)
    names = setting.decoding.classes
    text = "".join(names[index] for index in best[steps]) if len(names) == count else ""
    return Found(
        np.array([shares.mean() if steps.size else 0.0]),
        np.zeros(1, int),
        texts=np.array([text.strip()], object),
        class_count=count,
        is_final=True,
        is_unusual=are_shares == is_lprnet,  # PP-OCR's exports end in a softmax, LPRNet's don't
    )


def _counts(truth: dict[Path, list[Line]], file: Path, size: Size, side: Side) -> np.ndarray:
    """The lines that are right and labelled, then the edits and the labelled characters."""
    from rapidfuzz.distance import Levenshtein

    wanted = [line.text for line in truth[file] if line.is_legible]
    read = [each.text for each in side if each.text or (each.text == "" and each.box is None)]
    right = Counter(wanted) & Counter(read)
    # Lines that are right don't count as edits just for being in another order.
    rests = ["".join((Counter(lines) - right).elements()) for lines in (wanted, read)]
    return np.array(
        [right.total(), len(wanted), Levenshtein.distance(*rests), len("".join(wanted))]
    )


def _rates(sums: np.ndarray) -> dict[str, float]:
    right, errors = (100 * sums[::2] / np.maximum(sums[1::2], 1)).tolist()
    return {"lines_right": right, "character_error_rate": errors}


class Text(Task):
    name = "text"
    field, column = "text", "texts"
    decoders = {
        "ppocr-rec": partial(_ctc, is_lprnet=False),
        "lprnet": partial(_ctc, is_lprnet=True),
    }
    has_boxes = is_ranked = False

    def named(self, decoding: Decoding) -> Decoding:
        """A dictionary leaves out CTC's blank, and PP-OCR's also the space after its last entry."""
        given, count = decoding.classes, decoding.class_count
        is_lprnet = decoding.decoder == "lprnet"
        given = given or (_PLATES if is_lprnet and count == len(_PLATES) + 1 else ())
        if not given:
            raise OptionError(
                f"The model tells {count} characters apart, but its file has no dictionary. Give "
                "one with --classes, a character on each line."
            )
        for entries in (tuple(each or " " for each in given), tuple(filter(None, given))):
            forms = [(*entries, "")] if is_lprnet else [("", *entries), ("", *entries, " ")]
            for names in (*forms, entries):
                if len(names) == count:
                    return replace(decoding, classes=names)
        raise OptionError(
            f"The dictionary has {len(given)} characters, but the model has {count} with the "
            "blank. Give the one that it was trained with, with --classes."
        )

    def label(self, decoding: Decoding, class_id: int) -> str:
        return "text"

    def is_alike(self, one: str, other: str) -> bool:
        return one == other

    def agreement(self, ours: Side, theirs: Side, confidence: float, alike: Alike) -> Tally:
        one, other = ([each.text for each in side if each.text] for side in (ours, theirs))
        return Tally(one == other, 1) if one or other else Tally()

    def scorer(self, labels: Labels) -> Scorer:
        truth = read_text_labels(labels.path, labels.files, labels.account)
        return PooledScorer(list(truth), "lines_right", partial(_counts, truth), _rates)
