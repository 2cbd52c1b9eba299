"""Lists of labels that apply to a whole image, such as LVIS's negative labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraymetrics._array.backend import cast, get_index_dtype, is_array, is_host, is_integral
from arraymetrics._array.bits import pad_columns
from arraymetrics._array.transfer import is_on_same_device, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._array.uniform_concat import make_template, try_concat_like
from arraymetrics._core.accumulator import Table
from arraymetrics._core.arguments import InputTypeError, check_arrays
from arraymetrics._instances.inputs.blocks import (
    find_source_rows,
    gather_padded_rows,
    round_up_size,
)
from arraymetrics._instances.inputs.formats import Inputs, reject_misspellings

# Batches share a buffer or compiled code only if their lists are equally wide. Few are longer.
_MIN_WIDTH = 32


def read_label_lists(
    misspellings: Mapping[str, tuple[str, ...]], target: Inputs, image_count: int, like: Array
) -> Table:
    """Read the label lists that `target` has.

    Args:
        misspellings: The key of each list, with the other spellings that are rejected.
        target: The user's targets, in any format.
        image_count: The number of images.
        like: An array of the batch's library and device. Host values stay NumPy arrays.

    Returns:
        Columns `[images, width]` that are padded with -1. The width is a power of two.
    """
    if not misspellings:
        return {}
    keys = set(target) if isinstance(target, Mapping) else set().union(*target)
    columns = {}
    for name in misspellings:
        if name not in keys:
            reject_misspellings("`target`", keys, name, misspellings[name])
            continue
        if isinstance(target, Mapping):
            column = _parse_labels(f"target['{name}']", target[name], (image_count,), like)
            columns[name] = pad_columns(column, _choose_width(column.shape[1]), -1)
        else:
            columns[name] = _stack_label_lists(name, target, like)
    return columns


def _choose_width(max_length: int) -> int:
    return round_up_size(max_length, _MIN_WIDTH)


def _parse_labels(location: str, value: Any, rows: tuple[int, ...], like: Array) -> Array:
    """Convert the array or list at `location` to indices `[*rows, labels]`, or raise."""
    labels = value if is_array(value) else np.asarray(value)
    if not is_host(labels):
        check_arrays({"the batch": like, location: labels})
    if labels.ndim != len(rows) + 1 or tuple(labels.shape[:-1]) != rows:
        axes = ", ".join(map(str, (*rows, "labels")))
        raise ValueError(f"{location} has shape {list(labels.shape)}; expected [{axes}].")
    if 0 not in labels.shape and not is_integral(labels):  # NumPy makes an empty list float
        raise InputTypeError(f"{location} has dtype {labels.dtype}; expected integers.")
    return cast(labels, get_index_dtype(labels))


def _stack_label_lists(name: str, target: Sequence[Mapping[str, Any]], like: Array) -> Array:
    """Stack the list `name` of each image into `[images, width]`, padded with -1."""
    lists: list[Any] = [() if image.get(name) is None else image[name] for image in target]
    if (result := _try_concat_lists(lists, like)) is not None:
        chunks, lengths = [cast(result[0], get_index_dtype(result[0]))], np.array(result[1])
    else:
        chunks = [
            _parse_labels(f"target[{index}]['{name}']", labels, (), like)
            for index, labels in enumerate(lists)
        ]
        if not all(map(is_host, chunks)):
            chunks = [to_same_device(labels, like) for labels in chunks]
        lengths = np.array([labels.shape[0] for labels in chunks])
    is_valid = np.arange(_choose_width(int(lengths.max()))) < lengths[:, None]
    return gather_padded_rows(chunks, find_source_rows(is_valid), -1)


def _try_concat_lists(lists: list[Any], like: Array) -> tuple[Array, list[int]] | None:
    """Apply `try_concat_like` if the first of `lists` is an array that needs no `_parse_labels`."""
    template = make_template(lists[0], 1)
    if template is None or template.ndim != 1 or not is_integral(template):
        return None
    is_usable = is_host(template) or is_on_same_device(template, like)
    return try_concat_like(lists, template) if is_usable else None
