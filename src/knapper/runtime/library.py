"""knapper.h, declared for ctypes."""

import ctypes
import functools
import importlib.util
import os
from ctypes import (
    POINTER,
    c_char_p,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint32,
    c_void_p,
)
from pathlib import Path
from typing import Any

from knapper.core.errors import KnapperError

ELEMENT_TYPES = (
    "float32",
    "float16",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float64",
    "bool",
)
CHANNELS_LAST, NORMALIZED = 1, 2
ERROR_ARGUMENT, ERROR_MODEL, ERROR_DEVICE = -1, -3, -6
PIXEL_FORMATS = ("rgb", "bgr", "grey", "nv12", "nv21")
DEVICES = ("cpu", "npu", "npu-zero-copy")


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("threads", c_int32),
        ("isa", c_char_p),
        ("device", c_int32),
        ("cores", c_uint32),
    )


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_int32),
        ("type", c_int32),
        ("scale", c_float),
        ("zero_point", c_int32),
        ("channel_axis", c_int32),
        ("bgr", c_int32),
        ("quantized", c_int32),
    )


class Frame(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("format", c_int32),
        ("width", c_int32),
        ("height", c_int32),
        ("data", c_void_p),
        ("size", c_size_t),
        ("stride", c_int32),
        ("chroma_offset", c_uint32),
        ("corners", POINTER(c_float)),
    )


class Result(ctypes.Structure):
    _fields_ = (
        ("class_id", c_int32),
        ("score", c_float),
        ("label", c_char_p),
        ("box", POINTER(c_float)),
        ("corners", POINTER(c_float)),
        ("keypoints", POINTER(c_float)),
        ("keypoint_count", c_int32),
        ("mask", POINTER(c_uint8)),
        ("mask_region", c_int32 * 4),
        ("text", c_char_p),
        ("embedding", POINTER(c_float)),
        ("embedding_size", c_int32),
        ("picture", POINTER(c_uint8)),
        ("picture_width", c_int32),
        ("picture_height", c_int32),
        ("picture_channels", c_int32),
    )


_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "load_memory": (c_int32, c_char_p, c_size_t, POINTER(Options), POINTER(c_void_p)),
    "free": (None, c_void_p),
    "input_count": (c_int32, c_void_p),
    "output_count": (c_int32, c_void_p),
    "input": (POINTER(TensorInfo), c_void_p, c_int32),
    "output": (POINTER(TensorInfo), c_void_p, c_int32),
    "shape_set_count": (c_int32, c_void_p),
    "shape_set_input": (POINTER(TensorInfo), c_void_p, c_int32, c_int32),
    "select_shape_set": (c_int32, c_void_p, c_int32),
    "set_input": (c_int32, c_void_p, c_int32, c_void_p, c_size_t, c_int32, c_uint32),
    "set_priority": (c_int32, c_void_p, c_int32),
    "run": (c_int32, c_void_p),
    "get_output": (c_int32, c_void_p, c_int32, c_void_p, c_size_t, c_int32),
    "state_source": (c_int32, c_void_p, c_int32),
    "reset_state": (c_int32, c_void_p),
    "set_thresholds": (c_int32, c_void_p, c_float, c_float),
    "set_frame": (c_int32, c_void_p, POINTER(Frame)),
    "predict": (c_int32, c_void_p, POINTER(Frame)),
    "result_count": (c_int32, c_void_p),
    "result_at": (POINTER(Result), c_void_p, c_int32),
    "pool_submit_frame": (c_int32, c_void_p, POINTER(Frame)),
    "pool_create": (c_int32, c_void_p, POINTER(c_void_p)),
    "pool_free": (None, c_void_p),
    "pool_capacity": (c_int32, c_void_p),
    "pool_submit": (c_int32, c_void_p),
    "pool_collect": (c_int32, c_void_p),
    "last_error": (c_char_p,),
    "internal_load_descriptor": (c_int32, c_int32, POINTER(Options), POINTER(c_void_p)),
    "internal_layer_count": (c_int64, c_void_p),
    "internal_time_layers": (c_int32, c_void_p, c_void_p),
    "internal_run_layers": (c_int32, c_void_p, c_int64, c_int64, c_void_p),
    "internal_halt": (None, c_void_p, c_int32),
    "internal_halt_pool": (None, c_void_p),
    "internal_has_loop": (c_int32, c_void_p),
    "internal_arena": (c_void_p, c_void_p),
    "internal_prefer_onnxruntime": (None, c_char_p),
    "internal_set_custom": (None, c_void_p, c_void_p),
    "internal_custom_failure": (c_int64,),
    "internal_product_create": (c_int32, c_void_p, c_char_p, c_void_p, POINTER(c_void_p)),
    "internal_product_free": (None, c_void_p),
    "internal_product_qparams": (c_int32, c_void_p, c_int32, c_void_p, c_int64, c_void_p, c_int64),
    "internal_product_native": (c_int32, c_void_p, c_void_p, c_void_p),
    "internal_product_run": (c_int32, c_void_p, c_void_p, c_void_p, c_void_p),
    "internal_isa": (c_char_p, c_void_p),
}


def library_path() -> Path:
    """In an editable install the package spans two folders, and only one holds the library."""
    for folder in __import__("knapper").__path__:
        for suffix in ("so", "dylib", "dll"):
            if (path := Path(folder, "lib", f"libknapper.{suffix}")).exists():
                return path
    raise KnapperError("Knapper's native library is not built. Install it with `pip install .`.")


def onnxruntime_path() -> Path | None:
    """The C library in the installed wheel, found without the slow import."""
    spec = importlib.util.find_spec("onnxruntime")
    for folder in (spec and spec.submodule_search_locations) or ():
        for pattern in ("libonnxruntime.*", "onnxruntime.dll"):
            for path in Path(folder, "capi").glob(pattern):
                return path
    return None


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library_path()))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"knapper_{name}")
        function.restype, function.argtypes = result, arguments
    if path := onnxruntime_path():
        loaded.knapper_internal_prefer_onnxruntime(os.fsencode(path))
    return loaded


def last_error() -> str:
    return library().knapper_last_error().decode(errors="replace")
