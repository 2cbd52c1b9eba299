"""Panoptic quality as one function call."""

from collections.abc import Iterable
from typing import Any

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import build_settings
from arraymetrics._core.evaluation import evaluate
from arraymetrics._metrics.segmentation.panoptic.inputs import PanopticInputs
from arraymetrics._metrics.segmentation.panoptic.options import PanopticOptions
from arraymetrics._metrics.segmentation.panoptic.settings import DEFAULT_MAX_SEGMENTS


def panoptic_quality(
    preds: PanopticInputs,
    target: PanopticInputs,
    things: Iterable[int],
    stuffs: Iterable[int],
    *,
    valid: InputArray | None = None,
    allow_unknown_preds_category: bool = False,
    label_divisor: int | None = None,
    max_segments: int = DEFAULT_MAX_SEGMENTS,
) -> dict[str, Any]:
    """Compute panoptic, segmentation and recognition quality, by the rules of COCO's panopticapi.

    Segments match if they have the same class and an IoU above 0.5. An unmatched prediction is
    ignored if over half of it lies on the target's void or on a crowd of its class.

    Args:
        preds: Integer pairs of a class and an instance, `[B, H, W, 2]` or a list of `[H, W, 2]`,
            in which each stuff class is one segment and a negative class is void. Or for each
            image `{"segmentation": ids [H, W], "segments_info": [...]}`, the tuple of the two, or
            `{"panoptic_seg": tuple}`. There, a segment has `id`, `category_id` or `label_id`, and
            optionally `isthing`; 0 and negative ids are void. Or one such dict for the batch, with
            ids `[B, H, W]` and a dict of arrays `[B, S]` in which a negative `id` is padding.
        target: In any of these forms. A segment may have `iscrowd`. In pairs, a class that is in
            neither `things` nor `stuffs` is void.
        things: The ids of the classes that have instances.
        stuffs: The ids of the other classes. An id may be in both if segments have `isthing`.
        valid: `[B]`; false for images that only pad the batch.
        allow_unknown_preds_category: Whether an unknown class in predicted pairs is void. By
            default it is an error.
        label_divisor: A map whose `segments_info` is None holds class * label_divisor + instance.
        max_segments: The capacity for the segments of an image without `segments_info`, at most
            8,192. An image with more is an error.

    Returns:
        `pq`, `sq` and `rq`, the means over all classes; each with the suffixes `_things` and
        `_stuff`; each with the suffix `_per_class`, `[C]`; and the ids `classes [C]`, which are the
        sorted things and then the sorted stuffs. A class without a true positive, a false positive
        or a false negative is NaN and is left out of the means.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> info = [{"id": 1, "category_id": 0}, {"id": 2, "category_id": 7}]
        >>> preds = [{"segmentation": np.array([[1, 1, 1, 2, 2]]), "segments_info": info}]
        >>> target = [{"segmentation": np.array([[1, 1, 1, 1, 2]]), "segments_info": info}]
        >>> result = am.panoptic_quality(preds, target, things={0}, stuffs={7})
        >>> float(result["pq_things"]), float(result["pq_stuff"])
        (0.75, 0.0)
    """
    accumulator = build_settings(PanopticOptions, locals())._resolve_settings()
    return evaluate(accumulator, preds, target, valid)
