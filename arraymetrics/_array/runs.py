"""Give equal runs of values equal integer labels, as string interning does for strings.

A *run* is a sequence of consecutive positive values in a row, such as the characters of a word.
The work does not depend on the length of the longest run.
"""

from typing import Any

from arraymetrics._array.backend import (
    arange,
    cast,
    clamp,
    full,
    get_library,
    get_namespace,
    is_on_accelerator,
)
from arraymetrics._array.indexing import mask_rows, scatter, take
from arraymetrics._array.rows import iterate_while_active
from arraymetrics._array.scans import cummax, cumsum
from arraymetrics._array.segments import make_segments, mark_segment_starts
from arraymetrics._array.sequences import check_index_range, fori_loop
from arraymetrics._array.sorting import sort_order_within
from arraymetrics._array.typing import Array

_HASH_MULTIPLIER = 0x2C1B3C6D  # odd, mixes bits well, and fits in int32


def label_runs(values: Array, starts: Array, lengths: Array) -> Array:
    """Label the runs of each row, so that two have the same label exactly if they are equal.

    Args:
        values: `[rows, width]`. Positive and below 2**31 inside a run. 0 after each run, and in
            the last column.
        starts: `[rows, runs]`, the first column of each run, in ascending order.
        lengths: `[rows, runs]`. A run of length 0 is padding, and its label is unspecified.

    Returns:
        `[rows, runs]`, labels below `width`. Labels of different rows are unrelated.
    """
    if 0 in starts.shape:
        return starts
    check_index_range(values.shape[0] * values.shape[1], starts)
    if is_on_accelerator(values):
        return _label_by_prefix_doubling(values, starts)
    return _label_by_hashing(values, starts, lengths)


