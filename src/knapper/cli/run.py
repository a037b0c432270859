import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import knapper
from knapper.cli import prediction_options
from knapper.cli.interrupts import setting_on_interrupt
from knapper.cli.options import CustomOps, Knap, SkipBad, load_custom_ops
from knapper.cli.output import JsonFlag, print_json, print_notices, say
from knapper.cli.standard_output import discard_printing
from knapper.core.errors import DataError, OptionError
from knapper.core.text import printable


def run(
    model: Knap,
    inputs: Annotated[
        list[str],  # a Path would spoil a URL's //
        typer.Argument(
            help="Pictures, folders, videos, .npy or .npz files. A model with several inputs takes "
            "a .npz keyed by their names or a file for each, but a picture's size gives side "
            "inputs such as scale_factor. Or one "
            "camera (0, /dev/video0) or stream (rtsp://..., http://...)."
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .npz file for the raw outputs. With a recipe also a .json file, an annotated "
            "picture or video, or a folder for those.",
        ),
    ] = None,
    classes: prediction_options.ClassNames = None,
    confidence: prediction_options.Confidence = None,
    iou: prediction_options.Iou = None,
    decoder: prediction_options.DecoderFile = None,
    then: prediction_options.Then = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Show the outputs, and don't decode them.")
    ] = False,
    frames: Annotated[
        int | None,
        typer.Option(metavar="N", help="Stop after N frames of a video, a camera or a stream."),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="How long a camera or a stream may give no frame. Default: 10."
        ),
    ] = None,
    skip_bad: SkipBad = False,
    device: prediction_options.Device = "cpu",
    cores: Annotated[
        str | None, typer.Option(help="NPU cores, such as 2 or 0,1,2. Default: an idle one.")
    ] = None,
    custom_ops: CustomOps = None,
    as_json: JsonFlag = False,
) -> None:
    """Simulate a converted model on this CPU, or run it on this board's NPU."""
    from knapper.api import running
    from knapper.api.decoding import Decoder, load_decoder
    from knapper.cli.run_report import print_live_summary, print_run

    load_custom_ops(custom_ops)
    numbers = None if cores is None else _core_numbers(cores)
    loaded, *later = (
        knapper.load(each, device=device, cores=numbers) for each in (model, *(then or ()))
    )
    decoding = Decoder(confidence, iou, classes, load_decoder(decoder), later)
    is_live, stop = running.is_live(inputs), threading.Event()

    def show(each: running.PictureRun | running.RawRun) -> None:
        try:
            print_run(each, device)
        except BrokenPipeError:  # as after `| head`; -o is still to be saved
            if not (is_live or output):
                raise
            discard_printing()
            stop.set()  # only a live run heeds this

    until = running.Until(frames, timeout, stop.is_set)
    with setting_on_interrupt(stop) if is_live else nullcontext():
        result = running.run(
            loaded, inputs, decoding, output, raw, None if as_json else show, until, skip_bad
        )
    if as_json:
        print_json(result)
    else:
        if result.live:
            print_live_summary(result.live, device)
        if output:
            say(printable(f"Wrote {output}"))
    print_notices(result.warnings)
    if result.live and result.live.error:
        raise DataError(printable(result.live.error))


def _core_numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise OptionError(f"--cores is '{text}'. List core numbers, such as 2 or 0,1,2.") from None
