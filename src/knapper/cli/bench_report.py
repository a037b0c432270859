"""`bench`'s results as tables."""

from dataclasses import astuple

from knapper.api.benchmarking import BenchResult, ChipEstimate
from knapper.api.catalog import DEVICES
from knapper.cli.output import print_table, say, shown

_MODES = {
    "one_core": "One core",
    "split": "Split across cores",
    "copy_per_core": "One copy per core",
}


def print_bench(result: BenchResult) -> None:
    where, estimate = DEVICES[result.device].where, result.estimate
    headings = ["Setting", "Min ms", "p50 ms", "p90 ms", "p99 ms", "Max ms", "FPS"]
    if result.simulated:
        say(f"Simulated {where}, {result.runs} runs each. These are not the chip's times.\n")
    else:
        say(f"Measured {where}, {result.runs} runs each.\n")
        headings += ["Estimated ms", "Estimated FPS"] if estimate else []
    rows = [
        [
            shown(each.setting),
            *(f"{time:,.2f}" for time in astuple(each.latency_ms)),
            f"{each.fps:,.1f}",
            "" if each.estimated_latency_ms is None else f"{each.estimated_latency_ms:,.2f}",
            "" if each.estimated_fps is None else f"{each.estimated_fps:,.1f}",
        ][: len(headings)]
        for each in result.timings
    ]
    print_table(headings, rows, right=range(1, len(headings)))
    if estimate is None:
        return
    if result.simulated:
        print()
        _print_estimate(estimate)
    say(f"\nThe estimate for the {estimate.target} {_accuracy(estimate)}.")


def _print_estimate(estimate: ChipEstimate) -> None:
    rows = [
        (shown(_MODES[key]), f"{mode.latency_ms:,.2f}", f"{mode.fps:,.1f}")
        for key, mode in estimate.modes.items()
        if key == "one_core" or mode.cores > 1
    ]
    print_table((f"Estimated for the {estimate.target}", "ms", "FPS"), rows, right=[1, 2])


def _accuracy(estimate: ChipEstimate) -> str:
    if estimate.error_band is None:
        return (
            f"is uncalibrated for this kind of model ({estimate.model_kind}), and possibly far off"
        )
    return (
        f"has a median error of {estimate.error_band:.0%}, for {estimate.model_kind}s on one core"
    )
