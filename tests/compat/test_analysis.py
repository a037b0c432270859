import re

import numpy as np
import pytest

from knapper.compat import RKNN
from tests.samples import classifier_model, picture, run_float, save


def built(folder, photos, quantized=True):
    model = classifier_model()
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = "/b.1/relu:0"
    rknn = RKNN()
    rknn.config(mean_values=[[128] * 3], std_values=[[64] * 3], target_platform="rk3588")
    rknn.load_onnx(str(save(model, folder)))
    assert rknn.build(quantized, str(photos)) == 0
    return rknn, model


@pytest.mark.parametrize("quantized", [True, False])
def test_folder_has_the_vendors_files(quantized, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rknn, model = built(tmp_path, photos, quantized)
    pixels = picture(16, 24)[None]
    np.save("x.npy", pixels.transpose(0, 3, 1, 2))
    assert rknn.accuracy_analysis(["x.npy"]) == 0
    folder = tmp_path / "snapshot"
    files = dict(map(str.split, (folder / "map_name_to_file.txt").read_text().splitlines()[2:]))
    assert files["/b.1/relu:0"] == "_b_1_relu_0.txt"
    golden, ours = (np.load(folder / side / "npy/scores.npy") for side in ("golden", "simulator"))
    (expected,) = run_float(model, image=(np.load("x.npy") - 128.0) / 64)
    np.testing.assert_allclose(golden, expected, atol=1e-4)
    np.testing.assert_allclose(np.loadtxt(folder / "golden/scores.txt"), golden.ravel(), 1e-6)
    rknn.init_runtime()
    np.testing.assert_array_equal(ours, rknn.inference([pixels])[0])

    table = (folder / "error_analysis.txt").read_text()
    assert "\n[Input] image " in table and "\n[Conv] sums\n[Relu] /b.1/relu:0 " in table
    row = re.search(r"^\[\w+\] scores +(\S+) \| (\S+) +(\S+) \| (\S+)$", table, re.MULTILINE)
    assert float(row[2]) == pytest.approx(np.linalg.norm(golden - ours), abs=1e-5)

    assert rknn.accuracy_analysis([pixels], "arrays") == 0
    assert (tmp_path / "arrays/error_analysis.txt").read_text() == table


def test_mistakes_return_minus_one(photos, tmp_path):
    rknn, _ = built(tmp_path, photos)
    photo, folder = str(photos / "0.png"), tmp_path / "out"
    for inputs in (photo, [], [photo, photo], ["missing.png"], [3], [np.zeros((2, 2))]):
        assert rknn.accuracy_analysis(inputs, folder) == -1
    assert not folder.exists()
    assert rknn.accuracy_analysis([photo], tmp_path / "model.onnx") == -1
