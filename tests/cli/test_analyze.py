import csv
import json
import shlex

import numpy as np
import onnx

from tests.samples import difference_model, run_float, save

NORMALIZATION = ("--mean", "128", "--std", "64")


def test_report_dumps_and_csv_agree(cli, classifier, photos, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 3, 16, 24))
    np.save(tmp_path / "x.npy", pixels)
    arguments = (classifier, tmp_path / "x.npy", "--dataset", photos, *NORMALIZATION)
    facts = json.loads(cli("analyze", *arguments, "-o", tmp_path / "a" / "b", "--json").stdout)
    stem = next(layer for layer in facts["layers"] if layer["name"] == "stem")
    assert (stem["op"], stem["tensor"]) == ("Conv+Relu", "features")
    folder = tmp_path / "a" / "b"
    ours, theirs = (np.load(folder / "0" / side / stem["file"]) for side in ("simulated", "float"))
    (expected,) = run_float(onnx.load(classifier), ["features"], image=(pixels - 128) / 64)
    np.testing.assert_allclose(theirs, expected, atol=1e-4)
    assert np.isclose(stem["accumulated"]["euclidean"], np.linalg.norm(ours - theirs))
    rows = list(csv.DictReader((folder / "layers.csv").read_text().splitlines()))
    assert [float(row["accumulated_cosine"]) for row in rows] == [
        layer["accumulated"]["cosine"] for layer in facts["layers"]
    ]
    text = cli("analyze", *arguments).stdout
    assert "Conv+Relu" in text and f"1. {facts['worst'][0]['name']} " in text


def test_remedy_is_a_settings_file_that_helps(cli, classifier, photos, tmp_path):
    arguments = (classifier, "--dataset", photos, *NORMALIZATION, "--effort", "fast", "--json")
    before = json.loads(cli("analyze", *arguments).stdout)
    finding = next(each for each in before["worst"] if each["name"] == "stem")
    (tmp_path / "s.yaml").write_text(finding["settings"])
    after = json.loads(cli("analyze", *arguments, "--settings", tmp_path / "s.yaml").stdout)
    stem = next(layer for layer in after["layers"] if layer["name"] == "stem")
    assert stem["isolated"]["sqnr_db"] > finding["isolated"]["sqnr_db"] + 3


def test_knap_alone_names_the_command_that_analyzes_it(cli, classifier, classifier_knap, photos):
    refusal = cli("analyze", classifier_knap)
    assert refusal.returncode
    words = shlex.split(refusal.stderr.partition(": knapper ")[2])
    filled = [{"MODEL": classifier, "DATASET": photos}.get(word, word) for word in words]
    assert "on 4 samples" in cli(*filled).stdout
    other = cli("analyze", classifier, classifier_knap, "--dataset", photos)
    assert other.returncode and "another model" in other.stderr


def test_samples_for_several_inputs(cli, photos, tmp_path):
    model, files = save(difference_model(), tmp_path), sorted(photos.iterdir())
    (tmp_path / "list.txt").write_text(f"{files[0]} {files[1]}\n")
    for given, count in ((files, 2), ([tmp_path / "list.txt"], 1), ([], 1)):
        assert len(json.loads(cli("analyze", model, *given, "--json").stdout)["samples"]) == count
    assert "takes 2 inputs" in cli("analyze", model, *files[:3]).stderr
    assert "does not exist" in cli("analyze", model, "none.png").stderr
    assert "Can't make the folder" in cli("analyze", model, "-o", model).stderr


def test_run_warns_of_unit_data(cli, classifier_knap, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((1, 3, 16, 24)))
    done = cli("run", classifier_knap, tmp_path / "x.npy", tmp_path / "x.npy")
    assert not done.returncode and done.stderr.count("Warning: The input 'image'") == 1
