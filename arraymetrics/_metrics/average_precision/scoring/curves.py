"""Interpolated precision-recall curves for every class and IoU threshold.

The *interpolated precision* at a recall threshold is the maximum precision at that recall or any
higher one. COCO's AP is its mean over 101 thresholds. It is computed here in three steps:

1. A running count over the ranked predictions gives the true positives and the precision at each
   matched prediction, which is one point of a curve.
2. A lookup table turns the count of true positives into the number of recall thresholds reached.
   The table is built from integers, so the result does not depend on the float dtype.
3. Each precision is scattered, with `max`, to the highest threshold that its point reaches. A
   cumulative maximum from the highest threshold down then gives the interpolated precision.

A *view* is one area range with one `max_detections`. Several views are computed in one pass,
in which each pair of a view and a class is one *segment* of the points.
"""

import functools
import math
from typing import NamedTuple

from arraymetrics._array.backend import (
    arange,
    asarray_like,
    cast,
    clamp,
    divide,
    full,
    get_max_float_dtype,
    get_namespace,
)
from arraymetrics._array.bits import has_any_bit, match_bit_masks
from arraymetrics._array.indexing import mask_rows, scan_by_doubling, scatter, segment_sum, take
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.rows import drop_rows_if_cheap, fill_padding_rows, fold_rows
from arraymetrics._array.scans import build_prefix_counter, count_cumulatively, cummax, cumsum
from arraymetrics._array.segments import (
    broadcast_to_segments,
    expand_segment_ids,
    find_segment_offsets,
)
from arraymetrics._array.typing import Array
from arraymetrics._instances.fractions import find_min_numerators
from arraymetrics._metrics.average_precision.scoring.ranking import Ranking
from arraymetrics._metrics.average_precision.state.tables import PredColumns


class Views(NamedTuple):
    """Several views, each of which is one area range with one `max_detections`."""

    area_bit: Array  # [views]
    max_detections: Array  # [views]
    lanes: Array  # [views, words], the lanes of the area range
    target_counts: Array  # [views, classes], of non-ignored targets


class Curves(NamedTuple):
    """The curves of each view, IoU threshold and class."""

    true_positives: Array  # [views, thresholds, classes]
    precision: Array  # [recalls, views, thresholds, classes], from the highest recall down
    scores: Array | None  # as `precision`: the score at which each recall is reached
    area: Array | None  # [views, thresholds, classes], under the entire interpolated curve


class _CurvePoints(NamedTuple):
    """The matched predictions at which some curve changes, once for each view that they change."""

    is_valid: Array  # [points], false for padding, which has no lane
    segment: Array  # [points], ascending: `view * classes + label`
    score: Array  # [points]
    correct: Array  # [points, words]: the view's lanes in which it is a true positive
    matched: Array  # as `correct`: the lanes in which it is matched, if it is in the view
    position: Array  # [points], the end of its entry in the flattened `[views, sorted preds]`


class _CurveState(NamedTuple):
    """What `compute_curves` carries from one chunk of points to the next."""

    totals: Array  # [2, thresholds, segments]: the numbers of true positives and of matches
    precision_by_slot: Array  # [slots * thresholds]; empty unless the area is requested
    # The maximum precision and, if requested, the maximum score. Each is a flattened
    # [recalls + 1, views, thresholds, classes], whose last row is for points that reach no recall.
    recall_tables: tuple[Array, ...]


def count_true_positives(ranking: Ranking, threshold_lanes: Array, views: Views) -> Array:
    """Count the true positives `[views, thresholds, classes]`, without computing curves.

    `threshold_lanes` is as in `compute_curves`.
    """
    xp, preds = get_namespace(threshold_lanes), ranking.matched_preds
    view_count, class_count = views.target_counts.shape
    row_shape = view_count, threshold_lanes.shape[0], 1
    lane_index = xp.reshape(arange(math.prod(row_shape), threshold_lanes), row_shape)

    def add_chunk(totals: Array, chunk: tuple[Array, ...]) -> Array:
        reversed_label, rank, correct = chunk
        class_offsets = find_segment_offsets(class_count - reversed_label, class_count)
        is_tp = match_bit_masks(_select_correct_lanes(rank, correct, views), threshold_lanes)
        count_before = build_prefix_counter(xp.reshape(is_tp, (-1,)))
        tp_before_class = count_before(lane_index * rank.shape[0] + class_offsets)
        return totals + (tp_before_class[..., 1:] - tp_before_class[..., :-1])

    # `fold_rows` pads with zeros, which a reversed label maps past the last class.
    rows = class_count - preds.label, preds.rank, preds.correct
    rows = drop_rows_if_cheap(preds.rank < xp.max(views.max_detections), rows)
    zeros = full((*row_shape[:2], class_count), 0, views.target_counts)
    return fold_rows(add_chunk, zeros, rows, ranking.matched_count, math.prod(row_shape))


