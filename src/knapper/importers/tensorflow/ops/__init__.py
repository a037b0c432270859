"""A converter for each operator. An attribute that a file leaves out has TensorFlow's default."""

from knapper.importers.tensorflow.ops import (
    arithmetic,
    audio,
    dilation,
    flow,
    movement,
    quantization,
    rectifiers,
    repetition,
    windows,
)
from knapper.importers.tensorflow.ops.registry import CONVERTERS

__all__ = [
    "CONVERTERS",
    "arithmetic",
    "audio",
    "dilation",
    "flow",
    "movement",
    "quantization",
    "rectifiers",
    "repetition",
    "windows",
]
