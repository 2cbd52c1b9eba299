"""The table of an image's segments, from its `segments_info`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    HOST,
    arange,
    full,
    get_dtype_kind,
    get_index_dtype,
    get_namespace,
    is_array,
    is_traced,
)
from arraymetrics._array.indexing import take_along
from arraymetrics._array.row_sets import build_row_search
from arraymetrics._array.sequences import as_indices, is_readable
from arraymetrics._array.transfer import as_host_array
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics._metrics.segmentation.panoptic.classes import (
    AMBIGUOUS,
    CONTRADICTED,
    PADDING_ID,
    UNKNOWN,
    find_class_indices,
)
from arraymetrics._metrics.segmentation.panoptic.settings import MAX_SEGMENTS, PanopticSettings

# The columns of parsed `segments_info`, each with its value in a padding row or if it is absent.
INFO_DEFAULTS = {"id": -1, "category_id": -1, "iscrowd": 0, "isthing": -1}

# By counter, what is wrong with an entry of `segments_info`, and the fix.
INFO_ERRORS = {
    "shared_ids": (
        "the same id as an earlier segment with another class or `iscrowd`, so their pixels cannot "
        "be told apart. Hugging Face's post-processing can reuse an id after it fuses segments: "
        "call it with `label_ids_to_fuse=set()`, and pass each pixel's class and id as pairs "
        "[H, W, 2], in which stuffs are merged."
    ),
    "unknown_classes": "a class that is in neither `things` nor `stuffs`. Add the class to one.",
    "ambiguous_classes": (
        "a class that is in both `things` and `stuffs`. Remove it from one, or give each segment "
        "`isthing`, as detectron2 does."
    ),
    "contradicted_classes": (
        "an `isthing` that contradicts `things` and `stuffs`. If things and stuffs are numbered "
        "separately, as in detectron2's Panoptic FPN, list each number in both."
    ),
}


class Segments(NamedTuple):
    """The segments of a batch, as arrays `[B, width]`.

    Attributes:
        ids: The id in the map, or `PADDING_ID`.
        classes: The class index, or -1 in a row that is no segment.
        is_crowd: Whether it is a crowd, or None if none is.
        areas: The areas that a file states. Where they are None or -1, pixels are counted.
    """

    ids: Array
    classes: Array
    is_crowd: Array | None = None
    areas: Array | None = None


def parse_segments_info(name: str, info: Any, leading_shape: tuple[int, ...] = ()) -> Array:
    """Convert a list of dicts, or a dict of arrays `[*leading_shape, S]`, to one integer array.

    Returns:
        `[*leading_shape, S, 4]`, with the columns of `INFO_DEFAULTS`. It is a NumPy array unless
        reading a value would be a host synchronization.
    """
    if isinstance(info, Mapping):
        columns = _select_keys(name, info)
    elif isinstance(info, Sequence) and all(isinstance(entry, Mapping) for entry in info):
        entries = [_select_keys(f"{name}[{index}]", entry) for index, entry in enumerate(info)]
        columns = {
            key: [entry.get(key, default) for entry in entries]
            for key, default in INFO_DEFAULTS.items()
        }
    else:
        raise InputTypeError(
            f"Expected {name} to be a list of dicts or a dict of arrays, got {get_type_name(info)}."
        )
    arrays = {key: _parse_column(f"{name}: `{key}`", column) for key, column in columns.items()}
    shape = tuple(arrays["id"].shape)
    if not shape or shape[:-1] != leading_shape or any(x.shape != shape for x in arrays.values()):
        expected = ", ".join(map(str, (*leading_shape, "segments")))
        shapes = {key: tuple(array.shape) for key, array in arrays.items()}
        raise ValueError(f"The arrays of {name} must all have shape [{expected}], got {shapes}.")
    if shape[-1] > MAX_SEGMENTS:
        raise ValueError(f"{name} has {shape[-1]:,} segments; the limit is {MAX_SEGMENTS:,}.")
    like = _find_unreadable(list(arrays.values()))
    return get_namespace(like).stack(
        [
            as_indices(arrays[key], like) if key in arrays else _make_indices(shape, default, like)
            for key, default in INFO_DEFAULTS.items()
        ],
        axis=-1,
    )


def _select_keys(name: str, entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `entry` that are read, with `label_id` renamed to `category_id`."""
    selected = {key: entry[key] for key in INFO_DEFAULTS if entry.get(key) is not None}
    if entry.get("label_id") is not None:
        selected.setdefault("category_id", entry["label_id"])
    if "id" not in selected or "category_id" not in selected:
        raise ValueError(
            f"{name} needs the keys `id` and either `category_id` or `label_id`, got {list(entry)}."
        )
    return selected


