"""Match segments by panopticapi's rules, given their intersections."""

from typing import NamedTuple

from arraymetrics._array.backend import arange, cast, clamp, full, get_index_dtype, get_namespace
from arraymetrics._array.indexing import scatter, take_along
from arraymetrics._array.typing import Array
from arraymetrics._metrics.segmentation.panoptic.intersections import (
    NEGATIVE,
    UNKNOWN_CLASS,
    ZERO,
    Intersections,
)


class Areas(NamedTuple):
    """Pixel counts. `preds` and `targets` have an entry for each of their axis in the table.

    Attributes:
        preds: `[B, predictions + 5]`.
        targets: `[B, targets + 5]`.
        void: `[B, predictions]`, the pixels of each prediction that are void in the target.
    """

    preds: Array
    targets: Array
    void: Array


class Outcomes(NamedTuple):
    """The outcome of each target, `[B, targets]`, and of each prediction, `[B, predictions]`.

    Attributes:
        is_target_matched: Whether the target is a true positive.
        is_false_negative: Whether it is unmatched and no crowd.
        intersections: Its intersection with its match, or 0.
        unions: Its union with its match, or any positive number.
        is_pred_matched: Whether the prediction is the match of a target.
        is_false_positive: Whether it is unmatched and not ignored.
    """

    is_target_matched: Array
    is_false_negative: Array
    intersections: Array
    unions: Array
    is_pred_matched: Array
    is_false_positive: Array


def measure_areas(table: Intersections) -> Areas:
    """Sum the intersections of each segment."""
    counts = table.counts
    xp, dtype = get_namespace(counts), get_index_dtype(counts)
    void = counts[:, ZERO, :ZERO] + counts[:, NEGATIVE, :ZERO] + counts[:, UNKNOWN_CLASS, :ZERO]
    # A target that is listed with the id 0 is void as well.
    is_zero = table.targets.ids == 0
    zero_index = xp.argmax(cast(is_zero, xp.int8), axis=1, keepdims=True)
    on_zero = _take_cells(counts, zero_index, arange(void.shape[1], counts))
    return Areas(
        cast(xp.sum(counts, axis=1, dtype=counts.dtype), dtype),
        cast(xp.sum(counts, axis=2, dtype=counts.dtype), dtype),
        cast(void, dtype) + xp.where(xp.any(is_zero, axis=1, keepdims=True), on_zero, 0),
    )


def get_target_areas(table: Intersections, areas: Areas) -> Array:
    """Return the areas `[B, targets]` that enter the unions: those of a file, or pixel counts."""
    stated, counted = table.targets.areas, areas.targets[:, :ZERO]
    return counted if stated is None else get_namespace(stated).where(stated < 0, counted, stated)


def compute_unions(
    intersections: Array, pred_areas: Array, target_areas: Array, target_ids: Array
) -> Array:
    """Return the union of pairs, or 1 if it is empty. `pred_areas` exclude the void pixels.

    They thereby exclude the intersection with a target whose id is 0, so it is not subtracted.
    """
    shared = get_namespace(intersections).where(target_ids == 0, 0, intersections)
    return clamp(pred_areas + (target_areas - shared), low=1)


def match_segments(table: Intersections, areas: Areas, class_count: int) -> Outcomes:
    """Match the segments of the same class whose IoU is above 0.5.

    Such a prediction covers over half of the target, so each target has one candidate.
    """
    preds, targets, counts = table
    xp, pred_areas = get_namespace(counts), areas.preds[:, :ZERO]
    candidates = cast(xp.argmax(counts[:, :ZERO, :ZERO], axis=2), get_index_dtype(counts))
    intersections = _take_cells(counts, arange(candidates.shape[1], counts), candidates)
    unions = compute_unions(
        intersections,
        take_along(pred_areas - areas.void, candidates),
        get_target_areas(table, areas),
        targets.ids,
    )
    is_evaluated, ignored_areas = targets.classes >= 0, areas.void
    if targets.is_crowd is not None:
        is_evaluated = is_evaluated & ~targets.is_crowd
        ignored_areas = ignored_areas + _count_crowd_pixels(table, targets.is_crowd, class_count)
    has_same_class = take_along(preds.classes, candidates) == targets.classes
    is_matched = is_evaluated & has_same_class & (2 * intersections > unions)
    is_pred_matched = _scatter_max(candidates, is_matched, pred_areas.shape[1]) > 0
    return Outcomes(
        is_matched,
        is_evaluated & ~is_matched,
        xp.where(is_matched, intersections, 0),
        unions,
        is_pred_matched,
        (preds.classes >= 0) & ~is_pred_matched & (ignored_areas <= pred_areas // 2),
    )


def _count_crowd_pixels(table: Intersections, is_crowd: Array, class_count: int) -> Array:
    """Count the pixels of each prediction on the last listed crowd of its class."""
    preds, targets, counts = table
    xp = get_namespace(counts)
    ordinals = xp.where(is_crowd, arange(is_crowd.shape[1], counts) + 1, 0)
    last_by_class = _scatter_max(targets.classes + 1, ordinals, class_count + 1)
    crowds = take_along(last_by_class, preds.classes + 1) - 1
    pixel_counts = _take_cells(counts, clamp(crowds, low=0), arange(crowds.shape[1], counts))
    return xp.where(crowds >= 0, pixel_counts, 0)


def _take_cells(counts: Array, target_index: Array, pred_index: Array) -> Array:
    """Gather from `counts` with indices that broadcast to `[B, n]`, in the index dtype."""
    xp, dtype = get_namespace(counts), get_index_dtype(counts)
    cells = cast(target_index, dtype) * counts.shape[2] + pred_index
    return cast(take_along(xp.reshape(counts, (counts.shape[0], -1)), cells), dtype)


def _scatter_max(columns: Array, values: Array, width: int) -> Array:
    """Return `[B, width]`, the maximum of 0 and the `values [B, n]` in each of `columns [B, n]`."""
    xp, image_count = get_namespace(columns), columns.shape[0]
    cells = xp.reshape(arange(image_count, columns)[:, None] * width + columns, (-1,))
    table = full(image_count * width, 0, columns, xp.int32)
    table = scatter(table, cells, xp.reshape(cast(values, xp.int32), (-1,)), "max")
    return cast(xp.reshape(table, (image_count, width)), columns.dtype)
