"""Treat each row of an integer table as a set, without a host synchronization.

The functions take `values` with the `rows` that they belong to, in either layout of `Pixels`: both
`[count]`, for NumPy only, or `values [n, count]` with distinct `rows [n, 1]`.
"""

from collections.abc import Callable

import numpy as np

from arraymetrics._array.backend import (
    arange,
    cast,
    clamp,
    get_index_dtype,
    get_library,
    get_namespace,
)
from arraymetrics._array.indexing import scatter, take, take_along
from arraymetrics._array.scans import count_cumulatively
from arraymetrics._array.sequences import shift_columns
from arraymetrics._array.sorting import sort_order
from arraymetrics._array.typing import Array, as_native


def build_row_search(members: Array) -> Callable[[Array, Array], Array]:
    """Return a function of `rows` and `values` that searches `members [row count, width]`.

    It returns the first column of its row that holds each value, or `width` if none does. The
    members and the values have the index dtype.
    """
    xp, width = get_namespace(members), members.shape[1]
    order = cast(xp.argsort(members, axis=1, stable=True), get_index_dtype(members))
    members = take_along(members, order)

    def find_columns(rows: Array, values: Array) -> Array:
        positions = _search_sorted_rows(members, rows, values) + rows * width
        is_member = take(xp.reshape(members, (-1,)), positions) == values
        return xp.where(is_member, take(xp.reshape(order, (-1,)), positions), width)

    return find_columns


def insert_into_rows(members: Array, rows: Array, values: Array) -> Array:
    """Add the positive `values` to their rows of `members [row count, width]`.

    A row holds distinct values in ascending order, and then zeros. If it is full, it keeps the
    smallest. `values` are not negative. `members` may be modified, so use only the result.
    """
    if values.ndim == 1:
        return _insert_flat_values(as_native(members), as_native(rows), as_native(values))
    xp, width = get_namespace(members), members.shape[1]
    values = xp.concat([take(members, rows[:, 0]), values], axis=1)
    values = xp.sort(values, axis=1, stable=False)
    is_new = values != shift_columns(values, -1, 0)
    totals, offsets = count_cumulatively(is_new, arange(1, values))
    ranks = offsets + cast(arange(width, values) + 1, totals.dtype)
    positions = _search_sorted_rows(totals, arange(rows.shape[0], rows)[:, None], ranks)
    distinct = xp.where(ranks <= totals[:, -1:], take_along(values, positions), 0)
    return scatter(members, rows[:, 0], distinct, "set", unique=True)


def _insert_flat_values(members: np.ndarray, rows: np.ndarray, values: np.ndarray) -> Array:
    """Implement `insert_into_rows` for NumPy arrays `rows` and `values [count]`."""
    member_rows, member_columns = members.nonzero()
    rows = np.concat([member_rows, rows])
    values = np.concat([members[member_rows, member_columns], values])
    order = as_native(sort_order([as_native(rows), as_native(values)]))
    rows, values = rows[order], values[order]
    is_new = values > 0
    is_new[1:] &= (values[1:] != values[:-1]) | (rows[1:] != rows[:-1])
    rows, values = rows[is_new], values[is_new]
    columns = np.arange(len(rows)) - rows.searchsorted(rows)
    fits = columns < members.shape[1]
    members[rows[fits], columns[fits]] = values[fits]
    return as_native(members)


def _search_sorted_rows(members: Array, rows: Array, values: Array) -> Array:
    """Return the first column of `members` that is not less than each value, or else the last."""
    xp, width = get_namespace(members), members.shape[1]
    if get_library(members) == "torch":
        positions = xp.searchsorted(take(members, rows[:, 0]), as_native(values).contiguous())
        return clamp(positions, high=width - 1)
    # A binary search without branches, which XLA fuses into one kernel.
    flat_members, starts = xp.reshape(members, (-1,)), rows * width
    positions = xp.broadcast_to(starts, values.shape)
    while width > 1:
        half = width // 2
        is_less = take(flat_members, positions + (half - 1)) < values
        positions, width = positions + cast(is_less, positions.dtype) * half, width - half
    return positions - starts
