"""Changes the graph where float16 would overflow, or would lose a small term."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from knapper.compiler.float16.epsilons import keep_epsilons
from knapper.compiler.float16.exponents import choose_exponents
from knapper.compiler.float16.magnitudes import RISKY, Magnitude, measure_magnitudes
from knapper.compiler.float16.rescaling import rescale
from knapper.compiler.job import Draft, Job
from knapper.compiler.quantize.search import promotable_layers
from knapper.compiler.verify.comparison import normalized
from knapper.core.errors import listed
from knapper.device.layers import Layer
from knapper.device.layers.recurrence import Recurrence
from knapper.graph.editing import Editor
from knapper.graph.values import name_of


def avoid_overflow(job: Job, draft: Draft) -> bool:
    """Returns whether it changed the graph. Without a dataset, a synthetic input is tried."""
    # A recurrence computes in float16 even where the chip's tensors can't have that type.
    recurrences = {layer for layer in draft.program.layers if isinstance(layer, Recurrence)}
    float16 = draft.decisions.precision.computing_in_float16 | recurrences
    if not _may_overflow(draft, float16, job.calibration is not None):
        return False

    def feeds() -> Iterator[list[np.ndarray]]:
        samples = job.dataset or job.reference.samples
        for sample in job.progress.track(samples, "Looking for overflow", len(samples)):
            yield normalized(job.source, sample)

    model = job.rewritten.model
    nodes = [node for node in model.graph if node not in draft.partition.reasons]
    sizes = measure_magnitudes(model, nodes, feeds())
    if not any(size.peak > RISKY for size in sizes.values()):
        return False
    seen = "the dataset" if job.dataset else "a synthetic input"
    changes = _repair(job.editor, nodes, sizes, float16, job.needing_float32, seen)
    job.notices += changes
    return bool(changes)


def avoid_underflow(job: Job, draft: Draft) -> bool:
    """Returns whether it changed the graph. It also readies the layers that may get float16."""
    if not job.rewritten.lowerable:
        return False
    graph, promotable = job.rewritten.model.graph, []
    if job.calibration is not None and not (job.given.activations or job.given.constants):
        promotable = promotable_layers(draft.program, draft.decisions, job.target, job.options)
    wide = _nodes_of(graph, draft.decisions.precision.computing_in_float16)
    changes = keep_epsilons(job.editor, wide, _nodes_of(graph, promotable), job.needing_float32)
    job.notices += changes
    return bool(changes)


def _may_overflow(draft: Draft, float16: set[Layer], calibrated: bool) -> bool:
    """Spares an ordinary int8 conversion a second pass over the dataset."""
    if not calibrated:
        return any(not layer.outputs[0].on_host for layer in float16)
    spans = draft.decisions.ranges.values()
    return any(max(-span.low, span.high) > RISKY for span in spans) or any(
        Magnitude.of(tensor.data).peak > RISKY
        for layer in draft.program.layers
        if layer in float16 or not layer.has_weights
        for tensor in layer.inputs
        if tensor.data is not None
    )


def _nodes_of(nodes: Iterable[ir.Node], layers: Collection[Layer]) -> set[ir.Node]:
    names = {layer.name for layer in layers}
    results = {tensor.name for layer in layers for tensor in layer.outputs}
    return {n for n in nodes if n.name in names or name_of(n.outputs[0]) in results}


def _repair(
    editor: Editor,
    nodes: list[ir.Node],
    sizes: dict[ir.Value, Magnitude],
    float16: set[Layer],
    on_host: set[ir.Node],
    basis: str,
) -> list[str]:
    """Adds to `on_host`. Returns a notice for each kind of change."""
    wide = _nodes_of(nodes, float16)
    steps = choose_exponents(nodes, sizes, wide)
    scaled = [n.name or "" for n, step in steps.items() if any(step.operands.values())]
    evicted = [node for node in nodes if node not in steps]
    notices = []
    if scaled:
        peak = max(size.peak for size in sizes.values() if not size.is_unscalable)
        notices.append(
            f"Values reach {peak:.3g} on {basis}, and float16 ends at 65504. So those of "
            f"{listed(scaled)} were rescaled by powers of two, which leaves the results as they "
            "are."
        )
    if evicted:
        notices.append(
            f"On {basis}, {listed([node.name or '' for node in evicted])} met values that are "
            "infinite, NaN or beyond float16's 65504 and that no rescaling fits to the NPU's "
            "types. That work runs on the host, in float32."
        )
    on_host.update(evicted, rescale(editor, steps, sizes))
    widened = [v.name or "" for v in editor.graph.outputs if v.producer() in on_host]
    if notices and widened:
        notices.append(f"For that reason the host gives the output {listed(widened)}, in float32.")
    return notices
