"""What the pipeline's stages hand to each other."""

from dataclasses import dataclass, field
from functools import cached_property

import onnx_ir as ir

from knapper.compiler.float16.masks import Masks
from knapper.compiler.partition import Partition
from knapper.compiler.quantize import Decisions, Given
from knapper.compiler.quantize.outcome import Outcome
from knapper.compiler.quantize.search import Study
from knapper.compiler.rewrite import Rewritten
from knapper.compiler.verify.comparison import Reference
from knapper.core.options import BuildOptions
from knapper.core.progress import Progress
from knapper.device.estimate.results import LatencyEstimate
from knapper.device.layers import Layer, Program
from knapper.device.targets import Target, find_target
from knapper.graph.editing import Editor
from knapper.importers import SourceModel
from knapper.tasks.data.dataset import Dataset


@dataclass
class Job:
    """The conversion of one set of input shapes. The stages fill in its later fields."""

    source: SourceModel
    options: BuildOptions
    progress: Progress
    dataset: Dataset | None
    to_cpu: set[str]  # the names of the layers that the user wants there
    to_npu: set[str]
    notices: list[str] = field(default_factory=list)

    reference: Reference = field(init=False)
    recipe: str = ""  # as the file stores it
    suggested_recipes: list[str] = field(default_factory=list)
    rewritten: Rewritten = field(init=False)
    masks: Masks = field(default_factory=Masks)
    given: Given = field(default_factory=Given)  # a quantized source's own parameters
    needing_float32: set[ir.Node] = field(default_factory=set)
    outcome: Outcome = field(default_factory=Outcome)
    program: Program = field(init=False)
    # By type: the estimate for a quantized build's layers, if all of them had it.
    alternatives: dict[str, LatencyEstimate] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        return find_target(self.options.target)

    @property
    def calibration(self) -> Dataset | None:
        return self.dataset if self.options.calibrate else None

    @cached_property
    def editor(self) -> Editor:
        return Editor(self.rewritten.model)


@dataclass
class Draft:
    """The graph as layers that are still in float, and the type that each is to have."""

    partition: Partition
    program: Program
    decisions: Decisions
    pinned: dict[Layer, str]  # the types that the user has fixed
    study: Study | None = None  # for the search, if calibration has already fed it
