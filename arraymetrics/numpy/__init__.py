"""The metrics as streaming classes, for NumPy or any other eager array library."""

from arraymetrics.numpy._detection import MeanAveragePrecision
from arraymetrics.numpy._panoptic import PanopticQuality
from arraymetrics.numpy._semantic import SemanticIoU
from arraymetrics.numpy._spotting import TextSpotting
from arraymetrics.numpy._text import (
    CharErrorRate,
    NormalizedEditDistance,
    OCRAccuracy,
    WordErrorRate,
)

__all__ = [
    "CharErrorRate",
    "MeanAveragePrecision",
    "NormalizedEditDistance",
    "OCRAccuracy",
    "PanopticQuality",
    "SemanticIoU",
    "TextSpotting",
    "WordErrorRate",
]
