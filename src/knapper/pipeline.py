"""The flow from a source model to a .knap file."""

import logging
from dataclasses import dataclass
from pathlib import Path

from knapper import accuracy, modelfile
from knapper.data.dataset import Sample, open_dataset
from knapper.importers import SourceModel, import_model
from knapper.layers import Program
from knapper.lower import lower
from knapper.options import BuildOptions, ImportOptions
from knapper.plan import plan
from knapper.progress import Progress
from knapper.quantize import check_target_types, quantize
from knapper.rewrite import rewrite
from knapper.runtime.model import Model
from knapper.targets import find_target

SILENT = Progress()


@dataclass
class Conversion:
    model: Model
    program: Program
    comparison: accuracy.Comparison
    notices: list[str]
    sample: Sample  # one that the comparison used

    def log_notices(self) -> None:
        for notice in self.notices:
            logging.getLogger("knapper").warning(notice)


def convert(
    path: Path, importing: ImportOptions, building: BuildOptions, progress: Progress = SILENT
) -> Conversion:
    find_target(building.target)
    progress.stage(f"Reading {path.name}")
    return build(import_model(path, importing), building, progress)


def build(source: SourceModel, options: BuildOptions, progress: Progress = SILENT) -> Conversion:
    target = find_target(options.target)
    check_target_types(target, options)
    dataset = None if options.dataset is None else open_dataset(options.dataset, source.inputs)

    progress.stage("Rewriting")
    graph = rewrite(source.model, target).model
    program = lower(graph, source.inputs, target.name)
    reference = accuracy.run_original(source, dataset)
    notices = quantize(program, graph, dataset, target, options, progress)
    del graph  # its weights are not needed beside the packed ones

    progress.stage("Planning")
    plan(program, target)
    model = Model(modelfile.encode(program), origin="the converted model")

    progress.stage("Comparing with float")
    comparison = accuracy.compare(model, program, reference)
    return Conversion(
        model, program, comparison, notices + comparison.doubts(), reference.samples[0]
    )
