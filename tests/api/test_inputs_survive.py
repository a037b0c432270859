"""No output takes the place of something that was read."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import knapper
from knapper.compat import RKNN
from knapper.compiler import stages
from knapper.runtime.container import read_records, write_records
from tests.backends.rknn.stand_in import export  # noqa: F401
from tests.samples import classifier_model

CONVERT = "convert m.onnx --dataset list.txt --effort fast --recipe r.yaml --classes names.txt"
OPTIONS = {"dataset": "list.txt", "effort": "fast", "recipe": "r.yaml", "classes": "names.txt"}
READ = ["m.onnx", "m.data", "list.txt", "photos/3.png", "r.yaml", "names.txt"]


@pytest.fixture(scope="module")
def made(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(photos, folder / "photos")
    weights = {"save_as_external_data": True, "location": "m.data", "size_threshold": 100}
    onnx.save(classifier_model(), folder / "m.onnx", **weights)
    (folder / "list.txt").write_text("".join(f"photos/{n}.png\n" for n in range(4)))
    (folder / "r.yaml").write_text("based_on: classify\n")
    (folder / "names.txt").write_text("a\nb\nc\nd\ne\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        model = knapper.convert("m.onnx", save_settings="s.yaml", **OPTIONS)
        model.save("m.knap")
    return folder, model


@pytest.fixture
def project(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made[0], tmp_path / "moved"))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(cli, line):
    before, result = contents(), cli(*line.split())
    assert result.returncode == 1 and "Error: The output" in result.stderr, result.stderr
    assert contents() == before


@pytest.mark.parametrize("name", READ)
def test_convert_refuses_before_the_work(cli, project, monkeypatch, name):
    monkeypatch.setattr(stages, "run_reference", lambda _: pytest.fail("the work began"))
    Path("soft.knap").symlink_to(name)
    Path("hard.html").hardlink_to(name)
    for output in (f"-o {name}", f"--save-settings {name}", "-o soft.knap", "--report hard.html"):
        assert_refused(cli, f"{CONVERT} {output}")
    with pytest.raises(knapper.KnapperError, match="The output"):
        knapper.convert("m.onnx", save_settings=name, **OPTIONS)


@pytest.mark.parametrize("name", READ)
def test_a_converted_model_remembers_what_was_read(made, name):
    folder, model = made
    before = (folder / name).read_bytes()
    for write in (model.save, lambda path: model.export(path, "onnx")):
        with pytest.raises(knapper.KnapperError, match="The output"):
            write(folder / name)
    assert (folder / name).read_bytes() == before


@pytest.mark.parametrize(
    "line",
    [
        "export m.knap -o renamed.onnx",
        "export m.knap --format tflite -o m.data",
        "export m.knap --format onnx -o m.knap",
        "profile m.knap --csv renamed.onnx",
        "segment m.knap --budget-ms 1 -o m.data",
        "run m.knap photos/0.png -o photos/0.png",
        "run m.knap photos/0.png --classes names.json -o names.json",
        "run m.knap x.npz -o x.npz",
        "eval m.knap photos --float renamed.onnx -o photos",
        "analyze renamed.onnx dump/0/float/image.npy -o dump",
        "convert renamed.onnx --custom-ops ops.py -o ops.py",
        "convert renamed.onnx --settings s.yaml -o s.yaml",
    ],
)
def test_each_command_refuses(cli, project, line):
    Path("m.onnx").rename("renamed.onnx")
    shutil.copy("names.txt", "names.json")
    shutil.copy("photos/0.png", "photos/1-0.jpg")
    Path("dump/0/float").mkdir(parents=True)
    np.save("dump/0/float/image.npy", image := np.zeros((1, 3, 16, 24), np.float32))
    np.savez("x.npz", image=image)
    Path("ops.py").write_text(
        "class Op:\n op_type = 'cstSurvivor'\n"
        " def shape_infer(s, n, a, b): return a, b\n def compute(s, n, x): return x\n"
    )
    assert_refused(cli, line)


def test_a_source_that_is_not_recorded_or_has_changed_is_spared_too(cli, project):
    records = read_records(Path("m.knap").read_bytes())
    del records[0].fields["sources"]
    Path("old.knap").write_bytes(write_records(records))
    assert_refused(cli, "export old.knap -o m.onnx")
    for _ in range(2):
        assert cli("export", "old.knap", "-o", "old.onnx").returncode == 0
    onnx.save(classifier_model(), "m.onnx")
    assert_refused(cli, "export m.knap -o m.onnx")


def test_the_file_tells_nothing_of_where_its_source_was(cli, project, made):
    Path("m.onnx").rename("secret.onnx")
    assert cli(*CONVERT.replace("m.onnx", "secret.onnx").split()).returncode == 0
    assert Path("secret.knap").read_bytes() == (made[0] / "m.knap").read_bytes()


@pytest.mark.parametrize(
    "line",
    [
        "convert m.onnx --settings s.yaml --save-settings s.yaml",
        "segment m.knap --budget-ms 1 -o m.knap",
        "export m.knap -o out.onnx",
        "run m.knap photos -o drawn",
        "analyze m.onnx photos/0.png -o dump",
        "deploy m.knap -o app",
    ],
)
def test_what_loses_nothing_can_be_repeated(cli, project, line):
    for _ in range(2):
        assert (result := cli(*line.split())).returncode == 0, result.stderr


def test_a_loaded_model_is_saved_in_place_but_not_over_its_source(project):
    before, model = contents(), knapper.load("m.knap")
    model.save("m.knap")
    for name in ("m.onnx", "m.data"):
        with pytest.raises(knapper.KnapperError, match="source model"):
            model.save(name)
    assert contents() == before


def test_the_file_beside_a_rknn_replaces_only_an_earlier_one(cli, export):  # noqa: F811
    assert export("none").returncode == 0
    assert cli("export", "m.rknn.knap", "-o", "m.rknn").returncode == 0
    shutil.copy("m.knap", "m.rknn.knap")
    assert_refused(cli, "export m.rknn.knap -o m.rknn")


def test_the_vendors_methods_refuse(project, capfd):
    before, rknn = contents(), RKNN()
    rknn.config(target_platform="rk3588", quantized_algorithm="normal")
    assert rknn.load_onnx("m.onnx") == 0
    assert rknn.hybrid_quantization_step1("list.txt") == -1  # it writes m.data
    assert rknn.build(dataset="list.txt") == 0
    for name in READ[:4]:
        assert rknn.export_rknn(name) == rknn.export_rknn_precompile_model(name) == -1
    assert capfd.readouterr().err.count("The output") == 9 and contents() == before
