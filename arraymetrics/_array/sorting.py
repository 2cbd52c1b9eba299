"""Stable lexicographic sorting, of all rows or within each segment."""

from collections.abc import Sequence

from arraymetrics._array.backend import (
    arange,
    cast,
    full,
    get_dtype_kind,
    get_index_dtype,
    get_library,
    get_namespace,
    has_fixed_shapes,
)
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.loops import dispatch_by_platform, mark_device_varying
from arraymetrics._array.packed_sort import argsort_packed_keys
from arraymetrics._array.rows import find_valid_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._array.segments import Segments
from arraymetrics._array.typing import Array, as_native

# JAX on an accelerator sorts segments up to this width by comparing all pairs of their rows.
RANK_SORT_MAX_WIDTH = 512
# NumPy pads segments to equal width and sorts each, if that multiplies the rows by at most this.
MAX_PADDING_FACTOR = 8
MAX_LOOKUP_TABLE_SIZE = 2**24  # limits the memory of a table with an entry for each possible value


def sort_order(keys: Sequence[Array], count: Array | None = None) -> Array:
    """Return the indices `[rows]` that sort the rows by `keys`, stably and in ascending order.

    Args:
        keys: Arrays `[rows]`, the most significant first: signed integers, or floats without NaN.
        count: A scalar. The caller guarantees that the rows after the first `count` are in their
            final positions, which lets JAX skip them.
    """
    like = keys[0]
    library, row_count = get_library(like), like.shape[0]
    if row_count < 2:
        return arange(row_count, like)
    if library == "numpy":
        return argsort_packed_keys([as_native(key) for key in keys])
    if library == "jax":
        from arraymetrics._array.radix import radix_argsort

        row_index = arange(row_count, like)
        return dispatch_by_platform(
            lambda: radix_argsort(keys, row_index, row_count if count is None else count),
            lambda: _argsort_key_by_key(keys),
        )
    return _argsort_key_by_key(keys)


def sort_order_within(
    segments: Segments, keys: Sequence[Array], is_valid: Array | None = None
) -> Array:
    """Return the indices `[rows]` that sort the rows of each segment by `keys`, as `sort_order`.

    Under fixed shapes, the rows where `is_valid [rows]` is false may be left unsorted, after all
    other rows.
    """
    like = keys[0]
    library, row_count, segment_count = get_library(like), like.shape[0], segments.counts.shape[0]
    if library == "jax":
        from arraymetrics._array.radix import radix_argsort

        row_index, count = (
            (arange(row_count, like), row_count) if is_valid is None else find_valid_rows(is_valid)
        )
        return dispatch_by_platform(
            lambda: radix_argsort([segments.ids, *keys], row_index, count),
            lambda: _argsort_equal_segments(keys, segment_count),
        )
    if library == "numpy":
        padded_row_count = as_native(segments.counts).max() * segment_count
        if 0 < padded_row_count <= MAX_PADDING_FACTOR * row_count:
            return argsort_packed_keys([as_native(key) for key in keys], segments)
    return sort_order([segments.ids, *keys])


def unique_inverse(columns: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Return the sorted distinct values of all integer `columns`, and each column as their indices.

    The columns are 1-D and must not be traced. Under fixed shapes, a negative value marks a
    padding row, and is passed through instead of an index.
    """
    like = columns[0]
    xp = get_namespace(like)
    maxima = [xp.max(column) for column in columns if column.shape[0]]
    max_value = int(xp.max(xp.stack(maxima))) if maxima else 0
    if max_value >= MAX_LOOKUP_TABLE_SIZE or has_fixed_shapes(like):
        values = xp.sort(xp.unique_values(xp.concat(columns)))
        values = values[values >= 0]
        return values, [
            xp.where(column < 0, column, cast(xp.searchsorted(values, column), column.dtype))
            for column in columns
        ]
    # For small values, tables that are indexed by value replace the sort and the search.
    is_present = full(max_value + 1, False, like, xp.bool)
    for column in columns:
        is_present = scatter(is_present, column, full(column.shape[0], True, is_present), "set")
    values = xp.nonzero(is_present)[0]
    if values.shape[0] == max_value + 1:  # each value is its index
        return values, list(columns)
    indices = arange(values.shape[0], values)
    index_by_value = scatter(full(max_value + 1, 0, values), values, indices, "set")
    return values, [take(index_by_value, column) for column in columns]


def _argsort_key_by_key(keys: Sequence[Array]) -> Array:
    """Implement `sort_order` with one stable sort per key, from the least significant key on.

    This needs no host synchronization, and an accelerator can use its radix sort for a single key.
    """

    def argsort_key(key: Array, order: Array | None = None) -> Array:
        if get_dtype_kind(key) == "real floating":
            key = key + 0.0  # converts -0.0 to 0.0
        return get_namespace(key).argsort(key if order is None else take(key, order), stable=True)

    order = cast(argsort_key(keys[-1]), get_index_dtype(keys[-1]))
    for key in reversed(keys[:-1]):
        order = take(order, argsort_key(key, order))
    return order


def _argsort_equal_segments(keys: Sequence[Array], segment_count: int) -> Array:
    """Implement `sort_order_within` for JAX on an accelerator, where segments have equal width.

    Narrow segments use a rank sort (also called enumeration sort): all pairs of rows are compared,
    and a row's sorted position is the number of rows that precede it.
    """
    from jax import lax

    xp, row_index = get_namespace(keys[0]), arange(keys[0].shape[0], keys[0])
    key_grids = [xp.reshape(key, (segment_count, -1)) for key in keys]
    index_grid = xp.reshape(row_index, (segment_count, -1))
    if index_grid.shape[1] > RANK_SORT_MAX_WIDTH:
        # With the row index as the last key there are no ties, so an unstable sort suffices.
        operands = mark_device_varying((*key_grids, index_grid))
        return lax.sort(operands, is_stable=False, num_keys=len(operands))[-1].reshape(-1)
    # `precedes[segment, i, j]` is whether row i sorts before row j. The row index breaks ties.
    precedes = index_grid[:, :, None] < index_grid[:, None, :]
    for key in reversed(key_grids):
        key_i, key_j = key[:, :, None], key[:, None, :]
        precedes = (key_i < key_j) | ((key_i == key_j) & precedes)
    sorted_positions = index_grid[:, :1] + sum_int(precedes, axis=1)
    return scatter(row_index, sorted_positions.reshape(-1), row_index, "set", unique=True)
