"""Splits what people type into one field, with either language's punctuation."""

import re

_PUNCTUATION = str.maketrans(
    "\uff0c\u3001\uff1b\uff1d\uff08\uff09\u3010\u3011\uff3b\uff3d\u00d7\uff0a", ",,;=[][][]xx"
)


def shapes(text: str) -> list[str]:
    """`[1, 3, 32, 32]`, `a=1x3 b=(1, 2)` and the like, as a word for each input."""
    text = text.translate(_PUNCTUATION)
    if re.fullmatch(r"\d+(\s+\d+){2,}", text):
        return ["x".join(text.split())]
    text = re.sub(r"^[\[(]\s*([\[(].*[\])])\s*[\])]$", r"\1", text)  # a list of lists
    text = re.sub(r"[\[(]([-\d\s,xX*]+)[\])]\s*[,;]?", lambda found: _joined(found[1]) + " ", text)
    text = re.sub(r"\s*=\s*|(?<=\d)\s*[xX*,]\s*(?=-?\d)", lambda found: found[0].strip(), text)
    words = re.split(r"[,;]?\s+|(?<=\d)[,;](?=[^\s,;]*=)|(?<=\d);(?=\d)", text.strip(" ,;"))
    # Where x joins the sizes, a comma can only part two shapes.
    parted = [word.split(",") if re.search(r"\d[xX*]\d", word) else [word] for word in words]
    return [word for each in parted for word in each if word]


def _joined(sizes: str) -> str:
    return "x".join(re.findall(r"-?\d+", sizes))


def names(text: str) -> list[str]:
    """TFLite's names hold semicolons, so those part nothing."""
    return re.findall(r"[^\s,\uff0c\u3001]+", text)


def per_input(text: str) -> list[str]:
    return [each.strip(" ,") for each in text.translate(_PUNCTUATION).split(";") if each.strip()]


def pairs(text: str) -> list[str]:
    """`a=1, 2 b=3` gives `a=1,2` and `b=3`."""
    text = re.sub(r"\s*=\s*", "=", text.translate(_PUNCTUATION))
    found = re.split(r"[\s,;]+(?=[^\s,;=]+=)", text)
    return [re.sub(r"\s*,\s*", ",", each.strip(" ,;")) for each in found if each.strip()]
