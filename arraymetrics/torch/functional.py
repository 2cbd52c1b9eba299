"""The metrics with the signatures, dtypes and shapes of `torchmetrics.functional`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arraymetrics._array.typing import InputArray
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.average_precision.options import (
    OPTION_NAMES,
    AreaRanges,
    Average,
    Backend,
    BoxFormat,
    Frequencies,
    IouType,
    ProtocolName,
    Sigmas,
)
from arraymetrics._metrics.text import api as text
from arraymetrics._metrics.text.inputs.tokens import Texts
from arraymetrics.torch._detection import MeanAveragePrecision

__all__ = ["char_error_rate", "mean_average_precision", "word_error_rate"]


def mean_average_precision(
    preds: Inputs,
    target: Inputs,
    box_format: BoxFormat = "xyxy",
    iou_type: IouType | Sequence[IouType] = "bbox",
    iou_thresholds: Sequence[float] | None = None,
    rec_thresholds: Sequence[float] | None = None,
    max_detection_thresholds: Sequence[int] | None = None,
    class_metrics: bool = False,
    extended_summary: bool = False,
    average: Average = "macro",
    backend: Backend = "pycocotools",
    warn_on_many_detections: bool = True,
    *,
    valid: InputArray | None = None,
    image_ids: InputArray | None = None,
    image_sizes: InputArray | None = None,
    area_ranges: AreaRanges | None = None,
    sigmas: Sigmas | None = None,
    dilation_ratio: float | None = None,
    protocol: ProtocolName = "coco",
    class_frequencies: Frequencies | None = None,
) -> dict[str, Any]:
    """Compute [`MeanAveragePrecision`][arraymetrics.torch.MeanAveragePrecision] for one batch.

    It never synchronizes across ranks.

    Examples:
        >>> import torch
        >>> from arraymetrics.torch.functional import mean_average_precision
        >>> image = {"boxes": torch.tensor([[0, 0, 10, 10]]), "labels": torch.tensor([0])}
        >>> mean_average_precision([image | {"scores": torch.tensor([0.9])}], [image])["map"]
        tensor(1.)
    """
    settings = {name: value for name, value in locals().items() if name in OPTION_NAMES}
    metric = MeanAveragePrecision(**settings, backend=backend)
    metric.warn_on_many_detections = warn_on_many_detections
    metric.update(preds, target, valid=valid, image_ids=image_ids, image_sizes=image_sizes)
    # Bypass torchmetrics' wrapper, which would synchronize and also squeeze the matrices in `ious`.
    result = MeanAveragePrecision.compute(metric)
    return {
        key: value.squeeze() if isinstance(value, Tensor) and value.numel() == 1 else value
        for key, value in result.items()
    }


def char_error_rate(preds: Texts, target: Texts, **kwargs: Any) -> Tensor:
    """Compute [`char_error_rate`][arraymetrics.char_error_rate] as a float32 scalar tensor.

    The result is a tensor even if the inputs are strings.

    Examples:
        >>> from arraymetrics.torch.functional import char_error_rate
        >>> char_error_rate("stop", "shop")
        tensor(0.2500)
    """
    return torch.as_tensor(text.char_error_rate(preds, target, **kwargs)).float()


def word_error_rate(preds: Texts, target: Texts, **kwargs: Any) -> Tensor:
    """Compute [`word_error_rate`][arraymetrics.word_error_rate] as a float32 scalar tensor.

    The result is a tensor even if the inputs are strings.

    Examples:
        >>> from arraymetrics.torch.functional import word_error_rate
        >>> word_error_rate(["the cat sat"], ["the cat sat down"])
        tensor(0.2500)
    """
    return torch.as_tensor(text.word_error_rate(preds, target, **kwargs)).float()
