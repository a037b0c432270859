from tests.native.standin import standin, standin_library

__all__ = ["standin", "standin_library"]
