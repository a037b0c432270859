"""What the report's top suggestion recovers: python -m benchmarks.advice [MODEL...]

Each model is built at --effort fast, rebuilt with that suggestion ticked as the workbench would,
and exported. The scores are those in Knapper's simulator, on the test photos.
"""

import argparse
import json
import logging
import tempfile
from pathlib import Path

import knapper
from benchmarks.beside_vendor import CONVOLUTIONAL, FOLDER, LABELS, METRICS, UNLABELLED
from knapper.api import converting, pages
from knapper.api.keywords import takes_options
from knapper.api.request import Request
from knapper.core.options import FOR_CONVERT
from knapper.tasks.data.dataset import sample_files

LEAST_RECOVERED = {"yolox_nano": 0.5}


@takes_options(FOR_CONVERT)
def convert_to(source: Path, files: converting.Files, **options) -> knapper.Model:
    return converting.convert(Request(source, given=options), files)


def recovery(before, after) -> tuple[float, str]:
    """The share of the loss that is gone: of the score, or without one of the noise's power."""
    metric = next((e for e in (*METRICS, "agreement") if getattr(before, e) is not None), None)
    if metric is None:
        old, new = (min(output.sqnr_db for output in each.outputs) for each in (before, after))
        return 1 - 10 ** ((old - new) / 10), f"SQNR {old:.1f} to {new:.1f} dB"
    old, new = getattr(before, metric), getattr(after, metric)
    whole = 100 if metric == "agreement" else getattr(before.float, metric)
    share = (new - old) / (whole - old) if whole > old else 1
    return share, f"{metric} {old:.1f} to {new:.1f} of {whole:.1f}"


def measure(name: str, folder: Path, photos: int | None) -> bool:
    shipped, report, settings = CONVOLUTIONAL[name](), folder / "r.html", folder / "s.yaml"
    dataset = shipped.entries("calibration")[:50]
    files = converting.Files(settings=settings, report=report)
    fast = convert_to(shipped.source, files, dataset=dataset, effort="fast", **shipped.options)
    facts = json.loads(pages.facts_in(report.read_bytes()))
    if not (facts["advice"] and facts["advice"]["suggestions"]):
        print(f"{name}: nothing is suggested")
        return name not in LEAST_RECOVERED
    top = facts["advice"]["suggestions"][0]
    settings.write_text(pages.settings_with(settings.read_text(), facts, top["tensors"], []))
    rebuilt = shipped.convert(dataset=dataset, settings=settings)

    tests = sample_files(shipped.folder("test"))[:photos]
    labels = None if name in UNLABELLED else LABELS[shipped.pictures]
    before = fast.evaluate(tests, labels, original=shipped.source)
    after = rebuilt.evaluate(tests, labels, original=None if labels else shipped.source)
    recovered, change = recovery(before, after)
    times = [each.conversion.quantization.times.build_ms for each in (fast, rebuilt)]
    verdict = rebuilt.export(folder / "m.rknn").verdict
    print(
        f"{name}: {len(top['tensors'])} ticks, {top['gain_db']:+.1f} dB; {change} on {len(tests)} "
        f"photos, {recovered:.0%} of the loss; an estimated {times[0]:.2f} to {times[1]:.2f} ms; "
        f"{verdict}"
    )
    return verdict == "verified" and recovered >= LEAST_RECOVERED.get(name, recovered)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(LEAST_RECOVERED), metavar="MODEL")
    parser.add_argument("--photos", type=int, help="score only so many")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "person.txt").write_text("person\n")
    with tempfile.TemporaryDirectory() as folder:
        met = [measure(name, Path(folder), options.photos) for name in options.models]
    raise SystemExit(0 if all(met) else "A target is missed.")


if __name__ == "__main__":
    main()
