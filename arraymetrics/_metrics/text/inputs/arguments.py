"""Validation of the shapes and types of the text functions' arguments."""

import operator
from typing import Any

import numpy as np

from arraymetrics._array.backend import cast, get_namespace, is_array, is_integral, is_traced
from arraymetrics._array.sequences import as_indices
from arraymetrics._array.transfer import as_host_array, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import FLAGS, INTEGERS, check_arrays, parse_per_sample_array
from arraymetrics._metrics.text.inputs.tokens import pad_integer_rows


def parse_lengths(values: Any, name: str, count: int, like: Array) -> Array | None:
    """Convert the optional argument `name` to indices `[count]` on the device of `like`."""
    if values is None:
        return None
    return as_indices(parse_per_sample_array(name, values, (count,), INTEGERS), like)


def parse_bounded_lengths(
    values: Any, name: str, count: int, width: int, like: Array
) -> Array | None:
    """Convert lengths as `parse_lengths` does, and check that they are from 0 to `width`.

    The range check copies the values to the host. It is skipped for traced values.
    """
    lengths = parse_lengths(values, name, count, like)
    if lengths is not None and not (is_array(values) and is_traced(values)):
        host_lengths = as_host_array(values)
        is_out_of_range = (host_lengths < 0) | (host_lengths > width)
        if np.any(is_out_of_range):
            raise ValueError(
                f"{name} must lie between 0 and the padded length, {width}; "
                f"got {host_lengths[is_out_of_range][0]}"
            )
    return lengths


def parse_mask(values: Any, name: str, count: int, like: Array) -> Array | None:
    """Convert the optional argument `name` to booleans `[count]` on the device of `like`."""
    if values is None:
        return None
    values = parse_per_sample_array(name, values, (count,), FLAGS)
    return to_same_device(cast(values, get_namespace(values).bool), like)


def parse_integer_rows(values: Any, name: str, like: Array | None) -> Array:
    """Convert a padded array or lists of integers to indices `[text, width]`.

    The result is on the device of `like`, or on that of `values` if `like` is None.
    """
    if not is_array(values):
        values = pad_integer_rows(values, name)
    elif like is not None:
        check_arrays({"the other input": like, name: values})
    if values.ndim != 2:
        raise ValueError(f"{name} must have shape [text, width], got {tuple(values.shape)}")
    if 0 not in values.shape and not is_integral(values):
        raise TypeError(f"{name} must be integers, got {values.dtype}")
    return as_indices(values, values if like is None else like)


def count_texts(preds: Array, time_major: bool, name: str) -> int:
    """Return the batch size of 3-D logits or 2-D integer predictions; raise for any other input."""
    if not is_array(preds):
        raise TypeError(f"{name} must be an array, got {type(preds).__name__}")
    is_logits = preds.ndim == 3 and preds.shape[2] > 0
    if not (is_logits or (preds.ndim == 2 and is_integral(preds))):
        axes = "frame, text" if time_major else "text, frame"
        raise ValueError(
            f"{name} must be scores [{axes}, class] or integers [{axes}], got {preds.dtype} of "
            f"shape {tuple(preds.shape)}; a single text needs a batch axis too"
        )
    return int(preds.shape[1 if time_major else 0])


def resolve_blank(blank_class: int | None, class_count: int | None) -> int | None:
    """Convert `blank_class`, which may count from the end, to a non-negative class index.

    `class_count` is None if the input does not determine the number of classes.
    """
    if blank_class is None:
        return None
    blank = operator.index(blank_class)
    if class_count is None:
        if blank < 0:
            raise ValueError(
                f"blank_class={blank} counts from the last class, but integer predictions do not "
                "determine the number of classes; pass the blank's non-negative index"
            )
        return blank
    if not -class_count <= blank < class_count:
        raise ValueError(f"blank_class is {blank}, but there are only {class_count} classes")
    return blank % class_count
