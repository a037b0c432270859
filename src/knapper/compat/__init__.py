"""The Python interface of Rockchip's RKNN-Toolkit and its Lite edition, on Knapper."""

from knapper.compat.custom_op import get_node_attr
from knapper.compat.lite import RKNNLite
from knapper.compat.matmul import Matmul
from knapper.compat.onnx_editing import onnx_edit
from knapper.compat.rknn import RKNN

__all__ = ["RKNN", "Matmul", "RKNNLite", "get_node_attr", "onnx_edit"]
