"""Operating points: the counts and rates of the predictions at or above a score threshold."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.sorting import sort_order
from arraymetrics.report._detection.host_matches import ALL_AREAS, HostMatches


class Point(NamedTuple):
    """Counts and rates at a score: Python numbers, or NumPy arrays `[classes]`.

    An undefined rate is -1: recall without targets, and all three rates with neither targets nor
    kept predictions.

    Attributes:
        score: Predictions with this score or a higher one are kept.
        tp: Kept predictions that match a target.
        fp: Kept predictions that match none. One that matches a crowd counts as neither.
        fn: Targets that no kept prediction matches.
        precision: `tp / (tp + fp)`, or 0 if nothing is kept.
        recall: `tp / (tp + fn)`.
        f1: `2 tp / (2 tp + fp + fn)`.
    """

    score: Any
    tp: Any
    fp: Any
    fn: Any
    precision: Any
    recall: Any
    f1: Any


Objective: TypeAlias = Callable[[Point], np.ndarray]  # a float for each of the points


class OperatingPoint(NamedTuple):
    """The counts and rates at one score threshold.

    Attributes:
        per_class: Arrays in the order of the report's `classes`.
        micro: The counts summed over all classes, and the rates of those sums.
        macro: The same counts, and the means of the classes' rates that are not -1.
    """

    per_class: Point
    micro: Point
    macro: Point


class BestF1(NamedTuple):
    """The highest scores that maximize F1; infinite where there is no true positive.

    Attributes:
        per_class: Each class at its own best score, in the order of the report's `classes`.
        overall: The one score for all classes that gives the best micro F1.
    """

    per_class: Point
    overall: Point


class Outcomes(NamedTuple):
    """The true and the false positives at one IoU threshold, without ignored predictions."""

    label: np.ndarray  # [preds]: an index into `target_counts`
    score: np.ndarray  # [preds]
    is_tp: np.ndarray  # [preds]
    target_counts: np.ndarray  # [classes]

    def merge_classes(self) -> "Outcomes":
        """Pool all classes into one. Each prediction keeps its outcome."""
        total = self.target_counts.sum(keepdims=True)
        return self._replace(label=np.zeros_like(self.label), target_counts=total)

    def select_class(self, class_index: int) -> "Outcomes":
        """Keep one class, whose label becomes 0."""
        mask = self.label == class_index
        target_counts = self.target_counts[class_index : class_index + 1]
        label = self.label[mask] - class_index
        return Outcomes(label, self.score[mask], self.is_tp[mask], target_counts)


def collect_outcomes(matches: HostMatches, threshold_index: int) -> Outcomes:
    """Collect the true and the false positives at one IoU threshold, over all areas."""
    preds = matches.preds
    is_tp, is_fp = matches.mark_tp_and_fp(preds, ALL_AREAS, threshold_index)
    rows = np.flatnonzero(is_tp | is_fp)
    label = preds.label[rows].astype(np.int64)
    return Outcomes(label, preds.score[rows], is_tp[rows], matches.count_targets())


def apply_min_score(label: np.ndarray, score: np.ndarray, min_score: np.ndarray) -> np.ndarray:
    """Mark `[preds]` those whose score is at least `min_score`, a scalar or `[classes]`."""
    # Array libraries round the 0.7 of `score >= 0.7` likewise, so a float32 0.7 passes.
    with np.errstate(over="ignore"):
        min_score = min_score.astype(score.dtype)
    return score >= (min_score[label] if min_score.ndim else min_score)


def compute_operating_point(outcomes: Outcomes, min_score: np.ndarray) -> OperatingPoint:
    """Compute the counts and rates at `min_score`, a scalar or `[classes]`."""
    label, target_counts = outcomes.label, outcomes.target_counts
    class_count = len(target_counts)
    is_selected = apply_min_score(label, outcomes.score, min_score)
    tp = np.bincount(label[is_selected & outcomes.is_tp], minlength=class_count)
    fp = np.bincount(label[is_selected], minlength=class_count) - tp
    per_class = _build_point(np.full(class_count, min_score), tp, fp, target_counts)
    totals = (np.asarray(counts.sum()) for counts in (tp, fp, target_counts))
    micro = _convert_scalars(_build_point(min_score, *totals))
    macro = micro._replace(
        precision=_average_defined_rates(per_class.precision),
        recall=_average_defined_rates(per_class.recall),
        f1=_average_defined_rates(per_class.f1),
    )
    return OperatingPoint(per_class, micro, macro)


def sweep_scores(outcomes: Outcomes) -> tuple[np.ndarray, Point]:
    """Compute the operating point at each distinct score of each class.

    Returns:
        Each point's label `[points]`, and the points as arrays `[points]`. They are sorted by label
        and then by descending score.
    """
    order = np.asarray(sort_order([outcomes.label, -outcomes.score]))
    label, score = outcomes.label[order], outcomes.score[order]
    tp_before = np.cumulative_sum(outcomes.is_tp[order], include_initial=True)
    # No threshold separates equal scores, so only the last of them is a point.
    is_last_tied = np.ones(len(label), bool)
    is_last_tied[:-1] = (label[1:] != label[:-1]) | (score[1:] != score[:-1])
    rows = np.flatnonzero(is_last_tied)
    point_label = label[rows]
    class_start = np.searchsorted(label, np.arange(len(outcomes.target_counts)))[point_label]
    tp = tp_before[rows + 1] - tp_before[class_start]
    fp = rows + 1 - class_start - tp
    return point_label, _build_point(score[rows], tp, fp, outcomes.target_counts[point_label])


def find_best_f1(outcomes: Outcomes) -> BestF1:
    """Find the score that maximizes F1 for each class, and for all classes together."""
    return BestF1(*find_best_points(outcomes, lambda points: points.f1))


def find_best_points(outcomes: Outcomes, objective: Objective) -> tuple[Point, Point]:
    """Find the highest score that maximizes `objective`, for each class and for all together.

    Only the scores of true positives are tried, since any other adds only false positives. The
    score is infinite where none has a positive objective.
    """
    pooled = _find_class_points(outcomes.merge_classes(), objective)
    overall = _convert_scalars(Point(*(values[0] for values in pooled)))
    return _find_class_points(outcomes, objective), overall


def _find_class_points(outcomes: Outcomes, objective: Objective) -> Point:
    """Find each class's point with the maximum `objective`, as arrays `[classes]`."""
    label, points = _sweep_tp_scores(outcomes)
    class_count = len(outcomes.target_counts)
    values, max_values = objective(points), np.zeros(class_count)
    np.maximum.at(max_values, label, values)
    # Equal fractions of integers divide to equal floats, so `==` finds every tie for the maximum.
    best_rows = np.flatnonzero((values == max_values[label]) & (values > 0))
    classes, first_index = np.unique(label[best_rows], return_index=True)
    rows = best_rows[first_index]  # the first of a class has the highest score
    score = np.full(class_count, np.inf)
    tp, fp = np.zeros(class_count, int), np.zeros(class_count, int)
    score[classes], tp[classes], fp[classes] = points.score[rows], points.tp[rows], points.fp[rows]
    return _build_point(score, tp, fp, outcomes.target_counts)