def compute_curves(
    recalls: tuple[float, ...],
    preds: PredColumns,
    ranking: Ranking,
    threshold_lanes: Array,
    views: Views,
    max_target_count: int,
    with_scores: bool,
    with_area: bool = False,
) -> Curves:
    """Compute the interpolated precision at each recall threshold, as the module describes.

    Args:
        recalls: The recall thresholds, ascending.
        preds: All predictions, in any order.
        ranking: The same predictions, sorted.
        threshold_lanes: `[thresholds, words]`, the lanes of each IoU threshold in all area ranges.
        views: The area ranges and detection limits to evaluate.
        max_target_count: An upper bound on the number of targets.
        with_scores: Whether to compute `Curves.scores`.
        with_area: Whether to compute `Curves.area`.
    """
    xp, float_dtype = get_namespace(views.target_counts), get_max_float_dtype(views.target_counts)
    view_count, class_count = views.target_counts.shape
    threshold_count, segment_count = threshold_lanes.shape[0], view_count * class_count
    table_shape = (len(recalls) + 1, view_count, threshold_count, class_count)
    table_size = math.prod(table_shape)
    first_slot, base_cell, cell_offsets = _build_cell_lookup(
        recalls, views.target_counts, threshold_count, max_target_count
    )
    count_in_view = build_prefix_counter(xp.reshape(_mark_in_view(ranking, views), (-1,)))
    view_offsets = arange(view_count, first_slot)[:, None] * ranking.rank.shape[0]
    segment_starts = xp.reshape(view_offsets + ranking.class_offsets[:-1], (-1,))
    count_before_segment = count_in_view(segment_starts)

    def add_points(state: _CurveState, points: _CurvePoints) -> _CurveState:
        # Step 1. The arrays of values and indices are [thresholds, points].
        segment, offsets = points.segment, find_segment_offsets(points.segment, segment_count)
        flags = match_bit_masks(xp.stack([points.correct, points.matched]), threshold_lanes)
        counts, totals = _count_within_segments(flags, segment, offsets, state.totals)
        tp, matched = counts[0, ...], counts[1, ...]
        # The false positives are the view's predictions that are not matched.
        in_view_count = count_in_view(points.position) - take(count_before_segment, segment)
        tp_plus_fp = in_view_count - matched
        tp_plus_fp += tp
        precision = divide(cast(tp, float_dtype), clamp(cast(tp_plus_fp, float_dtype), 1.0))
        values = [precision]
        if with_scores:
            values.append(xp.where(tp > 0, cast(points.score, float_dtype), -xp.inf))

        # Step 2. Padding gets an index past the end, which `scatter` drops.
        slots = take(first_slot, segment) + tp
        cells = broadcast_to_segments(base_cell, segment, offsets)
        cells -= take(cell_offsets, slots)
        is_valid = points.is_valid[None, :]
        cells = fill_padding_rows(is_valid, cells, table_size)

        # Step 3.
        recall_tables = tuple(
            _scatter_max(table, cells, value)
            for table, value in zip(state.recall_tables, values, strict=True)
        )
        precision_by_slot = state.precision_by_slot
        if with_area:
            cells = slots * threshold_count + arange(threshold_count, slots)[:, None]
            cells = fill_padding_rows(is_valid, cells, precision_by_slot.shape[0])
            precision_by_slot = _scatter_max(precision_by_slot, cells, precision)
        return _CurveState(totals, precision_by_slot, recall_tables)

    like, slot_count = cell_offsets, cell_offsets.shape[0] if with_area else 0
    fill_values = (0, -xp.inf) if with_scores else (0,)
    state = _CurveState(
        totals=full((2, threshold_count, segment_count), 0, like, xp.int32),
        precision_by_slot=full(slot_count * threshold_count, 0, like, float_dtype),
        recall_tables=tuple(full(table_size, value, like, float_dtype) for value in fill_values),
    )
    # `fold_rows` pads with zeros, which a reversed label maps past the last class.
    matched_preds = ranking.matched_preds._replace(label=class_count - ranking.matched_preds.label)
    rows = matched_preds, ranking.matched_positions
    build_points = functools.partial(_build_curve_points, views, view_offsets)
    state = fold_rows(
        add_points,
        state,
        rows,
        ranking.matched_count,
        2 * threshold_count,
        build_points,
        view_count,
    )

    tables = [cummax(xp.reshape(table, table_shape))[:-1, ...] for table in state.recall_tables]
    scores = _complete_scores(recalls, preds, *tables) if with_scores else None
    area = None
    if with_area:
        precision_by_slot = xp.reshape(state.precision_by_slot, (-1, threshold_count))
        area = _compute_exact_area(precision_by_slot, views.target_counts)
    tp_totals = xp.reshape(state.totals[0, ...], (threshold_count, view_count, class_count))
    # Flattening restores row-major order, on which the rounding of NumPy's sums depends.
    flat_totals = xp.reshape(xp.permute_dims(tp_totals, (1, 0, 2)), (-1,))
    true_positives = cast(xp.reshape(flat_totals, table_shape[1:]), like.dtype)
    return Curves(true_positives, tables[0], scores, area)


