"""Rewrites a model, checks it against the original, and does without any rule that is wrong."""

import bisect
from dataclasses import dataclass, replace

import numpy as np

from knapper.compiler.partition.requests import requested_layers
from knapper.compiler.quantize.qdq import is_prequantized
from knapper.compiler.quantize.schemes import SCHEMES
from knapper.compiler.rewrite import Rewritten, rewrite, unchanged
from knapper.compiler.rewrite.families import ALL_RULES
from knapper.compiler.rewrite.pruning import prune_channels
from knapper.compiler.rewrite.recurrences import keep_recurrence_whole
from knapper.compiler.verify.comparison import Reference, normalized
from knapper.core.error_measures import differing_share, relative_error
from knapper.core.errors import ModelError, OptionError
from knapper.core.options import BuildOptions
from knapper.device.targets import Target
from knapper.graph.editing import Editor
from knapper.graph.reference import FloatSession
from knapper.importers import SourceModel

_TOLERANCE = 2e-3  # exact rules only reorder float32 sums
_QUANTIZED_TOLERANCE = 0.05  # which can tip a rounding, and so the ones after it
_NUDGE = 1e-6


@dataclass
class _Attempt:
    rewritten: Rewritten | None
    fault: str | None


def rewrite_safely(
    source: SourceModel, reference: Reference, target: Target, options: BuildOptions
) -> tuple[Rewritten, list[str]]:
    """The rewritten model, and a notice for each rule that had to be left out."""
    pinned, _ = requested_layers(source.model, options.op_target, not reference.synthetic)
    checker = _Checker(source, reference)
    real = [] if reference.synthetic else [normalized(source, each) for each in reference.samples]
    settings = options.settings
    named = {*settings.ranges, *(rule.key for rule in settings.layers if rule.by == "output")}

    def attempt(disabled: list[str]) -> _Attempt:
        rewritten = None
        try:
            rewritten = rewrite(
                source.model, target, options.optimization_level, disabled, pinned, real, named
            )
            return _Attempt(rewritten, checker.fault_of(rewritten))
        except (OptionError, MemoryError):
            raise
        except Exception as failure:  # a rule's own mistake must not cost the user the model
            return _Attempt(rewritten, _failing(failure))

    disabled, notices = list(options.disabled_rules), []
    if SCHEMES[options.quantized_type].for_tflite:  # whose accelerators take no float layer
        disabled.append(keep_recurrence_whole.__name__)
    result = attempt(disabled)
    if result.fault and (bare := attempt(list(ALL_RULES))).fault:
        return unchanged(source.model, real), [
            f"Even with no rule, the simplified model {bare.fault}. So all of it runs on the "
            "host, as it is."
        ]
    while result.fault or result.rewritten is None:
        fired = (
            [each.rule.__name__ for each in result.rewritten.firings]
            if result.rewritten
            else ALL_RULES
        )
        candidates = [name for name in dict.fromkeys(fired) if name not in disabled]

        def fails_with_first(count: int, candidates: list[str] = candidates) -> bool:
            return bool(
                attempt([name for name in ALL_RULES if name not in candidates[: count + 1]]).fault
            )

        faulty = candidates[
            bisect.bisect_left(range(len(candidates) - 1), True, key=fails_with_first)
        ]
        notices.append(
            f"With the rule '{faulty}' the model {result.fault}, so it was converted without it."
        )
        result = attempt(disabled := [*disabled, faulty])
    if options.prune and result.rewritten.lowerable:
        try:
            count = prune_channels(Editor(result.rewritten.model))
            fault = checker.fault_of(result.rewritten) if count else None
        except MemoryError:
            raise
        except Exception as failure:
            fault = _failing(failure)
        if fault:
            return rewrite_safely(source, reference, target, replace(options, prune=False))[0], [
                *notices,
                f"Pruned, the model {fault}, so it was not pruned.",
            ]
        notices.append(f"Pruning removed {count} channel(s) that were constant or unread.")
    return result.rewritten, notices


def _failing(failure: Exception) -> str:
    cause = failure if isinstance(failure, ModelError) else repr(failure)
    return f"fails ({str(cause).rstrip('.')})"


class _Checker:
    def __init__(self, source: SourceModel, reference: Reference) -> None:
        self._source, self._reference = source, reference
        self._feeds = normalized(source, reference.samples[0]) if reference.samples else None
        self._tolerance = _QUANTIZED_TOLERANCE if is_prequantized(source.model) else _TOLERANCE
        self._noise: list[float] | None = None

    def fault_of(self, rewritten: Rewritten) -> str | None:
        if self._feeds is None:
            return None
        found = FloatSession(rewritten.model).run(self._feeds)
        if self._reference.random:
            return None
        for index, (value, error) in enumerate(
            zip(rewritten.model.graph.outputs, self._errors(found), strict=True)
        ):
            if error > self._tolerance and error > min(10 * self._own_noise()[index], 10):
                return f"differs from the original by {min(error, 99):.1%} in '{value.name}'"
        return None

    def _errors(self, found: list[np.ndarray]) -> list[float]:
        measures = [
            differing_share if value.name in self._reference.labels else relative_error
            for value in self._source.model.graph.outputs
        ]
        return [
            measure(a, b) if np.shape(a) == np.shape(b) else 1.0
            for measure, a, b in zip(measures, self._reference.outputs[0], found, strict=True)
        ]

    def _own_noise(self) -> list[float]:
        """How far the original moves when its inputs' last bits change. A selection can jump."""
        if self._noise is None:
            generator, session = np.random.default_rng(0), FloatSession(self._source.model)
            trials = [
                [
                    (x * generator.normal(1, _NUDGE, x.shape)).astype(x.dtype)
                    if x.dtype.kind == "f"
                    else x
                    for x in self._feeds or ()
                ]
                for _ in range(3)
            ]
            self._noise = np.max(
                [self._errors(session.run(feeds)) for feeds in trials], axis=0
            ).tolist()
        return self._noise
