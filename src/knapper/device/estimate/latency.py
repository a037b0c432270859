"""How long a program takes on a chip. docs/internals/latency-model.md explains the model."""

import math
from dataclasses import replace

from knapper.core.errors import OptionError
from knapper.device.estimate.constants import DESIGN, ERROR_BANDS, SPEEDS
from knapper.device.estimate.demand import Demand, count, peak_macs
from knapper.device.estimate.kinds import model_kind
from knapper.device.estimate.results import LatencyEstimate, LayerEstimate
from knapper.device.estimate.storage import Storage
from knapper.device.estimate.timing import Speeds, times
from knapper.device.estimate.work import (
    Work,
    block_of,
    describe,
    fused_adds,
    fused_silus,
    in_float16,
    with_added_operand,
)
from knapper.device.forms import cheapest_form
from knapper.device.forms.pricing import by_plain_layers
from knapper.device.layers import Layer, Program
from knapper.device.layers.host import JoinBatch, SplitBatch
from knapper.device.layers.movement import Transpose
from knapper.device.layers.recurrence import free_twins
from knapper.device.layers.reduction import Softmax
from knapper.device.plan.placement import layers_on_host
from knapper.device.plan.ports import entrances
from knapper.device.targets import TARGETS, Target


def estimate_latency(program: Program, target: Target) -> LatencyEstimate:
    """Of the form that export compiles. The target need not be the program's own."""
    form = cheapest_form(program, target, speeds_of(target), filled=False)
    return by_plain_layers(estimate_as_it_is(form.program, target), form.origins, program)


def estimate_as_it_is(program: Program, target: Target) -> LatencyEstimate:
    """In no cheaper form: as in the vendor's builds, whose frame rates are published."""
    speeds, mhz, cores = speeds_of(target), target.npu_mhz.value, target.cores.value
    works, macs, repeats = layer_works(program, target), program.macs(), _repeats(program)
    layers = []
    for layer in program.layers:
        work, runs = works.get(layer), repeats[layer]
        if work is None or work.kind == "free":
            bound = "free" if work else "fused"
            layers.append(LayerEstimate(layer, 0, macs[layer], 0.0, 0, bound, 0.0, 0.0, False))
            continue
        demand, *_ = demands = demands_of(work, target)
        parts = [times(each, DESIGN, speeds, mhz) for each in demands]
        counts = [each.repeats for each in (work, *work.extras)]
        alone = split = sum(n * part.total for n, part in zip(counts, parts, strict=True))
        traffic = sum(n * each.traffic for n, each in zip(counts, demands, strict=True))
        if demand.cores > 1:
            split += times(demand, DESIGN, speeds, mhz, demand.cores).total - parts[0].total
        peak = peak_macs(target, work.reads[0].itemsize) * mhz if demand.cycles else 0
        layers.append(
            LayerEstimate(
                layer=layer,
                cycles=demand.cycles * work.repeats * runs,
                macs=macs[layer],
                mac_use=macs[layer] / (peak * alone * runs) if peak else 0.0,
                traffic=traffic * runs,
                bound="host" if work.kind == "host" else max(parts, key=lambda p: p.total).bound,
                time_us=alone * runs,
                split_time_us=split * runs,
                splittable=demand.cores > 1,
            )
        )
    per_run = sum(times(each, DESIGN, speeds, mhz).total for each in handovers(program, target))
    latency_us = per_run + sum(each.time_us for each in layers)
    kind = model_kind(layers)
    return LatencyEstimate(
        target=target.name,
        cores=cores,
        layers=layers,
        latency_ms=latency_us / 1000,
        split_latency_ms=(per_run + sum(each.split_time_us for each in layers)) / 1000,
        parallel_fps=1e6 / max(latency_us / cores, min(_bus_time_us(layers, target), latency_us)),
        kind=kind,
        error_band=ERROR_BANDS.get(kind, {}).get(target.timed_as or target.name),
    )


def layer_works(program: Program, target: Target) -> dict[Layer, Work]:
    """A layer that is fused into a convolution has no entry."""
    on_host = layers_on_host(program, target)
    if not target.has_float16.value:
        exempt = on_host if target.teflon else ()  # LiteRT computes those in float
        _refuse_float16(
            [each for each in program.layers if not (each.is_host_side or each in exempt)], target
        )
    free = entrances(program)
    # In a .rknn, the compiler also arranges the transposes and softmaxes that it leaves to the CPU.
    apart = {x for x in on_host if target.teflon or not isinstance(x, Transpose | Softmax)}
    storage = Storage(program, apart | free.keys())
    works = {layer: describe(layer, layer in on_host, storage) for layer in program.layers}
    works |= dict.fromkeys([*free, *free_twins(program.layers)], Work("free"))
    for layer, work in works.items():
        if work.kind == "normalize" and layer.dtype != "float16" and target.has_float16.value:
            works[layer] = in_float16(work)
    for silu, convolution in fused_silus(program, on_host).items():
        extras = works[convolution].extras + works.pop(silu).extras
        works[convolution] = replace(works[convolution], table=True, extras=extras)
    for add, convolution in fused_adds(program, on_host).items():
        works[convolution] = with_added_operand(works[convolution], works.pop(add))
    return works


def demands_of(work: Work, target: Target) -> list[Demand]:
    """The layer's own comes first."""
    return [count(each, target) for each in (work, *work.extras)]


def handovers(program: Program, target: Target) -> list[Demand]:
    """The per-run overhead: starting the NPU, and making each output visible to the CPU."""
    outputs = [(block_of(port.tensor),) for port in program.outputs]
    return [count(Work("handover", reads), target) for reads in [(), *outputs]]


def speeds_of(target: Target) -> Speeds:
    """A chip without measurements borrows a relative's, with its own DRAM clock."""
    name = target.timed_as or target.name
    if name in SPEEDS:
        return SPEEDS[name]
    if target.first_generation:
        relative = "rk1808"
    else:
        relative = "rk3562" if peak_macs(target, 1) < 1024 else "rk3576"
    speeds, theirs = SPEEDS[relative], TARGETS[relative].dram_mhz
    if target.dram_mhz is None or theirs is None:
        return speeds
    return speeds.with_dram_times(target.dram_mhz.value / theirs.value)


def _refuse_float16(layers: list[Layer], target: Target) -> None:
    names = [layer.name for layer in layers if layer.dtype == "float16"]
    if names:
        raise OptionError(
            f"The {target.name} has no float16, which {len(names)} of the model's layers use, "
            f"such as '{names[0]}'. Convert the model for the {target.name}, with a dataset."
        )


def _repeats(program: Program) -> dict[Layer, int]:
    """How often each layer runs. A batch loop's last chunk is padded, and costs as the others."""
    repeats, chunks = {}, 1
    for layer in program.layers:
        if isinstance(layer, SplitBatch):
            chunks = math.ceil(layer.largest_batch / layer.output.shape[0])
        repeats[layer] = chunks
        if isinstance(layer, JoinBatch):
            chunks = 1
    return repeats


def _bus_time_us(layers: list[LayerEstimate], target: Target) -> float:
    """The time that one run's traffic takes at the DRAM's peak rate."""
    if target.dram_mhz is None or target.dram_bus_bits is None:
        return 0.0
    bytes_per_us = 2 * target.dram_mhz.value * target.dram_bus_bits.value / 8
    return sum(each.traffic for each in layers) / bytes_per_us
