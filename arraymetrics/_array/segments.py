"""Segments: groups of consecutive rows, such as the rows of one image."""

from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    arange,
    cast,
    clamp,
    full,
    get_library,
    get_namespace,
    has_fixed_shapes,
    is_on_accelerator,
)
from arraymetrics._array.indexing import segment_sum, take
from arraymetrics._array.jit import prevent_cpu_fusion
from arraymetrics._array.rows import Rows, drop_padding_rows
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.typing import Array, as_native


class Segments(NamedTuple):
    """A partition of rows into segments. Under fixed shapes, all are padded to the same size."""

    counts: Array  # [segments], the number of valid rows in each segment
    ids: Array  # [rows], the segment of each row


def make_segments(counts: Array, row_count: int) -> Segments:
    """Partition `row_count` rows, including any padding, into segments of `counts [segments]`."""
    if has_fixed_shapes(counts):
        segment_count = counts.shape[0]
        segment_index = as_native(arange(segment_count, counts))
        return Segments(counts, segment_index.repeat(row_count // segment_count))
    return Segments(counts, expand_segment_ids(counts, row_count))


def count_per_segment(flags: Array, segments: Segments) -> Array:
    """Count the true `flags [rows]` in each segment, which gives `[segments]`."""
    segment_count = segments.counts.shape[0]
    if has_fixed_shapes(flags):
        return sum_int(get_namespace(flags).reshape(flags, (segment_count, -1)), 1)
    return segment_sum(segments.ids, segment_count, flags)


def drop_padding_segments(is_valid: Array, segments: Segments, rows: Rows) -> tuple[Segments, Rows]:
    """Apply `drop_padding_rows` to `rows`, and update their `segments`. No segment is removed."""
    if has_fixed_shapes(is_valid):
        counts = cast(count_per_segment(is_valid, segments), segments.counts.dtype)
        return Segments(counts, segments.ids), rows
    if get_namespace(is_valid).all(is_valid):
        return segments, rows
    old_offsets = cumsum(segments.counts, initial=True)
    new_offsets = take(cumsum(is_valid, initial=True), old_offsets)
    segment_ids, rows = drop_padding_rows(is_valid, (segments.ids, rows))
    return Segments(new_offsets[1:] - new_offsets[:-1], segment_ids), rows


def find_segment_offsets(
    segment_ids: Array, segment_count: int, order: Array | None = None
) -> Array:
    """Return `[segment_count + 1]`: the first row of each segment, then the end of the last.

    Args:
        segment_ids: `[rows]`, sorted unless `order` is passed.
        segment_count: The number of segments.
        order: `[rows]`, the indices that sort `segment_ids`. The offsets refer to the sorted rows.
    """
    xp, native = get_namespace(segment_ids), as_native(segment_ids)
    if get_library(segment_ids) == "numpy":
        return native.searchsorted(np.arange(segment_count + 1), sorter=order)
    if is_on_accelerator(segment_ids):
        # Use binary search, because a histogram's atomic additions to one element are serialized.
        sorted_ids = segment_ids if order is None else take(segment_ids, order)
        options = {"method": "scan_unrolled"} if has_fixed_shapes(sorted_ids) else {}
        offsets = xp.searchsorted(sorted_ids, arange(segment_count + 1, sorted_ids), **options)
        return cast(offsets, sorted_ids.dtype)
    counts = segment_sum(segment_ids, segment_count, xp.ones_like(segment_ids))
    return cumsum(counts, initial=True)


def mark_segment_starts(values: Array) -> Array:
    """Return whether each of `values [rows]` is the first, or differs from its predecessor."""
    xp = get_namespace(values)
    if values.shape[0] == 0:
        return cast(values, xp.bool)
    return xp.concat([full(1, True, values, xp.bool), values[1:] != values[:-1]])


def expand_segment_ids(counts: Array, row_count: int) -> Array:
    """Return the segment of each row, for segments of `counts` rows: [2, 0, 1] gives [0, 0, 2].

    `row_count` is the sum of `counts`. Under fixed shapes it may be larger, and the extra rows
    belong to the last segment.
    """
    xp, library, segment_count = get_namespace(counts), get_library(counts), counts.shape[0]
    if library == "numpy":
        return xp.repeat(arange(segment_count, counts), counts)
    if library == "torch":
        import torch

        return torch.repeat_interleave(as_native(counts), output_size=row_count)
    # The segment of a row is the number of boundaries between segments at or before that row.
    boundaries = clamp(cumsum(counts)[: max(segment_count - 1, 0)], high=row_count)
    boundaries_per_row = segment_sum(boundaries, row_count + 1, xp.ones_like(boundaries))
    return cumsum(boundaries_per_row[:row_count])


def broadcast_to_segments(values: Array, segment_ids: Array, offsets: Array) -> Array:
    """Repeat `values [..., segments]` for each row of their segment, which gives `[..., rows]`.

    `segment_ids [rows]` is sorted, and `offsets` is its result of `find_segment_offsets`.
    """
    if get_library(values) == "numpy":
        return as_native(values).repeat(offsets[1:] - offsets[:-1], -1)
    return take(prevent_cpu_fusion(values), segment_ids, values.ndim - 1)
