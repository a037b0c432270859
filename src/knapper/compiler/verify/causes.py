"""What to try when an output is far from float's, the likeliest cause first."""

import math
from collections.abc import Iterator

from knapper.compiler.job import Job
from knapper.compiler.quantize.qdq import is_prequantized
from knapper.core.options import WEIGHT_ONLY_TYPES
from knapper.device.output_errors import Deviation

_MOST_CAUSES = 2
_FEW_SAMPLES = 8
_BRIGHT = 100  # no normalized value is this large


def advice(job: Job, deviation: Deviation | None) -> str:
    """Without a deviation, it is about the task's results."""
    if job.reference.random:
        return "The model draws random numbers, which may be the cause."
    causes = _calibrated(job, deviation) if job.calibration else _uncalibrated(job, deviation)
    return " ".join([*list(causes)[:_MOST_CAUSES], "`knapper analyze` shows the layers at fault."])


def _calibrated(job: Job, deviation: Deviation | None) -> Iterator[str]:
    options, dataset = job.options, job.calibration
    assert dataset is not None
    if len(dataset.mistakes.notices()) > bool(dataset.mistakes.unused_keys):
        yield "The warning about the calibration samples is the likeliest cause."
    if options.settings.ranges:
        yield "The ranges that the settings fix may be too narrow or too wide. Try without them."
    if deviation and _shares_a_scale(job, deviation):
        yield "The output's parts share one scale. --split-outputs gives each part a scale."
    if options.quantized_type in WEIGHT_ONLY_TYPES:
        yield _rounded_weights(job)
        return
    if not options.per_channel:
        yield "With --per-layer, small channels lose their weights. Leave it out."
    if options.effort == "fast":
        yield "--effort fast does nothing to lessen the loss in int8. Try --effort balanced."
    elif options.time_budget is not None and not all(step.taken for step in job.outcome.curve):
        yield "The time budget kept layers from getting 16 bits. Try a larger --time-budget."
    yield from _raw_pixels(job)
    if len(dataset) < _FEW_SAMPLES:
        yield f"The dataset has only {len(dataset)} sample(s). Give 20 or more."
    yield "Check the mean, std and colour order, and that the samples are typical."


def _uncalibrated(job: Job, deviation: Deviation | None) -> Iterator[str]:
    if deviation and math.isinf(deviation.relative_error):
        yield "Values beyond 65504 overflow float16."
    elif job.options.quantized_type in WEIGHT_ONLY_TYPES:
        yield _rounded_weights(job)
    elif is_prequantized(job.source.model):
        yield "The source is quantized, and one rounding that differs can tip those after it."
    else:
        yield from _raw_pixels(job)
        yield "A layer may need more digits than float16 has. --op-target NAME=cpu keeps float32."
        return
    yield from _raw_pixels(job)


def _shares_a_scale(job: Job, deviation: Deviation) -> bool:
    if not deviation.part or job.reference.loop or job.options.split_outputs:
        return False
    return any(p.name == deviation.output and p.tensor.is_quantized for p in job.program.outputs)


def _rounded_weights(job: Job) -> str:
    if job.options.quantized_type == "w8a16":
        return "The weights are rounded to 8 bits. Try without --type."
    if job.options.group_size is None:
        return "The weights are rounded to 4 bits. Try --group-size 32, or --type w8a16."
    return "The weights are rounded to 4 bits. Try --type w8a16."


def _raw_pixels(job: Job) -> Iterator[str]:
    for index, spec in enumerate(job.source.inputs):
        is_plain = not any(spec.mean) and set(spec.std) == {1}
        in_colour = spec.picture_shape is not None and spec.picture_shape[2] == 3
        if not (is_plain and in_colour) or spec.pixels:
            continue
        if any(sample[index].max() > _BRIGHT for sample in job.reference.samples):
            yield (
                f"The input '{spec.name}' has no mean or std, so the model sees pixels from 0 to "
                "255. If it was trained on others, give --mean and --std."
            )
