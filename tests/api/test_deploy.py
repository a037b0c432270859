"""`knapper deploy`, and the program that its folder builds."""

import dataclasses
import fcntl
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from subprocess import PIPE

import cv2
import numpy as np
import pytest
from onnx import helper
from PIL import Image

import knapper
from knapper.api.deploying import deploy
from knapper.core.results import as_json
from knapper.runtime.model import session_of
from knapper.runtime.modelfile import encode
from knapper.runtime.modelfile.stamping import for_npu_only
from knapper.tasks.vision import from_json
from tests.native.programs import ROOT
from tests.native.standin import segment_of, standin, standin_library, write_compiled  # noqa: F401
from tests.needs import lacks_tool
from tests.samples import model_of, picture, save
from tests.tasks import heads, layouts

HEIGHT, WIDTH = 120, 180
PHOTO = cv2.resize(picture(12, 18), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
NV12 = ("--format", "nv12", "--size", f"{WIDTH}x{HEIGHT}")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deploy")
    for suffix in ("jpg", "png", "ppm"):
        Image.fromarray(PHOTO).save(folder / f"photo.{suffix}")
    return folder


@pytest.fixture(scope="module")
def detector(work):
    source = heads.exported(work / "d.onnx", "yolov8", names={0: 'a "b"', 1: "猫", 2: "🐕\\"})
    samples = [work / "photo.png"]
    model = knapper.convert(source, recipe="yolov8", dataset=samples, mean=128, std=30)
    assert len({each.label for each in model.predict(PHOTO)}) == 3
    model.save(work / "d.knap")
    return work / "d.knap"


@pytest.fixture(scope="module")
def kept():
    """A folder that outlasts the tests, so that only changes are compiled again."""
    (folder := ROOT / "build" / "deploy").mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def cmake(*arguments):
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stdout + done.stderr


@pytest.fixture(scope="module")
def program(detector, kept, work):
    """Built from a copy of the folder, and then moved."""
    deploy(knapper.load(detector), kept / "written")
    for part in ("knapper", "predict"):
        shutil.rmtree(kept / "a copy" / part, ignore_errors=True)
    copy = shutil.copytree(kept / "written", kept / "a copy", dirs_exist_ok=True)
    cmake("-S", copy, "-B", copy / "build", "-DCMAKE_BUILD_TYPE=None")
    cmake("--build", copy / "build", "-j2")
    cmake("--install", copy / "build", "--prefix", work / "board")
    return work / "board" / "predict"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def printed(*command, **options):
    done = run(*command, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def found_in(result):
    return [each["predictions"] for each in result["runs"]]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == (pytest.approx(theirs, abs=2e-3) if isinstance(theirs, float) else theirs)


def files_in(folder):
    paths = filter(Path.is_file, folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_it_prints_what_run_prints(cli, program, detector, work, kept):
    photos = [f"{work}/./photo.{suffix}" for suffix in ("jpg", "png", "ppm")]
    for options in ((), ("--confidence", "0.3", "--iou", "0.2")):
        expected = json.loads(cli("run", detector, *photos, *options, "--json").stdout)
        assert all(found_in(expected))
        assert_same(printed(program, *photos, *options), expected)
    plain = run(kept / "a copy/build/predict", photos[0])
    assert plain.stderr == "Simulating on this CPU.\n" and "180x120" in plain.stdout
    assert set(files_in(program.parent)) == {"predict", "lib/libknapper.so", "model.knap"}


def copier(folder, recipe, shape=(1, 3, HEIGHT, WIDTH), last="Identity"):
    nodes = [helper.make_node("Relu", ["x"], ["r"]), helper.make_node(last, ["r"], ["y"])]
    source = save(model_of(nodes, {"x": shape}, ["y"], {}), folder)
    knapper.convert(source, recipe=recipe, mean=0, std=255).save(folder / "m.knap")
    return folder / "m.knap"


def reciter(folder, form):
    """It gives the outputs of one of `layouts.FORMS`, whatever it is shown."""
    outputs = [np.float32(each) for each in layouts.FORMS[form]]
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "tiny"], ["nothing"]),
        *(helper.make_node("Add", ["nothing", f"c{i}"], [f"y{i}"]) for i in range(len(outputs))),
    ]
    weights = {f"c{i}": each for i, each in enumerate(outputs)} | {"tiny": np.float32([1e-6])}
    names = [f"y{i}" for i in range(len(outputs))]
    source = save(model_of(nodes, {"x": layouts.SPEC.shape}, names, weights), folder)
    knapper.convert(source, recipe=form.split()[0]).save(folder / "m.knap")
    return folder / "m.knap"


