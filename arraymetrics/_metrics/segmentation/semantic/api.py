"""Semantic segmentation as one function call."""

from typing import Any

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._core.evaluation import evaluate
from arraymetrics._metrics.segmentation.label_maps import LabelMaps
from arraymetrics._metrics.segmentation.semantic.options import IgnoreIndex, SemanticOptions


def semantic_iou(
    preds: LabelMaps,
    target: LabelMaps,
    num_classes: int,
    *,
    ignore_index: IgnoreIndex = "auto",
    reduce_zero_label: bool = False,
    valid: InputArray | None = None,
) -> dict[str, Any]:
    """Compute mean IoU, Dice and accuracy from the pixels of all images, as mmsegmentation does.

    Args:
        preds: Integer or boolean label maps `[B, H, W]`, float logits `[B, C, H, W]`, or a list of
            `[H, W]` or `[C, H, W]` whose sizes may differ. A value outside the classes is a miss
            for the target's class, and a false positive of none.
        target: Label maps of the same sizes. Those of either argument may also be `[B, 1, H, W]`,
            or one `[H, W]` each.
        num_classes: The number of classes `C`, at most 4,096.
        ignore_index: The target value of pixels that are left out, or None. `"auto"` means 255,
            and raises if 255 is a class, or if binary targets look like black-and-white masks.
        reduce_zero_label: Whether the target value 0 is left out too, and the value `k` means the
            class `k - 1`, as in ADE20K. Predictions are not changed.
        valid: `[B]`; false for images that only pad the batch.

    Returns:
        The scalars `miou`, `dice`, `mean_accuracy` and `pixel_accuracy`; `iou_per_class`,
        `dice_per_class` and `accuracy_per_class`, each `[C]`; and `confusion_matrix [C, C]`, with
        a row for each target class and without the predictions outside the classes. A class's
        score is NaN if it is 0 / 0, and is then left out of the mean.

    Raises:
        ValueError: If a target is neither a class nor `ignore_index`, or a logit is NaN. Inside a
            JAX trace, the scores are NaN instead.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> preds, target = np.array([[[0, 1, 1, 1]]]), np.array([[[0, 0, 1, 255]]])
        >>> result = am.semantic_iou(preds, target, num_classes=3)
        >>> float(result["miou"]), result["iou_per_class"].tolist()
        (0.5, [0.5, 0.5, nan])
    """
    accumulator = build_settings(SemanticOptions, locals())._resolve_settings()
    return evaluate(accumulator, preds, target, valid)
