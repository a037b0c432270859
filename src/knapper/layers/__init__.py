"""The closed set of device layers. Importing a family registers its layers and ONNX spellings."""

from knapper.layers import arithmetic, convolution, host, movement, pooling, reduction, resize
from knapper.layers.base import LAYER_TYPES, READERS, Activation, Layer, Tensor, Unsupported
from knapper.layers.program import Input, Output, Program

__all__ = [
    "LAYER_TYPES",
    "READERS",
    "Activation",
    "Input",
    "Layer",
    "Output",
    "Program",
    "Tensor",
    "Unsupported",
    "arithmetic",
    "convolution",
    "host",
    "movement",
    "pooling",
    "reduction",
    "resize",
]
