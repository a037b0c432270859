"""Interrupts endless work of each kind, and prints how many seconds each took to stop."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import parser

import knapper
from knapper.runtime.model import session_of
from knapper.runtime.stepping import SteppingEngine

ENDLESS = np.full((1, 4), 30000, np.float32)
BRIEF = np.full((1, 4), 2, np.float32)


def counting(path, turns="Mul (square, square)", start="x"):
    """Adds 1 to `start`, by default as often as the fourth power of the input's largest value."""
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        counting (float[1, 4] x) => (float[1, 4] y)
            <int64 endless = {{4000000000000000000}}, float[1, 4] zeros = {{0, 0, 0, 0}}> {{
            most = ReduceMax <keepdims = 0> (x)
            whole = Cast <to = 7> (most)
            square = Mul (whole, whole)
            turns = {turns}
            counted = Loop (turns, "", {start}) <body = step (int64 i, bool go, float[1, 4] a)
                => (bool on, float[1, 4] b) {{
                one = Constant <value = float {{1}}> ()
                on = Identity (go)
                b = Add (a, one)
            }}>
            y = Add (counted, x)
        }}""")
    onnx.save(model, path)
    return path


def seconds_to_stop(name, work):
    sent = []

    def press():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.4, press).start()
    try:
        work()
    except KeyboardInterrupt:
        return time.monotonic() - sent[0]
    raise AssertionError(f"{name} ended by itself")


def main(folder):
    from knapper.graph.reference import evaluate

    signal.signal(signal.SIGINT, signal.default_int_handler)
    source = counting(folder / "m.onnx")
    model = knapper.convert(source)
    constant = counting(folder / "constant.onnx", "Identity (endless)", "zeros")
    (loop,) = (node for node in onnx.load(constant).graph.node if node.op_type == "Loop")
    feeds = {"turns": np.array(2**62), "zeros": BRIEF}
    stepping = SteppingEngine(session_of(model).data, "the model")
    stepping.feed([ENDLESS], False)
    works = {
        "constant": lambda: knapper.convert(constant),
        "folding": lambda: evaluate(loop, feeds, {"": 17}),
        "reference": lambda: knapper.convert(source, dataset=[ENDLESS]),
        "calibration": lambda: knapper.convert(source, dataset=[BRIEF, ENDLESS, *[BRIEF] * 40]),
        "run": lambda: model.run(ENDLESS),
        "map": lambda: list(model.map([BRIEF, *[ENDLESS] * 8])),
        "stepping": lambda: stepping.run_layers(0, len(session_of(model).program().layers)),
    }
    seconds = {name: seconds_to_stop(name, work) for name, work in works.items()}
    assert model.run(BRIEF)[0].tolist() == next(model.map([BRIEF]))[0].tolist() == [[20] * 4]
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()  # none is left spinning
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
