"""A picture's size from its header, in each format that OpenCV reads."""

import mmap
import re
import struct
from contextlib import suppress
from pathlib import Path

Bytes = bytes | mmap.mmap

_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # those that have a length
_TIFF_SIDES = (256, 257)
_TIFF_NUMBERS = {1: "B", 3: "H", 4: "I", 6: "B", 8: "H", 9: "I", 16: "Q", 17: "Q"}
_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_PORTABLE = re.compile(rb"P[1-6Ff]" + _GAP + rb"0*(\d{1,18})" + _GAP + rb"0*(\d{1,18})\s")
_CODESTREAM = b"\xff\x4f\xff\x51"  # of JPEG 2000


def size_in_file(path: Path) -> tuple[int, ...]:
    """Without reading more than the header. Zeros also for a pipe, which can be read only once."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                return claimed_size(data)
    return 0, 0


def claimed_size(data: Bytes) -> tuple[int, ...]:
    """Width and height. Zeros for another format or a damaged header, which decoding reports."""
    with suppress(struct.error, LookupError, OverflowError):
        for signature, read in _READERS.items():
            if re.match(signature, data[:16], re.DOTALL):
                return read(data)
    return 0, 0


def jpeg_frame(data: Bytes) -> int:
    """Where the frame's header starts. A thumbnail's lies inside another segment."""
    at = 2
    while marker := _JPEG_MARKER.search(data, at):  # decoders pass over stray bytes too
        if data[marker.start() + 1] in _JPEG_FRAMES:
            return marker.start()
        at = marker.end() + struct.unpack_from(">H", data, marker.end())[0]
    raise LookupError


def _found(pattern: bytes | re.Pattern[bytes], data: Bytes) -> re.Match[bytes]:
    if not (match := re.search(pattern, data)):
        raise LookupError
    return match


def _of_bmp(data: Bytes) -> tuple[int, ...]:
    form = {12: "<HH"}.get(length := struct.unpack_from("<I", data, 14)[0], "<ii")
    return tuple(map(abs, struct.unpack_from(form, data, 18))) if length < 256 else (0, 0)


def _of_tiff(data: Bytes) -> tuple[int, ...]:
    order, is_big = "<" if data[0] == ord("I") else ">", b"+" in data[2:4]
    offset, count, width = ("Q", "Q", 8) if is_big else ("I", "H", 4)
    (start,) = struct.unpack_from(order + offset, data, width)
    first, sides = start + struct.calcsize(order + count), dict[int, int]()
    for number in range(min(struct.unpack_from(order + count, data, start)[0], 2**16)):
        tag, kind = struct.unpack_from(f"{order}HH", data, at := first + (4 + 2 * width) * number)
        if tag in _TIFF_SIDES and tag not in sides:
            (sides[tag],) = struct.unpack_from(order + _TIFF_NUMBERS[kind], data, at + 4 + width)
    return tuple(sides[tag] for tag in _TIFF_SIDES)


def _of_webp(data: Bytes) -> tuple[int, ...]:
    if data[12:16] == b"VP8X":
        sides = struct.unpack_from("3s3s", data, 24)
        return tuple(int.from_bytes(side, "little") + 1 for side in sides)
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))


def _of_avif(data: Bytes) -> tuple[int, ...]:
    """The largest of its pictures, which may be tiles and thumbnails too."""
    boxes = re.findall(rb"\0\0\0\x14ispe\0{4}(.{8})", data, re.DOTALL)
    sizes = [struct.unpack(">II", box) for box in boxes]
    return max(sizes, key=lambda size: size[0] * size[1], default=(0, 0))


def _of_jpeg_2000(data: Bytes) -> tuple[int, ...]:
    right, bottom, left, top = struct.unpack_from(">4I", data, _found(_CODESTREAM, data).end() + 4)
    return right - left, bottom - top


def _of_exr(data: Bytes) -> tuple[int, ...]:
    at = _found(rb"dataWindow\0box2i\0", data).end() + 4
    left, top, right, bottom = struct.unpack_from("<4i", data, at)
    return right - left + 1, bottom - top + 1


def _of_portable(data: Bytes) -> tuple[int, ...]:
    match = _PORTABLE.match(data)
    return tuple(map(int, match.groups())) if match else (0, 0)


def _named_sides(data: Bytes, *names: bytes) -> tuple[int, ...]:
    return tuple(int(_found(name + rb"\s*0*(\d{1,18})\s", data)[1]) for name in names)


_READERS = {
    rb"\x89PNG": lambda data: struct.unpack_from(">II", data, 16),
    rb"\xff\xd8": lambda data: struct.unpack_from(">HH", data, jpeg_frame(data) + 5)[::-1],
    rb"BM": _of_bmp,
    rb"II[*+]\0|MM\0[*+]": _of_tiff,
    rb"RIFF....WEBP": _of_webp,
    rb"GIF8": lambda data: struct.unpack_from("<HH", data, 6),
    rb"....ftyp(avi[fs]|mif1|msf1|miaf)": _of_avif,
    rb"\0\0\0\x0cjP  |" + _CODESTREAM: _of_jpeg_2000,
    rb"P[1-6Ff]\s": _of_portable,
    rb"P7\s": lambda data: _named_sides(data, rb"\n\s{0,99}WIDTH", rb"\n\s{0,99}HEIGHT"),
    rb"#\?(RADIANCE|RGBE)": lambda data: _named_sides(data, rb"\d\s{0,9}\+X", rb"\n-Y"),
    rb"\x59\xa6\x6a\x95": lambda data: struct.unpack_from(">II", data, 4),  # Sun's raster
    rb"\x76\x2f\x31\x01": _of_exr,
}
