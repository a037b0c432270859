"""What an importer hands to the later stages."""

from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from knapper.core.guard import Fingerprint, Inputs
from knapper.core.inputs import InputSpec
from knapper.tasks.recipes.recipe import Decoding


@dataclass
class SourceModel:
    model: ir.Model
    inputs: list[InputSpec]
    # The same model at further sets of input shapes, none larger than this one's.
    variants: list["SourceModel"] = field(default_factory=list)
    dropped_outputs: list[str] = field(default_factory=list)  # those that became constant
    metadata: dict[str, Any] = field(default_factory=dict)  # such as a detector's anchors
    notices: list[str] = field(default_factory=list)
    decoding: Decoding | None = None  # of its recipe
    files: Inputs = field(default_factory=Inputs)  # all that was read for it
    fingerprints: tuple[Fingerprint, ...] = ()  # of its own files
