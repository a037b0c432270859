"""Pictures, decoded and resized as users' own OpenCV programs would."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from knapper.core.errors import DataError, shape_text
from knapper.core.files import read_file
from knapper.core.inputs import InputSpec
from knapper.core.limits import PICTURE_PIXELS
from knapper.tasks.data import jpeg_ends
from knapper.tasks.data.frames import is_frame, stored_frame
from knapper.tasks.data.picture_size import claimed_size, size_in_file
from knapper.tasks.data.placement import place, size_of
from knapper.tasks.data.side_inputs import side_values

PICTURE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .bmp .dib .webp .tif .tiff .jp2 .j2k "
    ".ppm .pgm .pbm .pnm .pxm .pam .pfm .hdr .pic .ras .sr".split()
    + list(filter(cv2.haveImageWriter, (".avif", ".gif")))  # older builds lack these
)
_FILLED_IN = 128  # the grey that a JPEG decoder gives the blocks that it has no data for

# A damaged file is reported by one message of ours.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def read_picture(path: Path, keep_alpha: bool = False) -> np.ndarray:
    """RGB or RGBA, 8 bits, turned as its EXIF data says."""
    data = picture_file(path)
    if keep_alpha and (decoded := _decoded(path, data, cv2.IMREAD_UNCHANGED)).shape[2:] == (4,):
        eight_bits = decoded if decoded.dtype == np.uint8 else (decoded // 256).astype(np.uint8)
        return cv2.cvtColor(eight_bits, cv2.COLOR_BGRA2RGBA)
    decoded = _decoded(path, data, cv2.IMREAD_COLOR)
    return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB, dst=decoded)


def check_picture(path: Path) -> None:
    """Fails as `read_picture` would, in less time."""
    data = picture_file(path)
    is_jpeg = data.startswith(jpeg_ends.START)
    _decoded(path, data, cv2.IMREAD_REDUCED_GRAYSCALE_8 if is_jpeg else cv2.IMREAD_COLOR)


def picture_file(path: Path) -> bytes:
    """The bytes of a picture whose header is within the limit."""
    if is_frame(path):
        return stored_frame(path)
    _check_size(path, *size_in_file(path))
    data = read_file(path, "picture", DataError)
    _check_size(path, *claimed_size(data))  # a pipe shows its header only now
    return data


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > PICTURE_PIXELS:
        raise DataError(
            f"The picture {path} is {width}x{height}, and Knapper's limit is "
            f"{PICTURE_PIXELS:,} pixels."
        )


def _decoded(path: Path, data: bytes, flags: int) -> np.ndarray:
    cut_short = DataError(f"The picture {path} is cut short, and has lost pixels.")
    is_jpeg = data.startswith(jpeg_ends.START) and all(claimed_size(data))
    if is_jpeg and not jpeg_ends.has_end(data):  # imread supplies the mark, and imdecode doesn't
        if not jpeg_ends.holds_all_pixels(data):
            raise cut_short
        data = jpeg_ends.without_end(data) + jpeg_ends.END
    try:
        decoded = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        decoded = None
    if decoded is None:
        if data[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
            raise DataError(f"OpenCV can't read the HEIC picture {path}. Save it as JPEG or PNG.")
        raise DataError(
            f"Can't decode the picture {path}: it is damaged, too large, or not a picture."
        )
    if is_jpeg and _has_a_grey_corner(decoded) and not jpeg_ends.holds_all_pixels(data):
        raise cut_short
    return decoded


def _has_a_grey_corner(pixels: np.ndarray) -> bool:
    """EXIF data may have turned the last block into any of them."""
    return any((pixels[row, column] == _FILLED_IN).all() for row in (0, -1) for column in (0, -1))


def encoded(picture: np.ndarray, suffix: str = ".jpg") -> bytes:
    """The file of an RGB or grey picture."""
    pixels = picture if picture.ndim == 2 else cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    return cv2.imencode(suffix, pixels)[1].tobytes()


def read_indices(path: Path) -> np.ndarray:
    """A map of classes. OpenCV would replace a palette's indices by their colours."""
    from PIL import Image

    _check_size(path, *size_in_file(path))
    try:
        with Image.open(path) as image:
            indices = np.asarray(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise DataError(
            f"Can't decode {path}: it is damaged, too large, or not a picture."
        ) from None
    if indices.ndim == 3 and not (indices[..., :3] == indices[..., :1]).all():
        raise DataError(
            f"{path} holds colours. Save the classes' numbers, in grey or with a palette."
        )
    return (indices[..., 0] if indices.ndim == 3 else indices).astype(np.int32)


def deep_peak(path: Path) -> int | None:
    """The greatest colour value of a picture that is stored in 16 bits."""
    data = np.frombuffer(picture_file(path), np.uint8)
    decoded = cv2.imdecode(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    return int(decoded.max()) if decoded is not None and decoded.dtype == np.uint16 else None


def fit_picture(picture: Path | np.ndarray, spec: InputSpec) -> np.ndarray:
    """A picture file or RGB array, at an input's size, in its colours and layout."""
    if spec.picture_shape is None:
        raise DataError(
            f"The input '{spec.name}' is {shape_text(spec.shape)}, which is not one picture of "
            "1, 3 or 4 channels. Give it arrays or .npy files."
        )
    height, width, channels = spec.picture_shape
    pixels = (
        read_picture(picture, channels == 4) if isinstance(picture, Path) else _checked(picture)
    )
    if channels == 1:  # grey is rounded before it is resized
        pixels = _with_channels(pixels, channels, spec.bgr)
    placement = place(pixels.shape[:2], (height, width), spec.resize)
    pixels, filled = pixels[placement.source], size_of(placement.target)
    if pixels.shape[:2] != filled:
        pixels = cv2.resize(pixels, filled[::-1], interpolation=cv2.INTER_LINEAR)
    pixels = _with_channels(pixels.reshape(*filled, -1), channels, spec.bgr)
    if filled != (height, width):
        canvas = np.full((height, width, channels), spec.resize.amount, pixels.dtype)
        canvas[placement.target], pixels = pixels, canvas
    if spec.codes and pixels.dtype != np.uint8:  # floats would be taken for real values
        pixels = np.rint(pixels).clip(0, 255).astype(np.uint8)
    pixels = pixels.reshape(*spec.shape[:-3], height, width, channels)
    return np.moveaxis(pixels, -1, spec.channel_axis or 0)


def fit_with_sides(
    picture: Path | np.ndarray, specs: Sequence[InputSpec], main: int
) -> list[np.ndarray]:
    """The values of all inputs, of which the others than `main` are side inputs."""
    shape = specs[main].picture_shape
    if shape is None:
        return [fit_picture(picture, specs[main])]
    pixels = read_picture(picture, shape[2] == 4) if isinstance(picture, Path) else picture
    fitted = fit_picture(pixels, specs[main])
    placement = place(pixels.shape[:2], shape[:2], specs[main].resize)
    return [side_values(spec, placement) if spec.side else fitted for spec in specs]


def _checked(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise DataError(
            "A picture is height x width x 3 in RGB order, but this array is "
            f"{shape_text(pixels.shape)}."
        )
    if pixels.dtype.kind not in "uif":
        raise DataError(f"A picture holds numbers, but this array holds {pixels.dtype}.")
    return np.ascontiguousarray(pixels, np.uint8 if pixels.dtype == np.uint8 else np.float32)


def _with_channels(pixels: np.ndarray, channels: int, bgr: bool) -> np.ndarray:
    if pixels.shape[2] == 1:
        return np.dstack(
            [pixels] * min(channels, 3) + [np.full_like(pixels, 255)] * (channels == 4)
        )
    if channels == 1:
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
    if pixels.shape[2] > channels:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB)
    elif pixels.shape[2] < channels:
        pixels = np.dstack([pixels, np.full_like(pixels[..., :1], 255)])
    if bgr:
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if channels == 3 else cv2.COLOR_RGBA2BGRA)
    return pixels
