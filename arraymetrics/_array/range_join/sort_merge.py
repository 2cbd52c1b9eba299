"""The range join for eager libraries: a sort-merge join, also called a band join.

The left rows are sorted by segment, key and the value of the first bound. The candidates of a
right row are then consecutive, and two binary searches find that *window*. The windows are expanded
into pairs chunk by chunk, and the other bounds are applied to those pairs.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from arraymetrics._array.backend import (
    arange,
    asarray_like,
    cast,
    clamp,
    full,
    get_namespace,
    is_on_accelerator,
)
from arraymetrics._array.indexing import mask_rows, scatter, segment_sum, take
from arraymetrics._array.range_join.types import Bound, Join, PairFilter
from arraymetrics._array.rows import concat_rows, drop_padding_rows, get_chunk_row_count
from arraymetrics._array.scans import cummax, cumsum, sum_int
from arraymetrics._array.segments import (
    drop_padding_segments,
    expand_segment_ids,
    mark_segment_starts,
)
from arraymetrics._array.sorting import sort_order_within
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array, DType

# The first bound is quantized to this many levels, so that it fits in one integer with the key.
_LEVEL_COUNT = 2**12


class _Windows(NamedTuple):
    """Right row `i` is a candidate pair with each of the left rows `order[starts[i]:stops[i]]`."""

    order: Array  # indices of left rows
    starts: Array  # [right rows]
    stops: Array  # [right rows]
    pair_count: int  # the sum of all window sizes


def _make_windows(order: Array, starts: Array, stops: Array) -> _Windows:
    """Create `_Windows` and count its pairs, which is a host synchronization."""
    return _Windows(order, starts, stops, int(sum_int(stops - starts)))


def iter_filtered_pairs(
    join: Join, left_order: Array, filter_pairs: PairFilter, complete_segments: bool
) -> Iterator[tuple[Any, Array]]:
    """Yield `(rows, is_valid)` for each call of the `step` of `fold_pairs`."""
    if not join.left_key.shape[0] or not join.right_key.shape[0]:
        return
    windows, max_pairs = _find_windows(join), 2 * get_chunk_row_count(left_order, 1)
    partitions = (
        [windows] if complete_segments else _partition_windows(join, windows, left_order, max_pairs)
    )
    for partition in partitions:
        yield from _iter_filtered_batches(join, partition, filter_pairs, max_pairs)


def _find_windows(join: Join) -> _Windows:
    """Sort the left rows, and find the window of candidates of each right row.

    A row's segment, key and quantized first bound are encoded as one integer,
    `segment * segment_stride + key * _LEVEL_COUNT + level`, which `searchsorted` can search for.
    """
    xp, index_dtype = get_namespace(join.left_key), join.left_segments.ids.dtype
    # Keys range from -1 to the maximum.
    key_count = xp.maximum(xp.max(join.left_key), xp.max(join.right_key)) + 2
    segment_stride = key_count * _LEVEL_COUNT
    segments, left_key = join.left_segments, join.left_key
    bound = join.bounds[0] if join.bounds else None

    # Rows with a negative key pair with nothing. If they are many, do not sort them.
    valid_rows = None
    if not is_on_accelerator(left_key) and sum_int(left_key < 0) > left_key.shape[0] // 4:
        all_rows = arange(left_key.shape[0], left_key)
        segments, valid_rows = drop_padding_segments(left_key >= 0, segments, all_rows)
        left_key = take(left_key, valid_rows)
        if bound is not None:
            bound = bound._replace(value=take(bound.value, valid_rows))

    left_code, right_code = left_key * _LEVEL_COUNT, join.right_key * _LEVEL_COUNT
    if bound is None:
        low_code, high_code = right_code, right_code + (_LEVEL_COUNT - 1)
    else:
        levels = _quantize_bound(bound, index_dtype)
        left_code += levels.value
        low_code, high_code = right_code + levels.low, right_code + levels.high

    order = sort_order_within(segments, [left_code])
    sorted_code = take(left_code, order)
    sorted_code += segments.ids * segment_stride
    if valid_rows is not None:
        order = take(valid_rows, order)

    segment_offset = join.right_segments.ids * segment_stride
    starts = xp.searchsorted(sorted_code, segment_offset + low_code)
    stops = xp.searchsorted(sorted_code, segment_offset + high_code, side="right")
    stops = xp.where(join.right_key < 0, starts, xp.maximum(starts, stops))
    return _make_windows(order, cast(starts, index_dtype), cast(stops, index_dtype))


def _quantize_bound(bound: Bound, dtype: DType) -> Bound:
    """Map the three arrays of `bound` to integers from 0 to `_LEVEL_COUNT - 1`.

    One monotonic function maps all three, so a pair that satisfies `bound` satisfies the result.
    """
    xp = get_namespace(bound.value)
    limits = xp.concat([bound.low, bound.high])
    limits = xp.where(xp.isfinite(limits), limits, 0.0)
    origin = xp.min(limits)
    scale = (_LEVEL_COUNT - 1) / clamp(xp.max(limits) - origin, 1e-9)

    def quantize_values(values: Array) -> Array:
        levels = cast(clamp((values - origin) * scale, 0.0, _LEVEL_COUNT - 1.0), dtype)
        levels &= _LEVEL_COUNT - 1  # NaN is cast to an arbitrary integer
        return levels

    return Bound(*map(quantize_values, bound))


def _partition_windows(
    join: Join, windows: _Windows, left_order: Array, max_pairs: int
) -> Iterator[_Windows]:
    """Partition the left rows so that each partition has about `max_pairs` pairs per segment.

    The left rows of each segment are assigned to partitions 0, 1, ... in `left_order`. Yield
    `windows` restricted to the left rows of each partition in turn.
    """
    xp, (order, starts, stops, pair_count) = get_namespace(left_order), windows
    segment_count, segment_ids = join.right_segments.counts.shape[0], join.right_segments.ids
    if (
        pair_count <= max_pairs
        or xp.max(segment_sum(segment_ids, segment_count, stops - starts)) <= max_pairs
    ):
        yield windows
        return

    # A left row has one pair for each window that has started and not stopped at its position.
    size, ones = order.shape[0], xp.ones_like(starts)
    window_count_changes = segment_sum(starts, size + 1, ones) - segment_sum(stops, size + 1, ones)
    pairs_per_position = cumsum(window_count_changes)[:size]
    pairs_per_row = scatter(xp.zeros_like(left_order), order, pairs_per_position, "set")

    # Count the pairs that precede each row in `left_order`, from the start of its segment.
    preceding_pairs = cumsum(take(pairs_per_row, left_order), initial=True)[:-1]
    is_segment_start = mark_segment_starts(join.left_segments.ids)
    preceding_pairs -= cummax(mask_rows(is_segment_start, preceding_pairs))
    partition_per_row = scatter(
        xp.zeros_like(preceding_pairs), left_order, preceding_pairs // max_pairs, "set"
    )

    partition_per_position = take(partition_per_row, order)
    for partition in range(int(xp.max(partition_per_position)) + 1):
        is_selected = partition_per_position == partition
        new_positions = cumsum(is_selected, initial=True)
        selected_order = drop_padding_rows(is_selected, order)
        yield _make_windows(selected_order, take(new_positions, starts), take(new_positions, stops))


def _iter_filtered_batches(
    join: Join, windows: _Windows, filter_pairs: PairFilter, max_rows: int
) -> Iterator[tuple[Any, Array]]:
    """Yield the `(rows, is_valid)` that `filter_pairs` keeps, in batches of complete segments.

    Loose bounds may keep every pair of a segment. To limit memory, a batch ends at a segment
    boundary once it has more than `max_rows` rows.
    """
    xp, segment_ids = get_namespace(join.left_key), join.right_segments.ids
    pending: list[tuple[Any, Array]] = []
    pending_count, previous_right_row = 0, None
    for left_index, right_index in _iter_candidate_pairs(join, windows):
        if not left_index.shape[0]:
            continue
        all_valid = full(left_index.shape[0], True, left_index, xp.bool)
        rows, is_valid = filter_pairs(left_index, right_index, all_valid)
        last_right_row = right_index[-1]
        if (
            pending_count > max_rows
            and segment_ids[previous_right_row] != segment_ids[last_right_row]
        ):
            # Only the last segment of this chunk can continue in the next one. Yield the others.
            in_last_segment = take(segment_ids, right_index) == segment_ids[last_right_row]
            pending.append(drop_padding_rows(is_valid & ~in_last_segment, (rows, is_valid)))
            yield concat_rows(pending)
            pending, pending_count = [], 0
            is_valid = is_valid & in_last_segment
        rows, is_valid = drop_padding_rows(is_valid, (rows, is_valid))
        pending.append((rows, is_valid))
        pending_count += is_valid.shape[0]
        previous_right_row = last_right_row
    if pending:
        yield concat_rows(pending)


def _iter_candidate_pairs(join: Join, windows: _Windows) -> Iterator[tuple[Array, Array]]:
    """Expand `windows` into chunks of `(left_index, right_index)`, in order of right rows.

    On a CPU, pairs that violate a bound after the first are dropped. On an accelerator, the host
    synchronization for that would cost more than processing them.
    """
    window_sizes = windows.stops - windows.starts
    pair_offsets = cumsum(window_sizes, initial=True)
    # If all pairs are numbered consecutively, pair `p` of right row `i` has the left row
    # `order[p + position_shifts[i]]`.
    position_shifts = windows.starts - pair_offsets[:-1]
    boundaries = _find_chunk_boundaries(pair_offsets, windows.pair_count)
    for (row_start, pair_start), (row_stop, pair_stop) in itertools.pairwise(boundaries):
        size = pair_stop - pair_start
        if not size:
            continue
        right_index = expand_segment_ids(window_sizes[row_start:row_stop], size) + row_start
        left_index = take(
            windows.order,
            take(position_shifts + pair_start, right_index) + arange(size, right_index),
        )
        for bound in () if is_on_accelerator(left_index) else join.bounds[1:]:
            value = take(bound.value, left_index)
            is_within = value >= take(bound.low, right_index)
            is_within = is_within & (value <= take(bound.high, right_index))
            left_index, right_index = drop_padding_rows(is_within, (left_index, right_index))
        yield left_index, right_index


def _find_chunk_boundaries(pair_offsets: Array, pair_count: int) -> list[tuple[int, int]]:
    """Split the right rows into chunks of about one chunk size of pairs. No window is split.

    Args:
        pair_offsets: `[right rows + 1]`, the number of pairs before each right row, and in total.
        pair_count: The total, on the host.

    Returns:
        `(right row, pair offset)` for the start of each chunk, and for the end of the last.
    """
    xp, row_count = get_namespace(pair_offsets), pair_offsets.shape[0] - 1
    chunk_size = get_chunk_row_count(pair_offsets, 1)
    if pair_count <= chunk_size:
        return [(0, 0), (row_count, pair_count)]
    ideal_offsets = arange(pair_count // chunk_size + 1, pair_offsets) * chunk_size
    first_rows = to_host(xp.searchsorted(pair_offsets[:-1], ideal_offsets)).tolist()
    rows = [*dict.fromkeys(first_rows), row_count]  # a large window causes duplicates
    offsets = to_host(take(pair_offsets, asarray_like(rows, pair_offsets))).tolist()
    return list(zip(rows, offsets, strict=True))
