"""Choose and order what the gallery shows: lists of objects, and the worst images."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._metrics.average_precision.state.tables import PREDS, TARGETS
from arraymetrics.report._detection.errors import ERROR_DESCRIPTIONS, MISSED, ErrorLabels
from arraymetrics.report._detection.host_matches import HostMatches
from arraymetrics.report._detection.match_table import Columns
from arraymetrics.report._detection.pairs import ConfusedObjects, Pairs

_CROWDED_TARGET_RATIO = 2  # an image with this many times the mean number of targets is crowded
_RANKS_PER_CROWDED_IMAGE = 4


class ObjectList(NamedTuple):
    """Objects to show as crops. The page has the first ones, as many as its size limit allows.

    Attributes:
        title: The heading of the list.
        table_name: `PREDS` or `TARGETS`.
        rows: `[objects]`, rows of that table of the report's `matches`, most important first.
        captions: `[objects]`, a line of text to add under each crop.
        counterparts: `[objects]`, the row of the other table to draw with each object, or -1. By
            default it is the object's match, or else its nearest object.
    """

    title: str
    table_name: str
    rows: np.ndarray
    captions: Sequence[str] | None = None
    counterparts: np.ndarray | None = None


def iter_error_lists(
    matches: HostMatches, pairs: Pairs, labels: ErrorLabels
) -> Iterator[ObjectList]:
    """Yield the objects of each error type: predictions by score, and missed targets by area."""
    for error_type, (name, description) in enumerate(ERROR_DESCRIPTIONS.items()):
        title = f"{name.capitalize()}: {description}"
        if error_type == MISSED:
            rows = np.flatnonzero(labels.target_types == MISSED)
            yield ObjectList(title, TARGETS, _sort_descending(rows, _get_target_areas(matches)))
        else:
            rows = np.flatnonzero(labels.pred_types == error_type)
            # A prediction on an ignored target has a type too, but lowers no AP.
            order = np.lexsort((-matches.preds.score[rows], ~pairs.is_fp[rows]))
            yield ObjectList(title, PREDS, rows[order])


def iter_class_lists(matches: HostMatches, pairs: Pairs) -> Iterator[list[ObjectList]]:
    """Yield each class's false positives, missed targets and true positives."""
    scores, class_count = matches.preds.score, len(matches.class_ids)

    def split_by_class(table_name: str, mask: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
        rows = _sort_descending(np.flatnonzero(mask), keys)
        labels = matches.get_column(table_name, "label")[rows]
        ends = np.bincount(labels, minlength=class_count).cumsum()
        return np.split(rows[np.argsort(labels, kind="stable")], ends)[:class_count]

    for fp_rows, fn_rows, tp_rows in zip(
        split_by_class(PREDS, pairs.is_fp, scores),
        split_by_class(TARGETS, pairs.is_fn, _get_target_areas(matches)),
        split_by_class(PREDS, pairs.is_tp, -scores),
        strict=True,
    ):
        yield [
            ObjectList("False positives, most confident first", PREDS, fp_rows),
            ObjectList("Missed targets, largest first", TARGETS, fn_rows),
            ObjectList("True positives, least confident first", PREDS, tp_rows),
        ]


def list_confusion_cells(
    matches: HostMatches, objects: ConfusedObjects
) -> dict[tuple[int, int], ObjectList]:
    """List the objects of each nonzero cell `(true, predicted)` of the confusion matrix."""
    # The row -1 selects the appended value. Only the background's column has no predictions.
    scores = np.append(matches.preds.score, [0])[objects.pred_row]
    areas = np.append(_get_target_areas(matches), [0])[objects.target_row]
    order = np.lexsort((-areas, -scores, objects.cell))
    cells, starts = np.unique(objects.cell[order], return_index=True)
    background, lists = len(matches.class_ids), {}
    for cell, members in zip(cells.tolist(), np.split(order, starts)[1:], strict=True):
        true, predicted = divmod(cell, background + 1)
        pred_rows, target_rows = objects.pred_row[members], objects.target_row[members]
        if predicted == background:
            lists[true, predicted] = ObjectList("Largest first", TARGETS, target_rows)
        else:
            counterparts = None if true == background else target_rows
            lists[true, predicted] = ObjectList(
                "Most confident first", PREDS, pred_rows, counterparts=counterparts
            )
    return lists


def rank_worst_images(counts: Columns) -> np.ndarray:
    """Rank the images that have errors, worst first, as indices into the columns of `per_image`.

    The measure is 1 - F1 with one true positive added, so that of two images without any match the
    one with more errors is worse. Crowded images are harder, so they get at most every fourth rank.
    """
    errors, target_counts = counts["errors"], counts["targets"]
    order = _sort_descending(np.flatnonzero(errors), errors / (errors + 2 * counts["tp"] + 2))
    if not len(order):
        return order
    mean_count = target_counts.sum() / max(np.count_nonzero(target_counts), 1)
    is_crowded = target_counts[order] > _CROWDED_TARGET_RATIO * mean_count
    # The key is the number of uncrowded images that precede an image.
    keys = np.cumsum(~is_crowded) - ~is_crowded
    min_keys = np.cumsum(is_crowded) * (_RANKS_PER_CROWDED_IMAGE - 1)
    keys = np.where(is_crowded, np.maximum(keys, min_keys), keys)
    return order[np.lexsort((~is_crowded, keys))]


def _sort_descending(rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Sort `rows` stably by `keys[rows]`, largest first."""
    return rows[np.argsort(-keys[rows], kind="stable")]


def _get_target_areas(matches: HostMatches) -> np.ndarray:
    return np.asarray(matches.table.get_evidence(matches.iou_type, TARGETS).area)
