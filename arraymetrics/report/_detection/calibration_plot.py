"""Draw a reliability diagram with matplotlib."""

import numpy as np

from arraymetrics.report._axes import (
    FRACTION_LIMITS,
    Axes,
    add_legend,
    draw_empty_notice,
    prepare_axes,
)
from arraymetrics.report._detection.calibration import compute_calibration
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.plots import format_subject
from arraymetrics.report._detection.tables import describe_iou_threshold

_MAX_ANNOTATED_BINS = 12


def draw_calibration(
    ax: Axes | None, evaluation: Evaluation, bin_count: int, iou: float, name_or_label: object
) -> Axes:
    """Draw each bin's precision against its mean score, for one class or, if None, for all."""
    evaluation.check_probabilities("Calibration")
    calibration = compute_calibration(evaluation.pool_outcomes(iou, name_or_label), bin_count)
    subject, font = format_subject(evaluation, name_or_label)
    ax = prepare_axes(ax, "", "score", "precision")
    ax.set_title(
        f"{subject}: calibration {describe_iou_threshold(evaluation.settings, iou)}", **font
    )
    ax.set_xlim(FRACTION_LIMITS)
    bins = np.flatnonzero(calibration.counts)
    if not len(bins):
        return draw_empty_notice(ax, "No predictions")
    precision = calibration.precision[bins]
    centers = calibration.bin_edges[bins] + 0.5 / bin_count
    ax.bar(centers, precision, 0.96 / bin_count, alpha=0.25)
    if bin_count <= _MAX_ANNOTATED_BINS:
        for center, count in zip(centers, calibration.counts[bins], strict=True):
            ax.text(center, 1.04, f"{count:,}", ha="center", fontsize=7.5, color="dimgray")
        ax.set_ylim(top=1.1)
        ax.set_xlabel("score (the number of predictions is above each bin)")
    handles = ax.plot(calibration.mean_score[bins], precision, "o-", color="C0")
    handles += ax.plot([0, 1], [0, 1], color="black", linewidth=1, linestyle="--")
    texts = [f"ECE {calibration.ece:.3f}, MCE {calibration.mce:.3f}", "perfect calibration"]
    add_legend(ax, handles, texts, {}, 2)
    return ax