@pytest.mark.parametrize("field", ["mask", "keypoints", "corners", "embedding", "semantic"])
def test_each_field_is_as_run_prints_it(cli, program, work, tmp_path, field):
    if field == "embedding":
        model = copier(tmp_path, "embedding", (1, 3, 8, 8), "Flatten")
    elif field == "semantic":
        model, field = copier(tmp_path, "deeplab"), "mask"
    else:
        forms = {"mask": layouts.MASKS, "keypoints": layouts.POSES, "corners": layouts.ROTATED}
        model = reciter(tmp_path, next(iter(forms[field])))
    expected = json.loads(cli("run", model, work / "photo.png", "--json").stdout)
    assert field in found_in(expected)[0][0]
    assert_same(printed(program, "--model", model, work / "photo.png"), expected)


def test_photos_are_read_as_python_reads_them(program, tmp_path):
    model, image = copier(tmp_path, "picture"), Image.fromarray(PHOTO)
    for code in range(1, 9):
        (exif := Image.Exif())[0x112] = code
        exif.endian = "<>"[code % 2]
        image.save(tmp_path / f"turned{code}.jpg", exif=exif)
    image.save(tmp_path / "turned.png", exif=exif)
    image.save(tmp_path / "progressive.jpg", progressive=True)
    for name in ("L.jpg", "CMYK.jpg", "L.png", "P.png", "RGBA.png", "1.png", "L.pgm"):
        image.convert(name.split(".")[0]).save(tmp_path / name)
    for name in ("deep.png", "deep.ppm"):
        cv2.imwrite(str(tmp_path / name), PHOTO.astype(np.uint16) * 256 + 7)
    (tmp_path / "text.pgm").write_text("P2 # a comment\n2 2\n255\n0 90\n200 255\n")
    photos = [each for each in tmp_path.iterdir() if each.suffix not in (".onnx", ".knap")]
    loaded = knapper.load(model)
    results = found_in(printed(program, "--model", model, *photos))
    for photo, (found,) in zip(photos, results, strict=True):
        difference = from_json(found).picture.astype(int) - loaded.predict(photo)[0].picture
        assert np.abs(difference).max() <= 2 * (photo.stem == "CMYK"), photo.name


@pytest.mark.parametrize("suffix", ["jpg", "png", "ppm"])
def test_a_photo_that_is_cut_short_is_an_error(program, work, tmp_path, suffix):
    whole = (work / f"photo.{suffix}").read_bytes()
    for size in (0, 12, 40, len(whole) // 2):
        (tmp_path / "bad").write_bytes(whole[:size])
        done = run(program, "--json", tmp_path / "bad")
        assert (done.returncode, done.stdout) == (1, "") and "Can't read the photo" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give one of: photos"),
        ("absent.jpg", "absent.jpg: No such file"),
        (".", "Is a directory"),
        ("photo.jpg --model photo.jpg", "Can't load photo.jpg"),
        ("photo.jpg --confidence 2", "from 0 to 1"),
        ("photo.jpg --iou", "needs a value"),
        ("photo.jpg --device gpu", "Use cpu, npu or npu-zero-copy"),
        ("photo.jpg --device npu", "no segments compiled"),
        ("photo.jpg --size 4x4", "--size applies only to"),
        ("photo.jpg --fast", "no option --fast"),
        ("--raw photo.ppm", "need --format and --size"),
        ("--raw photo.ppm --format nv12 --size 5x4", "even width and height"),
        ("--raw photo.ppm --format rgb --size 0x4", "The width in --size"),
        ("--raw photo.ppm --format rgb --size 4x4 --stride 11", "less than a row's 12 bytes"),
        ("--raw photo.ppm --format rgb --size 900x900", "of the 2430000 bytes of frame 0"),
        ("--camera photo.ppm", "is not a V4L2 device"),
    ],
)
def test_mistakes_are_named(program, work, arguments, message):
    done = run(program, "--json", *arguments.split(), cwd=work)
    assert (done.returncode, done.stdout) == (1, "") and message in done.stderr


def as_nv12(rgb):
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return np.vstack([planes[:HEIGHT], planes[HEIGHT:].reshape(2, -1).T.reshape(-1, WIDTH)])


def padded(rows, count=12):
    return np.pad(rows, ((0, 0), (0, count)), constant_values=77).tobytes()


def expected_of(detector, nv12):
    return as_json(knapper.load(detector).predict(cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12)))


def test_raw_frames_come_back_in_order(program, detector, tmp_path):
    frames = [as_nv12(np.roll(PHOTO, 20 * shift, 1)) for shift in range(7)]
    (file := tmp_path / "frames").write_bytes(b"".join(map(padded, frames)))
    result = printed(program, "--raw", file, *NV12, "--stride", WIDTH + 12)
    assert [each["frame"] for each in result["runs"]] == list(range(7))
    assert_same(found_in(result), [expected_of(detector, frame) for frame in frames])

    file.write_bytes(frames[0].tobytes() * 3 + b"rest")
    with file.open() as stdin:
        done = run(program, "--json", "--raw", "-", *NV12, stdin=stdin)
    assert done.returncode == 1 and "ends after 4 of the 32400 bytes of frame 3" in done.stderr
    assert found_in(json.loads(done.stdout)) == found_in(result)[:1] * 3


