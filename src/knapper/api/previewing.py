"""`check` for a form: also what a build with these options would refuse, and take as its input."""

from dataclasses import dataclass, replace

from knapper.api.request import Request
from knapper.compiler import pipeline, stages
from knapper.compiler.quantize import check_target_types
from knapper.compiler.quantize.qdq import is_prequantized
from knapper.core.errors import OptionError
from knapper.core.inputs import InputSpec
from knapper.core.progress import SILENT, Progress
from knapper.device.targets import find_target
from knapper.reports.check import CheckResult, check


@dataclass
class Input:
    name: str
    shape: tuple[int, ...]
    takes_pictures: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool
    resize: str


@dataclass
class Preview:
    check: CheckResult
    inputs: list[Input]
    prequantized: bool  # the source brings its own scales
    refusal: str | None  # why the chip can't have this build, whatever the layers


def preview(request: Request, progress: Progress = SILENT) -> Preview:
    importing, building = request.options()
    source = pipeline.read(request.source, importing, progress)
    prequantized, refusal = is_prequantized(source.model), None
    try:
        check_target_types(find_target(building.target), building, prequantized)
    except OptionError as failure:
        refusal = str(failure)
    inputs = list(map(_input, source.inputs))
    return Preview(check(source, building, progress), inputs, prequantized, refusal)


def sure_recipe(request: Request) -> str | None:
    """The recipe that the model's file and outputs leave no doubt about."""
    importing, building = request.options()
    source = pipeline.read(request.source, replace(importing, recipe=None, classes=None))
    job = stages.start(source, replace(building.in_float(), io="auto", dataset=None), SILENT, False)
    stages.run_reference(job)
    return job.suggested_recipes[0] if len(job.suggested_recipes) == 1 else None


def _input(spec: InputSpec) -> Input:
    is_picture = spec.picture_shape is not None
    return Input(spec.name, spec.shape, is_picture, spec.mean, spec.std, spec.bgr, str(spec.resize))
