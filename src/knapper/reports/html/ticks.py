"""From the layers that are ticked in a build's views to the settings of its rebuild."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from knapper.core.errors import OptionError
from knapper.core.yaml_text import to_yaml

# Among the layers' outputs, this tick stands for float16 inputs and outputs. ticks.js has it too.
FLOAT16_IO = "<inputs and outputs>"


def settings_with(
    saved: str, facts: Mapping[str, Any], wide: Collection[str], narrow: Collection[str]
) -> str:
    """`saved` is the build's settings file. It ends with the layers' rules, and later ones win."""

    def tensors(flag: str) -> set[str]:
        return {node["tensor"] for node in facts["nodes"] if node.get(flag)}

    may_widen = tensors("switchable") if facts["wide_type"] not in (None, "int8") else set()
    may_widen.update(
        name for mix in (facts.get("advice") or {}).get("curve", ()) for name in mix["wide"]
    )
    for name in sorted(set(wide) - may_widen):
        raise OptionError(f"The layer with the output '{name}' can't get 16 bits in this build.")
    for name in sorted(set(narrow) - tensors("returnable")):
        raise OptionError(f"The layer with the output '{name}' can't get 8 bits in this build.")
    if FLOAT16_IO in wide:
        saved = re.sub(r"^io: .*$", "io: float16", saved, count=1, flags=re.MULTILINE)
    types = dict.fromkeys(wide, facts["wide_type"]) | dict.fromkeys(narrow, "int8")
    rules = ({"output": name, "type": dtype} for name, dtype in types.items() if name != FLOAT16_IO)
    return saved + "".join(f"  - {to_yaml(rule)}\n" for rule in rules)
