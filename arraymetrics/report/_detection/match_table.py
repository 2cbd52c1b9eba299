"""Tables with a row for each object or each image, as dicts of columns that data frames accept."""

import os
from typing import NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.sorting import sort_order
from arraymetrics._metrics.average_precision.state.tables import OTHER_TABLE, PREDS, TARGETS
from arraymetrics.report._csv import save_columns
from arraymetrics.report._detection.errors import ERROR_NAMES, classify_errors
from arraymetrics.report._detection.host_matches import ALL_AREAS, HostMatches
from arraymetrics.report._detection.images import Images
from arraymetrics.report._detection.operating_points import apply_min_score
from arraymetrics.report._detection.pairs import Pairs

Columns: TypeAlias = dict[str, np.ndarray]

_ERROR_NAMES = np.array(ERROR_NAMES, object)
_OUTCOME_NAMES = np.array(["tp", "fp", "fn", "ignored", "low_score"], object)
_TP, _FP, _FN, _IGNORED, _LOW_SCORE = range(5)


class Matches(NamedTuple):
    """The outcome of every object, as dicts of columns.

    The columns are `image`, `index` (its position in the input), `label`, `name`, `score`,
    `outcome`, `partner` (the index of its match, or -1), `iou`, `error` and `file_name`; the
    bounding box `x1`, `y1`, `x2`, `y2` and the `area`; and `nearest_index`, `nearest_label`,
    `nearest_name` and `nearest_iou`, for the most similar target of a prediction, or the most
    similar prediction of a target.

    | Column | Values |
    |---|---|
    | `index` | From 0 in the image's arrays, padding included, or in its file |
    | `score` | For a target, that of its match, or NaN |
    | `outcome` | `"tp"`, `"fp"`, `"fn"`, `"low_score"` or `"ignored"` |
    | `partner`, `iou` | -1 and NaN without a match. For a crowd, its best-scoring prediction |
    | `error` | The type of error, or `""`. A target that a fix would match has that fix's type |
    | `file_name` | That of a COCO file, or else the image's id if that is a name, or `""` |
    | `x1` to `y2` | In pixels with `image_sizes`, and otherwise in the input's unit |
    | `area` | The area that decides the size range |
    | `nearest_*` | Of any class and score, but not ignored. Below IoU 0.1: -1, -1, `""` and NaN |

    In a flat table, an object's row is `np.flatnonzero(table["image_id"] == image)[index]`.

    Attributes:
        predictions: A row for each prediction.
        targets: A row for each target.
    """

    predictions: Columns
    targets: Columns

    def save_csv(self, path: str | os.PathLike[str]) -> None:
        """Write predictions and targets to one file, whose column `side` distinguishes them.

        Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
        """
        tables = [
            {"side": np.full(len(columns["index"]), role, object), **columns}
            for role, columns in (("prediction", self.predictions), ("target", self.targets))
        ]
        save_columns(path, tables)


