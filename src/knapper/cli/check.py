import math
from collections import Counter, defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import typer

from knapper.cli.options import (
    CustomOps,
    Partner,
    SettingsFile,
    Source,
    load_custom_ops,
    with_flags,
)
from knapper.cli.output import JsonFlag, padded, print_json, print_notices, say, shown
from knapper.core.options import FOR_CHECK, options_in
from knapper.core.text import printable

if TYPE_CHECKING:
    from knapper.api.checking import CheckResult, Finding

_NAMES_SHOWN = 6


@with_flags(options_in(FOR_CHECK))
def check(
    source: Source,
    partner: Partner = None,
    settings: SettingsFile = None,
    custom_ops: CustomOps = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Say what a conversion will do about each layer that the NPU can't run as it is."""
    from knapper.api import checking
    from knapper.api.request import Request

    load_custom_ops(custom_ops)
    result = checking.check(Request(source, partner, given, settings))
    if as_json:
        print_json(result)
    else:
        _print(result)
    print_notices(result.warnings)
    if not result.convertible:
        raise typer.Exit(1)


def _print(report: "CheckResult") -> None:
    """Layers with the same finding share a paragraph."""
    groups: defaultdict[Finding, list[Finding]] = defaultdict(list)
    for finding in report.findings:
        groups[replace(finding, layer="", op="")].append(finding)
    for shared, members in groups.items():
        counts = Counter(each.op for each in members).most_common()
        typer.secho(
            printable(", ".join(op if count == 1 else f"{count} x {op}" for op, count in counts)),
            bold=True,
        )
        names = ", ".join(each.layer for each in members[:_NAMES_SHOWN])
        if len(members) > _NAMES_SHOWN:
            names = shown(f"{names} and {len(members) - _NAMES_SHOWN} more (--json lists them)")
        lines = {
            "Layers": names,
            "Limit": shown(shared.limit),
            "Found": shown(shared.found),
            "Knapper": shown(shared.action),
            "You": shown(shared.remedy),
        }
        for label, text in lines.items():
            print(printable(f"  {padded(shown(label), 9)}{text}"))
        print()
    if not report.findings:
        say("No layer needs attention.")
    if report.suggested_recipes:
        say(f"Its outputs fit --recipe {' or '.join(report.suggested_recipes)}.")
    if report.convertible:
        say(_shares_text(report))
        if not report.loadable:
            say(f"It converts, but a .rknn of the whole model won't load on the {report.target}.")
    else:
        say("The model can't be converted as it is.")


def _shares_text(report: "CheckResult") -> str:
    if report.unsized_layers:
        return (
            f"On the {report.target}, the NPU runs {report.npu_segments} segment(s). Its share of "
            "the work is unknown, since data decides sizes that no sample or bound gives."
        )
    text = (
        f"On the {report.target}, {report.npu_share:.1%} of {report.macs / 1e6:,.1f} million "
        f"multiply-adds run on the NPU, in {report.npu_segments} segment(s)."
    )
    if math.isnan(report.npu_time_share):
        return text
    return f"{text} It has {report.npu_time_share:.1%} of the estimated time."
