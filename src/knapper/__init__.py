"""Knapper makes trained neural networks run, accurately, on Rockchip NPUs.

The names in `__all__` and `knapper.compat` are public. Every other module is internal.
"""

from knapper.api import convert, load
from knapper.custom_ops import register_op
from knapper.errors import KnapperError
from knapper.recipes.prediction import Prediction
from knapper.runtime.model import Model

__all__ = ["KnapperError", "Model", "Prediction", "convert", "load", "register_op"]
