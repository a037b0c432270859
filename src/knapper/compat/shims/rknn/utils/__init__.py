from knapper.compat import onnx_edit

__all__ = ["onnx_edit"]