@pytest.mark.parametrize("ending", ["stall", "interrupt"])
def test_a_live_pipe_gets_each_result_at_once(program, ending):
    timeout = "1" if ending == "stall" else "100"
    command = [program, "--json", "--raw", "-", *NV12, "--timeout", timeout]
    reading, writing = os.pipe()
    os.write(writing, as_nv12(PHOTO).tobytes())
    with subprocess.Popen(command, stdin=reading, stdout=PIPE, stderr=PIPE) as child:
        start = child.stdout.readline() + child.stdout.readline()
        if ending == "interrupt":
            child.send_signal(signal.SIGINT)
        assert len(json.loads(start + child.stdout.read())["runs"]) == 1
        assert (b"has stalled" in child.stderr.read()) == child.wait() == (ending == "stall")
    os.close(reading), os.close(writing)


@pytest.fixture(scope="module")
def driver(work):
    source, library = Path(__file__).with_name("standin_v4l2.c"), work / "v4l2.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


def camera(driver, path, code="NV12", planes=0, fault=""):
    """The environment in which `path` is a camera that shows the photo."""
    nv12, offset = as_nv12(PHOTO), 64 * (planes > 0)
    pair = [nv12[:HEIGHT], nv12[HEIGHT:].repeat(2, 0)]
    parts = {
        "NM12": [nv12[:HEIGHT], nv12[HEIGHT:]],
        "YUYV": [np.dstack(pair).reshape(HEIGHT, -1)],
        "UYVY": [np.dstack(pair[::-1]).reshape(HEIGHT, -1)],
        "BGR3": [cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12).reshape(HEIGHT, -1)],
    }.get(code, [nv12])
    path.write_bytes(b"".join((bytes(offset) + padded(each)).ljust(1 << 16) for each in parts))
    stride = parts[0].shape[1] + 12
    form = f"{code} {WIDTH} {HEIGHT} {stride} {planes} {stride * len(parts[0])} {offset}"
    return os.environ | {"LD_PRELOAD": str(driver), "CAMERA": form, "CAMERA_FAULT": fault}


@pytest.mark.parametrize(
    ("code", "planes"),
    [("NV12", 0), ("NV12", 1), ("NM12", 2), ("YUYV", 0), ("UYVY", 1), ("BGR3", 0)],
)
def test_a_camera_is_read(program, detector, driver, tmp_path, code, planes):
    environment = camera(driver, device := tmp_path / "video0", code, planes)
    result = printed(program, "--camera", device, "--frames", 5, "--size=64x48", env=environment)
    assert_same(found_in(result), [expected_of(detector, as_nv12(PHOTO))] * 5)
    assert result["warnings"] == ["The camera gives 180x120, not the size asked for."]


def test_a_camera_may_fail(program, driver, tmp_path):
    device = tmp_path / "video0"
    command = program, "--camera", device, "--timeout", "0.2"
    for fault, message in {"stall": "has stalled", "unplug": "No such device"}.items():
        done = run(*command, "--json", env=camera(driver, device, fault=fault))
        assert done.returncode == 1 and message in done.stderr
        assert len(json.loads(done.stdout)["runs"]) == 2
    result = printed(*command, "--frames", 2, env=camera(driver, device, fault="damage"))
    assert [each["frame"] for each in result["runs"]] == [1, 3]
    assert "gives no NV12, NV21" in run(*command, env=camera(driver, device, "MJPG")).stderr


@pytest.mark.usefixtures("standin")
@pytest.mark.parametrize("left_to_cpu", [0, 2])
def test_the_boards_file_runs_without_the_covered_weights(
    cli, program, classifier, photos, work, tmp_path, left_to_cpu
):
    model = knapper.convert(classifier, dataset=photos, mean=128, std=64, recipe="classify")
    layers = session_of(model).program()
    segment = segment_of(layers, 0, len(layers.layers) - left_to_cpu)
    whole = write_compiled(layers, tmp_path / "m.rknn.knap", [segment])
    app = shutil.copytree(program.parent, tmp_path / "app", ignore=lambda *_: ["model.knap"])
    shutil.move(app / "predict", app / "program")
    result = json.loads(cli("deploy", whole, "-o", app, "--json").stdout)
    slim = Path(result["npu_model"])
    weights = layers.layers[0].inputs[1].data.tobytes()
    assert [each.read_bytes().count(weights) for each in (whole, slim)] == [2, 1]
    assert Path(result["model"]).read_bytes() == session_of(model).data

    photo = work / "photo.png"
    expected = json.loads(cli("run", whole, photo, "--device", "npu", "--json").stdout)
    assert json.loads(cli("run", slim, photo, "--device", "npu", "--json").stdout) == expected
    assert_same(printed(app / "program", photo), expected)
    assert printed(app / "program", photo, "--device", "cpu")["device"] == "cpu"
    assert "only as compiled for the NPU" in cli("inspect", slim).stderr
    with pytest.raises(knapper.KnapperError, match=r"model\.knap that `knapper deploy` wrote"):
        session_of(knapper.load(slim, device="npu")).program()

    broken = os.environ | {"STANDIN_FAIL": "rknn_init"}
    result = printed(app / "program", photo, env=broken)
    assert result["device"] == "cpu" and "rknn_init returned" in result["warnings"][0]
    (app / "model.knap").unlink()
    assert printed(app / "program", photo)["device"] == "npu"
    assert "rknn_init returned" in run(app / "program", photo, env=broken).stderr


