"""The Python interface of Rockchip's RKNN-Toolkit2, on Knapper."""

from knapper.compat.custom_op import get_node_attr
from knapper.compat.rknn import RKNN

__all__ = ["RKNN", "get_node_attr"]
