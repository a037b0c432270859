"""Runs each `sh` block. A `console` block is for a board."""

import json
import re
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

pytestmark = pytest.mark.slow

TUTORIALS = Path(__file__).parents[1] / "docs" / "start"
MODELS = {
    "yolox": ("yolox_nano.onnx", "models/onnx/yolox_nano/yolox_nano.onnx"),
    "yolo11": ("yolo11n.onnx", "zoo/untrained/yolo11n.onnx"),
    "ppyoloe": ("ppyoloe", "models/paddle/ppyoloe_nms"),
    "maskrcnn": ("maskrcnn.onnx", "models/onnx/maskrcnn_small/maskrcnn_small.onnx"),
}


@pytest.fixture
def follow(cli, vendor_python, tmp_path, monkeypatch):
    """Runs a tutorial among these files. Returns what its command for the board prints here."""
    monkeypatch.chdir(tmp_path)

    def run(name, links, folders):
        for folder, files in folders.items():
            Path(folder).mkdir()
            links |= {f"{folder}/{file.name}": file for file in files}
        for link, file in links.items():
            Path(link).symlink_to(file)
        text = (TUTORIALS / f"{name}.md").read_text()
        for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
            words = shlex.split(line)[1:]
            result = cli(*words)
            assert result.returncode == 0, f"{line}\n{result.stderr}"
            assert "-o" not in words or Path(words[words.index("-o") + 1]).stat().st_size
        (on_the_board,) = re.findall(r"\$ knapper (.*) --device npu", text)
        return cli(*on_the_board.split()).stdout

    return run


@pytest.mark.parametrize("name", MODELS)
def test_a_detector(follow, shared, name):
    coco, (link, model) = shared / "images" / "coco", MODELS[name]
    photos = sorted((coco / "test").iterdir())
    links = {
        link: shared / model,
        "street.jpg": photos[0],
        "instances.json": coco / "instances.json",
    }
    assert "street.jpg  640x426" in follow(name, links, {"photos": photos[:1], "val": photos[1:4]})


def test_ocr(follow, shared):
    text = shared / "images" / "text"
    links = {
        f"{kind}.onnx": shared / f"zoo/trained/ppocr_v4_{kind}.onnx" for kind in ("det", "rec")
    }
    links |= {"page.jpg": text / "pages/test/006.jpg", "truth.json": text / "truth.json"}
    folders = {
        kind: sorted((text / kind / "calibration").iterdir())[:count]
        for kind, count in (("pages", 1), ("lines", 3))
    }
    assert "WZY-1926" in follow("ocr", links, folders)


def test_speech_and_text(cli, shared, vendor_python, tmp_path, monkeypatch, capfd):
    """Its Python blocks run too."""
    monkeypatch.chdir(tmp_path)
    download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "silero-vad==6.3"]
    subprocess.run(download, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("silero_vad*.whl"))) as wheel:
        Path("silero_vad.onnx").write_bytes(wheel.read("silero_vad/data/silero_vad.onnx"))
    Path("minilm.onnx").symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    Path("recordings").mkdir()
    for number, link in enumerate(("recordings/0.wav", "recordings/1.wav", "talk.wav")):
        Path(link).symlink_to(shared / "audio" / f"{number}.wav")
    sentences = json.loads((shared / "audio" / "text.json").read_text())
    Path("sentences.txt").write_text("\n".join(sentences))

    text, names, printed = (TUTORIALS / "speech-and-text.md").read_text(), {}, ""
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
            printed += capfd.readouterr().out
        for line in code.splitlines() if language == "sh" else ():
            result = cli(*shlex.split(line)[1:])
            assert result.returncode == 0, f"{line}\n{result.stderr}"
            printed += result.stdout + result.stderr
    assert "--constant sr=16000" in printed
    assert 0.3 < sum(names["speaking"]) / len(names["speaking"]) < 0.95
    assert printed.endswith("\nverified\nSwitch off the light in the hallway.\n")
    assert Path("vad.rknn").stat().st_size and Path("minilm.knap").stat().st_size < 35e6
