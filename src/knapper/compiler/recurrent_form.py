"""Whether a long LSTM or GRU is one float16 layer, or is unrolled for the sake of the settings."""

from dataclasses import dataclass, replace

from knapper.compiler import stages
from knapper.compiler.job import Draft, Job
from knapper.compiler.quantize.rules import pinned_types
from knapper.compiler.rewrite.recurrences import keep_recurrence_whole
from knapper.core.errors import ModelError, OptionError, listed
from knapper.core.options import BuildOptions, LayerRule
from knapper.device.layers.recurrence import FUNCTIONS, Recurrence

_RULE = keep_recurrence_whole.__name__


@dataclass
class _Fit:
    """How the settings apply to one form of the graph."""

    unmatched: list[str]  # the names in them that it lacks
    as_integers: list[str]  # its float16-only recurrent layers for which they ask an integer type


def rewritten_for_settings(job: Job) -> Job:
    """Rewrites the job's graph. Returns another job if the settings are about unrolled steps."""
    options = replace(job.options, disabled_rules=(*job.options.disabled_rules, _RULE))
    unrolled = replace(job, options=options, notices=list(job.notices), needing_float32=set())
    unrolled.reference = job.reference
    stages.rewrite_graph(job)
    whole = _fit(job) if _recurrent_nodes(job) else _Fit([], [])
    kept = sum(firing.rule is keep_recurrence_whole for firing in job.rewritten.firings)
    if kept and (whole.unmatched or whole.as_integers):
        stages.rewrite_graph(unrolled)
        unmatched = _fit(unrolled).unmatched
        if len(unmatched) < len(whole.unmatched):
            name = min(set(whole.unmatched).difference(unmatched))
            unrolled.notices.append(
                f"The settings name '{name}', which only the steps of an LSTM or GRU have. So "
                "those are unrolled, which makes the export slower."
            )
            job = unrolled
        elif (
            whole.as_integers
            and len(unmatched) == len(whole.unmatched)
            and _recurrent_nodes(unrolled) == _recurrent_nodes(job) - kept
        ):
            unrolled.notices.append(
                f"The settings ask for integers in {listed(whole.as_integers)}, and the NPU's own "
                "LSTM and GRU are float16. So the steps are unrolled, which makes the export "
                "slower."
            )
            job = unrolled
    _overrule_integers(job)
    return job


def float16_notices(job: Job, draft: Draft) -> list[str]:
    """For a build whose type would otherwise hold for all layers."""
    options = job.options
    is_mixed = options.effort != "fast" and options.quantized_type == BuildOptions.quantized_type
    names = [
        layer.name
        for layer in draft.program.layers
        if isinstance(layer, Recurrence) and layer not in draft.pinned
    ]
    if is_mixed or not names or not options.is_quantized:
        return []
    return [
        f"The NPU's own LSTM and GRU are float16, weights included, so {options.quantized_type} "
        f"does not apply to {listed(names)}. For quantized steps, up to 1024 of them, use "
        "--disable-rule keep_recurrence_whole."
    ]


def _overrule_integers(job: Job) -> None:
    if not (job.target.has_float16.value and _recurrent_nodes(job)):
        return
    if names := _fit(job).as_integers:
        settings = job.options.settings
        rules = [*settings.layers, LayerRule("op", Recurrence.op, "float16")]
        job.options = replace(job.options, settings=replace(settings, layers=rules))
        job.notices.append(
            f"The settings ask for integers in {listed(names)}, but the NPU's own LSTM and GRU "
            "are float16, and that type is kept. Integer steps need at most 1024 of them, "
            "--disable-rule keep_recurrence_whole, and settings that were saved with that flag."
        )


def _recurrent_nodes(job: Job) -> int:
    return sum(node.op_type in FUNCTIONS for node in job.rewritten.model.graph)


def _fit(job: Job) -> _Fit:
    settings, source = job.options.settings, job.source.model
    if not (settings.layers or settings.ranges):
        return _Fit([], [])
    try:
        program = stages.lower_graph(job, stages.partition_graph(job))
    except ModelError:  # which is a later stage's to report
        return _Fit([], [])
    stored = {tensor.name for tensor in program.tensors() if not tensor.on_host}
    results = {t.name for layer in program.layers for t in layer.outputs if not t.on_host}

    def applies(rule: LayerRule) -> bool:
        if rule.by == "output":  # a saved file has thousands of these
            return rule.key.partition("/scaled")[0] in results or rule.key in results
        try:
            return bool(pinned_types(program, [rule], job.target, source))
        except OptionError:
            return False

    verdicts = {rule: applies(rule) for rule in settings.layers}
    rules = [rule for rule in settings.layers if verdicts[rule]]
    types = pinned_types(program, rules, job.target, source)
    return _Fit(
        [rule.key for rule in verdicts if not verdicts[rule]] + [*settings.ranges.keys() - stored],
        [e.name for e in types if isinstance(e, Recurrence) and types[e] != "float16"],
    )
