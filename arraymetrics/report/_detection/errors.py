"""The six error types of TIDE (Bolya et al., 2020), and the AP that each of them costs.

TIDE classifies a false positive by its highest IoU with a target of its own class and of any other
class. With t as the IoU threshold and 0.1 as the background threshold, the first rule that applies
gives the type:

1. localization: the IoU within its class is from 0.1 to t;
2. classification: the IoU with another class is at least t;
3. duplicate: the IoU within its class is above t, but a higher score matched that target;
4. both: the IoU with another class is above 0.1;
5. background: anything else.

A false negative is *missed* unless fixing a localization or classification error would match it.

The gain of a type (TIDE's dAP) is the increase in AP when an oracle fixes that type alone. The
oracle removes the errors, except that the highest-scoring localization or classification error on
an unmatched target becomes a true positive.
"""

from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._array.loops import map_concurrently
from arraymetrics._array.rows import take_rows
from arraymetrics._array.sorting import sort_order
from arraymetrics._metrics.average_precision.settings import BACKGROUND_IOU
from arraymetrics._metrics.average_precision.state.tables import PREDS
from arraymetrics.report._detection.host_matches import HostMatches
from arraymetrics.report._detection.pairs import Pairs
from arraymetrics.report._detection.tables import describe_iou_threshold
from arraymetrics.report._detection.weighted import Rows, WeightedCurves, average_defined_values
from arraymetrics.report._tables import Table, format_table

ERROR_DESCRIPTIONS = {
    "classification": "right place, wrong class",
    "localization": "right class, too little overlap",
    "both": "wrong class and too little overlap",
    "duplicate": "a better score had the target",
    "background": "no target near",
    "missed": "a target that no such fix finds",
}
CLASSIFICATION, LOCALIZATION, BOTH, DUPLICATE, BACKGROUND, MISSED, NO_ERROR = range(7)
ERROR_NAMES = (*ERROR_DESCRIPTIONS, "")  # indexed by those codes
# The weighted items are these seven codes, then the fixed copies of the first two types.
_FIXED_ITEM_OFFSET = 7


class ErrorType(NamedTuple):
    """The number of errors of one type, and the AP50, from 0 to 1, that fixing them gains."""

    count: int  # type: ignore[assignment]  # hides `tuple.count`
    gain: float


class Errors(dict[str, ErrorType]):
    """Each `ErrorType` by name, as a key or an attribute. It prints as a table."""

    where = ""  # the threshold for titles, such as "at IoU 0.5"

    def __getattr__(self, name: str) -> ErrorType:
        if name not in self:
            raise AttributeError(f"No error type is named {name!r}.")
        return self[name]

    def __repr__(self) -> str:
        return format_table(build_error_table(self))


class ErrorLabels(NamedTuple):
    """The error type of every object, and the pairs that the oracle would create."""

    pred_types: np.ndarray  # [preds]
    target_types: np.ndarray  # [targets]: MISSED, NO_ERROR, or the type of its fixable prediction
    fixable_preds: np.ndarray  # [fixes]: the rows that become true positives when fixed
    fixable_targets: np.ndarray  # [fixes]: the rows of the targets that they then match


def build_error_table(errors: Errors) -> Table:
    """Tabulate the count and the gain of each error type."""
    rows = [
        [name, ERROR_DESCRIPTIONS[name], f"{count:,}", f"{gain:.3f}"]
        for name, (count, gain) in errors.items()
    ]
    title = f"Errors {errors.where}, and the AP that fixing each type alone would gain"
    return Table(title, ["type", "meaning", "count", "gain"], rows, text_column_count=2)


def flatten_errors(errors: Errors) -> dict[str, float]:
    """Return the count and the gain of each type, under keys such as `missed_count`."""
    return {
        f"{name}_{field}": value
        for name, error_type in errors.items()
        for field, value in error_type._asdict().items()
    }


