"""The comparison with the float original that ends every conversion."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from knapper.compiler.quantize.splitting import Piece, rejoined
from knapper.compiler.verify.looping import LoopReference, in_a_loop, loop_reference
from knapper.core.errors import ModelError, shape_text
from knapper.core.inputs import InputSpec, has_state
from knapper.core.state import fresh
from knapper.device.layers import Program
from knapper.device.output_errors import FLOAT16_TOLERANCE, INT8_TOLERANCE, Deviation, deviations
from knapper.graph import values
from knapper.graph.reference import FloatSession, RunFailure
from knapper.importers import SourceModel
from knapper.importers.auto_recipe import TEXT_DETECTOR, page_sample
from knapper.runtime.session import Session
from knapper.tasks.data.dataset import Dataset, Sample, synthetic_sample
from knapper.tasks.data.sequences import Sequences
from knapper.tasks.judges import Agreement, Judge, NextTokens

SAMPLE_COUNT = 8
_FAINT = 1e-3  # a synthetic picture shows nothing, so its scores may be noise of this size
_PARAMETER_SIZE = 8
_EXCUSED_EXCESS, _EXCUSED_ERROR = 2, 0.5  # up to which the task's agreement outweighs an error
_KEEPING_LABELS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice")
_RANDOM = ("Random", "Bernoulli", "Multinomial")

Advice = Callable[[Deviation | None], str]


@dataclass
class Reference:
    samples: list[Sample]  # none, if the model takes no made-up input
    outputs: list[list[np.ndarray]]
    synthetic: bool
    random: bool  # the model draws random numbers, so no two runs agree
    labels: set[str]  # the outputs that hold classes, of which only the share that differs counts
    loop: LoopReference | None = None  # of a model with state
    judge: Judge | None = None  # unless the task is unknown
    pieces: list[Piece] = field(default_factory=list)  # what `outputs` has been cut into


@dataclass
class Comparison:
    deviations: list[Deviation]
    sample_count: int
    synthetic: bool
    quantized: bool
    looped: bool = False
    judge: Judge | None = None
    agreement: Agreement | None = None
    judged: frozenset[str] = frozenset()  # the outputs that it covers

    @property
    def basis(self) -> str:
        if self.synthetic:
            return "a synthetic input" + " in a loop" * self.looped
        if self.looped:
            return f"{self.sample_count} calibration step{'s' * (self.sample_count != 1)} in a loop"
        return f"{self.sample_count} calibration sample{'s' * (self.sample_count != 1)}"

    def doubts(self, advice: Advice) -> list[str]:
        """One warning for each output that is, wholly or in part, too far from float."""
        if not self.sample_count:
            return [
                "The result was not compared with the original, which can't run on a synthetic "
                "input. Give a dataset, or fix the inputs that are parameters with --constant."
            ]
        tolerance = INT8_TOLERANCE if self.quantized else FLOAT16_TOLERANCE
        worst: dict[str, Deviation] = {}
        for deviation in sorted(self.deviations, key=lambda each: each.relative_error):
            if deviation.relative_error > tolerance and not self._is_excused(deviation):
                worst[deviation.output] = deviation
        found = [f"{self._finding(each)} {advice(each)}" for each in worst.values()]
        return [*found, *self._doubts_of_the_task(advice)]

    def _is_excused(self, deviation: Deviation) -> bool:
        return (
            self.quantized
            and not (self.synthetic or self.looped)
            and self.judge is not None
            and not self.judge.is_doubtful
            and self.agreement is not None
            and self.agreement.excess <= _EXCUSED_EXCESS
            and deviation.output in self.judged
            and deviation.relative_error <= _EXCUSED_ERROR
        )

    def _doubts_of_the_task(self, advice: Advice) -> list[str]:
        judge, agreement = self.judge, self.agreement
        if judge is None or agreement is None or agreement.excess <= judge.alarm:
            return []
        if agreement.kl_divergence is None:
            finding = f"The results differ much from the float model's ({agreement})."
            return [f"{finding} {advice(None)}"] * judge.is_stated
        return [
            f"The language model's predictions differ from float's, whatever its logits' error: "
            f"{agreement.percent:.0f}% of its top-1 tokens are the same, and the KL divergence is "
            f"{agreement.kl_divergence:.2g}. Perplexity grows by about the exponential of that. "
            "Try a wider type, or smaller groups of weights."
        ]

    def _finding(self, deviation: Deviation) -> str:
        subject = f"Output '{deviation.output}'"
        if deviation.part:
            subject += f", in its part '{deviation.part}',"
        if math.isinf(deviation.relative_error):
            finding = "has infinite or NaN values where the float model has none"
        else:
            finding = f"differs from the float model by {deviation.relative_error:.0%}"
        return f"{subject} {finding} on {self.basis}."


def normalized(source: SourceModel, sample: Sample) -> list[np.ndarray]:
    return [spec.normalize(raw) for spec, raw in zip(source.inputs, sample, strict=True)]


def _may_be_a_parameter(spec: InputSpec) -> bool:
    """Such as a shape, an axis or a scale, for which no valid value can be made up."""
    return spec.dtype != "float32" or math.prod(spec.shape) <= _PARAMETER_SIZE


def run_original(source: SourceModel, dataset: Dataset | None) -> Reference:
    """For a model with state, a dataset must have been through `in_a_loop`."""
    if dataset is None:
        finds_text = source.decoding and source.decoding.decoder == TEXT_DETECTOR
        samples = [page_sample(source) if finds_text else synthetic_sample(source.inputs)]
    else:
        picks = np.linspace(0, len(dataset) - 1, min(SAMPLE_COUNT, len(dataset)))
        samples = [dataset[int(index)] for index in picks]
    session = FloatSession(source.model, runs=len(samples))
    loop = None
    try:
        if has_state(source.inputs):
            steps = dataset if isinstance(dataset, Sequences) else in_a_loop(source, dataset)
            loop = loop_reference(source, steps)
            samples = loop.sequences[0][-1:] if dataset is None else samples
        outputs = [session.run(normalized(source, sample)) for sample in samples]
    except ModelError as failure:
        made_up = dataset is None and any(map(_may_be_a_parameter, source.inputs))
        if not (made_up and isinstance(failure, RunFailure)):
            shapes = ", ".join(f"'{spec.name}' {shape_text(spec.shape)}" for spec in source.inputs)
            raise ModelError(
                f"{str(failure).rstrip('.')}. Check the input shape: {shapes}."
            ) from None
        samples, outputs = [], []
    random = any(
        node.op_type.startswith(_RANDOM) or (node.op_type == "Dropout" and len(node.inputs) > 2)
        for node in source.model.graph.all_nodes()
    )
    labels = {values.name_of(each) for each in source.model.graph.outputs if _holds_labels(each)}
    return Reference(samples, outputs, dataset is None, random, labels, loop)


def _holds_labels(value: ir.Value) -> bool:
    while view := values.producer(value, *_KEEPING_LABELS):
        value = values.operand(view, 0)
    return values.producer(value, "ArgMax", "ArgMin") is not None


def compare(session: Session, program: Program, reference: Reference) -> Comparison:
    if loop := reference.loop:
        specs = [port.spec for port in program.inputs]
        expected, results = (
            loop.outputs,
            [
                session.run(fresh(sample, specs) if step else sample)
                for sequence in loop.sequences
                for step, sample in enumerate(sequence)
            ],
        )
        session.reset_state()
    else:
        expected, results = reference.outputs, list(map(session.run, reference.samples))
    faint = _FAINT if reference.synthetic else 0
    found = deviations(program, expected, results, reference.labels, faint)
    quantized = any(tensor.is_quantized for tensor in program.tensors())
    comparison = Comparison(found, len(results), reference.synthetic, quantized, bool(loop))
    # A made-up picture shows nothing, but made-up tokens have a likely successor too.
    if (judge := reference.judge) and (isinstance(judge, NextTokens) or not reference.synthetic):
        pieces = reference.pieces
        samples = [s for each in loop.sequences for s in each] if loop else reference.samples
        comparison.judge, comparison.agreement = (
            judge,
            judge.agreement(
                (rejoined(pieces, theirs), rejoined(pieces, ours), sample)
                for theirs, ours, sample in zip(expected, results, samples, strict=True)
            ),
        )
        ports = zip(program.outputs, pieces, strict=True)
        comparison.judged = frozenset(p.name for p, at in ports if at.output in judge.outputs)
    return comparison
