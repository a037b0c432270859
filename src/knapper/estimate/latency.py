"""How long a program takes on a chip."""

import math

from knapper.errors import OptionError
from knapper.estimate import work as works
from knapper.estimate.results import LatencyEstimate, LayerEstimate
from knapper.layers import Program
from knapper.layers.host import HostLayer
from knapper.plan.placement import refusals
from knapper.targets import Target


def estimate_latency(program: Program, target: Target) -> LatencyEstimate:
    on_host = {x for x in program.layers if isinstance(x, HostLayer) or refusals(x, target)}
    if not target.has_float16.value and any(
        x.dtype == "float16" for x in program.layers if x not in on_host
    ):
        raise OptionError(f"The model has float16 layers, and the {target.name} has no float16.")
    peak = target.macs_per_cycle["int8"].value if target.macs_per_cycle else 1024
    mhz, cores, macs = target.npu_mhz.value, target.cores.value, program.macs()
    layers = []
    for layer in program.layers:
        work = works.describe(layer, layer in on_host)
        cycles = 0
        if p := work.product:
            padded = p.positions * p.taps * p.groups * -(-p.depth // 32) * -(-p.width // 32) * 1024
            cycles = math.ceil(padded / (64 if p.is_depthwise else 1) * work.itemsize / peak)
        traffic = sum(b.channels * b.positions * b.itemsize for b in work.reads + work.writes)
        time = 20 + cycles / mhz + traffic / 8000
        bound = "compute" if cycles / mhz > traffic / 8000 else "memory"
        split = cores > 1 and works.can_split(layer, work, cores == 2)
        layers.append(
            LayerEstimate(
                layer, cycles, macs[layer], macs[layer] / (time * mhz * peak), traffic,
                "host" if layer in on_host else bound, time, time / cores if split else time, split,
            )
        )  # fmt: skip
    total = sum(each.time_us for each in layers) / 1000 + 0.05
    shared = sum(each.split_time_us for each in layers) / 1000 + 0.05
    return LatencyEstimate(target.name, cores, layers, total, shared, cores * 1000 / total, None)
