"""Compute the result dict, with torchmetrics' keys, from the matches.

As in pycocotools, a value that is undefined because there are no targets is -1.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    arange,
    asarray_like,
    cast,
    clamp,
    divide,
    full,
    get_index_dtype,
    get_max_float_dtype,
    get_namespace,
    get_tuning,
    mean,
)
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.loops import map_concurrently, map_groups
from arraymetrics._array.membership import is_in
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.rows import fill_padding_rows, fold_rows, get_chunk_row_count, take_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array
from arraymetrics._instances import limits
from arraymetrics._instances.matching.lanes import get_lane_masks
from arraymetrics._metrics.average_precision.scoring.class_ranges import (
    MAX_SERIAL_PREDS,
    select_classes,
    split_classes,
)
from arraymetrics._metrics.average_precision.scoring.curves import (
    Views,
    compute_curves,
    count_true_positives,
)
from arraymetrics._metrics.average_precision.scoring.ious import split_iou_matrices
from arraymetrics._metrics.average_precision.scoring.ranking import Ranking, rank_preds
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import (
    CLASSES,
    PAIRS,
    TARGETS,
    MatchTable,
    PredColumns,
    TargetColumns,
)

# A view, as the index of its area range and its `max_detections`.
ViewKey = tuple[int, int]

_MAX_THREADED_CURVE_CLASSES = 2**11  # threads double the memory of the returned curves
_THRESHOLD_TOLERANCE = 1e-9  # `arange` may leave a threshold an ulp off


class ClassScores(NamedTuple):
    """The values of each view and class; -1 for a class without non-ignored targets."""

    average_precision: Array  # [curve views, thresholds, classes]
    recall: Array  # [curve views + recall views, thresholds, classes]
    precision: Array | None  # [curve views, recalls, thresholds, classes]
    scores: Array | None  # as `precision`


class _Request(NamedTuple):
    """The arguments of `compute_class_scores` that are the same for all classes."""

    settings: Settings
    scope: str
    curve_views: Sequence[ViewKey]
    recall_views: Sequence[ViewKey]
    with_curves: bool


def build_result(settings: Settings, matches: MatchTable, has_ids: Array) -> dict[str, Any]:
    """Compute the result of all IoU types. The scalar `has_ids` is true if images have ids."""
    classes = matches.tables[CLASSES]["label"]
    result: dict[str, Any] = {}
    for iou_type in settings.iou_type:
        summary: dict[str, Any] = compute_summary(settings, matches, iou_type)
        if not classes.shape[0]:
            summary = {
                key: _drop_placeholder_class(settings, key, value) for key, value in summary.items()
            }
        if PAIRS in matches.tables:
            summary["ious"] = split_iou_matrices(settings, matches, iou_type, bool(has_ids))
        prefix = f"{iou_type}_" if len(settings.iou_type) > 1 else ""
        result |= {prefix + key: value for key, value in summary.items()}
    return result | {"classes": classes}


def compute_summary(settings: Settings, matches: MatchTable, iou_type: str) -> dict[str, Array]:
    """Compute the scalar, extended and per-class values of one IoU type."""
    max_detections, detection_limits = settings.max_detections, settings.max_detection_thresholds
    scope, is_extended = settings.scopes[0], settings.extended_summary
    area_indices = range(len(settings.area_ranges))
    curve_limits = detection_limits if is_extended else (max_detections,)
    curve_views = list(itertools.product(area_indices, curve_limits))
    recall_views = [(0, limit) for limit in detection_limits if (0, limit) not in curve_views]
    view_keys = [*curve_views, *recall_views]
    scores = compute_class_scores(
        settings, matches, iou_type, scope, curve_views, recall_views, is_extended
    )

    result = _compute_scalar_values(settings, matches, scores, view_keys)
    if is_extended:
        result |= _arrange_extended_summary(scores, len(detection_limits))
    if settings.class_metrics:
        view = view_keys.index((0, max_detections))
        if scope != "class":
            scores = compute_class_scores(settings, matches, iou_type, "class", [view_keys[view]])
            view = 0
        class_ap = mean(scores.average_precision[view, ...], axis=0)
        class_recall = mean(scores.recall[view, ...], axis=0)
    else:
        class_ap, class_recall = full((), -1, scores.recall), full((), -1, scores.recall)
    recall_key = f"{settings.get_recall_key()}_per_class"
    return result | {"map_per_class": class_ap, recall_key: class_recall}


def _compute_scalar_values(
    settings: Settings, matches: MatchTable, scores: ClassScores, view_keys: list[ViewKey]
) -> dict[str, Array]:
    """Average `scores`, whose views are `view_keys`, for each of the protocol's summary keys."""
    xp, protocol = get_namespace(scores.recall), settings.eval_protocol
    by_threshold = {
        "map": _average_over_classes(scores.average_precision),
        "mar": _average_over_classes(scores.recall),
    }
    by_view = {metric: mean(values, axis=1) for metric, values in by_threshold.items()}
    class_groups = protocol.get_class_groups(settings)
    result = {}
    for name, key in protocol.define_summary_keys(settings).items():
        view = view_keys.index((key.area, key.max_detections))
        if name in class_groups:
            is_in_group = mark_classes(matches, class_groups[name])
            values = xp.where(is_in_group[None, :], scores.average_precision[view, ...], -1.0)
            result[name] = mean(_average_over_classes(values), axis=0)
        elif key.iou is None:
            result[name] = by_view[key.metric][view]
        elif (threshold_index := find_threshold_index(settings, key.iou)) is not None:
            result[name] = by_threshold[key.metric][view, threshold_index]
        else:
            result[name] = full((), -1, scores.recall)
    return result


