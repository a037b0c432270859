"""The Python interface of Rockchip's RKNN-Toolkit2, on Knapper."""

from knapper.compat.rknn import RKNN

__all__ = ["RKNN"]
