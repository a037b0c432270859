"""Gives a transformer an equal form that loses less in int8, if a trial says that it does.

These methods change which tensors there are, so they come before calibration and the search.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from knapper.compiler import quantize
from knapper.compiler.job import Draft, Job
from knapper.compiler.quantize.outcome import Trial
from knapper.compiler.quantize.schemes import SCHEMES
from knapper.compiler.quantize.search.float_results import FloatResults
from knapper.compiler.quantize.search.holdout import Holdout
from knapper.compiler.quantize.search.sensitivity import fits_float16
from knapper.compiler.quantize.search.validation import Score, Validator
from knapper.compiler.quantize.timing import estimate_in
from knapper.compiler.restructure.outliers import SIDE, find_outliers, renames_a_setting, split
from knapper.compiler.restructure.revision import Revision
from knapper.compiler.restructure.rotation import rotate
from knapper.compiler.restructure.streams import find_streams
from knapper.compiler.verify.comparison import normalized
from knapper.core.error_measures import sqnr_db
from knapper.core.errors import KnapperError, OptionError
from knapper.core.options import LayerRule, Settings
from knapper.core.progress import SILENT
from knapper.device.estimate.latency import estimate_latency
from knapper.device.estimate.results import LatencyEstimate
from knapper.graph.values import name_of
from knapper.tasks.data.dataset import Dataset, Sample, spread

_VALIDATION_SAMPLES, _FITTING_SAMPLES = 4, 8
_LEAST_GAIN_DB = 1  # the trial has none of the later methods, which would recover some of it
_LEAST_DB_PER_PERCENT = 0.25  # of added time
_FREE_PERCENT = 1  # fits any time budget


@dataclass(frozen=True)
class _Result:
    score: Score
    latency_ms: float
    alternatives: dict[str, LatencyEstimate]


class _Subset(Dataset):
    def __init__(self, whole: Dataset, indices: Sequence[int]) -> None:
        self.specs, self._whole, self._indices = whole.specs, whole, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Sample:
        return self._whole[self._indices[index]]

    def has_pictures(self, input_index: int) -> bool:
        return self._whole.has_pictures(input_index)


def restructure(job: Job, drafted: Callable[[Job], Draft]) -> list[Trial]:
    """What it keeps becomes a fixed method in the job's options.

    `drafted` partitions, lowers and calibrates a job.
    """
    dataset, given = job.calibration, job.given
    if dataset is None or not job.rewritten.lowerable or given.activations or given.constants:
        return []
    everything = range(len(dataset))
    held = spread(everything, min(max(len(dataset) // 4, 1), _VALIDATION_SAMPLES))
    others = spread([index for index in everything if index not in held], _FITTING_SAMPLES)
    trials = _Trials(job, _Subset(dataset, held), drafted)

    if _is_wanted(job, "rotation") and (streams := list(find_streams(job.editor.graph))):
        trials.consider("rotation", partial(rotate, streams))
    if _is_wanted(job, "outlier_splitting") and _allows_float16(job):
        feeds = (normalized(job.source, dataset[index]) for index in others or held)
        outliers = find_outliers(job.rewritten.model, feeds)
        if not job.options.settings.methods.get("outlier_splitting"):
            outliers = [each for each in outliers if not renames_a_setting(each)]
        if outliers:
            rule = LayerRule("pattern", f"*/{SIDE}", "float16")
            trials.consider("outlier_splitting", partial(split, outliers), [rule])
    return trials.records


def _is_wanted(job: Job, method: str) -> bool:
    """Unasked, it isn't where a range is given, since that is about the tensor as it was."""
    options, settings = job.options, job.options.settings
    scheme = SCHEMES[options.quantized_type]
    trying = options.effort != "fast" and scheme.activations and scheme.dtype in ("int8", "uint8")
    return settings.methods.get(method, bool(trying) and not settings.ranges)


def _allows_float16(job: Job) -> bool:
    options, available = job.options, job.target.has_float16.value
    if not options.settings.methods.get("outlier_splitting"):
        unasked = options.settings.promote and not SCHEMES[options.quantized_type].for_tflite
        return available and unasked
    if not available:
        raise OptionError(
            f"outlier_splitting adds float16 layers, and the {job.target.name} has no float16. "
            "Leave it out."
        )
    return True


