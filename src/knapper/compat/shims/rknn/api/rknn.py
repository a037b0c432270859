from knapper.compat import RKNN

__all__ = ["RKNN"]
