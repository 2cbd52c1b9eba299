"""Rank rows by a key, separately for each group of rows in a segment."""

import functools

from arraymetrics._array.backend import (
    arange,
    cast,
    get_namespace,
    get_tuning,
    has_fixed_shapes,
)
from arraymetrics._array.indexing import get_item, mask_rows, scatter, take
from arraymetrics._array.loops import sum_terms
from arraymetrics._array.scans import count_used_columns, cummax
from arraymetrics._array.segments import Segments, mark_segment_starts
from arraymetrics._array.sorting import sort_order_within
from arraymetrics._array.typing import Array, as_native

_COUNT_BITS = 16  # `_rank_by_counting` holds two counts in one integer
_BLOCK_WIDTH = 4  # the columns that it compares with in one pass over a row

_Row = tuple[Array, Array, Array]  # the groups, keys and used width of one segment


def rank_within(
    segments: Segments, group: Array, key: Array, is_valid: Array
) -> tuple[Array, Array]:
    """Rank the rows that share a segment and a `group` by ascending `key`, and ties by row.

    Args:
        segments: The partition of the rows.
        group: `[rows]` integers. A padding row must not have the group of a valid row.
        key: `[rows]`, floats without NaN.
        is_valid: `[rows]`, false for padding rows, whose results are arbitrary.

    Returns:
        `order [rows]`, a permutation in which the valid rows come by segment, and those of each
        group by rank; and `rank [rows]`, counted from 0.
    """
    row_count, segment_count = key.shape[0], segments.counts.shape[0]
    if has_fixed_shapes(key) and row_count <= segment_count * get_tuning(key).counted_rank_width:
        grids = (get_namespace(key).reshape(x, (segment_count, -1)) for x in (group, key, is_valid))
        return _rank_by_counting(*grids)
    order = sort_order_within(segments, [group, key], is_valid)
    # In sorted order, a row's rank is its distance from the start of its group.
    segment_ids = segments.ids  # they stay sorted, unless padding rows have moved to the end
    segment_ids = take(segment_ids, order) if has_fixed_shapes(key) else segment_ids
    is_group_start = mark_segment_starts(take(group, order)) | mark_segment_starts(segment_ids)
    positions = arange(row_count, group, get_namespace(key).int32)
    group_starts = cummax(mask_rows(is_group_start, positions))
    return order, scatter(positions, order, positions - group_starts, "set", unique=True)


def _rank_by_counting(group: Array, key: Array, is_valid: Array) -> tuple[Array, Array]:
    """Implement `rank_within` for JAX, by comparing all pairs in each row of `[segments, width]`.

    An entry's rank is the number of entries of its group that precede it. Its position in `order`
    is the number of all entries that do.
    """
    from arraymetrics._array.radix import encode_as_integers

    xp, (segment_count, width) = get_namespace(key), key.shape
    columns, used_widths = arange(width, key), count_used_columns(is_valid)
    key = as_native(encode_as_integers(as_native(key)))

    def compare_with_column(row: _Row, column: Array) -> Array:
        """Return what the entry in `column` adds to the two counts of each entry of its row."""
        groups, keys, used_width = row
        pivot = xp.where(column < used_width, get_item(keys, column), xp.iinfo(keys.dtype).max)
        # For a later column the pivot is 1 less, so that an equal key also follows it.
        is_after = keys > pivot + (cast(column - columns, keys.dtype) >> 31)
        increments = xp.where(groups == get_item(groups, column), 2**_COUNT_BITS + 1, 1)
        return cast(xp.where(is_after, increments, 0), columns.dtype)

    def compare_with_block(row: _Row, block: Array) -> Array:
        terms = (compare_with_column(row, block * _BLOCK_WIDTH + i) for i in range(_BLOCK_WIDTH))
        return functools.reduce(xp.add, terms)

    used_blocks, max_blocks = -(-used_widths // _BLOCK_WIDTH), -(-width // _BLOCK_WIDTH)
    counts = sum_terms(compare_with_block, (group, key, used_widths), used_blocks, max_blocks)
    positions = xp.where(columns < used_widths[:, None], counts & (2**_COUNT_BITS - 1), columns)
    positions = xp.reshape(positions + arange(segment_count, key)[:, None] * width, (-1,))
    row_index = arange(positions.shape[0], key)
    order = scatter(row_index, positions, row_index, "set", unique=True)
    return order, xp.reshape(counts >> _COUNT_BITS, (-1,))