def _label_by_hashing(values: Array, starts: Array, lengths: Array) -> Array:
    """Implement `label_runs` with a hash table.

    Each iteration hashes the unlabeled runs into buckets, and picks one *leader* per bucket. Every
    run is compared with its leader value by value, and if they are equal its label is the leader's
    index in the row. The other runs are rehashed in the next iteration. A hash collision therefore
    costs an iteration, but never produces an incorrect label.
    """
    xp, (row_count, runs_per_row) = get_namespace(values), starts.shape
    # From here on, all rows are concatenated.
    starts = starts + arange(row_count, starts)[:, None] * values.shape[1]
    values, starts, lengths = (xp.reshape(array, (-1,)) for array in (values, starts, lengths))
    run_index, positions = arange(starts.shape[0], starts), arange(values.shape[0], starts)
    is_valid, size = lengths > 0, values.shape[0]

    # A position belongs to the last run that has started. Padding runs go to an extra entry.
    valid_starts = xp.where(is_valid, starts, size)
    run_by_start = scatter(full(size + 1, 0, run_index), valid_starts, run_index, "set")
    run_by_position = cummax(run_by_start[:-1])

    # A run's hash is the sum of a hash of each value with its offset in the run, plus its row.
    value_hashes = _hash_integers(
        values * _HASH_MULTIPLIER + positions - take(starts, run_by_position)
    )
    run_hashes = _sum_ranges(value_hashes, starts, lengths) + run_index // runs_per_row

    def label_matching_runs(
        state: tuple[Array, Array, Array], _rows: Array
    ) -> tuple[tuple[Array, Array, Array], Array, Array]:
        labels, hashes, is_unlabeled = state
        hashes = _hash_integers(hashes)
        leaders = _pick_bucket_leaders(hashes, is_unlabeled)
        # Rehash at once the runs whose leader has another hash, which usually saves an iteration.
        has_collided = is_unlabeled & (hashes != take(hashes, leaders))
        leaders = xp.where(
            has_collided, _pick_bucket_leaders(_hash_integers(hashes), has_collided), leaders
        )

        distance_to_leader = take(starts, leaders) - starts
        leader_positions = clamp(positions + take(distance_to_leader, run_by_position), 0, size - 1)
        is_different = values != take(values, leader_positions)
        # The terminating 0 is compared too, so that a run does not match a longer one.
        is_match = is_unlabeled & (_sum_ranges(is_different, starts, lengths + 1) == 0)
        is_match = is_match & (run_index // runs_per_row == leaders // runs_per_row)

        labels = xp.where(is_match, leaders % runs_per_row, labels)
        is_unlabeled = is_unlabeled & ~is_match
        return (labels, hashes, is_unlabeled), run_index, is_unlabeled

    initial = (xp.zeros_like(run_index), run_hashes, is_valid)
    labels, _, _ = iterate_while_active(label_matching_runs, initial, run_index, is_valid)
    return xp.reshape(labels, (row_count, runs_per_row))


def _pick_bucket_leaders(hashes: Array, is_active: Array) -> Array:
    """Return `[runs]`: for each active run, the index of one active run in its hash bucket.

    All runs in a bucket get the same index.
    """
    bucket_count, run_index = 1 << hashes.shape[0].bit_length(), arange(hashes.shape[0], hashes)
    # Inactive runs go to an extra bucket.
    buckets = get_namespace(hashes).where(is_active, hashes & (bucket_count - 1), bucket_count)
    leader_by_bucket = scatter(full(bucket_count + 1, 0, run_index), buckets, run_index, "set")
    return take(leader_by_bucket, buckets)


def _sum_ranges(terms: Array, starts: Array, lengths: Array) -> Array:
    """Sum `terms[start : start + length]` for each of `starts [runs]` and `lengths [runs]`."""
    prefix_sums = cumsum(terms, initial=True)
    return take(prefix_sums, starts + lengths) - take(prefix_sums, starts)


def _hash_integers(values: Array) -> Array:
    """Hash each integer with a multiplication, which may overflow, and an xorshift."""
    values = values * _HASH_MULTIPLIER
    return values ^ (values >> 15)


def _label_by_prefix_doubling(values: Array, starts: Array) -> Array:
    """Implement `label_runs` in a number of steps that depends only on the shape.

    This is prefix doubling, as in the construction of a suffix array, and needs no host
    synchronization. After `k` steps, the label of a position identifies the next `2**k` values, or
    those up to the end of its run. Each step ranks the pairs of labels that are `2**k` apart.
    """
    xp, (row_count, width) = get_namespace(values), values.shape

    def double_prefix_length(step: Any, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, is_inside_run = carry  # whether all `2**step` values are inside the run
        next_columns = clamp(arange(width, starts) + (1 << step), high=width - 1)
        # Label 0 means that the run has ended: each row has the value 0, which has rank 0.
        next_labels = xp.where(is_inside_run, take(labels, next_columns, 1), 0)
        labels = _rank_pairs_in_rows(labels, next_labels)
        return labels, is_inside_run & take(is_inside_run, next_columns, 1)

    step_count = (width - 1).bit_length()
    initial = (cast(values, starts.dtype), values > 0)
    labels, _ = fori_loop(
        full((), step_count, starts), step_count, double_prefix_length, initial, values
    )
    flat_starts = starts + arange(row_count, starts)[:, None] * width
    return take(xp.reshape(labels, (-1,)), flat_starts)


def _rank_pairs_in_rows(first: Array, second: Array) -> Array:
    """Count, for each pair `(first, second)`, the lexicographically smaller pairs in its row.

    The arguments and the result are `[rows, width]`, with values from 0 to 2**31 - 1.
    """
    if get_library(first) == "torch":
        import torch

        pairs = (first << 31) + second
        return torch.searchsorted(pairs.sort(dim=1).values, pairs)
    xp, (row_count, width) = get_namespace(first), first.shape
    segments = make_segments(full(row_count, width, first), row_count * width)
    keys = [xp.reshape(key, (-1,)) for key in (first, second)]
    order, positions = sort_order_within(segments, keys), arange(row_count * width, first)
    # In sorted order, the rank of a pair is the position of its first occurrence in the row.
    is_first_occurrence = mark_segment_starts(segments.ids)
    for key in keys:
        is_first_occurrence = is_first_occurrence | mark_segment_starts(take(key, order))
    sorted_ranks = cummax(mask_rows(is_first_occurrence, positions)) - segments.ids * width
    ranks = scatter(positions, order, sorted_ranks, "set", unique=True)
    return xp.reshape(ranks, (row_count, width))
