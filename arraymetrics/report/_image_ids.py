"""The ids and the names of a report's images."""

import os
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Protocol, TypeAlias

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics._instances.inputs.per_image import hash_image_names
from arraymetrics.report._names import escape_control_characters

ImageNames: TypeAlias = Sequence[Any] | Mapping[Any, Any]
# A directory, or a function from an image's id to its path or its pixels.
ImageProvider: TypeAlias = str | os.PathLike[str] | Callable[[Any], Any]

_MIN_NAME_HASH = 2**32  # only one hash of a name in two billion is smaller


class NamedImages(Protocol):
    """The images of a report."""

    @property
    def ids(self) -> np.ndarray:
        """`[images]`."""

    @property
    def file_names(self) -> np.ndarray:
        """`[images]` strings; "" if it is unknown."""


def format_image_name(images: NamedImages, image: int) -> str:
    """Return the file name at the index `image`, or else the id, as printable text."""
    return escape_control_characters(images.file_names[image] or f"image {images.ids[image]}")


def get_default_file_names(ids: np.ndarray) -> np.ndarray:
    """Return the file names `[images]` that `ids` imply: an id that is a string, or else ""."""
    return np.array([name if isinstance(name, str) else "" for name in ids.tolist()], object)


def get_id_hint(ids: np.ndarray) -> str:
    """Return a sentence to append to a message if `ids` look like hashes of names, or ""."""
    if ids.dtype == object or not len(ids) or ids.min() < _MIN_NAME_HASH:
        return ""
    return " If the `image_ids` were names, give them to the metric's `report` as `image_names`."


def to_id_array(ids: list[Any]) -> np.ndarray:
    """Convert `ids` to an int64 array if they all fit, and to an object array otherwise."""
    fits_int64 = all(isinstance(value, int) and abs(value) < 2**63 for value in ids)
    return np.fromiter(ids, np.int64 if fits_int64 else object, len(ids))


def resolve_image_names(
    ids: np.ndarray, has_ids: bool, image_names: ImageNames, argument: str = "image_names"
) -> np.ndarray:
    """Return the name `[images]` of each of `ids`, from a list or a mapping called `argument`."""
    is_unordered = isinstance(image_names, Set) and not has_ids
    if isinstance(image_names, str | bytes) or not np.iterable(image_names) or is_unordered:
        raise InputTypeError(
            f"Expected `{argument}` to be a list or a mapping, got {get_type_name(image_names)}."
        )
    if isinstance(image_names, Mapping):
        names = _lookup_names(ids, list(image_names), list(image_names.values()))
    else:
        names = image_names.tolist() if hasattr(image_names, "tolist") else list(image_names)
        if has_ids:
            names = _lookup_names(ids, names, names)
    names = [os.fspath(name) if isinstance(name, os.PathLike) else name for name in names]
    if not len(ids) == len(names) == len(set(names)):
        raise ValueError(
            f"Expected a distinct name in `{argument}` for each of the {len(ids):,} images, got "
            f"{len(names):,} names of which {len(set(names)):,} are distinct."
        )
    return to_id_array(names)


def _lookup_names(ids: np.ndarray, keys: list[Any], names: list[Any]) -> list[Any]:
    """Map a state's `ids` to `names`. `keys` are the user's ids, which are hashed if strings."""
    key_ids = np.asarray(hash_image_names(keys, HOST)).tolist()
    name_by_id = dict(zip(key_ids, names, strict=True))
    if missing_count := len(set(ids.tolist()) - name_by_id.keys()):
        raise ValueError(
            f"`image_names` lacks {missing_count:,} of the names that were passed as `image_ids`. "
            "If those were integers, pass a mapping from each to its name."
        )
    return [name_by_id[image_id] for image_id in ids.tolist()]
