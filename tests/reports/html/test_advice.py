"""What a report advises must come true in the rebuild, as judged by ONNX Runtime."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import knapper
from knapper.api import converting, pages
from knapper.api.request import Request
from knapper.core.errors import OptionError
from knapper.reports.html.ticks import FLOAT16_IO
from tests.compiler.quantize.networks import error, random_network, samples
from tests.graphs import Graph
from tests.samples import classifier_model, save


class Build:
    def __init__(self, g, folder, settings=None, report=True, **options):
        folder.mkdir(exist_ok=True)
        self.g, self.folder = g, folder
        files = converting.Files(
            folder / "m.knap", folder / "s.yaml", folder / "r.html" if report else None
        )
        given = {"dataset": samples(g, range(8))} | options
        request = Request(g.save(folder / "m.onnx"), None, given, settings)
        self.model = converting.convert(request, files)
        self.facts = json.loads(pages.facts_in(files.report.read_bytes())) if report else {}
        self.advice = self.facts.get("advice")

    @property
    def ms(self):
        return self.model.conversion.quantization.times.build_ms

    @property
    def decibels(self):
        return -20 * np.log10(error(self.g, SimpleNamespace(model=self.model)))

    @property
    def wide(self):
        return {node["tensor"] for node in self.facts["nodes"] if node.get("returnable")}

    def rebuilt(self, wide=(), narrow=(), report=True):
        saved, given = (self.folder / "s.yaml").read_text(), self.folder / "given.yaml"
        given.write_text(pages.settings_with(saved, self.facts, wide, narrow))
        return Build(self.g, self.folder / "again", given, report)


def with_a_harmless_looking_layer():
    """A large offset leaves 'Add' a high SQNR of its own, and the next layer takes it away."""
    g = Graph()
    y = g.Relu(g.Conv(g.input(1, 8, 16, 16), g.random(8, 8, 3, 3) / 4, pads=[1] * 4))
    offset = np.zeros((1, 8, 16, 16), np.float32)
    offset[..., ::2] = 150
    y = g.Sub(g.Add(y, offset), offset * 0.999)
    for _ in range(3):
        y = g.Relu(g.Conv(y, g.random(8, 8, 3, 3) / 4, pads=[1] * 4))
    return g.returning(y)


@pytest.mark.parametrize("target", ["rk3588", "rv1106"])
def test_the_top_suggestion_takes_the_neighbours_along_and_gains_what_it_says(tmp_path, target):
    fast = Build(with_a_harmless_looking_layer(), tmp_path, effort="fast", target=target)
    top = fast.advice["suggestions"][0]
    assert {"Add2_0", "Sub3_0"} <= set(top["tensors"]) and len(top["tensors"]) <= 4
    rebuilt = fast.rebuilt(top["tensors"])
    assert rebuilt.wide == set(top["tensors"])
    assert rebuilt.decibels - fast.decibels == pytest.approx(top["gain_db"], abs=2.5)
    assert top["gain_db"] > 6 and rebuilt.ms - fast.ms == pytest.approx(top["added_ms"])


@pytest.mark.parametrize("options", [{"effort": "fast"}, {"time_budget": 30}])
def test_each_point_of_the_curve_is_what_its_ticks_build(tmp_path, options):
    build = Build(random_network(1, depth=3), tmp_path, **options)
    curve = build.advice["curve"]
    assert len(curve) > 3 and any(point["narrow"] for point in curve) == bool(build.wide)
    assert bool(build.wide) == ("time_budget" in options)
    for point in (curve[0], curve[len(curve) // 2], curve[-2]):
        rebuilt = build.rebuilt(point["wide"], point["narrow"], report=False)
        assert rebuilt.ms == pytest.approx(point["latency_ms"], rel=0.01)
        assert rebuilt.decibels == pytest.approx(point["sqnr_db"], abs=3)


def test_layers_go_back_to_8_bits_whatever_the_effort_had_decided(tmp_path):
    default = Build(with_a_harmless_looking_layer(), tmp_path)
    assert default.wide and default.facts["types"] == "int8 + float16"
    narrow = default.rebuilt(narrow=default.wide)
    assert narrow.facts["types"] == "int8" and narrow.decibels < default.decibels - 6
    for ticks in ({"wide": default.wide}, {"narrow": ["x0"]}, {"wide": ["nothing"]}):
        with pytest.raises(OptionError, match="can't get"):
            default.rebuilt(**ticks)


def test_outputs_that_one_scale_wrecks_are_advised_float16(tmp_path):
    g = Graph()
    x = g.input(1, 8, 8, 8)
    boxes, scores = g.Conv(x, g.random(4, 8, 1, 1) * 200), g.Conv(x, g.random(4, 8, 1, 1))
    fast = Build(g.returning(g.Concat(boxes, g.Sigmoid(scores), axis=1)), tmp_path, effort="fast")
    top = fast.advice["suggestions"][0]
    assert FLOAT16_IO in top["tensors"]
    errors = [each.facts["errors"] for each in (fast, fast.rebuilt(top["tensors"]))]
    before, after = (max(part["relative_error"] for part in each) for each in errors)
    assert after < 0.05 < 0.5 < before


def test_analyze_gives_the_same_advice_as_settings_that_work(tmp_path, cli):
    fast = Build(g := with_a_harmless_looking_layer(), tmp_path, effort="fast")
    options = {"dataset": samples(g, range(8)), "effort": "fast"}
    result = knapper.analyze(tmp_path / "m.onnx", **options)
    assert result.worst[0].tensor == "Add2_0" and "Sub3_0" in result.worst[0].settings
    assert result.suggestions[0].gain_db == pytest.approx(fast.advice["suggestions"][0]["gain_db"])
    (settings := tmp_path / "advised.yaml").write_text(result.suggestions[0].settings)
    assert (
        Build(g, tmp_path / "advised", settings, False, effort="fast").decibels > fast.decibels + 6
    )

    np.save(tmp_path / "0.npy", g.arrays[0])
    said = cli("analyze", tmp_path / "m.onnx", "--dataset", tmp_path / "0.npy", "--effort=fast")
    assert "Add2_0" in said.stdout.partition("What gains most from 16 bits")[2]


def test_a_conversion_without_a_report_probes_nothing(tmp_path):
    g, stages = random_network(0, depth=2), set()
    knapper.convert(
        g.save(tmp_path / "m.onnx"),
        dataset=samples(g, range(4)),
        effort="fast",
        progress=lambda stage, *_: stages.add(stage),
    )
    assert "Calibrating" in stages and not any("effect" in stage for stage in stages)


def test_builds_are_titled_by_their_real_types(tmp_path):
    g = random_network(0, depth=2)
    fast = Build(g, tmp_path, effort="fast")
    fast.model.export(quantized := tmp_path / "qdq.onnx")
    converting.convert(Request(quantized), converting.Files(report=tmp_path / "q.html"))
    facts = json.loads(pages.facts_in((tmp_path / "q.html").read_bytes()))
    assert facts["types"] == "int8" == pages.types_of({"nodes": facts["nodes"]})
    assert pages.types_of(Build(g, tmp_path, dataset=None).facts) == "float16"
    weights = Build(g, tmp_path, dataset=None, target="rk3562", quantized_type="w8a16")
    assert pages.types_of(weights.facts) == "w8a16"


def test_every_node_of_the_source_has_a_layer(tmp_path):
    g = random_network(2)
    last, g.outputs = g.outputs[0], []
    facts = Build(g.returning(g.Identity(last)), tmp_path, dataset=None).facts
    found = [each["name"] for node in facts["nodes"] for each in node.get("source_nodes", ())]
    assert sorted(found) == sorted(node.name for node in onnx.load(tmp_path / "m.onnx").graph.node)


def test_names_stay_text_in_csv_files(cli, photos, tmp_path):
    model = classifier_model()
    model.graph.node[0].name = "=1+1"
    cli("analyze", save(model, tmp_path), "--dataset", photos, "-o", tmp_path / "out")
    assert "'=1+1" in (tmp_path / "out" / "layers.csv").read_text()
