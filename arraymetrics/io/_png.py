"""Decode PNG files whose pixel values are labels, and so must be read exactly."""

import contextlib
import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from arraymetrics._core.lazy_imports import require_extra
from arraymetrics.io._directories import File

with require_extra("files", "Reading PNG files needs pillow"):
    from PIL import PngImagePlugin

MAX_PIXELS = 2**28  # a square with a side of 16,384

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_BIT_DEPTH_OFFSET = 24  # in the header, which every PNG file starts with


class _Png(NamedTuple):
    """A PNG file of which only the header is parsed."""

    content: bytes
    image: PngImagePlugin.PngImageFile
    bit_depth: int  # of one channel, as it is stored


@contextlib.contextmanager
def _translate_decoding_error(file: File) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise ValueError(f"{file.path} is not a complete PNG file: {error}.") from None


def _open_png(file: File) -> _Png:
    """Read `file` and validate its header, or raise a `ValueError` that names it."""
    content = file.read_bytes()
    if content.startswith(_JPEG_SIGNATURE):
        raise ValueError(
            f"{file.path} is a JPEG file, whose lossy compression changes labels. Save the "
            "original label map as a PNG file."
        )
    with _translate_decoding_error(file):
        # `Image.open` would apply a lower size limit, which is global.
        image = PngImagePlugin.PngImageFile(io.BytesIO(content))
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(
            f"{file.path} has {image.width:,} x {image.height:,} pixels; the limit is "
            f"{MAX_PIXELS:,} pixels. Split it into tiles."
        )
    bit_depth = content[_BIT_DEPTH_OFFSET]
    if bit_depth > 8 and len(image.getbands()) > 1:  # Pillow drops the low byte of these
        raise ValueError(f"{file.path} has several channels of 16 bits. Save it with 8 bits each.")
    return _Png(content, image, bit_depth)


def read_packed_colors(file: File) -> np.ndarray:
    """Read R + 256 G + 65536 B of each pixel, as int32 `[H, W]`. Decoding releases the GIL."""
    with require_extra("files", "Reading panoptic PNG files needs {}"):
        # It is twice as fast as Pillow on colors, but cannot return a palette's indices.
        from imagecodecs import png_decode

    content, _, bit_depth = _open_png(file)
    if bit_depth > 8:
        raise ValueError(
            f"{file.path} is a 16-bit grayscale file. Save each segment id as the color (id % 256, "
            "id // 256 % 256, id // 65536)."
        )
    with _translate_decoding_error(file):
        pixels = np.atleast_3d(png_decode(content))
    if pixels.shape[2] < 3:  # gray, with or without alpha
        pixels = pixels[:, :, :1].repeat(3, axis=2)
    # Four bytes are read from the start of each pixel, so the last pixel needs one of padding.
    padded = np.concatenate([pixels, np.zeros(1, np.uint8)], axis=None)
    height, width, channel_count = pixels.shape
    words = np.ndarray((height * width,), "<i4", padded, strides=(channel_count,))
    return (words & 0xFFFFFF).reshape(height, width)


def read_label_map(file: File) -> np.ndarray:
    """Read the stored values `[H, W]` of a grayscale file, or the indices of a palette file.

    A file with several channels is accepted if it is gray and opaque.
    """
    _, image, bit_depth = _open_png(file)
    with _translate_decoding_error(file):
        image.load()
    pixels = np.asarray(image)
    if image.mode == "1":
        return pixels.astype(np.uint8)
    if image.mode == "L" and bit_depth < 8:  # Pillow scales these values to a maximum of 255
        return pixels // np.uint8(255 // (2**bit_depth - 1))
    if pixels.ndim == 2:
        return pixels
    if image.mode.endswith("A"):
        if pixels[:, :, -1].min() < 255:
            raise ValueError(
                f"{file.path} has transparent pixels, whose class is unknown. Save each pixel's "
                "class index in a grayscale or palette PNG file."
            )
        pixels = pixels[:, :, :-1]
    if (is_colored := (pixels != pixels[:, :, :1]).any(axis=2)).any():
        color = tuple(pixels[np.unravel_index(is_colored.argmax(), is_colored.shape)].tolist())
        raise ValueError(
            f"{file.path} has RGB colors, such as {color}, where class indices are expected. Map "
            "each color to its index, and save a grayscale or palette PNG file."
        )
    return np.ascontiguousarray(pixels[:, :, 0])
