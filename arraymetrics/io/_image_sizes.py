"""Reading of image sizes from the headers of image files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from arraymetrics._core.lazy_imports import require_extra
from arraymetrics.io._directories import File, PathLike, open_directory, parse_image_id
from arraymetrics.io._lines import format_truncated_list
from arraymetrics.report._image_formats import AXIS_SWAPPING_ORIENTATIONS, IMAGE_SUFFIXES

# A directory of images, the height and width of each image by name, or those of every image.
ImageSizes: TypeAlias = PathLike | Mapping[str, Sequence[float]] | Sequence[float]

_MAX_LENGTH = 23_000  # a run-length encoding holds a square of this side


def read_image_sizes(source: ImageSizes, image_ids: list[str]) -> np.ndarray:
    """Return the height and width of each of `image_ids`, as `[images, 2]`."""
    sizes: Mapping[str, Sequence[float]]
    if isinstance(source, str | os.PathLike):
        with open_directory(Path(source), IMAGE_SUFFIXES) as files:
            sizes = {key: _read_size(files[key]) for key in image_ids if key in files}
    elif isinstance(source, Mapping):
        sizes = {parse_image_id(str(name)): size for name, size in source.items()}
    else:
        sizes = dict.fromkeys(image_ids, source)
    if missing_ids := [image_id for image_id in image_ids if image_id not in sizes]:
        raise ValueError(f"`image_sizes` lacks the images {format_truncated_list(missing_ids)}.")
    array = np.array([sizes[image_id] for image_id in image_ids], float)
    if array.shape[1:] != (2,) or not ((array > 1) & (array <= _MAX_LENGTH)).all():
        raise ValueError(
            f"Expected `image_sizes` to give a height and a width of 2 to {_MAX_LENGTH:,} pixels."
        )
    return array


def _read_size(file: File) -> tuple[int, int]:
    """Read an image's height and width as it is displayed, after its EXIF orientation."""
    with require_extra("files", "Reading image sizes needs pillow"):
        from PIL import ExifTags, Image
    try:
        with file.open_stream() as stream, Image.open(stream) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (Image.UnidentifiedImageError, Image.DecompressionBombError):
        raise ValueError(f"{file.path} is not an image that pillow can open.") from None
    return image.size if orientation in AXIS_SWAPPING_ORIENTATIONS else image.size[::-1]
