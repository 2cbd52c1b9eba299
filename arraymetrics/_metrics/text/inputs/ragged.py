"""Padding of ragged input: lists of arrays, and the concatenated targets of `CTCLoss`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraymetrics._array.backend import (
    arange,
    as_floats,
    asarray_like,
    clamp,
    detach_array,
    full,
    get_namespace,
    has_fixed_shapes,
    is_array,
    is_integral,
    is_traced,
)
from arraymetrics._array.indexing import take
from arraymetrics._array.jit import jit_sharded_or_view_as_numpy
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.sequences import as_indices, get_upper_bound, is_readable
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import check_arrays

PADDED_LOGIT = -100  # Hugging Face's Trainer pads frames with this when it concatenates batches


def stack_ragged(value: Any, name: str, time_major: bool = False) -> Any:
    """Stack a list of arrays, or of nested lists of scores, into one padded array.

    Args:
        value: A list of integers `[width]` or scores `[frame, class]`. Any other input is returned
            unchanged.
        name: The name of the argument, for error messages.
        time_major: Whether the list runs over frames, so that its items must be equally long.

    Returns:
        Integers `[item, width]` padded with -1, or scores `[item, frame, class]` padded with
        `PADDED_LOGIT`.
    """
    if not isinstance(value, Sequence) or not value:
        return value
    if isinstance(value[0], Sequence) and value[0] and isinstance(value[0][0], Sequence):
        value = list(map(np.asarray, value))
    if not is_array(value[0]):
        return value
    _check_items(value, name)
    lengths = np.array([item.shape[0] for item in value])
    if time_major and len(set(lengths)) > 1:
        raise ValueError(f"{name} has an array for each text, so time_major must be False")
    if value[0].ndim == 2:
        items, fill_value = [as_floats(detach_array(item)) for item in value], PADDED_LOGIT
    else:
        items, fill_value = [as_indices(item, value[0]) for item in value], -1

    # Gather from the concatenation of one padding element, at index 0, and all the items.
    like, columns = items[0], np.arange(lengths.max())
    padding = full((1, *like.shape[1:]), fill_value, like)
    offsets = lengths.cumsum() - lengths + 1
    indices = np.where(columns < lengths[:, None], offsets[:, None] + columns, 0)
    return take(get_namespace(like).concat([padding, *items]), asarray_like(indices, like))


def _check_items(items: Sequence[Array], name: str) -> None:
    """Raise unless `items` are all integers `[width]` or all floats `[frame, class]`."""
    check_arrays({f"{name}[{index}]": item for index, item in enumerate(items)})
    for index, item in enumerate(items):
        if item.ndim not in (1, 2) or item.shape[1:] != items[0].shape[1:]:
            raise ValueError(
                f"{name}[{index}] has shape {tuple(item.shape)}; a list holds integers [width] or "
                "scores [frame, class], with the same classes for every text"
            )
        if item.shape[0] and is_integral(item) != (item.ndim == 1):
            raise TypeError(
                f"{name}[{index}] must be integers [width] or floats [frame, class], got "
                f"{item.dtype} of shape {tuple(item.shape)}"
            )


def unflatten_targets(flat_targets: Array, lengths: Array) -> tuple[Array, Array]:
    """Split concatenated targets `[token]` into rows, given their `lengths [text]`.

    Returns:
        The rows `[text, width]`, with arbitrary values beyond each length, and the lengths. All
        lengths are -1 if their sum does not match `flat_targets`.
    """
    width = flat_targets.shape[0]
    if is_readable(lengths):
        width = get_upper_bound(lengths, width)
    elif has_fixed_shapes(lengths) and not is_traced(lengths):
        width = get_upper_bound(np.asarray(lengths), width)
    if has_fixed_shapes(flat_targets):  # a power of two limits the number of compilations
        width = 1 << width.bit_length()
    return _gather_rows(
        width, as_indices(flat_targets, flat_targets), as_indices(lengths, flat_targets)
    )


@jit_sharded_or_view_as_numpy
def _gather_rows(width: int, flat_targets: Array, lengths: Array) -> tuple[Array, Array]:
    """Compute the result of `unflatten_targets` for a static `width`."""
    xp, size, total_length = get_namespace(flat_targets), flat_targets.shape[0], sum_int(lengths)
    offsets = cumsum(lengths) - lengths
    indices = offsets[:, None] + arange(width, flat_targets)[None, :]
    rows = take(xp.concat([flat_targets, full(1, -1, flat_targets)]), clamp(indices, 0, size))
    # Trailing padding is allowed, since it keeps a jitted step to one shape. Other tokens are not.
    is_unused_token = (flat_targets > 0) & (arange(size, flat_targets) >= total_length)
    lengths_match = (total_length <= size) & ~xp.any(is_unused_token)
    return rows, xp.where(lengths_match, lengths, -1)
