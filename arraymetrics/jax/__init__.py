"""Immutable metrics with pure methods, for jitted evaluation steps."""

from arraymetrics._core.lazy_imports import require_extra

with require_extra("jax", "arraymetrics.jax needs {}"):
    from arraymetrics.jax._adapters import as_nnx
    from arraymetrics.jax._detection import MeanAveragePrecision
    from arraymetrics.jax._padding import pad_batch
    from arraymetrics.jax._panoptic import PanopticQuality
    from arraymetrics.jax._semantic import SemanticIoU
    from arraymetrics.jax._spotting import TextSpotting
    from arraymetrics.jax._text import (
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
    "as_nnx",
    "pad_batch",
]
