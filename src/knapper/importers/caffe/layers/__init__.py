"""Caffe's layers in ONNX. Importing a module registers its converters."""

from knapper.importers.caffe.layer import CONVERTERS
from knapper.importers.caffe.layers import (  # noqa: F401
    detection,
    elementwise,
    norms,
    products,
    sampling,
    shapes,
)

__all__ = ["CONVERTERS"]
