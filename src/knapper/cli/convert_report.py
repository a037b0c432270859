"""`convert`'s result as tables."""

from knapper.api.converting import ConvertResult, Quantization, Step, Times
from knapper.cli.output import print_table, say, shown
from knapper.cli.overview import print_overview
from knapper.core.text import printable

_NAMES_SHOWN = 2


def print_conversion(result: ConvertResult, curve: bool) -> None:
    say(f"Wrote {result.file}")
    print_overview(result)
    if result.quantization:
        _print_search(result.quantization)
    if result.quantization and curve:
        _print_curve(result.quantization.curve)
    if result.errors:
        say(f"\nSimulated error against float, on {result.compared_on}:")
        rows = [
            (
                shown(f"  part {each.part}") if each.part else each.output,
                f"{each.relative_error:.2%}",
                f"{each.sqnr_db:.1f} dB",
            )
            for each in result.errors
        ]
        print_table(("Output", "Relative L2", "SQNR"), rows, right=[1, 2])
    if agreement := result.agreement:
        count = agreement.sample_count
        say(f"\nSimulated agreement with float, on {count} sample{'s' * (count != 1)}:")
        say(f"  {agreement}")
    if result.quantization and result.quantization.times:
        _print_times(result.quantization.times)
    if result.export:
        say("", *map(printable, result.export.summary))
    if result.suggested_recipes:
        say(
            f"\nIts outputs fit --recipe {' or '.join(result.suggested_recipes)}, which prepares "
            "pictures as that family expects and decodes the outputs."
        )


def _print_search(search: Quantization) -> None:
    used = ", ".join([f"{search.algorithm} ranges", *search.methods])
    say(f"\nQuantized with {used}.")
    if search.int8_share is not None:
        say(f"{search.int8_share:.1%} of the multiply-adds are in int8.")
    for trial in search.restructurings:
        say(
            f"{trial.method}, tried before the search: {trial.sqnr_before_db:.1f} dB without, "
            f"{trial.sqnr_db:.1f} dB with, {'kept' if trial.kept else 'dropped'}."
        )
    if not search.trials:
        return
    count = search.sample_count
    say(
        f"\nSimulated SQNR of each trial, on {count} sample{'s' * (count != 1)}. Each starts where "
        "the last kept one ended:"
    )
    rows = [
        (
            trial.method,
            f"{trial.sqnr_before_db:.1f} dB",
            f"{trial.sqnr_db:.1f} dB",
            shown(trial.agreement.figure) if trial.agreement else "",
            f"{trial.latency_ms:.2f} ms",
            shown("kept" if trial.kept else "dropped"),
        )
        for trial in search.trials
    ]
    judged = "Agreement" * any(trial.agreement for trial in search.trials)
    print_table(("Method", "Without", "With", judged, "Estimated", ""), rows, right=range(1, 5))


def _print_times(times: Times) -> None:
    say("\nEstimated time on one core:")
    named = {"This build": times.build_ms, "All int8": times.int8_ms, "float16": times.float16_ms}
    cells = {name: f"{time:.2f} ms" for name, time in named.items() if time is not None}
    print_table(tuple(cells), [tuple(cells.values())], right=range(len(cells)))
    for advice in filter(None, (times.advice, times.head_advice)):
        say(advice)


def _print_curve(steps: list[Step]) -> None:
    if not steps:
        return
    say("\nEstimated time and predicted SQNR as layers get 16 bits; each step adds to the last:")
    start = steps[0].latency_ms
    rows = [
        (
            f"{step.latency_ms:.3f} ms",
            f"{step.latency_ms / start - 1:+.1%}" if start else "",
            f"{step.sqnr_db:.1f} dB",
            f"{step.int8_share:.1%}",
            shown("taken") if step.taken else "",
            _names(step.tensors),
        )
        for step in steps
    ]
    print_table(("Time", "Added", "SQNR", "In int8", "", "Layers' outputs"), rows, right=range(4))


def _names(tensors: tuple[str, ...]) -> str:
    rest = len(tensors) - _NAMES_SHOWN
    names = ", ".join(tensors[:_NAMES_SHOWN])
    return shown(f"{names} and {rest} more") if rest > 0 else names
