"""Writes answers.npz with the shared library of AlexeyAB's Darknet.

python -m tests.importers.darknet.make_answers PATH/libdarknet.so
"""

import ctypes
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.importers.darknet.networks import BEYOND_OPENCV, written

darknet = ctypes.CDLL(sys.argv[1])
darknet.load_network.restype = ctypes.c_void_p
darknet.network_predict_ptr.restype = ctypes.POINTER(ctypes.c_float)
darknet.network_predict_ptr.argtypes = [ctypes.c_void_p, ctypes.c_void_p]

# Darknet's interface doesn't tell an output's shape. These are from the table that it prints.
SHAPES = {
    "two strides": (2, 2, 4),
    "padding": (2, 4, 5),
    "local_avgpool": (4, 3, 4),
    "pool with two strides": (4, 6, 4),
    "pool with padding": (4, 3, 4),
    "reorg3d": (16, 3, 4),
    "reorg reversed": (1, 12, 16),
    "scaled upsample": (1, 18, 24),
    "crop": (4, 3, 5),
    "crop unadjusted": (4, 4, 4),
    "connected with a norm": (3,),
}

answers = {}
for name, layers in BEYOND_OPENCV.items():
    with tempfile.TemporaryDirectory() as folder:
        cfg, weights, x = written(Path(folder), layers)
        network = darknet.load_network(bytes(cfg), bytes(weights), 0)
    wide = "shortcut" in name or name in ("shared", "spatial gate", "route in groups")
    shape = SHAPES.get(name, (4 if wide else 2, 6, 8))
    found = darknet.network_predict_ptr(network, x.ctypes.data)
    answers[name] = np.ctypeslib.as_array(found, (1, *shape)).copy()
np.savez_compressed(Path(__file__).with_name("answers.npz"), **answers)