class _Trials:
    def __init__(self, job: Job, samples: Dataset, drafted: Callable[[Job], Draft]) -> None:
        self._job, self._samples, self._drafted = job, samples, drafted
        self._best: _Result | None = None
        self._rules: list[LayerRule] = []
        self._float_outputs: FloatResults | None = None
        self.records: list[Trial] = []

    def consider(
        self, method: str, change: Callable[[Revision], None], rules: Sequence[LayerRule] = ()
    ) -> None:
        """Makes the change if the settings ask for it, or else if it helps."""
        job, revision = self._job, Revision(self._job.editor)
        if job.options.settings.methods.get(method):
            change(revision)
            self._best = None
        else:
            job.progress.stage(f"Trying {method.replace('_', ' ')}")
            self._best = before = self._best or self._measured(self._rules)
            if before is None:
                return
            change(revision)
            after = self._measured([*self._rules, *rules])
            if after is None or not self._accepts(method, before, after):
                revision.undo()
                return
            self._best, job.alternatives = after, job.alternatives or before.alternatives
        revision.finish()
        self._rules += rules
        old = job.options.settings
        settings = replace(old, methods={**old.methods, method: True}, layers=[*rules, *old.layers])
        job.options = replace(job.options, settings=settings)

    def _accepts(self, method: str, before: _Result, after: _Result) -> bool:
        """The time that it adds must be worth the gain, and is taken from any budget."""
        job, figures = self._job, (sqnr_db(before.score.mean), sqnr_db(after.score.mean))
        budget, extra = job.options.time_budget, 100 * (after.latency_ms / before.latency_ms - 1)
        kept = (
            after.score.beats(before.score)
            and figures[1] - figures[0] >= max(_LEAST_GAIN_DB, _LEAST_DB_PER_PERCENT * extra)
            and (budget is None or extra <= max(budget, _FREE_PERCENT))
        )
        self.records.append(Trial(method, *figures, kept, after.latency_ms))
        if kept and budget and extra > 0:
            left = max(round((budget - extra) / (1 + extra / 100), 1), 0)
            job.options = replace(job.options, time_budget=left)
        return kept

    def _measured(self, rules: Sequence[LayerRule]) -> _Result | None:
        """With min-max ranges, and int8 only for the layers with weights: the others' noise, which
        float16 removes cheaply, would hide the difference. None if there is nothing to go by.
        """
        job, samples = copy.copy(self._job), self._samples
        job.dataset, job.progress = samples, SILENT
        job.options = replace(job.options, settings=Settings(layers=rules))
        try:
            draft = self._drafted(job)
        except KnapperError:  # if these few samples aren't the cause, the real draft reports it
            return None
        program, decisions = draft.program, draft.decisions
        ranges, precision = decisions.ranges, decisions.precision
        validator = Validator(program, job.rewritten.model, decisions.pieces)
        if not all(math.isfinite(span.width) for span in ranges.values()):
            return None
        self._share_float_outputs(validator)
        if not validator.prepare(Holdout(samples, [], list(samples), unseen=False)):
            return None
        has_float16 = job.target.has_float16.value
        alternatives = {
            dtype: estimate_in(dtype, program, ranges, job.target)
            for dtype in ("int8", "float16")[: 1 + has_float16]
        }
        if has_float16:
            light = (each for each in program.layers if not each.has_weights)
            precision.float16_layers.update(each for each in light if fits_float16(each, ranges))
        quantize.store(program, decisions, job.given, job.options.per_channel)
        latency = estimate_latency(program, job.target).latency_ms
        return _Result(validator.score(program), latency, alternatives)

    def _share_float_outputs(self, validator: Validator) -> None:
        """Every form has the same outputs, though not the same tensors inside."""
        outputs = [name_of(value) for value in self._job.rewritten.model.graph.outputs]
        if validator.float_results.names == outputs:
            self._float_outputs = self._float_outputs or validator.float_results
            validator.float_results = self._float_outputs
