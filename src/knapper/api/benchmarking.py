"""`bench`."""

import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from knapper.api import profiling
from knapper.api.functions import load
from knapper.api.profiling import Mode
from knapper.backends import DEVICES, NATIVE_DEVICES
from knapper.core.errors import ModelError, OptionError
from knapper.core.inputs import InputSpec
from knapper.core.progress import SILENT, Progress
from knapper.core.results import optional
from knapper.device.targets import find_target
from knapper.runtime.container import read_records
from knapper.runtime.model import Model, session_of
from knapper.runtime.session import Session
from knapper.tasks.data.dataset import synthetic_sample
from knapper.tasks.data.images import fit_picture

__all__ = ["BenchResult", "ChipEstimate", "Latency", "Timing", "bench"]

_MOST_RUNS = 10**8
_WARM_UP_RUNS = 3
_MOST_THREADS = 8  # as the simulator's default


@dataclass
class Latency:
    """In milliseconds."""

    min: float
    p50: float
    p90: float
    p99: float
    max: float


@dataclass(kw_only=True)
class Timing:
    setting: str
    cores: list[int] | None = optional()  # of the NPU, if it was pinned
    threads: int | None = optional()  # of the simulator
    latency_ms: Latency
    fps: float
    estimated_latency_ms: float | None = None
    estimated_fps: float | None = None


@dataclass(kw_only=True)
class ChipEstimate:
    target: str
    model_kind: str
    error_band: float | None
    modes: dict[str, Mode]  # as in `profile`


@dataclass(kw_only=True)
class BenchResult:
    device: str
    simulated: bool  # then the timings are this computer's, and say nothing of the chip
    runs: int
    timings: list[Timing]
    estimate: ChipEstimate | None
    warnings: list[str]


@dataclass(frozen=True)
class _Setting:
    name: str
    workers: int = 1  # how many samples `map` runs at once
    cores: list[int] | None = None
    threads: int | None = None
    # The modes of the estimate that stand for its latency and its throughput.
    latency_mode: str | None = None
    fps_mode: str | None = None


def bench(
    path: Path, device: str = "cpu", runs: int = 50, progress: Progress = SILENT
) -> BenchResult:
    """Loads the model anew for each setting, since cores and threads are chosen at loading."""
    if not 1 <= runs <= _MOST_RUNS:
        raise OptionError(f"--runs is {runs}. Use 1 to {_MOST_RUNS:,}.")
    model = load(path, device=device)
    estimate, warnings = _estimate(model)
    sample, timings = _sample(session_of(model).engine.specs), []
    for setting in _settings(device, _chip_cores(session_of(model))):
        if setting.cores or setting.threads:
            del model  # a board may have no room for two
            model = load(path, device=device, cores=setting.cores, threads=setting.threads)
        timings.append(_timing(session_of(model), sample, setting, runs, estimate, progress))
    return BenchResult(
        device=device,
        simulated=DEVICES[device].simulated,
        runs=runs,
        timings=timings,
        estimate=estimate,
        warnings=warnings,
    )


def _estimate(model: Model) -> tuple[ChipEstimate | None, list[str]]:
    try:
        report = profiling.profile(model)
    except ModelError as failure:  # a deployed model has no layers to read, but can still be timed
        return None, [f"There is no estimate. {failure}"]
    estimate = ChipEstimate(
        target=report.target,
        model_kind=report.model_kind,
        error_band=report.error_band,
        modes=report.modes,
    )
    return estimate, report.warnings


def _chip_cores(session: Session) -> int:
    header, *_ = read_records(session.data, ("model",))
    return find_target(header.fields["target"]).cores.value


def _sample(specs: Sequence[InputSpec]) -> list[np.ndarray]:
    """Pictures come as bytes, as from a camera, since floats take longer to hand over."""
    sample = list(synthetic_sample(specs))
    for index, spec in enumerate(specs):
        if (shape := spec.picture_shape) and np.dtype(spec.dtype).kind == "f":
            pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
            sample[index] = fit_picture(pixels, spec)
    return sample


def _settings(device: str, chip_cores: int) -> list[_Setting]:
    if device == "cpu":
        return [_Setting(f"{n} thread{'s' * (n > 1)}", n, threads=n) for n in _thread_counts()]
    if DEVICES[device] not in NATIVE_DEVICES:
        mode = None if DEVICES[device].simulated else "one_core"
        return [_Setting(device, latency_mode=mode, fps_mode=mode)]
    if chip_cores == 1:
        return [_Setting("core 0", latency_mode="one_core", fps_mode="one_core")]
    settings = [_Setting("any core", chip_cores, latency_mode="one_core", fps_mode="copy_per_core")]
    for core in range(chip_cores):
        settings.append(
            _Setting(f"core {core}", cores=[core], latency_mode="one_core", fps_mode="one_core")
        )
    for count in range(2, chip_cores + 1):  # Rockchip's runtime has no other combinations
        cores, is_all = list(range(count)), count == chip_cores
        settings.append(
            _Setting(
                f"cores {','.join(map(str, cores))}",
                count,
                cores,
                latency_mode="split" if is_all else None,
                fps_mode="copy_per_core" if is_all else None,
            )
        )
    return settings


def _thread_counts() -> list[int]:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    most = min(usable or 1, _MOST_THREADS)
    return [*(count for count in (1, 2, 4) if count < most), most]


def _timing(
    session: Session,
    sample: Sequence[np.ndarray],
    setting: _Setting,
    runs: int,
    estimate: ChipEstimate | None,
    progress: Progress,
) -> Timing:
    session.engine.watch_input = None  # it would warn that the sample is unlike the calibration's
    progress.stage(f"Timing {setting.name}", runs + 1)
    timing = Timing(
        setting=setting.name,
        cores=setting.cores,
        threads=setting.threads,
        latency_ms=_latency(session, sample, runs, progress),
        fps=_throughput(session, sample, runs, setting.workers),
    )
    progress.advance()
    if estimate and setting.latency_mode:
        timing.estimated_latency_ms = estimate.modes[setting.latency_mode].latency_ms
    if estimate and setting.fps_mode:
        timing.estimated_fps = estimate.modes[setting.fps_mode].fps
    return timing


def _latency(
    session: Session, sample: Sequence[np.ndarray], runs: int, progress: Progress
) -> Latency:
    for _ in range(_WARM_UP_RUNS):
        session.run(sample)
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        session.run(sample)
        times.append((time.perf_counter() - start) * 1e3)
        progress.advance()
    return Latency(*np.percentile(times, [0, 50, 90, 99, 100]).tolist())


def _throughput(session: Session, sample: Sequence[np.ndarray], runs: int, workers: int) -> float:
    """Of a full pool: the results that come while it fills and empties aren't counted."""
    margin = 2 * workers
    count = max(runs + -runs % workers, margin)  # results come in bunches, one from each worker
    samples = itertools.repeat(sample, count + 2 * margin)
    ends = [time.perf_counter() for _ in session.map(samples)]
    return count / (ends[margin + count - 1] - ends[margin - 1])
