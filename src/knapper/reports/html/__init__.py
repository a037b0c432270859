"""A conversion as one self-contained page. The workbench shows the same facts, by the same code."""

import html
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from knapper.core.results import as_json
from knapper.core.translation import translate

STATIC = Path(__file__).with_name("static")
SCRIPTS = (
    *("strings.js", "elements.js", "charts.js", "layout.js", "graph.js"),
    *("ticks.js", "accuracy.js", "views.js", "compare.js"),
)

_FACTS_START, _FACTS_END = '<script type="application/json" id="facts">', "</script>"
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"

_WITHOUT_MESSAGES = ("nodes", "pictures", "layers", "curve", "tensors")  # and with many names


def page_of(facts: dict[str, Any]) -> bytes:
    def asset(name: str) -> str:
        return (STATIC / name).read_text(encoding="utf-8")

    def embedded(data: Any) -> str:
        # With no "<" in it, no name can end the element.
        return json.dumps(data, ensure_ascii=False).replace("<", "\\u003c")

    facts = as_json(facts)
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
<title>{html.escape(facts["name"])} - Knapper</title>
<style>{asset("style.css")}</style>
<body>
<noscript>This report needs JavaScript. It loads nothing from the network.
本报告需要启用 JavaScript。它不会从网络加载任何内容。</noscript>
{_FACTS_START}{embedded(facts)}{_FACTS_END}
<script type="application/json" id="chinese">{embedded(chinese_for(facts))}</script>
<script>{"".join(map(asset, (*SCRIPTS, "report.js")))}</script>
</body>
</html>
""".encode(errors="replace")


def facts_in(page: bytes) -> bytes:
    return page.partition(_FACTS_START.encode())[2].partition(_FACTS_END.encode())[0]


def chinese_for(data: Any) -> dict[str, str]:
    """The translation of each message in JSON data, by its English text."""
    translations = {text: translate(text, "zh") for text in dict.fromkeys(_texts(data))}
    return {text: chinese for text, chinese in translations.items() if chinese != text}


def types_of(facts: Mapping[str, Any]) -> str:
    """Such as "int8 + float16". For facts that lack it, views.js works it out likewise."""
    layers = (node for node in facts["nodes"] if node["device"] == "npu")
    types = sorted({layer["dtype"] for layer in layers}, key=lambda name: ("8" not in name, name))
    return str(facts.get("types") or " + ".join(types) or "float32")


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict):
        yield from _texts([each for key, each in data.items() if key not in _WITHOUT_MESSAGES])
    elif isinstance(data, list | tuple):
        for each in data:
            yield from _texts(each)
