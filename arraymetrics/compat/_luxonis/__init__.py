"""The mean average precision helpers of luxonis-train, for any array library."""

from arraymetrics.compat._luxonis.batches import compute_metric_batch, compute_metric_lists
from arraymetrics.compat._luxonis.results import (
    add_f1_metrics,
    postprocess_metrics,
    process_class_metrics,
)

__all__ = [
    "add_f1_metrics",
    "compute_metric_batch",
    "compute_metric_lists",
    "postprocess_metrics",
    "process_class_metrics",
]
