"""Weighted AP: average precision when each row counts an integer number of times.

Each prediction and each target belongs to an *item*, and each item has a weight. For intervals
the items are images, and a weight says whether a resample has an image. For TIDE the items are
error types, and a weight of 0 removes a type.

Weights do not change the ranking. So the predictions are sorted once, and each set of weights needs
only cumulative sums of the true and the false positives. The interpolation is that of
`scoring.curves`, and tests keep the two implementations equal.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._array.indexing import scan_by_doubling, scatter
from arraymetrics._array.loops import map_concurrently
from arraymetrics._array.rows import take_rows
from arraymetrics._array.scans import cummax
from arraymetrics._array.segments import mark_segment_starts
from arraymetrics._array.sorting import sort_order
from arraymetrics._metrics.average_precision.scoring.curves import build_recall_lookup
from arraymetrics._metrics.average_precision.scoring.summary import (
    find_threshold_index,
    mark_classes,
)
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import PREDS, TARGETS
from arraymetrics.report._detection.host_matches import ALL_AREAS, HostMatches, HostPreds

_MIN_THREADED_PREDS = 20_000  # with fewer, threads only contend for the GIL

# An index into AP `[lanes, classes]`.
_Selection = tuple[slice, slice | np.ndarray]


class Rows(NamedTuple):
    """Predictions or targets, each with its class and the item that gives its weight."""

    label: np.ndarray  # [rows]
    item: np.ndarray  # [rows]


class _RangeSums(NamedTuple):
    """For each curve point, a range of rows from the start of its curve through the point."""

    item: np.ndarray  # [rows], curve after curve
    starts: np.ndarray  # [points]
    stops: np.ndarray  # [points]

    def sum_weights(self, weights: np.ndarray) -> np.ndarray:
        """Sum `weights [items]` over each point's range, as a difference of prefix sums."""
        prefix_sums = np.zeros(len(self.item) + 1, np.int32)  # overflow cancels in the differences
        np.cumsum(weights.take(self.item), out=prefix_sums[1:])
        return prefix_sums.take(self.stops) - prefix_sums.take(self.starts)


class WeightedCurves:
    """A precision-recall curve for each lane and each class that has targets.

    Args:
        settings: The evaluation's settings.
        preds: The predictions, sorted by label and then by descending score.
        is_tp: `[lanes, preds]`.
        is_fp: `[lanes, preds]`.
        targets: The non-ignored targets.

    Attributes:
        classes: The labels that occur in `targets`, ascending.
    """

    def __init__(
        self, settings: Settings, preds: Rows, is_tp: np.ndarray, is_fp: np.ndarray, targets: Rows
    ) -> None:
        self.classes, target_class_index = np.unique(targets.label, return_inverse=True)
        self._settings = settings
        self._targets = Rows(target_class_index, targets.item)
        lane_count, pred_count = is_tp.shape
        self._shape = (lane_count, len(self.classes))

        # Most predictions are false positives in all lanes. Those are listed once, by row. The
        # others are listed for each lane, by the flat index `lane * pred_count + row`.
        is_common_fp = is_fp.all(axis=0)
        common_fp_rows = np.flatnonzero(is_common_fp)
        lane_fp_indices = np.flatnonzero(is_fp & ~is_common_fp)
        tp_indices = np.flatnonzero(is_tp)

        # Of consecutive true positives only the last is a point of the curve: whatever the weights,
        # it has the highest precision and recall. A run ends wherever one of these keys changes.
        lane, row = np.divmod(tp_indices, max(pred_count, 1))
        label = preds.label[row]
        fp_counts = lane_fp_indices.searchsorted(tp_indices), common_fp_rows.searchsorted(row)
        is_point = np.zeros(len(tp_indices), bool)
        keys: list[np.ndarray] = [lane, label, *fp_counts]
        for key in keys:
            is_point |= np.roll(np.asarray(mark_segment_starts(key)), -1)
        lane, row, label = lane[is_point], row[is_point], label[is_point]
        class_start = preds.label.searchsorted(label)

        def build_range_sums(indices: np.ndarray, lane_offset: np.ndarray | int) -> _RangeSums:
            starts = indices.searchsorted(lane_offset + class_start)
            stops = indices.searchsorted(lane_offset + row, side="right")
            return _RangeSums(preds.item[indices % pred_count], starts, stops)

        self._tp = build_range_sums(tp_indices, lane * pred_count)
        self._lane_fp = build_range_sums(lane_fp_indices, lane * pred_count)
        self._common_fp = build_range_sums(common_fp_rows, 0)
        self._class_index = self.classes.searchsorted(label)
        self._curve_index = lane * len(self.classes) + self._class_index
        self._recalls = tuple(sorted(settings.rec_thresholds))
        # Each point's `base_cell`, as `scoring.curves._build_cell_lookup` defines it.
        cell_count = len(self._recalls) * math.prod(self._shape)
        self._base_cell = self._curve_index + (self._class_index + 1) * cell_count

    def compute_average_precision(self, weights: np.ndarray) -> np.ndarray:
        """Compute AP `[lanes, classes]` for int32 `weights [items]`; NaN if no target is left."""
        target_counts = _sum_by_class(self._targets, weights, len(self.classes)).astype(int)
        tp = self._tp.sum_weights(weights)
        tp_plus_fp = tp + self._lane_fp.sum_weights(weights) + self._common_fp.sum_weights(weights)
        precision = tp / np.maximum(tp_plus_fp, 1)
        if self._settings.eval_protocol.has_exact_area:
            average_precision = self._integrate_all_points(tp, precision, target_counts)
        else:
            average_precision = self._integrate_at_recalls(tp, precision, target_counts)
        return np.where(target_counts > 0, average_precision, np.nan)

    def _integrate_all_points(
        self, tp: np.ndarray, precision: np.ndarray, target_counts: np.ndarray
    ) -> np.ndarray:
        """Sum each point's interpolated precision times the recall that it adds."""
        curve_index = self._curve_index
        interpolated = scan_by_doubling(np.maximum, precision[::-1], curve_index[::-1])[::-1]
        is_first_point = np.asarray(mark_segment_starts(curve_index))
        added_tp = np.where(is_first_point, tp, np.diff(tp, prepend=0))
        area = np.bincount(curve_index, interpolated * added_tp, math.prod(self._shape))
        return area.reshape(self._shape) / np.maximum(target_counts, 1)

    def _integrate_at_recalls(
        self, tp: np.ndarray, precision: np.ndarray, target_counts: np.ndarray
    ) -> np.ndarray:
        """Apply the protocol's integration to the interpolated precision at its recalls."""
        curve_count, row_count = math.prod(self._shape), len(self._recalls) + 1
        lookup = build_recall_lookup(self._recalls, target_counts, int(target_counts.sum()))
        first_slot, reached = map(np.asarray, lookup)
        slots = first_slot.take(self._class_index) + tp
        cells = self._base_cell - (reached * curve_count).take(slots)
        table: np.ndarray = np.zeros(row_count * curve_count)
        table = np.asarray(scatter(table, cells, precision, "max"))
        table_by_recall: np.ndarray = table.reshape(row_count, *self._shape)
        interpolated = cummax(table_by_recall)[:-1]
        return np.asarray(
            self._settings.eval_protocol.integrate_precision(self._settings, interpolated)
        )


