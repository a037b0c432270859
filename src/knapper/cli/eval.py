from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import knapper
from knapper.api.catalog import DEVICES
from knapper.cli import prediction_options
from knapper.cli.options import CustomOps, Knap, SkipBad, load_custom_ops, with_flags
from knapper.cli.output import JsonFlag, print_json, print_notices, print_table, say, shown
from knapper.cli.progress import progress_bars
from knapper.core.errors import OptionError
from knapper.core.options import IMPORT_OPTIONS
from knapper.core.text import printable

if TYPE_CHECKING:
    from knapper.api.evaluating import Evaluation

_METRICS = {
    "top1": "Top-1",
    "top5": "Top-5",
    "map": "Box mAP",
    "map50": "Box mAP at 0.5",
    "mask_map": "Mask mAP",
    "mask_map50": "Mask mAP at 0.5",
    "keypoint_map": "Keypoint mAP",
    "keypoint_map50": "Keypoint mAP at 0.5",
    "miou": "Mean IoU",
    "lines_found": "Lines found (F-score)",
    "lines_right": "Lines right",
    "character_error_rate": "Character error rate",
    "cosine": "Cosine",
    "psnr_db": "PSNR",
}
_ROTATED = {"map": "Rotated mAP", "map50": "Rotated mAP at 0.5"}
# How a score and a difference are printed, unless they are in percent.
_FORMS = {"cosine": ("{:.4f}", "{:+.4f}", ""), "psnr_db": ("{:.2f} dB", "{:+.2f}", " dB")}
_PERCENT = "{:.1f}%", "{:+.1f}", " points"


@with_flags([IMPORT_OPTIONS["constants"]])
def evaluate(
    model: Knap,
    images: Annotated[
        Path, typer.Argument(help="A folder of pictures, a list file, a video or one picture.")
    ],
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE|FOLDER",
            help="For classes: a CSV file, a text list or a folder of class folders. For objects: "
            "COCO's JSON, or a folder of YOLO's text files. For text: JSON or PaddleOCR's list. "
            "For other tasks: a folder with each picture's wanted result.",
        ),
    ] = None,
    originals: Annotated[
        list[Path] | None,
        typer.Option(
            "--float",
            metavar="FILE",
            help="The source model, to compare with. Repeat it for its second file. Without labels "
            "the default is NAME.onnx beside NAME.knap.",
        ),
    ] = None,
    worst: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many of the worst pictures to list.")
    ] = 5,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="Draw the worst pictures there."),
    ] = None,
    label_offset: Annotated[
        int, typer.Option(metavar="N", help="Added to each class label, as for a background class.")
    ] = 0,
    confidence: prediction_options.Confidence = None,
    iou: prediction_options.Iou = None,
    classes: prediction_options.ClassNames = None,
    decoder: prediction_options.DecoderFile = None,
    then: prediction_options.Then = None,
    skip_bad: SkipBad = False,
    device: prediction_options.Device = "cpu",
    custom_ops: CustomOps = None,
    as_json: JsonFlag = False,
    **given: Any,
) -> None:
    """Score a converted model on many pictures, by their labels or against its float original."""
    from knapper.api import evaluating
    from knapper.api.decoding import Decoder, load_decoder
    from knapper.api.request import Request, source_and_partner

    if originals and originals[2:]:
        raise OptionError("--float is given more than twice. A model has one or two files.")
    original = Request(*source_and_partner(originals)) if originals else None
    truth = evaluating.Truth(labels, label_offset, original, **given)
    load_custom_ops(custom_ops)
    loaded, *later = (knapper.load(each, device=device) for each in (model, *(then or ())))
    decoding = Decoder(confidence, iou, classes, load_decoder(decoder), later)
    with progress_bars() as progress:
        result = evaluating.evaluate(
            loaded, images, truth, decoding, worst, output, progress, skip_bad
        )
    if as_json:
        print_json(result)
    else:
        _print(result)
    print_notices(result.warnings)


def _print(result: "Evaluation") -> None:
    where = "" if result.device == "cpu" else f" {DEVICES[result.device].where}"
    say(f"{'Simulated' if result.simulated else 'Run'}{where} on {result.pictures} picture(s).")
    sides = [each for each in (result, result.float) if each]
    names = _METRICS | (_ROTATED if result.task == "rotated boxes" else {})
    if rows := [
        (shown(name), *(_FORMS.get(key, _PERCENT)[0].format(getattr(side, key)) for side in sides))
        for key, name in names.items()
        if getattr(result, key) is not None
    ]:
        print_table(("", "Converted", "Float")[: len(rows[0])], rows, right=[1, 2])
    if change := result.difference:
        _, form, unit = _FORMS.get(change.metric, _PERCENT)
        interval = "too few pictures for an interval"
        if change.interval:
            low, high = map(form.format, change.interval)
            interval = f"95% interval {low} to {high}"
        say(f"{names[change.metric]} differs by {form.format(change.points)}{unit} ({interval}).")
    if result.agreement is not None:
        say(f"Agreement with float: {result.agreement:.1f}%")
    for each in result.outputs or ():
        say(printable(f"SQNR of '{each.name}': {each.sqnr_db:.1f} dB"))
    if result.worst:
        compared = result.outputs is not None
        say("\nThe pictures that lost most to float:" if compared else "\nThe worst pictures:")
        rows = [(f"{case.loss:.2f}", case.file, case.drawn or "") for case in result.worst]
        drawn = ("Drawn (float on the left)" if compared else "Drawn") * bool(rows[0][2])
        print_table(("Loss", "Picture", drawn), rows, right=[0])
