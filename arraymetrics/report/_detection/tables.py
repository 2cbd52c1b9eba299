"""Format the detection report's tables, and the thresholds in their titles."""

from collections.abc import Callable, Mapping

import numpy as np

from arraymetrics._instances import limits
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics.report._detection.operating_points import Point
from arraymetrics.report._names import escape_control_characters
from arraymetrics.report._tables import Table, format_fraction, format_score


def build_summary_table(
    settings: Settings,
    summary: Mapping[str, float],
    intervals: Mapping[str, tuple[float, float]] | None = None,
) -> Table:
    """Tabulate each summary value with its IoU thresholds, area range and detection limit."""
    min_iou, max_iou = min(settings.iou_thresholds), max(settings.iou_thresholds)
    iou_range = f"{min_iou:.2f}" if min_iou == max_iou else f"{min_iou:.2f}:{max_iou:.2f}"
    geometry = settings.geometries[0]
    header = ["metric", "value", geometry.similarity, "area", "max dets"]
    if intervals is not None:
        header.insert(2, "95% interval")
    rows = []
    for name, key in settings.eval_protocol.define_summary_keys(settings).items():
        is_unlimited = key.max_detections == limits.UNLIMITED_DETECTIONS
        row = [
            escape_control_characters(name),
            format_fraction(summary[name]),
            iou_range if key.iou is None else f"{key.iou:.2f}",
            escape_control_characters(settings.area_ranges[key.area][0]),
            "all" if is_unlimited else str(key.max_detections),
        ]
        if intervals is not None:
            row.insert(2, " to ".join(map(format_fraction, intervals.get(name, [-1]))))
        rows.append(row)
    suffix = ", matched across classes" if settings.average == "micro" else ""
    title = f"{settings.eval_protocol.title} summary of {geometry.plural}{suffix}"
    return Table(title, header, rows)


def build_class_table(
    settings: Settings, names: list[str], columns: Mapping[str, np.ndarray], best: Point, iou: float
) -> Table:
    """Tabulate the values of each class.

    Args:
        settings: The evaluation's settings.
        names: The name of each class.
        columns: The report's `per_class`, for those classes.
        best: The point with the best F1 over all classes.
        iou: The IoU threshold of the F1 values.
    """
    formatters: dict[str, Callable[[float], str]] = {
        "targets": "{:,}".format,
        "best_score": format_score,
    }
    cells = [
        map(formatters.get(key, format_fraction), column.tolist())
        for key, column in columns.items()
    ]
    rows = [list(row) for row in zip(names, *cells, strict=True)]
    header = ["class", "targets", "AP", "AP50", "AP75", "AR", "score", "precision", "recall", "F1"]
    title = f"Per class, with the score of the best F1 {describe_iou_threshold(settings, iou)}"
    precision, recall, f1 = map(format_fraction, (best.precision, best.recall, best.f1))
    note = (
        f"One score for all classes: {format_score(best.score)} gives precision {precision}, "
        f"recall {recall} and F1 {f1}."
    )
    return Table(title, header, rows, note if best.tp else "No score finds any target.")


def describe_iou_threshold(settings: Settings, iou: float) -> str:
    """Return a phrase such as "at IoU 0.5" or "at OKS 0.5"."""
    return f"at {settings.geometries[0].similarity} {iou:g}"


def describe_operating_point(settings: Settings, score: float, iou: float) -> str:
    """Return a phrase such as "from a score of 0.25, at IoU 0.5"."""
    condition = "over all scores" if score == -np.inf else f"from a score of {score:g}"
    return f"{condition}, {describe_iou_threshold(settings, iou)}"
