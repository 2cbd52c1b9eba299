"""Draw a segmentation report's classes, confusions and images with matplotlib."""

import numpy as np

from arraymetrics.report._axes import Axes, Figure, create_figure
from arraymetrics.report._class_plots import draw_confusion_cells, draw_score_bars
from arraymetrics.report._fonts import format_text
from arraymetrics.report._segmentation.evaluation import Evaluation
from arraymetrics.report._segmentation.overlays import Overlay
from arraymetrics.report._segmentation.tables import get_heading

_PANEL_INCHES = 4.6  # along the longer side
_LABEL_BOX = {"facecolor": "black", "alpha": 0.6, "edgecolor": "none", "pad": 1.5}


def draw_class_bars(ax: Axes | None, evaluation: Evaluation) -> Axes:
    """Draw the main score of each class in the mean as a bar, and the last score as a dot."""
    indices, classes = np.flatnonzero(evaluation.class_weights), evaluation.named_classes
    bar_key, *_, dot_key = evaluation.score_keys
    return draw_score_bars(
        ax,
        [classes[index] for index in indices],
        get_heading(evaluation, bar_key),
        evaluation.per_class[bar_key][indices],
        get_heading(evaluation, dot_key),
        evaluation.per_class[dot_key][indices],
    )


def draw_confusions(ax: Axes | None, evaluation: Evaluation) -> Axes:
    """Draw the confusion matrix, or bars if there are too many classes."""
    unit = evaluation.unit
    cells, classes = evaluation.confusions[0], evaluation.named_classes
    return draw_confusion_cells(ax, cells, classes, f"in {unit}", unit, evaluation.no_class_name)


def draw_overlays(figure: Figure | None, title: str, overlays: dict[str, Overlay]) -> Figure:
    """Draw `overlays` side by side, each below its key."""
    height, width, _ = next(iter(overlays.values())).pixels.shape
    scale = _PANEL_INCHES / max(height, width)
    figure = create_figure() if figure is None else figure
    figure.set_size_inches(max(len(overlays) * width * scale, 6), height * scale + 0.8)
    figure.set_layout_engine("constrained")
    title, font = format_text(title)
    figure.suptitle(title, **font)
    for index, (caption, overlay) in enumerate(overlays.items(), 1):
        ax = figure.add_subplot(1, len(overlays), index, title=caption, xticks=[], yticks=[])
        ax.imshow(overlay.pixels)
        for label in overlay.labels:
            text, font = format_text(label.text)
            font |= {"ha": "center", "va": "center", "color": "white", "fontsize": 8}
            ax.text(label.x * width, label.y * height, text, bbox=_LABEL_BOX, **font)
    return figure
