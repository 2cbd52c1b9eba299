"""Draw the confusions and the error types of an evaluation with matplotlib."""

import numpy as np

from arraymetrics.report._axes import Axes, prepare_axes
from arraymetrics.report._class_plots import draw_confusion_cells, draw_horizontal_bars
from arraymetrics.report._detection.errors import Errors
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.tables import describe_operating_point

ERROR_FIGURE_SIZE = (8, 3.5)  # in inches


def draw_confusions(ax: Axes | None, evaluation: Evaluation, score: float, iou: float) -> Axes:
    """Draw the confusions at an operating point."""
    classes = evaluation.get_named_classes(range(len(evaluation.class_names)))
    condition = describe_operating_point(evaluation.settings, score, iou)
    return draw_confusion_cells(ax, evaluation.count_confusions(score, iou), classes, condition)


def draw_error_bars(ax: Axes | None, errors: Errors) -> Axes:
    """Draw the gain of each error type as a bar, with its count in the tick label."""
    title, x_label = f"Types of error {errors.where}", "AP gained by fixing this type alone"
    ax = prepare_axes(ax, title, x_label, "", *ERROR_FIGURE_SIZE)
    names = [f"{name} ({error.count:,})" for name, error in errors.items()]
    gains = np.array([error.gain for error in errors.values()])
    draw_horizontal_bars(ax, names, gains, [f"{gain:.3f}" for gain in gains])
    return ax
