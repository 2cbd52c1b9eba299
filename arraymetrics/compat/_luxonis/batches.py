"""Conversion of luxonis-train's box tables to the inputs of mean average precision."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

from arraymetrics._array.backend import (
    arange,
    cast,
    full,
    get_namespace,
    has_fixed_shapes,
    is_traced,
)
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array, DType, InputArray, as_native
from arraymetrics._instances.geometry.box_ops import box_convert
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._instances.geometry.mask_field import to_binary_masks
from arraymetrics._instances.geometry.masks import MASKS
from arraymetrics._validation.coordinates import MIN_CERTAIN_PIXEL_COORDINATE

_Fields: TypeAlias = dict[str, Array]
_PredT = TypeVar("_PredT")

_OUT_OF_RANGE_MESSAGE = (
    "{target_count} targets belong to none of the {image_count} images, and so are not evaluated. "
    "The first column of target_boundingbox must be the image's 0-based index in the batch."
)


def compute_metric_lists(
    boundinbox: Sequence[InputArray],
    target_boundingbox: InputArray,
    height: int,
    width: int,
    *,
    masks: Sequence[InputArray] | None = None,
    target_masks: InputArray | None = None,
    keypoints: Sequence[InputArray] | None = None,
    target_keypoints: InputArray | None = None,
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Split a batch into one dict of predictions and one dict of targets per image.

    Args:
        boundinbox: Each image's predictions `[D, 6]`: x1, y1, x2, y2 in pixels, score, class.
        target_boundingbox: All targets `[N, 6]`: the image's index in `boundinbox`, class, then
            left, top, width and height as fractions of the image size.
        height: The image height in pixels.
        width: The image width in pixels.
        masks: Each image's predicted masks `[D, H, W]`. Floats above 0.5 are foreground.
        target_masks: The masks `[N, H, W]` of the rows of `target_boundingbox`.
        keypoints: Each image's predicted points `[D, K, 3]`: x and y in pixels, and a confidence.
        target_keypoints: The points `[N, 1 + 3K]` of the rows of `target_boundingbox`: the image's
            index, then each point's x and y as fractions of the image size, and its visibility.

    Returns:
        Predictions and targets, with xyxy `boxes` in pixels, int32 `labels`, the predictions'
        `scores` and, if passed, boolean `masks` and `keypoints` in pixels. Targets whose image
        index is beyond the batch are dropped, with a warning.

    Raises:
        ValueError: If only the predictions or only the targets have masks or keypoints, or if
            shapes are inconsistent.
    """
    optional_preds = _collect_optional_fields(
        masks=(masks, target_masks), keypoints=(keypoints, target_keypoints)
    )
    image_count = len(boundinbox)
    for name, arrays in optional_preds.items():
        if len(arrays) != image_count:
            raise ValueError(f"{name} has {len(arrays)} images but boundinbox has {image_count}")
    image_indices, target_fields = _parse_targets(
        target_boundingbox, height, width, target_masks, target_keypoints
    )
    xp = get_namespace(image_indices)
    unnormalized_count = _count_unnormalized_boxes(image_indices, target_fields, height, width)

    # After sorting by image, image i has the rows `offsets[i]:offsets[i + 1]`.
    order = xp.argsort(image_indices, stable=True)
    target_fields = {name: take(column, order) for name, column in target_fields.items()}
    boundaries = cast(arange(image_count + 1, image_indices), image_indices.dtype)
    offsets = xp.searchsorted(take(image_indices, order), boundaries)
    # The offsets and the count are transferred together, for a single host synchronization.
    count_vector = cast(xp.reshape(unnormalized_count, (1,)), offsets.dtype)
    *host_offsets, host_count = to_host(xp.concat([offsets, count_vector])).tolist()
    _warn_about_unnormalized_boxes(host_count)
    if out_of_range_count := image_indices.shape[0] - host_offsets[-1]:
        warnings.warn(
            _OUT_OF_RANGE_MESSAGE.format(target_count=out_of_range_count, image_count=image_count),
            stacklevel=2,
        )

    preds, targets = [], []
    for index, raw_table in enumerate(boundinbox):
        table = _validate_box_table(raw_table, f"boundinbox[{index}]", ndim=2)
        optional_fields = {name: arrays[index] for name, arrays in optional_preds.items()}
        preds.append(_parse_predictions(table, optional_fields, name_suffix=f"[{index}]"))
        rows = slice(host_offsets[index], host_offsets[index + 1])
        targets.append({name: column[rows, ...] for name, column in target_fields.items()})
    return preds, targets


