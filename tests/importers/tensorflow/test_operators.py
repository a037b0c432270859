from pathlib import Path

import numpy as np
import pytest

from tests.importers.tensorflow.cases import CASES, build, strided_slice
from tests.importers.tensorflow.graphs import Graph
from tests.importers.tensorflow.running import imported, op_types, run


@pytest.mark.parametrize("name", CASES)
def test_gives_tensorflows_answers(name, tmp_path):
    graph, outputs = build(name)
    results = run(imported(graph.save(tmp_path), outputs=outputs), graph.feeds)
    with np.load(Path(__file__).with_name("answers.npz")) as answers:
        for index, (output, found) in enumerate(zip(outputs, results, strict=True)):
            wanted = answers[f"{name}.{index}"]
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), output
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, err_msg=output)


def test_space_to_batch_becomes_dilation(tmp_path):
    graph, outputs = build("dilated_convolutions")
    source = imported(graph.save(tmp_path), outputs=outputs)
    convolutions = [node for node in source.model.graph if node.op_type == "Conv"]
    rates = [tuple(node.attributes["dilations"].value) for node in convolutions]
    assert rates == [(2, 2), (2, 2), (1, 1), (2, 3), (1, 4)]
    assert not {"Reshape", "Pad", "Slice"} & set(op_types(source))


def test_spelled_out_rectifiers_become_one_layer(tmp_path):
    graph, outputs = build("spelled_out_rectifiers")
    assert op_types(imported(graph.save(tmp_path), outputs=outputs)) == ["PRelu"] * len(outputs)


def test_strided_slices_are_numpys(tmp_path):
    g = Graph()
    x, random = g.input(4, 5, 6), g.random

    def item():
        start, stop = (None if random.random() < 0.4 else int(random.integers(-7, 8)) for _ in "ab")
        step = int(random.choice([1, 1, 2, -1, -3]))
        return int(random.integers(-4, 4)) if random.random() < 0.3 else slice(start, stop, step)

    indices = []
    for _ in range(150):
        index = [item() for _ in range(random.integers(1, 4))]
        for extra in (None, None, ...):
            if random.random() < 0.4:
                index.insert(random.integers(len(index) + 1), extra)
        indices.append(tuple(index))
    outputs = [strided_slice(g, x, index) for index in indices]
    results = run(imported(g.save(tmp_path), outputs=outputs), g.feeds)
    for index, found in zip(indices, results, strict=True):
        np.testing.assert_array_equal(found, g.feeds[x][index], str(index), strict=True)
