"""A conversion in two steps, reading and building, as the vendor's methods take them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from knapper.api.analyzing import AnalyzeResult, Trace
from knapper.api.model import Model
from knapper.compiler import pipeline
from knapper.compiler.advice import advise
from knapper.compiler.conversion import Conversion
from knapper.compiler.partition.requests import keys_of
from knapper.core.errors import DataError
from knapper.core.guard import guarding
from knapper.core.inputs import InputSpec
from knapper.core.options import BuildOptions, DatasetSource, ImportOptions
from knapper.core.progress import Progress
from knapper.importers import SourceModel, import_model, with_batch
from knapper.importers.channel_order import reorder_channels
from knapper.reports import layer_errors
from knapper.reports.host_work import assess
from knapper.reports.layer_errors.results import result_of
from knapper.tasks.data.dataset import Entry, Sample, open_dataset, read_entry


class Build:
    def __init__(self, conversion: Conversion) -> None:
        self._conversion, self.model = conversion, Model(conversion.session)
        self.target = conversion.program.target
        self.inputs = [port.spec for port in conversion.program.inputs]
        self.errors = conversion.comparison.deviations
        self.warnings = [*conversion.notices, *assess(conversion.job, conversion.program).warnings]
        self.files = conversion.session.inputs
        self.agreement = conversion.comparison.agreement

    def sample_of(self, entries: Sequence[Entry]) -> Sample:
        """From a path or an array per input."""
        return [read_entry(entry, spec) for entry, spec in zip(entries, self.inputs, strict=True)]

    def first_sample(self, dataset: DatasetSource) -> Sample:
        return open_dataset(dataset, self.inputs)[0]

    def analyze(
        self, sample: Sample, dump: Callable[[int, str, Trace], None], progress: Progress
    ) -> AnalyzeResult:
        advice, notices = None, []
        try:
            if not self._conversion.outcome.effects:
                advice = advise(self._conversion.job, progress)
        except DataError:
            notices.append(
                "The calibration samples can't be read any more, so the layers are ranked by "
                "their own error, which says little about their effect on the outputs."
            )
        analysis = layer_errors.analyze(self._conversion, [sample], dump, progress, advice=advice)
        analysis.notices += notices
        return result_of(analysis, ["the given sample"], with_files=True)


@dataclass
class Source:
    """A source model that has been read."""

    imported: SourceModel

    @classmethod
    def read(cls, path: Path, options: ImportOptions) -> "Source":
        return cls(import_model(path, options))

    @property
    def inputs(self) -> list[InputSpec]:
        return self.imported.inputs

    @property
    def dropped_outputs(self) -> Sequence[str]:
        return self.imported.dropped_outputs

    def operators(self) -> set[str]:
        return {node.op_type for node in self.imported.model.graph}

    def layer_keys(self) -> set[str]:
        """All names by which `op_target` can place a layer."""
        return {key for node in self.imported.model.graph for key in keys_of(node)}

    def first_samples(self, dataset: DatasetSource, count: int) -> DatasetSource:
        with guarding() as files:
            entries = open_dataset(dataset, self.inputs).entries
        self.imported.files.add(files)
        return list(map(tuple, entries[:count]))

    def reorder_channels(self, orders: Sequence[Sequence[int]]) -> None:
        for each in (self.imported, *self.imported.variants):
            reorder_channels(each, orders)

    def change_inputs(self, change: Callable[[InputSpec], InputSpec]) -> None:
        for each in (self.imported, *self.imported.variants):
            each.inputs = list(map(change, each.inputs))

    def batched(self, size: int) -> "Source":
        return Source(with_batch(self.imported, size))

    def build(self, options: BuildOptions, progress: Progress) -> Build:
        options = replace(options, alike_outputs=True)  # a hybrid step's files don't record it
        return Build(pipeline.build(self.imported, options, progress))