def _parse_column(name: str, values: Any) -> Array:
    """Convert an array, or a list of numbers or scalar arrays, to integers or booleans."""
    if isinstance(values, list | tuple) and not {*map(type, values)} <= {int, bool}:
        like = _find_unreadable(values)
        if like is not HOST:
            scalars = [as_indices(_parse_column(name, value), like) for value in values]
            return get_namespace(like).stack(scalars)
        values = [as_host_array(value) if is_array(value) else value for value in values]
    column = values if is_array(values) else np.asarray(values)
    if 0 not in column.shape and get_dtype_kind(column) not in ("integral", "bool"):
        raise InputTypeError(f"{name} must be integers, got {column.dtype}.")
    return column


def _find_unreadable(values: Sequence[Any]) -> Array:
    """Return the first array in `values` that is not readable, or `HOST` if there is none."""
    arrays = [value for value in values if is_array(value) and not is_readable(value)]
    return next(filter(is_traced, arrays), arrays[0] if arrays else HOST)


def _make_indices(shape: tuple[int, ...], value: int, like: Array) -> Array:
    return full(shape, value, like, get_index_dtype(like))


def stack_segments_info(infos: Sequence[Array], width: int) -> Array:
    """Pad each result `[S, 4]` of `parse_segments_info` to `width` rows, and stack them."""
    like = _find_unreadable(infos)
    xp = get_namespace(like)
    padding = as_indices(np.tile(list(INFO_DEFAULTS.values()), (width, 1)), like)
    return xp.stack(
        [xp.concat([as_indices(info, like), padding[: width - info.shape[0], :]]) for info in infos]
    )


def resolve_segments(settings: PanopticSettings, info: Array) -> tuple[Segments, dict[str, Array]]:
    """Convert `info [B, width, 4]` to segments. Of the rows that share an id, the first is used.

    Returns:
        The segments, and for each of `INFO_ERRORS` the flags `[B, width]` of the invalid rows.
    """
    xp = get_namespace(info)
    ids, class_ids, crowd_flags, is_thing = (info[..., index] for index in range(info.shape[-1]))
    is_listed, is_crowd = ids >= 0, crowd_flags != 0
    classes = find_class_indices(settings, class_ids, is_thing)
    first = build_row_search(ids)(arange(ids.shape[0], ids)[:, None], ids)
    errors = {
        "shared_ids": (take_along(classes, first) != classes)
        | (take_along(is_crowd, first) != is_crowd),
        "unknown_classes": classes == UNKNOWN,
        "ambiguous_classes": classes == AMBIGUOUS,
        "contradicted_classes": classes == CONTRADICTED,
    }
    is_segment = is_listed & (first == arange(ids.shape[1], ids)) & (classes >= 0)
    segments = Segments(
        xp.where(is_listed, ids, PADDING_ID), xp.where(is_segment, classes, -1), is_crowd
    )
    return segments, {name: flags & is_listed for name, flags in errors.items()}


def resolve_host_segments(
    settings: PanopticSettings, info: np.ndarray, image_names: Sequence[str]
) -> Segments:
    """Apply `resolve_segments` to NumPy `info`, and raise an error that names any invalid row."""
    segments, errors = resolve_segments(settings, as_indices(info, HOST))
    for error, flags in errors.items():
        for image, row in np.argwhere(np.asarray(flags))[:1].tolist():
            segment_id, class_id = info[image, row, :2]
            raise ValueError(
                f"{image_names[image]}: the segment with id {segment_id} and class {class_id} has "
                f"{INFO_ERRORS[error]}"
            )
    return segments if np.any(info[..., 2]) else segments._replace(is_crowd=None)