def build_recall_lookup(
    recalls: tuple[float, ...], target_counts: Array, max_target_count: int
) -> tuple[Array, Array]:
    """Build a table from a class's count of true positives to the number of recalls reached.

    A class with n targets has n + 1 consecutive *slots*, for 0 to n true positives. The table is
    the cumulative histogram of the slots at which each recall is first reached.

    Args:
        recalls: The recall thresholds, ascending.
        target_counts: `[classes]`.
        max_target_count: An upper bound on their sum.

    Returns:
        `first_slot [classes]` and `reached [slots]`. For class c, `reached[first_slot[c] + tp]` is
        the number of recalls that `tp` true positives reach, plus `c * len(recalls)`.
    """
    xp = get_namespace(target_counts)
    first_slot = cumsum(target_counts + 1, initial=True)[:-1]
    # A recall above 1 is never reached, so it is counted at the next class's first slot.
    min_tp = xp.minimum(find_min_numerators(recalls, target_counts), target_counts[None, :] + 1)
    slots = xp.reshape(first_slot[None, :] + min_tp, (-1,))
    slot_count = max_target_count + target_counts.shape[0] + 1
    return first_slot, cumsum(segment_sum(slots, slot_count, xp.ones_like(slots)))


def _build_cell_lookup(
    recalls: tuple[float, ...], target_counts: Array, threshold_count: int, max_target_count: int
) -> tuple[Array, Array, Array]:
    """Build the arrays that map a point to its index in a table of `_CurveState.recall_tables`.

    A point that reaches k recalls belongs in row `len(recalls) - k`. With `tp` true positives, its
    flat index is `base_cell - cell_offsets[first_slot + tp]`. `target_counts` is as in `Views`.

    Returns:
        `first_slot [segments]`, `base_cell [thresholds, segments]` and `cell_offsets [slots]`.
    """
    xp, (view_count, class_count) = get_namespace(target_counts), target_counts.shape
    row_size = view_count * threshold_count * class_count
    # Each segment is one class of the recall lookup.
    first_slot, reached = build_recall_lookup(
        recalls, xp.reshape(target_counts, (-1,)), view_count * max_target_count
    )
    cells = xp.reshape(arange(row_size, reached), (view_count, threshold_count, class_count))
    column = xp.reshape(xp.permute_dims(cells, (1, 0, 2)), (threshold_count, -1))
    # Start at the last row, and cancel the `segment * len(recalls)` that `reached` includes.
    base_cell = column + (arange(column.shape[1], reached) + 1) * (len(recalls) * row_size)
    return first_slot, base_cell, reached * row_size


def _build_curve_points(
    views: Views, view_offsets: Array, rows: tuple[PredColumns, Array]
) -> _CurvePoints:
    """Restrict matched predictions to each view in turn, and drop those that change no curve.

    Args:
        views: The views to evaluate.
        view_offsets: `[views, 1]`, where each view starts in the flattened `[views, sorted preds]`.
        rows: Matched predictions with reversed labels, and their positions in the ranking.
    """
    xp, (preds, positions) = get_namespace(view_offsets), rows
    view_count, class_count = views.target_counts.shape
    is_valid, shape = preds.label > 0, (view_count, positions.shape[0])
    segment_ends = (arange(view_count, positions)[:, None] + 1) * class_count
    correct = fill_padding_rows(is_valid, preds.correct, 0)
    matched = fill_padding_rows(is_valid, preds.matched, 0) & views.lanes[:, None, :]
    points = _CurvePoints(
        is_valid=xp.broadcast_to(is_valid, shape),
        segment=segment_ends - fill_padding_rows(is_valid, preds.label, 1),
        score=xp.broadcast_to(preds.score, shape),
        correct=_select_correct_lanes(preds.rank, correct, views),
        matched=mask_rows(_mark_in_view(preds, views), matched),
        position=view_offsets + 1 + positions,
    )
    points = map_leaves(lambda x: xp.reshape(x, (math.prod(shape), *x.shape[2:])), points)
    return drop_rows_if_cheap(has_any_bit(points.correct | points.matched), points)