class WeightedSummary:
    """The summary of an evaluation, as `WeightedMetrics` of its images."""

    error_keys = ()

    def __init__(self, matches: HostMatches) -> None:
        settings, targets = matches.settings, matches.targets
        preds, pred_rows, all_target_rows = _sort_rows(matches, settings.scopes[0])
        summary_keys = settings.eval_protocol.define_summary_keys(settings)
        class_groups = settings.eval_protocol.get_class_groups(settings)
        self._names, self._pred_count = list(summary_keys), len(pred_rows.label)
        self.support_counts: dict[str, int] = {}
        self._recall_functions: dict[str, Callable[[np.ndarray], float]] = {}
        # For each area range, its curves and the part of their AP that each summary key averages.
        self._curves: list[tuple[WeightedCurves, dict[str, _Selection]]] = []
        for area_index in range(len(settings.area_ranges)):
            is_tp, is_fp = matches.mark_tp_and_fp(preds, area_index, slice(None))
            rows_in_range: np.ndarray = np.flatnonzero(targets.areas >> area_index & 1)
            target_rows = take_rows(all_target_rows, rows_in_range)
            curves = WeightedCurves(settings, pred_rows, is_tp, is_fp, target_rows)
            selections: dict[str, _Selection] = {}
            for name, key in summary_keys.items():
                thresholds = _select_thresholds(settings, key.iou)
                if key.area != area_index or thresholds is None:
                    continue
                target_images = target_rows.item
                if key.metric == "mar":
                    is_recalled = is_tp[thresholds] & (preds.rank < key.max_detections)
                    self._recall_functions[name] = _build_recall_function(
                        pred_rows, is_recalled, target_rows, matches.table.class_count
                    )
                elif name in class_groups:
                    is_in_group = mark_classes(matches.table, class_groups[name])
                    selections[name] = thresholds, is_in_group[curves.classes]
                    target_images = target_images[is_in_group[target_rows.label]]
                else:
                    selections[name] = thresholds, slice(None)
                self.support_counts[name] = len(np.unique(target_images))
            self._curves.append((curves, selections))

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Compute `[resamples]` values of each key, for `weights [resamples, images]`."""
        summaries = _map_resamples(self._compute_summary, weights, self._pred_count)
        return {
            name: np.array([summary.get(name, np.nan) for summary in summaries])
            for name in self._names
        }

    def _compute_summary(self, weights: np.ndarray) -> dict[str, float]:
        """Compute the summary of one resample, whose `weights` are int32 `[images]`."""
        summary = {name: function(weights) for name, function in self._recall_functions.items()}
        for curves, selections in self._curves:
            average_precision = curves.compute_average_precision(weights)
            for name, selection in selections.items():
                summary[name] = average_defined_values(average_precision[selection])
        return summary


class WeightedClasses:
    """The AP of each class that has targets, as `WeightedMetrics` of the images.

    Args:
        matches: The evaluation's matches.
        keys: `[classes]`, the key under which to return each class's AP.
    """

    error_keys = ()

    def __init__(self, matches: HostMatches, keys: Sequence[str]) -> None:
        preds, pred_rows, target_rows = _sort_rows(matches, "class")
        evaluated_rows: np.ndarray = np.flatnonzero(matches.mark_evaluated_targets())
        target_rows = take_rows(target_rows, evaluated_rows)
        is_tp, is_fp = matches.mark_tp_and_fp(preds, ALL_AREAS, slice(None))
        self._curves = WeightedCurves(matches.settings, pred_rows, is_tp, is_fp, target_rows)
        self._keys = [keys[label] for label in self._curves.classes]
        self._pred_count = len(pred_rows.label)
        label_by_image, _ = np.unique(np.stack(target_rows), axis=1)
        _, image_counts = np.unique(label_by_image, return_counts=True)
        self.support_counts = dict(zip(self._keys, image_counts.tolist(), strict=True))

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Compute `[resamples]` values of each key, for `weights [resamples, images]`."""
        compute = self._curves.compute_average_precision
        by_resample = _map_resamples(compute, weights, self._pred_count)
        return dict(zip(self._keys, np.stack(by_resample).mean(axis=1).T, strict=True))