def compute_metric_batch(
    boundinbox: InputArray,
    target_boundingbox: InputArray,
    height: int,
    width: int,
    *,
    masks: InputArray | None = None,
    target_masks: InputArray | None = None,
    keypoints: InputArray | None = None,
    target_keypoints: InputArray | None = None,
    max_targets: int | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Convert a batch like `compute_metric_lists`, but to padded arrays. Runs under `jax.jit`.

    Args:
        boundinbox: Predictions `[B, D, 6]`: x1, y1, x2, y2 in pixels, score, class.
            A negative class marks padding.
        target_boundingbox: All targets `[N, 6]`, as for `compute_metric_lists`.
            An image index of -1 marks padding.
        height: The image height in pixels.
        width: The image width in pixels.
        masks: Predicted masks `[B, D, H, W]`.
        target_masks: The masks `[N, H, W]` of the rows of `target_boundingbox`.
        keypoints: Predicted points `[B, D, K, 3]`, in pixels.
        target_keypoints: The points `[N, 1 + 3K]`, as for `compute_metric_lists`.
        max_targets: The padded number of targets per image, G. The default is the largest count
            of any image. In JAX, where shapes cannot depend on values, the default is N, so set it
            when passing masks.

    Returns:
        Padded predictions `[B, D, ...]` and targets `[B, G, ...]`. Padding has a negative label.

    Raises:
        ValueError: If only the predictions or only the targets have masks or keypoints, shapes are
            inconsistent, an image has more than `max_targets` targets, or a target's image index
            is beyond the batch. While tracing, the last two instead produce labels larger than any
            `num_classes`, so that the metric reports invalid input.
    """
    optional_preds = _collect_optional_fields(
        masks=(masks, target_masks), keypoints=(keypoints, target_keypoints)
    )
    pred_table = _validate_box_table(boundinbox, "boundinbox", ndim=3)
    preds = _parse_predictions(pred_table, optional_preds, name_suffix="")
    image_indices, target_fields = _parse_targets(
        target_boundingbox, height, width, target_masks, target_keypoints
    )
    xp = get_namespace(image_indices)
    image_count = boundinbox.shape[0]
    out_of_range_count = sum_int(image_indices >= image_count)
    if not is_traced(out_of_range_count):
        if out_of_range_count:
            raise ValueError(
                _OUT_OF_RANGE_MESSAGE.format(
                    target_count=int(out_of_range_count), image_count=image_count
                )
            )
        unnormalized_count = _count_unnormalized_boxes(image_indices, target_fields, height, width)
        _warn_about_unnormalized_boxes(int(unnormalized_count))

    batch_indices = cast(arange(image_count, image_indices), image_indices.dtype)
    is_in_image = image_indices[None, :] == batch_indices[:, None]  # [B, N]
    target_counts = sum_int(is_in_image, axis=1)
    slot_count = _choose_slot_count(target_counts, image_indices.shape[0], max_targets)
    source_rows = _compute_source_rows(is_in_image, slot_count)
    targets = {
        name: xp.reshape(take(column, source_rows), (image_count, slot_count, *column.shape[1:]))
        for name, column in target_fields.items()
    }
    is_valid_slot = arange(slot_count, image_indices) < target_counts[:, None]
    labels = xp.where(is_valid_slot, targets["labels"], -1)
    # Traced code cannot raise an error, so it passes one on to the metric as an invalid label.
    has_error = (target_counts[:, None] > slot_count) | (out_of_range_count > 0)
    targets["labels"] = xp.where(has_error, xp.iinfo(xp.int32).max, labels)
    return preds, targets


def _count_unnormalized_boxes(
    image_indices: Array, target_fields: _Fields, height: int, width: int
) -> Array:
    """Count the targets, excluding padding, whose boxes were already in pixels before scaling."""
    max_x, max_y = target_fields[BOXES][:, 2], target_fields[BOXES][:, 3]
    exceeds_width = max_x > MIN_CERTAIN_PIXEL_COORDINATE * width
    exceeds_height = max_y > MIN_CERTAIN_PIXEL_COORDINATE * height
    return sum_int((exceeds_width | exceeds_height) & (image_indices >= 0))


def _warn_about_unnormalized_boxes(count: int) -> None:
    if count:
        warnings.warn(
            f"{count} targets lie far outside their image. The boxes of target_boundingbox must "
            "be in fractions of the image size, not in pixels.",
            stacklevel=3,
        )


def _choose_slot_count(target_counts: Array, row_count: int, max_targets: int | None) -> int:
    """Return the padded number of targets per image, G.

    Args:
        target_counts: The number of targets of each image, `[B]`.
        row_count: The number of rows of `target_boundingbox`, N.
        max_targets: The argument of `compute_metric_batch`.
    """
    if max_targets is not None and max_targets < 1:
        raise ValueError(f"max_targets must be at least 1, got {max_targets}")
    if row_count == 0 or target_counts.shape[0] == 0:
        return 0
    xp = get_namespace(target_counts)
    if max_targets is None:
        return row_count if has_fixed_shapes(target_counts) else int(xp.max(target_counts))
    if not is_traced(target_counts) and (max_count := int(xp.max(target_counts))) > max_targets:
        raise ValueError(
            f"an image has {max_count} targets; increase max_targets from {max_targets}"
        )
    return max_targets


def _compute_source_rows(is_in_image: Array, slot_count: int) -> Array:
    """Return the index of the target row that fills each slot of the padded layout.

    An image's k-th target goes to its slot k. Targets beyond `slot_count` are dropped.

    Args:
        is_in_image: Whether target n belongs to image b, `[B, N]`.
        slot_count: The padded number of targets per image, G.

    Returns:
        Row indices `[B * G]`, with 0 in the padding slots.
    """
    xp = get_namespace(is_in_image)
    image_count, row_count = is_in_image.shape
    slots = cumsum(is_in_image, axis=1) - 1
    flat_slots = slots + slot_count * arange(image_count, is_in_image)[:, None]
    # Every other (image, target) pair is written to one extra slot, which is then removed.
    discard_slot = image_count * slot_count
    destinations = xp.where(is_in_image & (slots < slot_count), flat_slots, discard_slot)
    rows = xp.broadcast_to(arange(row_count, is_in_image), is_in_image.shape)
    destinations, rows = xp.reshape(destinations, (-1,)), xp.reshape(rows, (-1,))
    source_rows = scatter(full(discard_slot + 1, 0, rows), destinations, rows, "set")
    return source_rows[:discard_slot]


def _parse_predictions(
    table: Array, optional_fields: dict[str, InputArray], name_suffix: str
) -> _Fields:
    """Split predictions `[..., 6]` into boxes, scores and labels, and add `optional_fields`.

    In error messages, `name_suffix` follows the name of a field, as in `masks[3]`.
    """
    fields = {
        BOXES: table[..., :4],
        "scores": table[..., 4],
        "labels": _cast_to_indices(table[..., 5]),
    }
    for name, array in optional_fields.items():
        _check_row_shape(array, table, name + name_suffix)
        fields[name] = array
    return _binarize_masks(fields)


def _parse_targets(
    raw_table: InputArray,
    height: int,
    width: int,
    masks: InputArray | None,
    keypoints: InputArray | None,
) -> tuple[Array, _Fields]:
    """Return the targets' image indices `[N]`, and their fields `[N, ...]` in pixels."""
    table = _validate_box_table(raw_table, "target_boundingbox", ndim=2)
    xp = get_namespace(table)
    x1, y1, x2, y2 = xp.unstack(box_convert(table[:, 2:], "xywh", "xyxy"), axis=1)
    boxes = xp.stack([x1 * width, y1 * height, x2 * width, y2 * height], axis=1)
    fields = {BOXES: boxes, "labels": _cast_to_indices(table[:, 1])}
    if masks is not None:
        _check_row_shape(masks, table, "target_masks")
        fields[MASKS] = masks
    if keypoints is not None:
        _check_row_shape(keypoints, table, "target_keypoints")
        fields[KEYPOINTS] = _parse_target_keypoints(
            as_native(keypoints), height, width, boxes.dtype
        )
    return _cast_to_indices(table[:, 0]), _binarize_masks(fields)


def _parse_target_keypoints(table: Array, height: int, width: int, dtype: DType) -> Array:
    """Convert normalized keypoints `[N, 1 + 3K]` to points `[N, K, 3]` in pixels."""
    xp = get_namespace(table)
    if tuple(table.shape) == (0,):
        table = xp.reshape(table, (0, 1))
    if table.ndim != 2 or table.shape[1] % 3 != 1:
        raise ValueError(f"target_keypoints must have shape [N, 1 + 3K], got {tuple(table.shape)}")
    points = xp.reshape(cast(table, dtype)[:, 1:], (table.shape[0], table.shape[1] // 3, 3))
    x, y, visibility = xp.unstack(points, axis=2)
    return xp.stack([x * width, y * height, visibility], axis=2)


def _cast_to_indices(column: Array) -> Array:
    """Cast class or image indices to int32. NaN becomes -1, which marks padding."""
    xp = get_namespace(column)
    if xp.isdtype(column.dtype, "real floating"):
        column = xp.where(xp.isnan(column), -1.0, column)  # a cast may turn NaN into index 0
    return cast(column, xp.int32)


def _binarize_masks(fields: _Fields) -> _Fields:
    """Return `fields` with its masks, if any, converted to booleans."""
    if MASKS not in fields:
        return fields
    masks = fields[MASKS]
    return fields | {MASKS: cast(to_binary_masks(masks), get_namespace(masks).bool)}


def _check_row_shape(array: InputArray, box_table: Array, name: str) -> None:
    """Raise `ValueError` unless `array` has one entry per row of `box_table` `[..., 6]`."""
    row_shape = tuple(box_table.shape[:-1])
    if tuple(array.shape[: len(row_shape)]) != row_shape:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)} but its boxes have {row_shape} rows"
        )


def _validate_box_table(raw_table: InputArray, name: str, ndim: int) -> Array:
    """Check the shape of a box table, and return its first 6 columns. `[0]` counts as `[0, 6]`."""
    table: Array = as_native(raw_table)
    if ndim == 2 and tuple(table.shape) == (0,):
        return get_namespace(table).reshape(table, (0, 6))
    if table.ndim != ndim or table.shape[-1] < 6:
        expected_shape = "[N, 6]" if ndim == 2 else "[B, D, 6]"
        raise ValueError(f"{name} must have shape {expected_shape}, got {tuple(table.shape)}")
    return table[..., :6]


def _collect_optional_fields(
    **argument_pairs: tuple[_PredT | None, InputArray | None],
) -> dict[str, _PredT]:
    """Return the predictions' optional fields that were passed, by name.

    Each keyword has a field's `(prediction, target)` arguments. Both or neither must be None.
    """
    for name, (pred, target) in argument_pairs.items():
        if (pred is None) != (target is None):
            raise ValueError(f"pass both {name} and target_{name}, or neither")
    return {name: pred for name, (pred, _) in argument_pairs.items() if pred is not None}