def build_match_table(
    matches: HostMatches, pairs: Pairs, iou: float, images: Images, class_names: list[str]
) -> Matches:
    """List every prediction and target with its outcome in `pairs`, at the threshold `iou`."""
    scores, error_labels = matches.preds.score, classify_errors(matches, pairs, iou)
    # In ascending order of score, the best prediction on a crowd is written last, and so remains.
    order = sort_order([-scores[pairs.pred_row]])[::-1]
    pred_row, target_row = pairs.pred_row[order], pairs.target_row[order]
    pair_iou = pairs.iou[order]

    def build_columns(
        table_name: str,
        matched_rows: np.ndarray,
        matched_index: np.ndarray,
        score: np.ndarray,
        outcome: np.ndarray,
        error_type: np.ndarray,
    ) -> Columns:
        label = matches.get_column(table_name, "label")
        return {
            "image": images.ids[matches.get_image_indices(table_name)],
            "index": matches.get_column(table_name, "index").astype(int),
            "label": matches.class_ids[label],
            "name": np.array(class_names, object)[label],
            "score": score,
            "outcome": _OUTCOME_NAMES[outcome],
            "partner": _scatter_column(len(label), matched_rows, matched_index, -1),
            "iou": _scatter_column(len(label), matched_rows, pair_iou, np.nan),
            "error": _ERROR_NAMES[error_type],
            **_build_evidence_columns(matches, table_name, images, class_names),
        }

    is_evaluated = matches.mark_evaluated_targets()
    pred_outcome = np.select(
        [pairs.is_tp, pairs.is_fp, pairs.has_min_score], [_TP, _FP, _IGNORED], _LOW_SCORE
    )
    target_outcome = np.select([pairs.is_fn, is_evaluated], [_FN, _TP], _IGNORED)
    target_scores = _scatter_column(len(is_evaluated), target_row, scores[pred_row], np.nan)
    return Matches(
        predictions=build_columns(
            PREDS,
            matched_rows=pred_row,
            matched_index=matches.get_column(TARGETS, "index")[target_row],
            score=scores.copy(),
            outcome=pred_outcome,
            error_type=error_labels.pred_types,
        ),
        targets=build_columns(
            TARGETS,
            matched_rows=target_row,
            matched_index=matches.get_column(PREDS, "index")[pred_row],
            score=target_scores.astype(scores.dtype),
            outcome=target_outcome,
            error_type=error_labels.target_types,
        ),
    )


def _build_evidence_columns(
    matches: HostMatches, table_name: str, images: Images, class_names: list[str]
) -> Columns:
    """Build the columns that locate each object of a table, and describe its nearest object."""
    objects = matches.collect_objects(table_name)
    nearest_row, nearest_iou = objects.find_nearest()
    other_table_name = OTHER_TABLE[table_name]
    # The index -1, which stands for no object, selects the appended value.
    nearest_index = np.append(matches.get_column(other_table_name, "index"), [-1])[nearest_row]
    nearest_label = np.append(matches.get_column(other_table_name, "label"), [-1])[nearest_row]
    return {
        "file_name": images.file_names[matches.get_image_indices(table_name)],
        **build_box_columns(objects.box),
        "area": objects.area.copy(),
        "nearest_index": nearest_index,
        "nearest_label": np.append(matches.class_ids, [-1])[nearest_label],
        "nearest_name": np.array([*class_names, ""], object)[nearest_label],
        "nearest_iou": np.where(nearest_row >= 0, nearest_iou, np.nan),
    }


def build_box_columns(boxes: np.ndarray) -> Columns:
    """Copy xyxy `boxes [rows, 4]` to the columns `x1`, `y1`, `x2` and `y2`."""
    return dict(zip(("x1", "y1", "x2", "y2"), boxes.T.copy(), strict=True))


def _scatter_column(
    size: int, rows: np.ndarray, values: np.ndarray, fill_value: float
) -> np.ndarray:
    """Build a column `[size]` with `values` at `rows`, and `fill_value` elsewhere."""
    column = np.full(size, fill_value)
    column[rows] = values
    return column


def count_per_image(
    matches: HostMatches, min_score: np.ndarray, threshold_index: int, images: Images
) -> Columns:
    """Count each image's outcomes at one operating point, in the order of the input."""

    def count_by_image(table_name: str, mask: np.ndarray) -> np.ndarray:
        image_index = matches.get_image_indices(table_name)[mask]
        return np.bincount(image_index, minlength=len(images.ids))[images.input_order]

    preds = matches.preds
    has_min_score = apply_min_score(preds.label, preds.score, min_score)
    is_tp, is_fp = matches.mark_tp_and_fp(preds, ALL_AREAS, threshold_index)
    tp = count_by_image(PREDS, has_min_score & is_tp)
    fp = count_by_image(PREDS, has_min_score & is_fp)
    target_counts = count_by_image(TARGETS, matches.mark_evaluated_targets())
    fn = target_counts - tp
    with np.errstate(invalid="ignore"):
        f1 = 2 * tp / (2 * tp + fp + fn)
    counts = {"targets": target_counts, "tp": tp, "fp": fp, "fn": fn, "errors": fp + fn}
    return {"image": images.ids[images.input_order], **counts, "f1": f1}