def classify_errors(matches: HostMatches, pairs: Pairs, iou: float) -> ErrorLabels:
    """Give each prediction and target its error type at the IoU threshold `iou`."""
    objects = matches.collect_objects(PREDS)
    same_class_iou, other_class_iou = objects.same_class_iou, objects.other_class_iou
    # A prediction that a group absorbs is correct, although it is no true positive.
    is_correct = ~pairs.is_fp & ~pairs.has_ignored_target
    is_correct[pairs.pred_row] |= matches.mark_evaluated_targets()[pairs.target_row]
    has_other_class = other_class_iou >= iou
    if matches.settings.eval_protocol.choice.priority == "same_label":
        has_other_class &= same_class_iou <= iou  # the object may have both labels
    rules = {  # in order of priority
        NO_ERROR: is_correct,
        LOCALIZATION: (same_class_iou >= BACKGROUND_IOU) & (same_class_iou <= iou),
        CLASSIFICATION: has_other_class,
        DUPLICATE: same_class_iou > iou,
        BOTH: other_class_iou > BACKGROUND_IOU,
    }
    pred_types = np.full(len(same_class_iou), BACKGROUND, np.int8)
    for error_type, mask in reversed(rules.items()):
        pred_types += mask * (error_type - pred_types)  # a branch-free `np.where`

    # A classification or localization error can be fixed to match its nearest target.
    pred_rows = np.flatnonzero(pred_types <= LOCALIZATION)
    target_rows = np.where(
        pred_types[pred_rows] == LOCALIZATION,
        objects.same_class_row[pred_rows],
        objects.other_class_row[pred_rows],
    )
    # Only an unmatched target is available, and only to the highest score.
    candidates = np.flatnonzero(pairs.is_fn[target_rows])
    candidates = candidates[np.asarray(sort_order([-matches.preds.score[pred_rows[candidates]]]))]
    fixable_targets, first_index = np.unique(target_rows[candidates], return_index=True)
    fixable_preds = pred_rows[candidates[first_index]]

    target_types = np.where(pairs.is_fn, MISSED, NO_ERROR)
    target_types[fixable_targets] = pred_types[fixable_preds]
    return ErrorLabels(pred_types, target_types, fixable_preds, fixable_targets)


def compute_errors(matches: HostMatches, pairs: Pairs, iou: float) -> Errors:
    """Count the errors of each type, and compute the AP that fixing the type gains."""
    labels = classify_errors(matches, pairs, iou)
    curves = _build_oracle_curves(matches, pairs, labels)

    def compute_fixed_ap(fixed_type: int | None) -> float:
        # A fix gives weight 0 to its errors, and weight 1 to their fixed copies.
        weights = np.array([1] * _FIXED_ITEM_OFFSET + [0, 0], np.int32)
        if fixed_type is not None:
            weights[fixed_type] = 0
            if fixed_type in (CLASSIFICATION, LOCALIZATION):
                weights[_FIXED_ITEM_OFFSET + fixed_type] = 1
        return average_defined_values(curves.compute_average_precision(weights))

    counts = np.bincount(labels.pred_types, minlength=NO_ERROR)[:NO_ERROR]
    counts[MISSED] = np.count_nonzero(labels.target_types == MISSED)
    baseline_ap, *fixed_aps = map_concurrently(compute_fixed_ap, [None, *range(NO_ERROR)], HOST)
    errors = Errors()
    for name, count, fixed_ap in zip(ERROR_DESCRIPTIONS, counts.tolist(), fixed_aps, strict=True):
        errors[name] = ErrorType(count, float(np.fmax(fixed_ap - baseline_ap, 0)))
    errors.where = describe_iou_threshold(matches.settings, iou)
    return errors


def _build_oracle_curves(matches: HostMatches, pairs: Pairs, labels: ErrorLabels) -> WeightedCurves:
    """Build curves weighted by error type, with a true positive copy of each fixable prediction."""
    preds, targets = matches.preds, matches.targets
    # Each copy is inserted just before its original, so that ties in score keep their order.
    order = np.argsort(labels.fixable_preds)
    rows, target_rows = labels.fixable_preds[order], labels.fixable_targets[order]
    label: np.ndarray = np.insert(preds.label.astype(int), rows, targets.label[target_rows])
    item = np.insert(labels.pred_types, rows, labels.pred_types[rows] + _FIXED_ITEM_OFFSET)
    score: np.ndarray = np.insert(preds.score, rows, preds.score[rows])
    is_tp = np.insert(pairs.is_tp, rows, True)
    is_fp = np.insert(pairs.is_fp, rows, False)
    ranking = sort_order([label, -score])
    ranked_preds, is_tp, is_fp = take_rows((Rows(label, item), is_tp, is_fp), ranking)

    all_targets = Rows(targets.label, np.where(labels.target_types == MISSED, MISSED, NO_ERROR))
    evaluated_rows: np.ndarray = np.flatnonzero(matches.mark_evaluated_targets())
    evaluated_targets = take_rows(all_targets, evaluated_rows)
    return WeightedCurves(
        matches.settings, ranked_preds, is_tp[None], is_fp[None], evaluated_targets
    )
