"""Test integers for membership in a set, without a host synchronization."""

import numpy as np

from arraymetrics._array.backend import (
    cast,
    clamp,
    get_library,
    get_namespace,
    has_fixed_shapes,
)
from arraymetrics._array.indexing import get_item, take
from arraymetrics._array.loops import sum_terms
from arraymetrics._array.scans import count_used_columns
from arraymetrics._array.segments import Segments
from arraymetrics._array.sorting import MAX_LOOKUP_TABLE_SIZE
from arraymetrics._array.typing import Array, as_native


def is_in(values: Array, members: Array) -> Array:
    """Return whether each of `values [rows]` occurs in `members [count]`."""
    xp = get_namespace(values)
    if get_library(values) == "numpy":
        return xp.isin(values, members)
    if not members.shape[0]:
        return xp.zeros_like(values, dtype=xp.bool)
    members = xp.sort(members)
    values = cast(values, members.dtype)
    positions = clamp(xp.searchsorted(members, values), high=members.shape[0] - 1)
    return take(members, positions) == values


def is_in_segment(keys: Array, segments: Segments, members: Array, member_ids: Array) -> Array:
    """Return whether each key occurs among the members of the same segment.

    Args:
        keys: `[rows]`.
        segments: The segments of `keys`.
        members: `[count]`. Negative values are padding. Under fixed shapes, each segment has the
            same number of members.
        member_ids: `[count]`, the segment of each member.
    """
    xp, segment_count = get_namespace(keys), segments.counts.shape[0]
    if has_fixed_shapes(keys):
        keys, members = (xp.reshape(array, (segment_count, -1)) for array in (keys, members))
        return xp.reshape(_is_in_row(keys, members), (-1,))
    if not (keys.shape[0] and members.shape[0]):
        return xp.zeros_like(keys, dtype=xp.bool)
    # Members that cannot equal a key all become `unused_key`, which bounds the range of values.
    unused_key = xp.max(keys) + 1
    members = xp.where((members >= 0) & (members < unused_key), members, unused_key)
    # Encode each pair of a segment and a value as one integer.
    stride = unused_key + 1
    keys, members = segments.ids * stride + keys, member_ids * stride + members
    if get_library(keys) != "numpy" or segment_count * stride > MAX_LOOKUP_TABLE_SIZE:
        return is_in(keys, members)
    is_member: np.ndarray = np.zeros(segment_count * stride, bool)
    is_member[as_native(members)] = True
    return is_member.take(as_native(keys))


def _is_in_row(keys: Array, members: Array) -> Array:
    """Return whether each of `keys [rows, width]` is in its row of `members [rows, count]`.

    Negative members are padding. JAX only.
    """
    xp = get_namespace(keys)

    def compare_with_column(row: tuple[Array, Array], column: Array) -> Array:
        row_keys, row_members = row
        member = get_item(row_members, column)
        return cast((row_keys == member) & (member >= 0), xp.int32)

    used_widths = count_used_columns(members >= 0)
    return sum_terms(compare_with_column, (keys, members), used_widths, members.shape[1]) > 0
