"""A finished conversion, with all that reports and exports want to know of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from knapper.backends.samples import held_out_first
from knapper.compiler.job import Job
from knapper.compiler.quantize.outcome import Outcome
from knapper.compiler.verify.causes import advice
from knapper.compiler.verify.comparison import Comparison
from knapper.device.layers import Program
from knapper.runtime.model import Model
from knapper.runtime.session import Session
from knapper.tasks.data.dataset import Sample


@dataclass
class Conversion:
    """Where there are several sets of input shapes, its fields are about the first."""

    session: Session
    job: Job
    comparison: Comparison
    notices: list[str]

    @property
    def program(self) -> Program:
        return self.job.program

    @property
    def outcome(self) -> Outcome:
        return self.job.outcome

    @property
    def graph(self) -> ir.Model:
        """In float, as rewritten. Its values have the names of the program's tensors."""
        return self.job.rewritten.model

    @property
    def sample(self) -> Sample | None:
        """One that the comparison used."""
        return next(iter(self.job.reference.samples), None)

    @property
    def model(self) -> Model:
        return Model(self.session)

    @classmethod
    def of(
        cls, jobs: Sequence[Job], session: Session, comparisons: Sequence[Comparison]
    ) -> "Conversion":
        first = jobs[0]
        notices = list(first.source.notices)
        if first.calibration is not None:
            notices += first.calibration.mistakes.notices()
        notices += [notice for job in jobs for notice in job.notices]
        for job, comparison in zip(jobs, comparisons, strict=True):
            # The search had more samples, and ones that nothing was fitted on.
            comparison.agreement = job.outcome.agreement or comparison.agreement
            notices += comparison.doubts(partial(advice, job))
        largest = next(job for job in jobs if job.program is first.program.largest_variant())
        real = [] if largest.reference.synthetic else largest.reference.samples
        session.samples = held_out_first(largest.outcome.held_out, real)
        return cls(session, first, comparisons[0], list(dict.fromkeys(notices)))
