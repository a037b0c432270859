"""Against a stand-in for the toolkit that misbehaves on request."""

import json
import os
import signal
import subprocess
import sys
import tempfile

import onnx
import pytest

from tests.graphs import Graph
from tests.processes import is_alive, wait_until

STAND_IN = """
import os, signal, time
import numpy as np, onnx, onnxruntime
FAULT = os.environ["FAULT"]
class RKNN:
    def __init__(self, verbose):
        print("I rknn-toolkit2 version: 9.9.9")
    def config(self, **arguments):
        if "nonsense" in arguments:
            raise ValueError("no such key: nonsense")
        open(os.environ["CONFIG_LOG"], "w").write(repr(arguments))
    def load_onnx(self, model):
        self.nodes = onnx.load(model).graph.node
    def build(self, do_quantization):
        open("litter.onnx", "w").close()
        if FAULT.startswith("crash") and any(node.op_type == "MaxPool" for node in self.nodes):
            os.kill(os.getpid(), signal.SIGSEGV)
        if FAULT == "hang":
            open(os.environ["CONFIG_LOG"] + ".pid", "w").write(str(os.getpid()))
            time.sleep(60)
        if FAULT == "complaint":
            print("E RKNN: [01:02:03.456] Unkown op target: 0")
            print("\\x1b[1;31mE\\x1b[0m RKNN: [01:02:03.456] MaxPool dilations are unsupported")
        self.print_table()
    def print_table(self):
        print("D RKNN: [01:02:03.456]    Network Layer Information Table")
        for i, node in enumerate(n for n in self.nodes if n.op_type in ("Conv", "MaxPool")):
            dtype = "FLOAT16" if (FAULT, i) == ("moved", 2) else "INT8"
            device = "CPU" if (FAULT, i) == ("moved", 1) else "NPU"
            print(f"D RKNN: [01:02:03.456] {i}  {node.op_type}  {dtype}  {device}  (1,3)  (1,3)  "
                  f"1/2/3  4  {node.op_type}:{node.name}_suffix")
    def hybrid_quantization_step1(self, dataset):
        if FAULT == "crash_both":
            return -1
        with open("model.quantization.cfg", "w") as file:
            file.write("{custom_quantize_layers: {}, quantize_parameters: {}}")
    def hybrid_quantization_step2(self, **files):
        self.load_onnx("model.onnx")
        self.print_table()
    def export_rknn(self, export_path):
        open(export_path, "wb").write(b"RKNN stand-in")
    def init_runtime(self):
        options = onnxruntime.SessionOptions()  # without VNNI, its int8 kernels saturate
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        self.session = onnxruntime.InferenceSession("model.onnx", options)
    def inference(self, inputs, data_format):
        outputs = self.session.run(None, {self.session.get_inputs()[0].name: inputs[0]})
        return [each[:, ::-1] for each in outputs] if FAULT == "wrong" else outputs
"""


@pytest.fixture
def export(cli, tmp_path, monkeypatch):
    (tmp_path / "site" / "rknn").mkdir(parents=True)
    (tmp_path / "site" / "rknn" / "api.py").write_text(STAND_IN)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path / "site"}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("KNAPPER_VENDOR_PYTHON", str(python))
    monkeypatch.setenv("CONFIG_LOG", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.rknn").write_bytes(b"old")

    def run(fault, *options, target="rk3588"):
        g = Graph()
        y = g.MaxPool(g.Conv(g.input(1, 3, 8, 8), g.random(4, 3, 1, 1)), kernel_shape=[2, 2])
        g.returning(g.Conv(y, g.random(4, 4, 1, 1))).convert("int8", target).model.save("m.knap")
        monkeypatch.setenv("FAULT", fault)
        result = cli("export", "m.knap", "--format", "rknn", *options)
        assert not list((tmp_path / "scratch").iterdir())
        assert (tmp_path / "m.rknn").read_bytes() == (
            b"old" if result.returncode else b"RKNN stand-in"
        )
        return result

    return run


def warnings_of(result):
    return json.loads(result.stdout)["warnings"]


def test_clean_build_has_no_warnings_and_gets_the_options(export, tmp_path):
    assert (
        warnings_of(
            export("none", "--json", "--vendor-option", "compress_weight=true", target="rk3566")
        )
        == []
    )
    config = (tmp_path / "config").read_text()
    assert "'compress_weight': True" in config
    assert "'target_platform': 'rk3566'" in config


def test_moved_layers_are_named(export):
    to_cpu, to_float16 = warnings_of(export("moved", "--json"))
    assert "the CPU: 'MaxPool1'" in to_cpu
    assert "float16: 'Conv2'" in to_float16


def test_error_line_of_a_successful_build_is_reported(export):
    (warning,) = warnings_of(export("complaint", "--json"))
    assert warning.endswith("MaxPool dilations are unsupported")


def test_wrong_results_are_reported(export):
    (warning,) = warnings_of(export("wrong", "--json"))
    assert "from float in the vendor's simulator" in warning


def test_crash_is_narrowed_and_the_second_route_tried(export):
    (warning,) = warnings_of(export("crash", "--json"))
    assert "layer 'MaxPool1'" in warning
    assert "Segmentation fault" in warning
    assert "hybrid quantization instead" in warning


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ("crash_both", (), "layer 'MaxPool1'"),
        ("hang", ("--time-limit", "3"), "in 3 seconds"),
        ("none", ("--vendor-option", "nonsense=1"), "refuses the options"),
        ("none", ("--vendor-option", "mean_values=[[1]]"), "settled when the model is converted"),
    ],
)
def test_failure_is_one_message(export, fault, options, message):
    result = export(fault, *options)
    assert result.returncode
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_first_generation_chip_is_refused_by_name(export):
    result = export("none", target="rv1126")
    assert "rv1126" in result.stderr
    assert "TFLite" in result.stderr


def test_only_rknn_needs_the_toolkit(cli, classifier_knap, tmp_path):
    assert (
        "knapper vendor install" in cli("export", classifier_knap, "-o", tmp_path / "m.rknn").stderr
    )
    assert cli("export", classifier_knap, "-o", tmp_path / "m.onnx").returncode == 0
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_export_leaves_the_old_file_and_no_child(export, tmp_path, ending):
    export("none")
    command = [sys.executable, "-m", "knapper", "export", "m.knap", "--format", "rknn"]
    environment = os.environ | {"FAULT": "hang", "TMPDIR": str(tmp_path / "scratch")}
    note = tmp_path / "config.pid"
    with subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: note.exists() and note.read_text())
        process.send_signal(ending)
        assert b"Traceback" not in process.communicate()[1]
    wait_until(lambda: not is_alive(int(note.read_text())))
    assert process.returncode and (tmp_path / "m.rknn").read_bytes() == b"RKNN stand-in"
