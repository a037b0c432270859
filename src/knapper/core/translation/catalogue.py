"""Finds the templates that an English text was made from."""

from collections.abc import Mapping

from knapper.core.translation.template import Template


class Catalogue:
    def __init__(self, pairs: Mapping[str, str]) -> None:
        self._templates = [Template(*pair) for pair in pairs.items()]

    def translate(self, text: str) -> str:
        for template in self._templates:
            for values in template.fits(text.removesuffix(".")):
                return template.fill(values) + "\u3002" * text.endswith(".")
        return text
