"""The option --score: the counts and the rates at one score threshold."""

from typing import Any

import numpy as np

from arraymetrics.report import DetectionReport, Point
from arraymetrics.report._detection.tables import describe_operating_point
from arraymetrics.report._names import escape_control_characters
from arraymetrics.report._tables import Table, format_fraction

RATE_KEYS = ("precision", "recall", "f1")
_COUNT_KEYS = ("tp", "fp", "fn")


def flatten_operating_point(
    report: DetectionReport, score: float, per_class: bool = False
) -> dict[str, Any]:
    """Return the micro values at `score`, and optionally the classes' lists, for --json."""
    point = report.at(score, report.iou)
    values = point.micro._asdict() | {"fppi": point.micro.fp / max(len(report.image_ids), 1)}
    if per_class:
        for key in (*_COUNT_KEYS, *RATE_KEYS):
            values[f"{key}_per_class"] = getattr(point.per_class, key).tolist()
    return values


def build_operating_point_table(
    named_reports: list[tuple[str, DetectionReport]], score: float, per_class: bool
) -> Table:
    """Tabulate the values at `score` of each named report, and optionally of its classes."""
    rows = []
    for name, report in named_reports:
        point, image_count = report.at(score, report.iou), len(report.image_ids)
        rows.append([escape_control_characters(name), *_format_point(point.micro, image_count)])
        for index in np.flatnonzero(point.per_class.f1 >= 0) if per_class else ():
            class_point = Point(*(values[index] for values in point.per_class))
            rows.append(
                [f"  {report.class_names[index]}", *_format_point(class_point, image_count)]
            )
    condition = describe_operating_point(report._evaluation.settings, score, report.iou)
    header = ["", "TP", "FP", "FN", "precision", "recall", "F1", "FP per image"]
    return Table(f"Predictions {condition}", header, rows)


def _format_point(point: Point, image_count: int) -> list[str]:
    counts = [f"{getattr(point, key):,}" for key in _COUNT_KEYS]
    rates = [format_fraction(getattr(point, key)) for key in RATE_KEYS]
    return [*counts, *rates, f"{point.fp / max(image_count, 1):.3f}"]