def _map_resamples(
    function: Callable[[np.ndarray], Any], weights: np.ndarray, pred_count: int
) -> list[Any]:
    """Call `function` with each row of `weights [resamples, images]`, as int32."""
    rows = list(weights.astype(np.int32))
    if pred_count < _MIN_THREADED_PREDS:
        return list(map(function, rows))
    return map_concurrently(function, rows, HOST)


def _sort_rows(matches: HostMatches, scope: str) -> tuple[HostPreds, Rows, Rows]:
    """Return the sorted predictions of `scope`, their `Rows`, and those of all targets."""
    preds = matches.get_preds(scope)
    pred_label, target_label = preds.label.astype(int), matches.targets.label.astype(int)
    if scope == "image":  # all classes are pooled
        pred_label, target_label = np.zeros_like(pred_label), np.zeros_like(target_label)
    order = sort_order([pred_label, -preds.score])
    pred_rows = Rows(pred_label, matches.get_image_indices(PREDS))
    preds, pred_rows = take_rows((preds, pred_rows), order)
    return preds, pred_rows, Rows(target_label, matches.get_image_indices(TARGETS))


def average_defined_values(values: np.ndarray) -> float:
    """Average the `values` that are not NaN. Return NaN, without a warning, if all are."""
    defined_values = values[~np.isnan(values)]
    return float(defined_values.mean()) if defined_values.size else np.nan


def _select_thresholds(settings: Settings, iou: float | None) -> slice | None:
    """Select all IoU thresholds if `iou` is None, or else that one; None if it is absent."""
    if iou is None:
        return slice(None)
    index = find_threshold_index(settings, iou)
    return None if index is None else slice(index, index + 1)


def _sum_by_class(rows: Rows, weights: np.ndarray, class_count: int) -> np.ndarray:
    """Sum the `weights [items]` of each class's rows, giving `[classes]`."""
    return np.bincount(rows.label, weights.take(rows.item), class_count)


def _build_recall_function(
    preds: Rows, is_tp: np.ndarray, targets: Rows, class_count: int
) -> Callable[[np.ndarray], float]:
    """Build a function from `weights [items]` to mean recall. `is_tp` is `[lanes, preds]`."""
    rows: np.ndarray = np.flatnonzero(is_tp.any(axis=0))
    preds, tp_fraction = take_rows(preds, rows), is_tp[:, rows].mean(axis=0)

    def compute_recall(weights: np.ndarray) -> float:
        mean_tp = np.bincount(preds.label, weights.take(preds.item) * tp_fraction, class_count)
        target_counts = _sum_by_class(targets, weights, class_count)
        has_targets = target_counts > 0
        return average_defined_values(mean_tp[has_targets] / target_counts[has_targets])

    return compute_recall
