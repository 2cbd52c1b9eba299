"""Semantic segmentation: IoU, Dice and accuracy, by mmsegmentation's rules."""

from arraymetrics._metrics.segmentation.semantic.api import semantic_iou

__all__ = ["semantic_iou"]
