from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from knapper.cli.arguments import parse_input, parse_numbers
from knapper.cli.export import TimeLimit, VendorOptions, audit_facts, compile_options, print_audit
from knapper.cli.output import JsonFlag, print_json, print_notices, print_table, progress_bars
from knapper.files import check_output
from knapper.options import BuildOptions, ImportOptions

if TYPE_CHECKING:
    from knapper.export.rknn import Audit
    from knapper.pipeline import Conversion


def convert(
    source: Annotated[Path, typer.Argument(help="An ONNX model.")],
    target: Annotated[
        str, typer.Option("--target", "-t", metavar="CHIP", help="The chip to build for.")
    ] = "rk3588",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .knap or .rknn file. By default NAME.knap, here.",
        ),
    ] = None,
    dataset: Annotated[
        Path | None,
        typer.Option(
            metavar="LIST|FOLDER",
            help="Samples to calibrate int8 on. Without them the build is float16.",
        ),
    ] = None,
    mean: Annotated[
        list[str] | None,
        typer.Option(
            metavar="0,0,0", help="Subtracted from raw values. Repeat it for further inputs."
        ),
    ] = None,
    std: Annotated[
        list[str] | None,
        typer.Option(
            metavar="255,255,255", help="Divides them after that. Repeat it for further inputs."
        ),
    ] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="The model expects blue first.")] = False,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="[NAME=]1x3x640x640",
            help="An input's shape, or a tensor to start from. Repeatable.",
        ),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output-tensor", metavar="NAME", help="A tensor to end at. Repeatable."),
    ] = None,
    effort: Annotated[
        str,
        typer.Option(
            metavar="fast|balanced",
            help="fast: every layer int8. balanced: float16 where int8 won't do.",
        ),
    ] = "balanced",
    io: Annotated[
        str,
        typer.Option(metavar="auto|int8|float16", help="The stored type of inputs and outputs."),
    ] = "auto",
    vendor_options: VendorOptions = None,
    time_limit: TimeLimit = None,
    as_json: JsonFlag = False,
) -> None:
    """Convert a model for a chip, and compare it with the original."""
    importing = ImportOptions(
        inputs=[parse_input(text) for text in inputs or ()],
        outputs=outputs or (),
        means=[parse_numbers("--mean", text) for text in mean or ()],
        stds=[parse_numbers("--std", text) for text in std or ()],
        bgr=bgr,
    )
    building = BuildOptions(target, dataset, effort, io)
    output = output or Path(f"{source.stem}.knap")
    check_output(output, source)
    compiles = output.suffix.lower() == ".rknn"
    compiling = compile_options(vendor_options, time_limit, wanted=compiles)

    from knapper import pipeline

    if compiles:
        from knapper.export import rknn

        rknn.toolkit_for(target)  # before the work, not after it
    audit = None
    with progress_bars() as progress:
        conversion = pipeline.convert(source, importing, building, progress)
        if compiles:
            audit = rknn.export_rknn(
                conversion.model._data, output, compiling, progress, conversion.sample
            )
        else:
            conversion.model.save(output)
    _report(conversion, audit, output, as_json)


def _report(conversion: Conversion, audit: Audit | None, output: Path, as_json: bool) -> None:
    from knapper.cli.describe import describe, print_overview

    facts = describe(conversion.program, len(conversion.model._data))
    deviations = conversion.comparison.deviations
    notices = conversion.notices + (audit.findings if audit else [])
    if as_json:
        facts |= audit_facts(audit, output) if audit else {}
        errors = [vars(each) | {"sqnr_db": each.sqnr_db} for each in deviations]
        print_json({"file": str(output), **facts, "errors": errors, "warnings": notices})
    else:
        print(f"Wrote {output}")
        print_overview(facts)
        print(f"\nSimulated error against float, on {conversion.comparison.basis}:")
        rows = [
            (
                f"  part {each.part}" if each.part else each.output,
                f"{each.relative_error:.2%}",
                f"{each.sqnr_db:.1f} dB",
            )
            for each in deviations
        ]
        print_table(("Output", "Relative L2", "SQNR"), rows, right=[1, 2])
        if audit:
            print()
            print_audit(audit, output)
    print_notices(notices)
