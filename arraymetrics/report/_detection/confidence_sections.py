"""Build the parts of the HTML page about calibration and label errors."""

from collections.abc import Iterator

import numpy as np

from arraymetrics._metrics.average_precision.state.tables import PREDS, TARGETS
from arraymetrics.report._axes import Figure
from arraymetrics.report._detection.calibration_plot import draw_calibration
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.gallery.lists import ObjectList
from arraymetrics.report._detection.label_errors import DEFAULT_MIN_ERROR_SCORE, rank_label_errors
from arraymetrics.report._html import Image, Part

_CALIBRATION_BIN_COUNT = 10
_CALIBRATION_FIGURE_SIZE = (7, 5.5)
_NO_PROBABILITIES_NOTE = "This section requires scores from 0 to 1."


def iter_calibration_parts(evaluation: Evaluation) -> Iterator[Part]:
    """Yield the reliability diagram of all classes, or why there is none."""
    if not evaluation.has_probabilities:
        yield _NO_PROBABILITIES_NOTE
        return
    yield (
        "Of the predictions with a calibrated score of 0.8, 80% are correct. Below the diagonal "
        "the model is overconfident, and above it underconfident."
    )
    figure = Figure(figsize=_CALIBRATION_FIGURE_SIZE, layout="constrained")
    iou = evaluation.default_iou
    draw_calibration(figure.subplots(), evaluation, _CALIBRATION_BIN_COUNT, iou, None)
    yield Image(figure, "Reliability diagram: precision against the score")


def iter_label_error_parts(evaluation: Evaluation) -> Iterator[Part | ObjectList]:
    """Yield the likely wrong labels and the likely missing ones. It needs diagnostics."""
    if not evaluation.has_probabilities:
        yield _NO_PROBABILITIES_NOTE
        return
    errors = rank_label_errors(evaluation, evaluation.default_iou, DEFAULT_MIN_ERROR_SCORE)
    if not len(errors.score):
        yield "The model contradicts no annotation with confidence."
        return
    yield "The annotations that the model contradicts, likeliest first. The model may be wrong."
    is_mislabeled = errors.target_row >= 0
    if is_mislabeled.any():
        pred_rows = errors.pred_row[is_mislabeled]
        names = np.array(evaluation.class_names, object)[evaluation.matches.preds.label[pred_rows]]
        captions = [f"suggested: {name}" for name in names]
        target_rows = errors.target_row[is_mislabeled]
        yield ObjectList("Possibly wrong labels", TARGETS, target_rows, captions, pred_rows)
    if not is_mislabeled.all():
        yield ObjectList("Possibly missing labels", PREDS, errors.pred_row[~is_mislabeled])
