"""The detection report and its result types. Those for text are in `report.text`."""

from typing import TYPE_CHECKING

from arraymetrics._core.lazy_imports import make_lazy_getattr

__all__ = [
    "BestF1",
    "Calibration",
    "DetectionReport",
    "Difference",
    "ErrorType",
    "Errors",
    "Interval",
    "Matches",
    "MissRate",
    "OperatingPoint",
    "Point",
    "Thresholds",
    "detection_report",
]

# Each name is imported on first use, since the reports of other metrics share this package.
if TYPE_CHECKING:
    from arraymetrics.report._detection.api import detection_report
    from arraymetrics.report._detection.calibration import Calibration
    from arraymetrics.report._detection.errors import Errors, ErrorType
    from arraymetrics.report._detection.match_table import Matches
    from arraymetrics.report._detection.miss_rate import MissRate
    from arraymetrics.report._detection.operating_points import BestF1, OperatingPoint, Point
    from arraymetrics.report._detection.report import DetectionReport
    from arraymetrics.report._detection.thresholds import Thresholds
    from arraymetrics.report._intervals import Difference, Interval
else:
    __getattr__ = make_lazy_getattr(
        __name__,
        {
            "_detection.api": ["detection_report"],
            "_detection.calibration": ["Calibration"],
            "_detection.errors": ["Errors", "ErrorType"],
            "_detection.match_table": ["Matches"],
            "_detection.miss_rate": ["MissRate"],
            "_detection.operating_points": ["BestF1", "OperatingPoint", "Point"],
            "_detection.thresholds": ["Thresholds"],
            "_intervals": ["Difference", "Interval"],
        },
        default_module="_detection.report",
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
