"""Detect coordinates in pixels that are mixed with normalized ones.

A geometry flags each shape on the device, the flags are summed into counters, and the warnings
follow from the sums. The counter names are stored in saved states.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from arraymetrics._array.backend import get_namespace
from arraymetrics._array.typing import Array

_MAX_NORMALIZED_COORDINATE = 1.5  # above 1, since an object may extend past the image border
MIN_CERTAIN_PIXEL_COORDINATE = 4.0

COUNTERS: tuple[str, ...] = (
    *("unit_boxes", "pixel_boxes", "unit_preds", "pixel_preds"),
    *("scaled_pixel_targets", "scaled_pixel_preds", "scaled_preds"),
)
ERRORS = {
    "scaled_pixel_targets": (
        "{count} targets are in pixels already, but `image_sizes` says that all coordinates are "
        "normalized. Leave `image_sizes` out."
    )
}
# If predictions and targets are both normalized, every IoU is unchanged but the areas are not.
AREA_CONSEQUENCE = "the results by size mean nothing"


def find_max_input_coordinate(max_x: Array, max_y: Array, image_sizes: Array | None) -> Array:
    """Return the larger of `max_x` and `max_y [rows]`, unscaled by `image_sizes [rows, 2]`."""
    if image_sizes is not None:
        max_x, max_y = max_x / image_sizes[:, 1], max_y / image_sizes[:, 0]
    return get_namespace(max_x).maximum(max_x, max_y)


def flag_coordinate_units(
    max_coordinate: Array, *, is_target: bool, has_image_sizes: bool
) -> dict[str, Array]:
    """Flag the shapes that look normalized and those that look like pixels.

    Args:
        max_coordinate: `[rows]`, the largest coordinate of each shape before any scaling.
        is_target: Whether the shapes are targets or predictions.
        has_image_sizes: Whether the caller declared the coordinates normalized.

    Returns:
        A boolean `[rows]` for each of the `COUNTERS` that applies.
    """
    if has_image_sizes:
        is_in_pixels = max_coordinate > MIN_CERTAIN_PIXEL_COORDINATE
        if is_target:
            return {"scaled_pixel_targets": is_in_pixels}
        return {"scaled_preds": max_coordinate > 0, "scaled_pixel_preds": is_in_pixels}
    suffix = "boxes" if is_target else "preds"
    is_in_pixels = max_coordinate > _MAX_NORMALIZED_COORDINATE
    is_normalized = (max_coordinate > 0) & ~is_in_pixels
    return {f"pixel_{suffix}": is_in_pixels, f"unit_{suffix}": is_normalized}


def iter_unit_warnings(
    counts: Mapping[str, float], plural: str, consequence: str | None
) -> Iterator[str]:
    """Yield a warning if the counters show mismatched or undeclared normalized coordinates.

    Args:
        counts: The sums of `COUNTERS` over all batches.
        plural: The noun for the shapes, such as "boxes".
        consequence: What goes wrong if predictions and targets are both normalized, or None if
            nothing does.
    """
    are_targets_normalized = counts["unit_boxes"] and not counts["pixel_boxes"]
    are_preds_normalized = counts["unit_preds"] and not counts["pixel_preds"]
    are_scaled_preds_in_pixels = counts["scaled_pixel_preds"] > counts["scaled_preds"] / 2
    are_most_preds_in_pixels = counts["pixel_preds"] > counts["unit_preds"]
    hint = "Give both in pixels, or both normalized with `image_sizes`."
    if are_scaled_preds_in_pixels or (are_targets_normalized and are_most_preds_in_pixels):
        yield f"The predicted {plural} are in pixels, but the targets are normalized. {hint}"
    elif are_preds_normalized and counts["pixel_boxes"] > counts["unit_boxes"]:
        yield f"The predicted {plural} look normalized, but the targets are in pixels. {hint}"
    elif are_targets_normalized and counts["unit_preds"] and consequence:
        yield (
            f"All target {plural} lie within [0, 1] or nearly, so {consequence}. If they are "
            "normalized, pass `image_sizes`."
        )


def diagnose_empty_masks(pixel_counts: np.ndarray, noun: str) -> str | None:
    """Return a warning if most masks have at most one pixel, as normalized polygons give.

    A few such masks are normal: those of tiny or occluded objects.

    Args:
        pixel_counts: `[rows]`, the area of each mask.
        noun: What the message calls a row, such as "result".
    """
    empty_count = np.count_nonzero(pixel_counts <= 1)
    if empty_count <= len(pixel_counts) / 2:
        return None
    return (
        f"{empty_count:,} {noun}s of {len(pixel_counts):,} have an empty mask, or one of a single "
        "pixel. Give each a `segmentation` in pixels, not normalized, or evaluate boxes."
    )
