"""Exact detection metrics and CTC/OCR metrics on any array API backend."""

from typing import TYPE_CHECKING

from arraymetrics._core.lazy_imports import make_lazy_getattr

__version__ = "0.1.0"

__all__ = [
    "Alphabet",
    "DetectionReport",
    "PanopticReport",
    "SegmentationReport",
    "TextReport",
    "TextSettings",
    "add_f1_metrics",
    "box_convert",
    "box_iou",
    "char_error_rate",
    "character_codes",
    "compare",
    "compare_classes",
    "compare_objects",
    "compute_metric_batch",
    "compute_metric_lists",
    "ctc_beam_decode",
    "ctc_confidence",
    "ctc_decode_spans",
    "ctc_greedy_decode",
    "detection_report",
    "edit_distance",
    "expand_hierarchy",
    "mean_average_precision",
    "normalized_edit_distance",
    "ocr_accuracy",
    "panoptic_quality",
    "panoptic_report",
    "polygon_iou",
    "postprocess_metrics",
    "process_class_metrics",
    "rotated_box_corners",
    "semantic_iou",
    "semantic_report",
    "text_report",
    "text_spotting",
    "word_error_rate",
]

# Each name is imported on first use, so that a program loads only the metrics that it runs. Type
# checkers must not see `__getattr__`, which would make them accept any misspelled name.
if TYPE_CHECKING:
    from arraymetrics import report as report
    from arraymetrics._instances.geometry.box_ops import box_convert, box_iou
    from arraymetrics._instances.geometry.polygon_ops import polygon_iou, rotated_box_corners
    from arraymetrics._metrics.average_precision.api import mean_average_precision
    from arraymetrics._metrics.average_precision.expansion import expand_hierarchy
    from arraymetrics._metrics.segmentation.panoptic.api import panoptic_quality
    from arraymetrics._metrics.segmentation.semantic import semantic_iou
    from arraymetrics._metrics.spotting import text_spotting
    from arraymetrics._metrics.text import (
        Alphabet,
        TextSettings,
        char_error_rate,
        character_codes,
        ctc_beam_decode,
        ctc_confidence,
        ctc_decode_spans,
        ctc_greedy_decode,
        edit_distance,
        normalized_edit_distance,
        ocr_accuracy,
        word_error_rate,
    )
    from arraymetrics.compat._luxonis import (
        add_f1_metrics,
        compute_metric_batch,
        compute_metric_lists,
        postprocess_metrics,
        process_class_metrics,
    )
    from arraymetrics.report import DetectionReport, detection_report
    from arraymetrics.report._detection.comparison import compare_objects
    from arraymetrics.report._resampling import compare, compare_classes
    from arraymetrics.report._segmentation.api import panoptic_report, semantic_report
    from arraymetrics.report._segmentation.report import PanopticReport, SegmentationReport
    from arraymetrics.report.text import TextReport, text_report
else:
    __getattr__ = make_lazy_getattr(
        __name__,
        {
            "_instances.geometry.box_ops": ["box_convert", "box_iou"],
            "_instances.geometry.polygon_ops": ["polygon_iou", "rotated_box_corners"],
            "_metrics.average_precision.api": ["mean_average_precision"],
            "_metrics.segmentation.panoptic.api": ["panoptic_quality"],
            "_metrics.segmentation.semantic": ["semantic_iou"],
            "_metrics.average_precision.expansion": ["expand_hierarchy"],
            "_metrics.spotting": ["text_spotting"],
            "compat._luxonis": [
                "add_f1_metrics",
                "compute_metric_batch",
                "compute_metric_lists",
                "postprocess_metrics",
                "process_class_metrics",
            ],
            "report": ["report", "DetectionReport", "detection_report"],
            "report._detection.comparison": ["compare_objects"],
            "report._resampling": ["compare", "compare_classes"],
            "report._segmentation.api": ["panoptic_report", "semantic_report"],
            "report._segmentation.report": ["PanopticReport", "SegmentationReport"],
            "report.text": ["TextReport", "text_report"],
        },
        default_module="_metrics.text",
    )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
