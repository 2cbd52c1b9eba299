"""Mean average precision as one function call."""

from collections.abc import Sequence
from typing import Any

from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import check_choice
from arraymetrics._core.evaluation import evaluate
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import (
    BACKENDS,
    AreaRanges,
    Average,
    Backend,
    BoxFormat,
    Frequencies,
    IouType,
    ProtocolName,
    Sigmas,
    parse_settings,
)


def mean_average_precision(
    preds: Inputs,
    target: Inputs,
    *,
    valid: InputArray | None = None,
    image_ids: InputArray | None = None,
    image_sizes: InputArray | None = None,
    box_format: BoxFormat = "xyxy",
    iou_type: IouType | Sequence[IouType] = "bbox",
    iou_thresholds: Sequence[float] | None = None,
    rec_thresholds: Sequence[float] | None = None,
    max_detection_thresholds: Sequence[int] | None = None,
    class_metrics: bool = False,
    extended_summary: bool = False,
    average: Average = "macro",
    area_ranges: AreaRanges | None = None,
    sigmas: Sigmas | None = None,
    dilation_ratio: float | None = None,
    num_classes: int | None = None,
    protocol: ProtocolName = "coco",
    class_frequencies: Frequencies | None = None,
    backend: Backend = "pycocotools",
) -> dict[str, Any]:
    """Compute mean average precision and recall for boxes, masks, keypoints or polygons.

    Equal scores rank in order of arrival, or of `image_ids` if given. A value for which no
    non-ignored target exists is -1.

    A target box that is inverted by at most 0.05, and by at most a thousandth of its coordinates,
    is empty and not invalid. A NaN score sorts last. Under `"voc"`, `rec_thresholds` only sets the
    recalls at which `precision` is reported.

    Args:
        preds: A list with one dict per image, one dict of padded arrays `[B, D, ...]`, or a flat
            table: one dict of columns for all images, which include `image_id`. It holds
            `labels [D]`, `scores [D]`, and by IoU type `boxes [D, 4]`, `masks [D, H, W]`,
            `keypoints [D, K, 2 or 3]` or `polygons [D, V, 2]`. A negative label or a false
            `valid [D]` marks padding.
        target: As `preds`, without `scores` and with optional `iscrowd`, `ignore` and `area`, each
            `[G]`. Keypoints are `[G, K, 3]` and also need `boxes` or `area`. For LVIS it has
            `negative_labels [M]` and `not_exhaustive_labels [M]`, padded with negative values.
            For Open Images it has `is_group_of [G]`, `negative_labels` and `positive_labels`.
        valid: `[B]`; false for images that only pad the batch.
        image_ids: `[B]` integers or names. An image that is repeated counts once.
        image_sizes: `[B, 2]`, height and width. Says that boxes and keypoints are normalized.
        box_format: `"xyxy"` (default), `"xywh"`, `"cxcywh"` or `"yxyx"`.
        iou_type: `"bbox"` (default), `"segm"`, `"boundary"`, several of those in a tuple,
            `"keypoints"` or `"polygon"`.
        iou_thresholds: By default 0.5 to 0.95 in steps of 0.05.
        rec_thresholds: By default 0 to 1 in steps of 0.01.
        max_detection_thresholds: Limits on the detections per image and class; by default
            1, 10 and 100, or 20 for keypoints. The headline numbers use the largest.
        class_metrics: Whether to give the values of each class.
        extended_summary: Whether to add `precision` and `scores` `[T, R, K, A, M]`,
            `recall` `[T, K, A, M]` (IoU thresholds, recalls, classes, area ranges, limits) and,
            except in JAX, `ious`.
        average: `"macro"` (default), or `"micro"` to match and rank across labels.
        area_ranges: Name to `(low, high)` in square pixels, both ends included. By default
            COCO's `small`, `medium` and `large`.
        sigmas: The standard deviation of each keypoint, or a mapping from label to those; by
            default COCO's 17.
        dilation_ratio: For `"boundary"`, its width as a fraction of the image's diagonal; by
            default 0.02. Masks that are padded beyond their image need the key
            `mask_sizes [D, 2]`, the image's height and width, which `pad_batch` adds.
        num_classes: Makes `classes` all labels below it, instead of those seen. Required
            inside a JAX trace.
        protocol: The benchmark whose rules apply: `"coco"`, `"lvis"`, `"lvis_fixed"`, `"voc07"`,
            `"voc"`, `"dota"`, `"ultralytics"` or `"openimages"`. The defaults named here are
            COCO's.
        class_frequencies: For LVIS, a mapping from label to `"r"`, `"c"` or `"f"`. It adds
            `map_rare`, `map_common` and `map_frequent`.
        backend: As in torchmetrics, `"pycocotools"` or `"faster_coco_eval"`. It selects nothing.

    Returns:
        torchmetrics' keys (`map`, `map_50`, `mar_100`, `map_per_class`, `classes`, ...), as arrays
        of the input's library on its device. Several IoU types prefix them, as in `bbox_map`.

    Raises:
        TypeError: For a wrong type or dtype, or arrays of several libraries.
        ValueError: For wrong keys, shapes or settings, and for invalid targets or labels.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> target = {"boxes": np.array([[0, 0, 10, 10]]), "labels": np.array([0])}
        >>> pred = {"boxes": np.array([[0, 0, 10, 6]]), "labels": np.array([0])}
        >>> result = am.mean_average_precision([pred | {"scores": np.array([0.9])}], [target])
        >>> float(result["map_50"]), float(result["map_75"])
        (1.0, 0.0)
    """
    check_choice("backend", backend, BACKENDS)
    metric = DetectionAccumulator(parse_settings(locals()), warns_of_limit=True, has_one_batch=True)
    return evaluate(metric, preds, target, valid, image_ids, image_sizes)
