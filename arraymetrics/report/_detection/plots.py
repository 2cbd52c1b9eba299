"""Draw the curves and the per-class bars of an evaluation with matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraymetrics.report._axes import (
    FRACTION_LIMITS,
    Artist,
    Axes,
    Figure,
    add_legend,
    create_figure,
    draw_empty_notice,
    prepare_axes,
)
from arraymetrics.report._class_plots import draw_score_bars
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.operating_points import Point, sweep_scores
from arraymetrics.report._detection.tables import describe_iou_threshold
from arraymetrics.report._fonts import format_class_names
from arraymetrics.report._names import get_display_width
from arraymetrics.report._tables import format_score

_MAX_CURVES = 10  # the number of colors in matplotlib's cycle


def draw_overview(figure: Figure | None, evaluation: Evaluation, iou: float) -> Figure:
    """Draw the two plots of curves in one row, above the bars of the classes."""
    if figure is None:
        figure = create_figure()
    figure.set_size_inches(14, 10)
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(2, 1)
    upper, lower = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    curve_ax, score_ax = upper.subplots(1, 2)
    class_ax = lower.subplots()
    draw_precision_recall(curve_ax, evaluation, iou, None)
    draw_rates_by_score(score_ax, evaluation, iou, None)
    draw_class_bars(class_ax, evaluation, None)
    return figure


def draw_precision_recall(
    ax: Axes | None, evaluation: Evaluation, iou: float, classes: Sequence[object] | None
) -> Axes:
    """Draw the curve of each of `classes` and their mean; percentile bands if there are many."""
    threshold_index = evaluation.get_threshold_index(iou)
    class_indices = evaluation.select_classes(classes)
    scores = evaluation.compute_class_scores(with_curves=True)
    order = np.argsort(evaluation.settings.rec_thresholds)
    recalls = np.array(evaluation.settings.rec_thresholds)[order]
    precision_by_recall = np.asarray(scores.precision)[0, :, threshold_index][order]
    curves = precision_by_recall[:, class_indices].T  # [classes, recalls]
    class_aps = scores.average_precision[0, threshold_index, class_indices]

    title = f"Precision and recall {describe_iou_threshold(evaluation.settings, iou)}"
    ax = prepare_axes(ax, title, "recall", "precision")
    ax.set_xlim(FRACTION_LIMITS)
    if not class_indices:
        return draw_empty_notice(ax, "No targets")
    named_indices = class_indices if len(class_indices) <= _MAX_CURVES else []
    names, font = format_class_names(evaluation.get_named_classes(named_indices))
    handles: list[Artist] = []
    texts = []
    if names:
        for name, curve, class_ap in zip(names, curves, class_aps, strict=True):
            handles += ax.plot(recalls, curve, linewidth=1.5)
            texts.append(f"{name}: AP {class_ap:.3f}")
    else:
        for percent, alpha in ((80, 0.15), (50, 0.3)):
            low, high = np.percentile(curves, [50 - percent / 2, 50 + percent / 2], axis=0)
            handles.append(ax.fill_between(recalls, low, high, color="C0", alpha=alpha, lw=0))
            texts.append(f"middle {percent}% of classes")
    if len(class_indices) > 1:
        handles += ax.plot(recalls, curves.mean(axis=0), color="black", linewidth=2.5)
        texts.append(f"mean of {len(class_indices):,}: AP {class_aps.mean():.3f}")
    column_count = 2 if max(map(get_display_width, texts)) > 24 else 3
    add_legend(ax, handles, texts, font, column_count)
    return ax


def draw_rates_by_score(
    ax: Axes | None, evaluation: Evaluation, iou: float, name_or_label: object
) -> Axes:
    """Draw precision, recall and F1 against the score, for one class or, if None, for all."""
    _, points = sweep_scores(evaluation.pool_outcomes(iou, name_or_label))
    subject, font = format_subject(evaluation, name_or_label)
    ax = prepare_axes(ax, "", "lowest score kept", "")
    ax.set_title(f"{subject} by score, {describe_iou_threshold(evaluation.settings, iou)}", **font)
    is_finite = np.isfinite(points.score)
    if not is_finite.any():
        return draw_empty_notice(ax, "No predictions")
    points = Point(*(values[is_finite] for values in points))
    rates = {"precision": points.precision, "recall": points.recall, "F1": points.f1}
    rates = {name: values for name, values in rates.items() if values[0] >= 0}
    min_x, max_x = min(float(points.score[-1]), 0), max(float(points.score[0]), 1)
    # The scores descend, and a point applies to every threshold down to the next score.
    scores = np.append(points.score, np.float64(min_x))
    handles = [
        ax.plot(scores, np.append(values, values[-1]), drawstyle="steps-post")[0]
        for values in rates.values()
    ]
    texts, best_index = list(rates), int(points.f1.argmax())
    if points.tp[best_index]:
        score, f1 = float(points.score[best_index]), points.f1[best_index]
        ax.axvline(score, color="black", linewidth=0.8, linestyle=":")
        handles += ax.plot(score, f1, "o", color="black")
        texts.append(f"best F1 {f1:.3f} at {format_score(score)}")
    left, right = (min_x + (max_x - min_x) * fraction for fraction in FRACTION_LIMITS)
    ax.set_xlim(left, right)
    add_legend(ax, handles, texts, {}, 4)
    return ax


def draw_class_bars(
    ax: Axes | None, evaluation: Evaluation, classes: Sequence[object] | None
) -> Axes:
    """Draw the AP of each of `classes` as a bar and its AP50 as a dot, in descending order."""
    class_indices = evaluation.select_classes(classes)
    ap, ap_50 = (evaluation.per_class[key][class_indices] for key in ("map", "map_50"))
    return draw_score_bars(ax, evaluation.get_named_classes(class_indices), "AP", ap, "AP50", ap_50)


def format_subject(evaluation: Evaluation, name_or_label: object) -> tuple[str, Mapping[str, Any]]:
    """Return the title text and its font properties for one class or, if None, for all."""
    class_indices = [] if name_or_label is None else [evaluation.get_class_index(name_or_label)]
    names, font = format_class_names(evaluation.get_named_classes(class_indices))
    return names[0] if names else "All classes", font
