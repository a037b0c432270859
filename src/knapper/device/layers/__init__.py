"""The closed set of device layers. Importing a family registers its layers and ONNX readers."""

from knapper.device.layers import (
    arithmetic,
    convolution,
    host,
    movement,
    pooling,
    recurrence,
    reduction,
    resize,
)
from knapper.device.layers.base import LAYER_TYPES, READERS, Activation, Layer, Tensor, Unsupported
from knapper.device.layers.program import Input, Output, Program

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
    "recurrence",
    "reduction",
    "resize",
]