def _sweep_tp_scores(outcomes: Outcomes) -> tuple[np.ndarray, Point]:
    """Compute the points of `sweep_scores` whose score is that of a true positive.

    Most predictions are false positives, and sorting their values is faster than ordering rows.
    """
    label, score, is_tp, target_counts = outcomes
    tp_rows, class_count = np.flatnonzero(is_tp), len(target_counts)
    tp_outcomes = Outcomes(label[tp_rows], score[tp_rows], is_tp[tp_rows], target_counts)
    point_label, points = sweep_scores(tp_outcomes)
    scores_by_class = [score]
    if class_count > 1:
        # NumPy has a radix sort for narrow integers.
        order = np.argsort(label.astype(np.min_scalar_type(class_count)), kind="stable")
        class_ends = np.bincount(label, minlength=class_count).cumsum()
        scores_by_class = np.split(score.take(order), class_ends[:-1])
    point_offsets = np.searchsorted(point_label, np.arange(class_count + 1))
    fp = np.zeros_like(points.tp)
    for index in np.flatnonzero(np.diff(point_offsets)):
        class_scores = np.sort(scores_by_class[index])
        rows = slice(point_offsets[index], point_offsets[index + 1])
        tp_plus_fp = len(class_scores) - np.searchsorted(class_scores, points.score[rows])
        fp[rows] = tp_plus_fp - points.tp[rows]
    return point_label, _build_point(points.score, points.tp, fp, target_counts[point_label])


def _build_point(
    score: np.ndarray, tp: np.ndarray, fp: np.ndarray, target_counts: np.ndarray
) -> Point:
    """Derive the false negatives and the rates from counts of one shape."""
    pred_counts = tp + fp
    object_counts = pred_counts + target_counts
    precision = np.where(object_counts > 0, tp / np.maximum(pred_counts, 1), -1.0)
    recall = np.where(target_counts > 0, tp / np.maximum(target_counts, 1), -1.0)
    f1 = np.where(object_counts > 0, 2 * tp / np.maximum(object_counts, 1), -1.0)
    return Point(score, tp, fp, target_counts - tp, precision, recall, f1)


def _convert_scalars(point: Point) -> Point:
    """Convert the zero-dimensional values of `point` to Python numbers."""
    return Point(*(value if value.ndim else value.item() for value in point))


def _average_defined_rates(rates: np.ndarray) -> float:
    """Average the `rates [classes]` that are not -1; return -1 if all are."""
    defined_rates = rates[rates >= 0]
    return float(defined_rates.mean()) if defined_rates.size else -1.0
