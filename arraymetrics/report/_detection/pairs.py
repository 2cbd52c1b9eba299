"""The matched pairs at one score and IoU threshold, within classes or across them."""

from typing import NamedTuple

import numpy as np

from arraymetrics._metrics.average_precision.state.tables import PREDS, TARGETS
from arraymetrics.report._confusions import Confusions
from arraymetrics.report._detection.host_matches import ALL_AREAS, HostMatches
from arraymetrics.report._detection.operating_points import apply_min_score


class Pairs(NamedTuple):
    """The matching within classes. A prediction below the score threshold has no flag set."""

    has_min_score: np.ndarray  # [preds]
    is_tp: np.ndarray  # [preds]
    is_fp: np.ndarray  # [preds]
    has_ignored_target: np.ndarray  # [preds]: matched, but to an ignored target
    is_fn: np.ndarray  # [targets]
    pred_row: np.ndarray  # [pairs]
    target_row: np.ndarray  # [pairs]
    iou: np.ndarray  # [pairs]


class ConfusedObjects(NamedTuple):
    """The entries of a confusion matrix: pairs, and unmatched objects with the other row -1."""

    cell: np.ndarray  # [entries], the index into the flattened matrix
    pred_row: np.ndarray  # [entries]
    target_row: np.ndarray  # [entries]


def find_pairs(matches: HostMatches, min_score: np.ndarray, threshold_index: int) -> Pairs:
    """Read the pairs at one IoU threshold. `min_score` is a scalar or `[classes]`."""
    preds, assignments = matches.preds, matches.assignments
    has_min_score = apply_min_score(preds.label, preds.score, min_score)
    is_tp, is_fp = matches.mark_tp_and_fp(preds, ALL_AREAS, threshold_index)
    is_tp, is_fp = is_tp & has_min_score, is_fp & has_min_score
    is_matched = has_min_score & matches.read_lanes(preds.matched, ALL_AREAS, threshold_index)

    # One-to-one pairs are stored with the targets.
    pred_row, target_row = _find_pair_rows(
        matches, assignments.matched_pred[:, threshold_index], is_matched
    )
    iou = assignments.matched_iou[target_row, threshold_index]
    is_fn = matches.mark_evaluated_targets()
    is_fn[target_row] = False

    # The other matched predictions have a reusable target, such as a crowd.
    has_reusable_target = is_matched.copy()
    has_reusable_target[pred_row] = False
    other_pred_row = np.flatnonzero(has_reusable_target)
    other_target_row = _find_target_rows(
        matches, other_pred_row, assignments.reused_target[other_pred_row]
    )
    return Pairs(
        has_min_score=has_min_score,
        is_tp=is_tp,
        is_fp=is_fp,
        has_ignored_target=is_matched & ~is_tp,
        is_fn=is_fn,
        pred_row=np.concatenate([pred_row, other_pred_row]),
        target_row=np.concatenate([target_row, other_target_row]),
        iou=np.concatenate([iou, assignments.reused_iou[other_pred_row]]),
    )


def find_confused_objects(
    matches: HostMatches, min_score: np.ndarray, threshold_index: int
) -> ConfusedObjects:
    """Assign objects to the cells of the confusion matrix, from the class-agnostic matching."""
    preds, targets, neighbors = matches.preds, matches.targets, matches.neighbors
    background = len(matches.class_ids)
    has_min_score = apply_min_score(preds.label, preds.score, min_score)

    # A target is counted under the class of its prediction, or under the background.
    pred_row, target_row = _find_pair_rows(
        matches, neighbors.agnostic_matched_pred[:, threshold_index], has_min_score
    )
    pred_by_target = np.full(len(targets.label), -1)
    pred_by_target[target_row] = pred_row
    evaluated_rows = np.flatnonzero(matches.mark_evaluated_targets())

    # An unmatched prediction is counted in the background's row.
    lane_mask = neighbors.agnostic_matched
    agnostic_preds = preds._replace(matched=lane_mask, correct=lane_mask)
    _, is_fp = matches.mark_tp_and_fp(agnostic_preds, ALL_AREAS, threshold_index)
    fp_rows = np.flatnonzero(has_min_score & is_fp)

    pred_row = np.concatenate([pred_by_target[evaluated_rows], fp_rows])
    target_row = np.concatenate([evaluated_rows, np.full(len(fp_rows), -1)])
    # The row -1 selects the appended value.
    true = np.append(targets.label, [background])[target_row]
    predicted = np.append(preds.label, [background])[pred_row]
    return ConfusedObjects(true * (background + 1) + predicted, pred_row, target_row)


def count_confusions(
    matches: HostMatches, min_score: np.ndarray, threshold_index: int
) -> Confusions:
    """Count the objects in each nonzero cell of the confusion matrix."""
    objects = find_confused_objects(matches, min_score, threshold_index)
    cells, counts = np.unique(objects.cell, return_counts=True)
    true, predicted = np.divmod(cells, len(matches.class_ids) + 1)
    return Confusions(true, predicted, counts)


def _find_target_rows(
    matches: HostMatches, pred_row: np.ndarray, index_in_image: np.ndarray
) -> np.ndarray:
    """Convert target indices `[n]` within the images of `pred_row [n]` to rows of the targets."""
    image_index = matches.get_image_indices(PREDS)[pred_row]
    return matches.get_image_offsets(TARGETS)[image_index] + index_in_image


def _find_pair_rows(
    matches: HostMatches, matched_pred: np.ndarray, pred_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the prediction and target rows of the pairs whose prediction is in `pred_mask`.

    Args:
        matches: The tables.
        matched_pred: `[targets]`, the index within the image of each one's prediction, or -1.
        pred_mask: `[preds]`.
    """
    target_row = np.flatnonzero(matched_pred >= 0)
    image_index = matches.get_image_indices(TARGETS)[target_row]
    pred_row = matches.get_image_offsets(PREDS)[image_index] + matched_pred[target_row]
    is_selected = pred_mask[pred_row]
    return pred_row[is_selected], target_row[is_selected]