@pytest.mark.usefixtures("standin")
def test_each_set_of_shapes_loses_its_weights(detector, tmp_path):
    layers = session_of(knapper.load(detector)).program()
    layers.compiled = [segment_of(layers, 0, len(layers.layers))]
    one = for_npu_only(encode(layers))
    two = for_npu_only(encode(dataclasses.replace(layers, variants=[layers])))
    weights = max((t.data.tobytes() for t in layers.tensors() if t.data is not None), key=len)
    assert one.count(weights) == two.count(weights) == 1
    (tmp_path / "m.knap").write_bytes(two)
    assert knapper.load(tmp_path / "m.knap", device="npu").predict(PHOTO)


def test_the_toolkit_compiles_it(cli, classifier, photos, tmp_path, vendor_python):
    model = knapper.convert(classifier, dataset=photos, mean=128, std=64, recipe="classify")
    model.save(knap := tmp_path / "m.knap")
    done = cli("deploy", knap, "-o", tmp_path / "app", "--dataset", photos, "--json")
    result = json.loads(done.stdout)
    assert result["verdict"] == "verified" and Path(result["npu_model"]).is_file()


@pytest.mark.slow
def test_it_builds_for_armhf(cli, detector, kept, work, monkeypatch):
    if not (shutil.which("arm-linux-gnueabihf-g++") and shutil.which("qemu-arm")):
        lacks_tool("needs g++-arm-linux-gnueabihf and qemu-user")
    monkeypatch.setenv("CMAKE_BUILD_TYPE", "None")
    done = cli("deploy", detector, "-o", kept / "cross", "--arch", "armhf", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    command = "qemu-arm", "-L", "/usr/arm-linux-gnueabihf", Path(result["board"], "predict")
    expected = json.loads(cli("run", detector, work / "photo.ppm", "--json").stdout)
    assert_same(printed(*command, work / "photo.ppm"), expected)
    if any("no JPEG" in each for each in result["warnings"]):
        assert "built without libjpeg" in run(*command, work / "photo.jpg").stderr


def test_what_cant_be_deployed_writes_nothing(
    cli, classifier_knap, detector, tmp_path, monkeypatch
):
    app = tmp_path / "app"
    assert "has no recipe" in cli("deploy", classifier_knap, "-o", app).stderr
    assert "Use aarch64 or armhf" in cli("deploy", detector, "-o", app, "--arch", "x86").stderr
    assert "it is a file" in cli("deploy", detector, "-o", detector).stderr
    monkeypatch.setenv("PATH", str(tmp_path))
    done = cli("deploy", detector, "-o", app, "--arch", "aarch64")
    assert done.returncode == 1 and "apt install g++-aarch64-linux-gnu" in done.stderr
    assert not app.exists()


def test_a_users_files_are_never_overwritten(cli, detector, tmp_path):
    (app := tmp_path / "app").mkdir()
    for name in ("README.md", "model.npu.knap"):
        (app / name).write_text("mine")
        assert f"has '{name}', which" in cli("deploy", detector, "-o", app).stderr
        assert files_in(app) == {name: b"mine"}
        (app / name).unlink()

    layers = session_of(knapper.load(detector)).program()
    compiled = write_compiled(layers, tmp_path / "c.knap")
    assert "compiled already" in cli("deploy", compiled, "-o", app, "--accept-loss").stderr
    assert cli("deploy", compiled, "-o", app).stderr == ""
    for name in ("notes", "predict/main.cpp"):
        (app / name).write_text("mine")
    for _ in range(2):
        done = cli("deploy", detector, "-o", app)
        assert "is not compiled" in done.stderr and "'predict/main.cpp' are kept" in done.stderr
    found = files_in(app)
    assert found["notes"] == found["predict/main.cpp"] == b"mine" and "model.npu.knap" not in found
