"""Load the images of a report from a directory or a function, oriented as their annotations are."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import as_floats, get_dtype_kind, is_array
from arraymetrics._array.transfer import to_host
from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics._core.lazy_imports import require_extra
from arraymetrics.report._image_directory import ImageDirectory
from arraymetrics.report._image_formats import AXIS_SWAPPING_ORIENTATIONS
from arraymetrics.report._image_ids import (
    ImageProvider,
    NamedImages,
    format_image_name,
    get_id_hint,
)
from arraymetrics.report._names import escape_control_characters

with require_extra("plot", "Drawing images needs Pillow"):
    from PIL import ExifTags, Image, ImageOps

__all__ = ["DecodedImage", "Image", "ImageSource", "resolve_single_image"]

# Pillow reads some other formats through external programs.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
_CHANNEL_COUNTS = (1, 3, 4)
_COCO_STEM_DIGITS = 12


class DecodedImage(NamedTuple):
    """The pixels of an image, at any resolution."""

    pixels: Image.Image  # in RGB
    size: tuple[int, int]  # the width and the height at full resolution
    cost: float  # the time that decoding took, as a number of pixels


class ImageSource:
    """The images of a report. One that cannot be read is recorded, and drawn as a blank canvas.

    Args:
        report_images: The images to draw.
        images: The directory or the function, or None.
        file_names: Those of all images of the report, which show whether a name is ambiguous.

    Attributes:
        failures: For each image that could not be read, the reason.
    """

    def __init__(
        self, report_images: NamedImages, images: ImageProvider | None, file_names: Iterable[str]
    ) -> None:
        self._report_images = report_images
        self._provider: ImageDirectory | Callable[[Any], Any] | None
        if isinstance(images, str | os.PathLike):
            self._provider = ImageDirectory(images, file_names)
        elif images is None or callable(images):
            self._provider = images
        else:
            raise InputTypeError(
                "Expected `images` to be a directory, or a function from an image id to a path or "
                f"an array, got {get_type_name(images)}."
            )
        self.failures: dict[int, str] = {}

    @property
    def has_images(self) -> bool:
        """Whether the user gave a directory or a function."""
        return self._provider is not None

    def locate_image(self, image: int) -> Any:
        """Return an image's path or Pillow image, or None. It may call the user's function."""
        if self._provider is None:
            return None
        image_id = self._report_images.ids.item(image)
        try:
            if isinstance(self._provider, ImageDirectory):
                return self._find_file(self._provider, image)
            location = self._provider(image_id)
        except (OSError, LookupError) as error:
            self.failures[image] = _describe_error(error)
            return None
        if location is None:
            self.failures[image] = "the function returned None"
        elif is_array(location):
            return Image.fromarray(_convert_array(location))
        elif not isinstance(location, str | os.PathLike | Image.Image):
            raise InputTypeError(
                f"Expected the image {image_id!r} to be a path, an array or a Pillow image, got "
                f"{get_type_name(location)}."
            )
        return location

    def _find_file(self, directory: ImageDirectory, image: int) -> os.PathLike[str]:
        """Find an image by its file name, or else by its id as a stem, padded as COCO's or not."""
        if file_name := self._report_images.file_names[image]:
            return directory.find_file(file_name)
        stem = str(self._report_images.ids[image])
        with contextlib.suppress(FileNotFoundError):
            return directory.find_file(stem)
        return directory.find_file(stem.zfill(_COCO_STEM_DIGITS))

    def decode_image(
        self,
        image: int,
        location: Any,
        is_unrotated: Callable[[int, int], bool],
        choose_fraction: Callable[[int, int], float],
    ) -> DecodedImage | None:
        """Decode an image, or return None. Several threads may call this at once.

        Args:
            image: The index of the image.
            location: The result of `locate_image`.
            is_unrotated: Tests, for the stored width and height, whether the annotations prove
                that they ignore a quarter turn in the EXIF data.
            choose_fraction: Gives, for the oriented width and height, the fraction of that
                resolution that is needed.
        """
        try:
            if isinstance(location, Image.Image):
                return _decode_file(location.copy(), is_unrotated, choose_fraction)
            if location is not None:
                Image.init()
                formats = [name for name in _FORMATS if name in Image.OPEN]
                with Image.open(location, formats=formats) as file:
                    return _decode_file(file, is_unrotated, choose_fraction)
        except _DECODING_ERRORS as error:
            self.failures[image] = _describe_error(error)
        return None

    @contextlib.contextmanager
    def summarize_failures(self) -> Iterator[None]:
        """Emit one warning for all images that fail in the block, and none of Pillow's own."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            yield
        if self.failures:
            image, count = min(self.failures), len(self.failures)
            warnings.warn(
                f"{count:,} of the images to draw could not be read, and got a blank canvas. For "
                f"{format_image_name(self._report_images, image)}, {self.failures[image]}."
                f"{get_id_hint(self._report_images.ids)}",
                stacklevel=4,
            )


def resolve_single_image(image: Any) -> ImageProvider | None:
    """Convert the `image` of `plot_image`, which may also be a directory, to a provider."""
    is_directory = isinstance(image, str | os.PathLike) and os.path.isdir(image)
    return image if image is None or is_directory else lambda _: image


def _decode_file(
    file: Image.Image,
    is_unrotated: Callable[[int, int], bool],
    choose_fraction: Callable[[int, int], float],
) -> DecodedImage:
    """Decode an open image. The functions are those of `ImageSource.decode_image`."""
    width, height = file.size
    swaps_axes = file.getexif().get(ExifTags.Base.Orientation) in AXIS_SWAPPING_ORIENTATIONS
    is_oriented = not (swaps_axes and is_unrotated(width, height))
    size = (height, width) if swaps_axes and is_oriented else (width, height)
    # A JPEG can be decoded at a fraction of its size, which is several times faster.
    fraction = min(choose_fraction(*size), 1)
    file.draft("RGB", (max(int(width * fraction), 1), max(int(height * fraction), 1)))
    cost = (width * height + 3 * file.width * file.height) / 4
    if is_oriented:
        ImageOps.exif_transpose(file, in_place=True)
    if file.mode.startswith(("I", "F")):  # more than 8 bits, which `convert` would clip
        file = Image.fromarray(_scale_to_bytes(np.asarray(file)))
    file.load()
    return DecodedImage(file if file.mode == "RGB" else file.convert("RGB"), size, cost)


def _describe_error(error: Exception) -> str:
    """Describe an exception as the end of a sentence."""
    reason = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
    return escape_control_characters(reason.rstrip("."))


def _convert_array(array: Any) -> np.ndarray:
    """Convert `[H, W]`, `[H, W, C]` or `[C, H, W]` of any library to the bytes of an image."""
    pixels = to_host(as_floats(array) if get_dtype_kind(array) == "real floating" else array)
    shape = list(pixels.shape)
    if pixels.ndim == 3 and shape[2] not in _CHANNEL_COUNTS:
        pixels = np.moveaxis(pixels, 0, 2)
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), *zip(_CHANNEL_COUNTS)):
        raise ValueError(
            f"Expected an image to have shape [H, W], [H, W, C] or [C, H, W] with 1, 3 or 4 "
            f"channels, got {shape}."
        )
    return _scale_to_bytes(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)


def _scale_to_bytes(pixels: np.ndarray) -> np.ndarray:
    """Map 0 to 1, 0 to 255, or else the range of `pixels`, to uint8."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if low >= 0 and high <= 255:
        low, high = 0, 1 if high <= 1 else 255
    return np.rint((values - low) * (255 / ((high - low) or 1))).astype(np.uint8)
