"""The metrics as `torchmetrics.Metric` classes."""

from typing import TYPE_CHECKING

from arraymetrics._core.lazy_imports import make_lazy_getattr, require_extra

with require_extra("torch", "arraymetrics.torch needs {}"):
    from arraymetrics.torch import functional
    from arraymetrics.torch._detection import MeanAveragePrecision
    from arraymetrics.torch._panoptic import PanopticQuality
    from arraymetrics.torch._sampler import EvaluationSampler
    from arraymetrics.torch._semantic import SemanticIoU
    from arraymetrics.torch._spotting import TextSpotting
    from arraymetrics.torch._text import (
        CharErrorRate,
        NormalizedEditDistance,
        OCRAccuracy,
        WordErrorRate,
    )

__all__ = [
    "CharErrorRate",
    "CocoEvaluator",
    "EvaluationSampler",
    "MeanAveragePrecision",
    "NormalizedEditDistance",
    "OCRAccuracy",
    "PanopticQuality",
    "SemanticIoU",
    "TextSpotting",
    "WordErrorRate",
    "functional",
]

# `CocoEvaluator` is imported on first use, since it needs the `coco` extra.
if TYPE_CHECKING:
    from arraymetrics.torch._coco_evaluator import CocoEvaluator
else:
    __getattr__ = make_lazy_getattr(__name__, {}, default_module="_coco_evaluator")
