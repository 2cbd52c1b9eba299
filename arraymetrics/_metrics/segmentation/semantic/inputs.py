"""Validate the arguments of `semantic_iou` on the host, by their shapes and types."""

import math
from typing import Any, NamedTuple

from arraymetrics._array.backend import detach_array, get_dtype_kind, is_array, is_host
from arraymetrics._array.transfer import to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import FLAGS, InputTypeError, parse_per_sample_array
from arraymetrics._metrics.segmentation.label_maps import (
    check_image_counts,
    check_label_dtype,
    check_same_size,
    check_unmasked,
    choose_device,
    list_images,
)


class SemanticBatch(NamedTuple):
    """The validated arguments of one `update`.

    Attributes:
        groups: Pairs of predictions and targets: one for a batch, or one for each image of a list.
            Label maps are `[..., H, W]`, and logits are floats `[..., C, H, W]`.
        valid: `[images]`, false or 0 for padding, or None if there is none.
    """

    groups: list[tuple[Array, Array]]
    valid: Array | None


def count_images(target: Array) -> int:
    """Return the number of images in the label maps `target [..., H, W]`."""
    return math.prod(target.shape[:-2])


def is_logits(preds: Array) -> bool:
    """Return whether validated `preds` are logits instead of label maps."""
    return get_dtype_kind(preds) == "real floating"


def parse_batch(preds: Any, target: Any, valid: Any, num_classes: int) -> SemanticBatch:
    """Validate the arguments of `semantic_iou`, and move them to one device."""
    if is_array(preds) and is_array(target):
        # Two label maps [H, W] are one image.
        batch_axis_count = 0 if preds.ndim == target.ndim == 2 else 1
        arrays = {"`preds`": preds, "`target`": target}
    else:
        batch_axis_count, arrays = 0, {}
        pred_list, target_list = list_images("preds", preds), list_images("target", target)
        check_image_counts(len(pred_list), len(target_list))
        for index, pair in enumerate(zip(pred_list, target_list, strict=True)):
            arrays[f"preds[{index}]"], arrays[f"target[{index}]"] = pair
    if not is_host(like := choose_device(arrays)):
        for name, array in arrays.items():
            check_unmasked(name, array)  # before the conversion drops the mask
            arrays[name] = to_same_device(detach_array(array), like, name)
    names, groups = list(arrays), []
    for pred_name, target_name in zip(names[::2], names[1::2], strict=True):
        pred_maps, target_maps = arrays[pred_name], arrays[target_name]
        _check_label_maps(target_name, target_maps, batch_axis_count)
        if is_logits(pred_maps):
            size = target_maps.shape[-2:]
            _check_logits(pred_name, pred_maps, batch_axis_count, (num_classes, *size))
        else:
            _check_label_maps(pred_name, pred_maps, batch_axis_count)
        if batch_axis_count:
            check_image_counts(pred_maps.shape[0], target_maps.shape[0])
        check_same_size((pred_name, target_name), pred_maps.shape[-2:], target_maps.shape[-2:])
        groups.append((pred_maps, target_maps))
    if valid is not None:
        image_count = sum(count_images(target_maps) for _, target_maps in groups)
        valid = parse_per_sample_array("valid", valid, (image_count,), FLAGS)
        valid = to_same_device(valid, groups[0][1]) if groups else None
    return SemanticBatch(groups, valid)


def _check_label_maps(name: str, labels: Array, batch_axis_count: int) -> None:
    """Raise unless each image of `labels` is `[H, W]` or `[1, H, W]`, and holds no floats."""
    check_label_dtype(name, labels)
    image_shape = labels.shape[batch_axis_count:]
    if len(image_shape) == 2 or (len(image_shape) == 3 and image_shape[0] == 1):
        return
    expected = "[B, H, W]" if batch_axis_count else "[H, W]"
    hint = ""
    if len(image_shape) == 3:
        hint = (
            " Remove a last axis of length 1, take the argmax of one-hot masks, and map the "
            "colors of an RGB image to classes."
        )
    raise ValueError(
        f"Expected {name} to be class indices {expected}, got the shape {list(labels.shape)}.{hint}"
    )


def _check_logits(
    name: str, logits: Array, batch_axis_count: int, expected_shape: tuple[int, ...]
) -> None:
    """Raise unless each image of `logits` is `[C, h, w]`. `expected_shape` is `(C, H, W)`."""
    image_shape, (num_classes, *size) = tuple(logits.shape[batch_axis_count:]), expected_shape
    batch_axis = "B, " * batch_axis_count
    description = f"{name} holds floats of shape {list(logits.shape)}"
    if len(image_shape) != 3:
        raise InputTypeError(
            f"{description}, but logits are [{batch_axis}C, H, W] and label maps are integers "
            f"[{batch_axis}H, W]. Convert a label map to integers, and compare the scores of a "
            "single class with a threshold."
        )
    if image_shape != expected_shape and (
        list(image_shape[:2]) == size or image_shape[0] != num_classes == image_shape[2]
    ):
        raise ValueError(
            f"{description}, which seem to have their channels last. Logits are "
            f"[{batch_axis}C, H, W]: pass `moveaxis(logits, -1, -3)`."
        )
    if image_shape[0] == 1:
        raise ValueError(
            f"{description}, whose argmax over one channel would always be 0. Pass `logits > 0` or "
            "`probabilities > 0.5` with num_classes=2, or convert a label map to integers."
        )
    if image_shape[0] != num_classes:
        raise ValueError(
            f"{description}, which are logits of {image_shape[0]:,} classes, but num_classes is "
            f"{num_classes:,}."
        )