def _count_within_segments(
    flags: Array, segment: Array, offsets: Array, totals: Array
) -> tuple[Array, Array]:
    """Count `flags` cumulatively within each segment, continuing from the earlier chunks.

    Args:
        flags: `[..., rows]`.
        segment: `[rows]`, ascending.
        offsets: `[segments + 1]`, the row at which each segment starts.
        totals: `[..., segments]`, the counts of the earlier chunks.

    Returns:
        The counts through each row, shaped as `flags`, and the updated `totals`.
    """
    counts, before_segment = count_cumulatively(flags, offsets)
    shifts = totals - before_segment[..., :-1]
    counts += broadcast_to_segments(shifts, segment, offsets)
    return counts, shifts + before_segment[..., 1:]


def _scatter_max(table: Array, indices: Array, values: Array) -> Array:
    """Raise `table [cells]` at `indices` to `values`, which have one shape of any rank."""
    xp = get_namespace(table)
    return scatter(table, xp.reshape(indices, (-1,)), xp.reshape(values, (-1,)), "max")


def _select_correct_lanes(rank: Array, correct: Array, views: Views) -> Array:
    """Restrict `correct [preds, words]` to each view's lanes and limit: `[views, preds, words]`."""
    is_within_limit = rank[None, :] < views.max_detections[:, None]
    return mask_rows(is_within_limit, correct & views.lanes[:, None, :])


def _mark_in_view(preds: PredColumns | Ranking, views: Views) -> Array:
    """Mark `[views, preds]` the predictions within a view's area range and `max_detections`."""
    is_in_range = (preds.areas[None, :] & views.area_bit[:, None]) != 0
    return is_in_range & (preds.rank[None, :] < views.max_detections[:, None])


def _compute_exact_area(precision_by_slot: Array, target_counts: Array) -> Array:
    """Integrate each interpolated curve over all recalls (all-point interpolation, as in VOC).

    Each true positive adds `1 / target_count` of recall. So the area is the sum of the interpolated
    precisions at 1, 2, ... true positives, divided by the number of targets.

    Args:
        precision_by_slot: `[slots, thresholds]`, with the slots of `build_recall_lookup`.
        target_counts: `[views, classes]`.

    Returns:
        `[views, thresholds, classes]`.
    """
    xp, slot_count = get_namespace(target_counts), precision_by_slot.shape[0]
    counts = xp.reshape(target_counts, (-1,))
    first_slot = cumsum(counts + 1, initial=True)
    segment_sizes = xp.concat([counts + 1, slot_count - first_slot[-1:]])  # the last is unused
    # The slots are reversed, so that the scans visit the higher recalls first.
    segment_ids = xp.flip(expand_segment_ids(segment_sizes, slot_count))
    interpolated = scan_by_doubling(xp.maximum, xp.flip(precision_by_slot, axis=0), segment_ids)
    sums = scan_by_doubling(xp.add, interpolated, segment_ids)
    # A class's sum ends at its slot for one true positive, `first_slot + 1` before the reversal.
    totals = take(sums, clamp(slot_count - 2 - first_slot[:-1], 0))
    area = divide(totals, cast(clamp(counts, 1), sums.dtype)[:, None])
    return xp.matrix_transpose(xp.reshape(area, (*target_counts.shape, -1)))


def _complete_scores(
    recalls: tuple[float, ...], preds: PredColumns, precision: Array, tp_scores: Array
) -> Array:
    """Complete `tp_scores [recalls, views, thresholds, classes]` as pycocotools does.

    Recall 0 gets the class's highest score, even that of a false positive. A recall that is never
    reached gets 0; its `precision`, of the same shape, tells it from a score of -inf.
    """
    xp, class_count = get_namespace(tp_scores), tp_scores.shape[3]
    score = cast(preds.score, tp_scores.dtype)
    max_scores = scatter(full(class_count, -xp.inf, score), preds.label, score, "max")
    is_zero_recall = asarray_like([recall == 0 for recall in reversed(recalls)], score)
    is_zero_recall = is_zero_recall[:, None, None, None]
    scores = xp.where(is_zero_recall, max_scores[None, None, None, :], tp_scores)
    return xp.where((scores == -xp.inf) & (precision == 0), 0.0, scores)
