"""Tells a JPEG that only lacks its end mark from one that has lost pixels."""

import io
import re
import struct
import zlib

from knapper.tasks.data.picture_size import jpeg_frame

START, END = b"\xff\xd8", b"\xff\xd9"
_SCAN = b"\xff\xda"
_COEFFICIENTS = 64
_LARGEST_DECODED = 4096, 4096


def has_end(data: bytes) -> bool:
    """Phones put more after it, so it needn't come last."""
    return data.endswith(END) or _end(data) >= 0


def _end(data: bytes) -> int:
    try:
        return data.find(END, data.index(_SCAN, jpeg_frame(data)))
    except (struct.error, LookupError, ValueError):
        return -1


def without_end(data: bytes) -> bytes:
    """Also without the zeros that an unfinished download or copy leaves."""
    if (end := _end(data)) >= 0:
        return data[:end]
    return (data.rstrip(b"\0") if data.endswith(bytes(16)) else data).rstrip(b"\xff")


def holds_all_pixels(data: bytes) -> bool:
    """If it does, a decoder never reads what follows, so that can't change the picture."""
    body = without_end(data)
    try:
        return _has_all_scans(body) and _checksum(body, b"\x00") == _checksum(body, b"\xa5")
    except (OSError, SyntaxError, ValueError, LookupError, struct.error):
        return has_end(data)  # Pillow lacks some kinds of JPEG that OpenCV reads


def _has_all_scans(body: bytes) -> bool:
    """A progressive file may be cut between two scans."""
    frame, finished = jpeg_frame(body), 0
    for scan in re.compile(_SCAN).finditer(body, frame):
        components = body[scan.end() + 2]
        first, last, bits = struct.unpack_from("3B", body, scan.end() + 3 + 2 * components)
        finished += components * (last - first + 1) * (bits % 16 == 0)
    return finished >= _COEFFICIENTS * body[frame + 9]


def _checksum(body: bytes, filler: bytes) -> int:
    """By Pillow, since OpenCV's decoder would print its complaints."""
    from PIL.JpegImagePlugin import JpegImageFile

    restarts = b"".join(filler * 256 + bytes([0xFF, 0xD0 + number]) for number in range(8))
    with JpegImageFile(io.BytesIO(body + restarts + filler * 256 + END)) as image:
        image.draft(None, _LARGEST_DECODED)
        return zlib.crc32(image.tobytes())