def _arrange_extended_summary(scores: ClassScores, limit_count: int) -> dict[str, Array]:
    """Arrange the arrays as pycocotools does: `[thresholds, (recalls,) classes, areas, limits]`."""
    xp = get_namespace(scores.recall)
    views_last = {
        "precision": xp.permute_dims(scores.precision, (2, 1, 3, 0)),
        "scores": xp.permute_dims(scores.scores, (2, 1, 3, 0)),
        "recall": xp.permute_dims(scores.recall, (1, 2, 0)),
    }
    return {
        name: xp.reshape(array, (*array.shape[:-1], array.shape[-1] // limit_count, limit_count))
        for name, array in views_last.items()
    }


def mark_classes(matches: MatchTable, labels: Sequence[int]) -> Array:
    """Mark `[matches.class_count]` the classes whose label is among `labels`."""
    like, class_labels = matches.tables[TARGETS]["label"], matches.tables[CLASSES]["label"]
    if not class_labels.shape[0]:  # per-class arrays still have one placeholder column
        class_labels = arange(matches.class_count, like)
    return is_in(class_labels, asarray_like(np.array(labels, int), like))


def find_threshold_index(settings: Settings, iou: float) -> int | None:
    """Return the index of `iou` in `settings.iou_thresholds`, or None if it is absent."""
    for index, threshold in enumerate(settings.iou_thresholds):
        if abs(threshold - iou) < _THRESHOLD_TOLERANCE:
            return index
    return None


def compute_class_scores(
    settings: Settings,
    matches: MatchTable,
    iou_type: str,
    scope: str,
    curve_views: Sequence[ViewKey],
    recall_views: Sequence[ViewKey] = (),
    with_curves: bool = False,
) -> ClassScores:
    """Compute AP and recall for each view, IoU threshold and class.

    Args:
        settings: The evaluation's settings.
        matches: The consolidated state.
        iou_type: The IoU type to read.
        scope: "class", or "image", which pools all classes into one.
        curve_views: The views for which to compute AP and recall.
        recall_views: The views for which to compute recall only.
        with_curves: Whether to return `precision` and `scores` too.
    """
    class_count = matches.class_count if scope == "class" else 1
    preds, targets = matches.get_preds(iou_type, scope), matches.get_targets(iou_type)
    request = _Request(settings, scope, curve_views, recall_views, with_curves)
    pred_count, class_cost = preds.label.shape[0], _estimate_class_cost(settings)
    ranges = [range(class_count)]
    # Joining the ranges copies any curves, which pays off only if the predictions cost more.
    if scope == "class" and not (with_curves and class_count * class_cost > pred_count):
        ranges = split_classes(preds.label, class_count, class_cost)
    if len(ranges) == 1:
        has_large_curves = with_curves and class_count > _MAX_THREADED_CURVE_CLASSES
        use_threads = pred_count > MAX_SERIAL_PREDS and not has_large_curves
        return _score_classes(request, preds, targets, class_count, use_threads)

    def score_range(classes: range) -> ClassScores:
        tables = select_classes(preds, classes), select_classes(targets, classes)
        return _score_classes(request, *tables, len(classes), use_threads=False)

    xp, scores = get_namespace(preds.label), map_concurrently(score_range, ranges, preds.label)
    return map_leaves(lambda *arrays: xp.concat(arrays, axis=-1), *scores)


def _score_classes(
    request: _Request,
    preds: PredColumns,
    targets: TargetColumns,
    class_count: int,
    use_threads: bool,
) -> ClassScores:
    """Rank and score the rows of `class_count` classes, with a thread for each view on request."""
    settings, scope, curve_views, recall_views, with_curves = request
    protocol, valid_count = settings.eval_protocol, sum_int(preds.label >= 0)
    xp, float_dtype = get_namespace(valid_count), get_max_float_dtype(valid_count)
    preds = preds._replace(label=_to_class_index(preds.label, scope, class_count))
    ranking = rank_preds(preds, valid_count, class_count)
    view_keys = [*curve_views, *recall_views]
    views = _build_views(settings, preds, targets, scope, class_count, view_keys)
    lane_masks = get_lane_masks(settings.match_rules, preds.matched).single
    threshold_lanes = asarray_like(lane_masks.sum(axis=0), preds.matched, preds.matched.dtype)
    recalls = tuple(sorted(settings.rec_thresholds))
    # The curves list recalls from the highest down; the result follows `rec_thresholds`.
    recall_order = len(recalls) - 1 - np.argsort(np.argsort(settings.rec_thresholds))

    def score_views(group: Views) -> tuple[Array, ...]:
        """Return true positives, AP, and any curves, each with the views as the first axis."""
        curves = compute_curves(
            recalls,
            preds,
            ranking,
            threshold_lanes,
            group,
            targets.label.shape[0],
            with_curves,
            protocol.has_exact_area,
        )
        average_precision = curves.area
        if average_precision is None:
            by_lane = xp.reshape(curves.precision, (len(recalls), -1, class_count))
            average_precision = protocol.integrate_precision(settings, by_lane)
        average_precision = xp.reshape(average_precision, curves.true_positives.shape)
        outputs = [curves.true_positives, average_precision]
        if curves.scores is not None:
            has_targets = group.target_counts[:, None, None, :] > 0
            for curve in (curves.precision, curves.scores):
                reordered = take(curve, asarray_like(recall_order, valid_count))
                by_view = xp.permute_dims(reordered, (1, 0, 2, 3))
                outputs.append(xp.where(has_targets, by_view, -1.0))
        return tuple(outputs)

    split = len(curve_views)
    group_size = _choose_views_per_pass(settings, ranking, targets, class_count)
    true_positives, average_precision, *curve_arrays = map_groups(
        score_views, Views(*(column[:split, ...] for column in views)), group_size, use_threads
    )
    if recall_views:
        remaining_views = Views(*(column[split:, ...] for column in views))
        count_in_views = functools.partial(count_true_positives, ranking, threshold_lanes)
        remaining_counts = map_groups(count_in_views, remaining_views, group_size)
        true_positives = xp.concat([true_positives, remaining_counts])

    target_counts = views.target_counts[:, None, :]
    recall = divide(cast(true_positives, float_dtype), cast(clamp(target_counts, 1), float_dtype))
    recall = xp.where(target_counts > 0, recall, -1.0)
    has_targets = target_counts[:split, ...] > 0
    precision, scores = curve_arrays if with_curves else (None, None)
    return ClassScores(xp.where(has_targets, average_precision, -1.0), recall, precision, scores)


def _choose_views_per_pass(
    settings: Settings, ranking: Ranking, targets: TargetColumns, class_count: int
) -> int:
    """Choose how many views share a pass: many on small inputs, where call overhead dominates."""
    like, target_count, pred_count = targets.label, targets.label.shape[0], ranking.rank.shape[0]
    if max(pred_count, target_count) > limits.TARGETS:
        return 1  # each view has a lookup slot for each row, and slot indices must fit in 32 bits
    # An unmatched prediction costs only a flag. But NumPy sums a pass of a single curve in another
    # order than one of several, so for such views a change of this size changes the rounding.
    if class_count * len(settings.iou_thresholds) > 1:
        pred_count = max(ranking.matched_positions.shape[0], pred_count // 16)
    row_count = max(pred_count, target_count)
    view_cost = row_count + class_count * _estimate_class_cost(settings)
    return max(get_tuning(like).views_at_once, get_chunk_row_count(like, view_cost))


def _estimate_class_cost(settings: Settings) -> int:
    """Estimate how many predictions cost as much as the tables of one class's curves."""
    return len(settings.iou_thresholds) * len(settings.rec_thresholds) // 4


def _to_class_index(label: Array, scope: str, class_count: int) -> Array:
    """Convert `label [rows]` to class indices of the `scope`, with `class_count` for padding."""
    is_valid, index = label >= 0, cast(label, get_index_dtype(label))
    if scope != "class":
        index = get_namespace(index).zeros_like(index)
    return fill_padding_rows(is_valid, index, class_count)


def _build_views(
    settings: Settings,
    preds: PredColumns,
    targets: TargetColumns,
    scope: str,
    class_count: int,
    view_keys: list[ViewKey],
) -> Views:
    """Build the views of `view_keys`, counting each class's targets in each area range."""
    like = targets.label
    xp = get_namespace(like)
    area_indices, detection_limits = np.array(view_keys).T
    area_count = int(area_indices.max()) + 1
    area_bits = asarray_like(1 << np.arange(area_count), targets.areas, targets.areas.dtype)

    def add_targets(counts: Array, chunk: TargetColumns) -> Array:
        is_in_range = cast((chunk.areas[:, None] & area_bits[None, :]) != 0, counts.dtype)
        return scatter(counts, _to_class_index(chunk.label, scope, class_count), is_in_range, "add")

    zeros = full((class_count, area_count), 0, like, get_index_dtype(like))
    target_counts = fold_rows(add_targets, zeros, targets, sum_int(targets.label >= 0), area_count)
    area_bit, target_counts = take_rows(
        (area_bits, xp.matrix_transpose(target_counts)), asarray_like(area_indices, like)
    )
    lane_masks = get_lane_masks(settings.match_rules, preds.matched).single
    return Views(
        area_bit=area_bit,
        max_detections=asarray_like(detection_limits, preds.rank, preds.rank.dtype),
        lanes=asarray_like(
            lane_masks[area_indices].sum(axis=1), preds.matched, preds.matched.dtype
        ),
        target_counts=target_counts,
    )


def _drop_placeholder_class(settings: Settings, key: str, value: Array) -> Array:
    """Remove the one column that per-class arrays have even when there is no class."""
    if key.endswith("per_class") and value.ndim:
        return value[:0]
    if value.ndim and settings.average == "macro":
        return value[..., :0, :, :]
    return value


def _average_over_classes(values: Array) -> Array:
    """Average `values [..., classes]` over the classes that are not -1; -1 if all are."""
    xp = get_namespace(values)
    counts = cast(sum_int(values >= 0, axis=-1), values.dtype)
    sums = xp.sum(clamp(values, 0.0), axis=-1)
    return xp.where(counts > 0, divide(sums, clamp(counts, 1.0)), -1.0)
