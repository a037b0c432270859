from knapper.compat import RKNNLite

__all__ = ["RKNNLite"]
