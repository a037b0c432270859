"""What a report shows, as plain data."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from knapper.compiler.advice import Advice, advise
from knapper.compiler.conversion import Conversion
from knapper.compiler.quantize.rules import chosen_types, source_nodes
from knapper.compiler.quantize.schemes import SCHEMES, layer_types
from knapper.compiler.quantize.splitting import rejoined
from knapper.compiler.rewrite.engine import Firing
from knapper.core.error_measures import sqnr_db
from knapper.core.options import WEIGHT_ONLY_TYPES
from knapper.core.progress import Progress
from knapper.core.results import as_json
from knapper.device.estimate.report import LayerTime, band_caveat, report_on
from knapper.device.layers.host import Host
from knapper.reports import layer_errors
from knapper.reports.check import check_job
from knapper.reports.check.layers import summary_of
from knapper.reports.host_work import assess
from knapper.reports.html import types_of
from knapper.reports.html.ticks import FLOAT16_IO
from knapper.reports.scoring.original import runner_of
from knapper.tasks.data.dataset import Dataset, Sample, is_picture, spread
from knapper.tasks.data.frames import is_frame
from knapper.tasks.data.images import read_picture
from knapper.tasks.drawing import annotated, data_url
from knapper.tasks.recipes.predictor import Predictor

Facts = dict[str, Any]

_SAMPLE_COUNT, _VALUE_COUNT = 4, 8
_FEWEST_JUDGED, _MOST_JUDGED, _JUDGING_MACS = 8, 50, 1e11


def report_facts(name: str, conversion: Conversion, progress: Progress) -> Facts:
    program, session, job = conversion.program, conversion.session, conversion.job
    options, target = job.options, job.target
    dataset = job.dataset
    count = min(_SAMPLE_COUNT, len(dataset or ()))
    picks = [index * len(dataset or ()) // count for index in range(count)]
    samples = [dataset[i] for i in picks] if dataset else list(filter(None, [conversion.sample]))
    rows = layer_errors.analyze(conversion, samples, None, progress).rows if samples else []
    advice = advise(job, progress)

    progress.stage("Writing the report")
    estimate = report_on(program, target)
    predictor = session.predictor() or session.plain_classifier()
    macs, checked = program.macs(), check_job(job, program)
    nodes = _nodes(conversion, estimate.layers, rows, advice)
    is_weight_only = options.quantized_type in WEIGHT_ONLY_TYPES
    return {
        "name": name,
        "types": options.quantized_type if is_weight_only else types_of({"nodes": nodes}),
        "target": program.target,
        "recipe": predictor.decoding.recipe if predictor and program.recipe else None,
        "size": len(session.data),
        "macs": sum(macs.values()),
        "npu_macs": sum(count for layer, count in macs.items() if layer.device == "npu"),
        "npu_time_share": estimate.npu_time_share,
        "unsized_layers": estimate.unsized_layers,
        "int8_macs": sum(
            count for layer, count in macs.items() if layer.dtype in ("int8", "uint8")
        ),
        "wide_type": layer_types(target)[-1] if options.is_quantized else None,
        "warnings": [*conversion.notices, *assess(job, program).warnings],
        "errors": conversion.comparison.deviations,
        "synthetic": conversion.comparison.synthetic,
        "agreement": _agreement(conversion),
        "advice": advice and _advice(advice),
        "methods": list(conversion.outcome.methods),
        "estimate": {
            key: getattr(estimate, key)
            for key in ("latency_ms", "fps", "error_band", "memory", "memory_parts", "operators")
        }
        | {
            "advice": [each.text for each in estimate.advice],
            "model_kind": estimate.model_kind,
            "caveat": band_caveat(estimate),
        },
        "nodes": nodes,
        "rewrites": _rewrites(job.rewritten.firings),
        "findings": [finding for finding in checked.findings if finding.outcome != "rewritten"],
        "samples": list(_samples(conversion, predictor, dataset, picks, samples)),
    }


def _advice(advice: Advice) -> Facts:
    def ticks(tensors: tuple[str, ...], float16_io: bool) -> list[str]:
        return [*[FLOAT16_IO] * float16_io, *tensors]

    return {
        "sample_count": advice.sample_count,
        "suggestions": [
            {
                "tensors": ticks(e.tensors, e.float16_io),
                "gain_db": e.gain_db,
                "added_ms": e.added_ms,
            }
            for e in advice.suggestions
        ],
        "curve": [
            {"wide": ticks(mix.wide, mix.float16_io), "narrow": mix.narrow}
            | {"latency_ms": mix.latency_ms, "sqnr_db": mix.sqnr_db}
            for mix in advice.curve
        ],
    }


def _agreement(conversion: Conversion) -> Facts | None:
    """With float, in the task's measure. Builds from one dataset are judged on the same samples."""
    job, program = conversion.job, conversion.program
    judge, dataset, pieces = job.reference.judge, job.dataset, job.reference.pieces
    if judge is None or dataset is None:
        return None
    affordable = int(_JUDGING_MACS // (sum(program.macs().values()) or 1))
    picks = spread(range(len(dataset)), min(max(affordable, _FEWEST_JUDGED), _MOST_JUDGED))
    found = conversion.comparison.agreement
    if not program.state_pairs():
        original, session = runner_of(job.source, program), conversion.session
        with session.input_check.paused():  # the dataset has its own warnings
            found = judge.agreement(
                (rejoined(pieces, original(sample)), rejoined(pieces, session.run(sample)), sample)
                for sample in map(dataset.__getitem__, picks)
            )
    if found is None:
        return None
    names = "/".join(Path(dataset.name_of(index)).name for index in picks)
    return {**as_json(found), "samples_key": zlib.crc32(names.encode(errors="replace"))}


def _nodes(
    conversion: Conversion,
    estimates: list[LayerTime],
    rows: list[layer_errors.Row],
    advice: Advice | None,
) -> list[Facts]:
    """Inputs, layers and outputs. Each lists its `sources` by their places here."""
    program, options = conversion.program, conversion.job.options
    nodes: list[Facts] = []
    origins = source_nodes(program, conversion.job.source.model)
    places, errors = {}, {row.tensor: row for row in rows}
    has_few_bits = options.is_quantized and SCHEMES[options.quantized_type].dtype != "int16"
    switchable = chosen_types(program, options.quantized_type) if has_few_bits else {}

    def port(name: str, op: str, tensor: Any, sources: list[int]) -> Facts:
        facts = {"name": name, "op": op, "dtype": tensor.dtype, "shape": tensor.shape}
        return facts | {"device": "port", "sources": sources}

    for each in program.inputs:
        places[each.tensor] = len(nodes)
        nodes.append(port(each.spec.name, "input", each.tensor, []))
    for layer, estimate in zip(program.layers, estimates, strict=True):
        tensor = layer.outputs[0]
        node = {
            key: getattr(estimate, key) for key in ("op", "macs", "time_us", "bound", "live_bytes")
        }
        node |= {"name": layer.name, "tensor": tensor.name, "shape": tensor.shape}
        node |= {"dtype": layer.dtype, "device": layer.device}
        node["sources"] = sorted({places[each] for each in layer.inputs if each in places})
        node["switchable"] = switchable.get(layer) == "int8"
        node["returnable"] = advice is not None and tensor.name in advice.returnable
        if advice and tensor.dtype.endswith("int8") and (effect := advice.effects.get(tensor.name)):
            node["effect_db"] = sqnr_db(effect)
        node["source_nodes"] = [
            {"name": each.name or "", "op": each.op_type, "outputs": [v.name for v in each.outputs]}
            for each in origins.get(layer, ())
        ]
        if isinstance(layer, Host):
            node["contents"] = list(dict.fromkeys(layer.node_ops.split()))
        if row := errors.get(tensor):
            for key, distance in (("sqnr_db", row.accumulated), ("own_sqnr_db", row.isolated)):
                node[key] = distance.sqnr_db if distance.count else None
        places |= dict.fromkeys(layer.outputs, len(nodes))
        nodes.append(node)
    return nodes + [
        port(each.name, "output", each.tensor, [places[each.tensor]]) for each in program.outputs
    ]


def _rewrites(firings: Sequence[Firing]) -> list[Facts]:
    groups = defaultdict(list)
    for firing in firings:
        groups[firing.rule].append(firing)
    return [
        {
            "rule": rule.__name__,
            "summary": summary_of(rule),
            "count": len(group),
            "layers": list(dict.fromkeys(each.layer for each in group if each.layer)),
            "reasons": list(
                dict.fromkeys(
                    f"{reason.subject}: {reason.allowed}; found {reason.found}"
                    for each in group
                    for reason in each.reasons
                )
            ),
        }
        for rule, group in groups.items()
    ]


def _samples(
    conversion: Conversion,
    predictor: Predictor | None,
    dataset: Dataset | None,
    picks: list[int],
    samples: list[Sample],
) -> Iterator[Facts]:
    model, original = conversion.model, runner_of(conversion.job.source, conversion.program)
    decodes = predictor is not None and predictor.decoding.decoder != "custom"
    for number, sample in enumerate(samples):
        file = Path(dataset.name_of(picks[number]) if dataset else "")
        if predictor and decodes and (file.is_file() or is_frame(file)) and is_picture(file):
            arrays, placement = predictor.prepare(file)
            sides = [
                predictor.finish(out, placement) for out in (original(arrays), model.run(*arrays))
            ]
            picture = read_picture(file)
            yield {"name": file.name, "pictures": [data_url(annotated(picture, s)) for s in sides]}
        elif number < 2:
            columns = zip(model.outputs, original(sample), model.run(*sample), strict=True)
            values = [
                {"name": info.name} | _largest(theirs, ours) for info, theirs, ours in columns
            ]
            yield {"name": file.name, "outputs": values}


def _largest(expected: np.ndarray, found: np.ndarray) -> Facts:
    expected, found = (each.astype(np.float64).ravel() for each in (expected, found))
    places = np.argsort(-np.abs(expected[: found.size]), kind="stable")[:_VALUE_COUNT]
    return {
        "places": places.tolist(),
        "float": expected[places].tolist(),
        "ours": found[places].tolist(),
    }
