"""Rank the annotations that the model contradicts: likely wrong labels and missing ones.

Each candidate is a false positive, and starts with its score. A target's *support* is how strongly
the predictions of its own class confirm it.

- A wrong label is a target of another class that the prediction would have matched. The score is
  multiplied by their IoU, by 1 minus the target's support, and by a weight that is low if the model
  is unreliable on these two classes.
- A missing label is any other false positive. The score is reduced by its IoU with a target of its
  class, as a duplicate or a loose box has, and with an unsupported target of another class.
"""

from typing import NamedTuple

import numpy as np

from arraymetrics._array.rows import take_rows
from arraymetrics._metrics.average_precision.state.tables import PREDS, TARGETS
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.host_matches import HostMatches, HostObjects
from arraymetrics.report._detection.match_table import Columns, build_box_columns
from arraymetrics.report._detection.pairs import Pairs

DEFAULT_MIN_ERROR_SCORE = 0.1
# A model gives a wrong label hardly any score, so even a low one is support: 0.06 becomes 0.5.
_SUPPORT_EXPONENT = 0.25
# The confusions of a pair of classes, as a fraction of the predicted class's targets, at which
# its weight is halfway between 1 and the minimum.
_CONFUSION_RATE_SCALE = 0.005
_MIN_CONFUSION_WEIGHT = 0.5  # annotators also confuse the classes that a model confuses


class LabelErrors(NamedTuple):
    """The candidates, likeliest first."""

    score: np.ndarray  # [errors], from 0 to 1
    pred_row: np.ndarray  # [errors], the prediction that contradicts the annotations
    target_row: np.ndarray  # [errors], the target with the wrong label, or -1 for a missing label


def rank_label_errors(evaluation: Evaluation, iou: float, min_score: float) -> LabelErrors:
    """Rank the candidates at the IoU threshold `iou` whose score is at least `min_score`."""
    if not 0 <= min_score <= 1:
        raise ValueError(f"Expected `min_score` to be a number from 0 to 1, got {min_score!r}.")
    pairs, matches = evaluation.find_pairs(-np.inf, iou), evaluation.matches
    evaluation.check_probabilities("Ranking label errors")
    scores = np.clip(matches.preds.score, 0, 1, dtype=np.float64)
    all_objects = matches.collect_objects(PREDS)
    support = _compute_support(matches, pairs, all_objects, scores, iou)

    pred_row: np.ndarray = np.flatnonzero(pairs.is_fp)
    objects = take_rows(all_objects, pred_row)
    same_iou, other_iou = objects.same_class_iou, objects.other_class_iou
    conflict = other_iou * (1 - support[objects.other_class_row])
    is_mislabeled = (other_iou >= iou) & (other_iou > same_iou)
    score = scores[pred_row] * np.where(is_mislabeled, conflict, (1 - same_iou) * (1 - conflict))
    target_row = np.where(is_mislabeled, objects.other_class_row, -1)
    score[is_mislabeled] *= _compute_class_weights(
        matches, scores, support, pred_row[is_mislabeled], target_row[is_mislabeled]
    )
    rows = np.flatnonzero(score >= min_score)
    order = rows[np.argsort(-score[rows], kind="stable")]
    errors = take_rows(LabelErrors(score, pred_row, target_row), order)

    # A target is listed once, with the prediction that contradicts it most.
    is_selected = errors.target_row < 0
    is_selected[np.unique(errors.target_row, return_index=True)[1]] = True
    selected_rows: np.ndarray = np.flatnonzero(is_selected)
    return take_rows(errors, selected_rows)


def _compute_support(
    matches: HostMatches, pairs: Pairs, objects: HostObjects, scores: np.ndarray, iou: float
) -> np.ndarray:
    """Compute how strongly the predictions of its class confirm each target.

    Returns:
        `[targets + 1]`, from 0 to 1. The last entry is for the row -1.
    """
    support = np.zeros(len(matches.targets.label) + 1)
    np.maximum.at(support, pairs.target_row, scores[pairs.pred_row])
    # A prediction below the IoU threshold confirms the class in proportion to its IoU.
    rows = np.flatnonzero(pairs.is_fp & (objects.same_class_row >= 0))
    weights = objects.same_class_iou[rows] / np.maximum(objects.same_class_iou[rows], iou)
    np.maximum.at(support, objects.same_class_row[rows], scores[rows] * weights)
    return support**_SUPPORT_EXPONENT


def _compute_class_weights(
    matches: HostMatches,
    scores: np.ndarray,
    support: np.ndarray,
    pred_row: np.ndarray,
    target_row: np.ndarray,
) -> np.ndarray:
    """Weight `[pairs]` the pairs of a prediction and a target of another class, from 0 to 1.

    The weight is low if the model seldom detects the target's class, or if it often predicts the
    other class on supported targets, whose labels are presumably correct.
    """
    class_count, target_counts = len(matches.class_ids), matches.count_targets()
    labels, is_supported = matches.targets.label.astype(np.int64), support[:-1] > 0
    supported_labels = labels[is_supported & matches.mark_evaluated_targets()]
    detection_rates = (np.bincount(supported_labels, minlength=class_count) + 1) / (
        target_counts + 1
    )

    label, pred_label = labels[target_row], matches.preds.label[pred_row]
    _, cell = np.unique(label * class_count + pred_label, return_inverse=True)
    confusion_counts = np.bincount(cell, scores[pred_row] * is_supported[target_row])[cell]
    confusion_rates = confusion_counts / np.maximum(target_counts[pred_label], 1)
    rarity = 1 / (1 + confusion_rates / _CONFUSION_RATE_SCALE)
    weights = _MIN_CONFUSION_WEIGHT + (1 - _MIN_CONFUSION_WEIGHT) * rarity
    return np.asarray(detection_rates[label] * weights)


def build_label_error_table(evaluation: Evaluation, errors: LabelErrors) -> Columns:
    """Build the columns that `DetectionReport.find_label_errors` documents."""
    matches, images = evaluation.matches, evaluation.images
    pred_row, target_row = errors.pred_row, errors.target_row
    is_mislabeled = target_row >= 0
    image_index = matches.get_image_indices(PREDS)[pred_row]
    # The index -1, which stands for no target, selects the appended value.
    class_ids = np.append(matches.class_ids, [-1])
    class_names = np.array([*evaluation.class_names, ""], object)
    label = np.append(matches.targets.label, [-1])[target_row]
    suggested_label = matches.preds.label[pred_row]
    box = matches.collect_objects(PREDS).box[pred_row]
    box[is_mislabeled] = matches.collect_objects(TARGETS).box[target_row[is_mislabeled]]
    return {
        "image": images.ids[image_index],
        "issue": np.where(is_mislabeled, "wrong_label", "missing_label").astype(object),
        "score": errors.score,
        "index": np.append(matches.get_column(TARGETS, "index"), [-1])[target_row],
        "label": class_ids[label],
        "name": class_names[label],
        "suggested_label": class_ids[suggested_label],
        "suggested_name": class_names[suggested_label],
        "pred_index": matches.get_column(PREDS, "index")[pred_row].astype(int),
        "pred_score": matches.preds.score[pred_row],
        "file_name": images.file_names[image_index],
        **build_box_columns(box),
    }
