"""Compare two detectors object by object."""

from collections.abc import Hashable
from typing import NamedTuple, Protocol

import numpy as np

from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics._metrics.average_precision.state.tables import TARGETS
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.match_table import Columns, build_match_table
from arraymetrics.report._resampling import pair_items

# The columns of `Matches.targets` that do not depend on the model.
_TARGET_COLUMNS = ("image", "file_name", "index", "label", "name", "x1", "y1", "x2", "y2", "area")


class EvaluatedReport(Protocol):
    """A `DetectionReport`. Importing that class would be a cycle."""

    _evaluation: Evaluation


class ChangedTargets(NamedTuple):
    """The targets that exactly one of two models finds."""

    columns: Columns  # as `compare_objects` returns them
    first_rows: np.ndarray  # [changes]: rows in the first evaluation's table of targets
    score: float  # the score threshold, with its default resolved


def compare_objects(
    a: EvaluatedReport, b: EvaluatedReport, score: float | None = None, iou: float = 0.5
) -> Columns:
    """List the targets that only one of two models finds. Both reports need diagnostics.

    Args:
        a: A detection report.
        b: One with the same targets and settings.
        score: The minimum score of a prediction. The default is 0.25, or no minimum if some score
            is outside 0 to 1, as logits are.
        iou: One of the evaluations' `iou_thresholds`.

    Returns:
        A dict of columns. `change` is `"broken"` if only `a` finds the target, and `"fixed"` if
        only `b` does; `score` is that of the prediction that finds it. `image`, `file_name`,
        `index`, `label`, `name`, `x1`, `y1`, `x2`, `y2` and `area` are as in `a.matches()`. Broken
        targets come first, and each group is sorted by descending score.

    Raises:
        ValueError: If the reports differ in their images, targets or settings.
    """
    return find_changed_targets(get_evaluation("a", a), get_evaluation("b", b), score, iou).columns


def get_evaluation(name: str, report: EvaluatedReport) -> Evaluation:
    """Return the evaluation of the argument `name`. Raise unless it is a detection report."""
    if not isinstance(getattr(report, "_evaluation", None), Evaluation):
        raise InputTypeError(
            f"Expected `{name}` to be a detection report, got {get_type_name(report)}."
        )
    return report._evaluation


def find_changed_targets(
    a: Evaluation, b: Evaluation, score: float | None, iou: float
) -> ChangedTargets:
    """Find the targets that exactly one of `a` and `b` finds at an operating point."""
    image_index_in_a = pair_items(a.build_resampling_items(), b.build_resampling_items())
    if score is None:
        score = min(a.resolve_min_score(None), b.resolve_min_score(None))
    a_targets, b_targets = (
        build_match_table(
            evaluation.matches,
            evaluation.find_pairs(score, iou),
            iou,
            evaluation.images,
            evaluation.class_names,
        ).targets
        for evaluation in (a, b)
    )
    a_rows, b_rows = _pair_targets(a, b, image_index_in_a)
    is_tp_in_a = a_targets["outcome"][a_rows] == "tp"
    is_tp_in_b = b_targets["outcome"][b_rows] == "tp"
    scores = np.where(is_tp_in_a, a_targets["score"][a_rows], b_targets["score"][b_rows])
    changed = np.flatnonzero(is_tp_in_a != is_tp_in_b)
    changed = changed[np.lexsort((-scores[changed], is_tp_in_b[changed]))]
    columns = {
        "change": np.where(is_tp_in_b[changed], "fixed", "broken").astype(object),
        "score": scores[changed],
        **{key: a_targets[key][a_rows[changed]] for key in _TARGET_COLUMNS},
    }
    return ChangedTargets(columns, a_rows[changed], score)


def _pair_targets(
    a: Evaluation, b: Evaluation, image_index_in_a: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows `[targets]` of `a` and of `b` such that equal indices are the same target.

    Two reports may list an image's targets in different orders.
    """
    class_index_by_label: dict[Hashable, int] = {}
    sort_keys, boxes = [], []
    for matches, image_indices in (
        (a.matches, np.arange(len(image_index_in_a))),
        (b.matches, image_index_in_a),
    ):
        class_indices = [
            class_index_by_label.setdefault(label, len(class_index_by_label))
            for label in matches.class_ids.tolist()
        ]
        class_index = np.array(class_indices, int)[matches.targets.label]
        image_index = image_indices[matches.get_image_indices(TARGETS)]
        sort_keys.append([matches.targets.areas, class_index, image_index])
        boxes.append(matches.collect_objects(TARGETS).box)
    a_rows, b_rows = map(np.lexsort, sort_keys)
    # The input's order is preferred, since rounding can change the order of the boxes. A state
    # that was saved without boxes has NaN, which compares as equal here.
    if (abs(boxes[0][a_rows] - boxes[1][b_rows]) > 1e-5 * abs(boxes[0][a_rows])).any():
        a_rows, b_rows = (
            np.lexsort([*box.T, *keys]) for box, keys in zip(boxes, sort_keys, strict=True)
        )
    return a_rows, b_rows
