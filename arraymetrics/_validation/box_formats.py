"""Detect boxes in the wrong format from their coordinates alone.

These checks need no matching, so they also work if predictions and targets share the mistake. Such
boxes still match each other, and give a plausible result.
"""

from collections.abc import Callable, Mapping

import numpy as np

from arraymetrics._array.typing import Array, as_native

# The fraction of the image size by which a correct predicted box may extend beyond the image.
_IMAGE_MARGIN = 0.05
# With fewer targets, every width and height could exceed x and y by chance.
_MIN_TARGETS_FOR_CORNER_WARNING = 100


def flag_possible_corners(boxes: Array) -> Array:
    """Flag the `boxes [N, 4]`, given with sizes, that would also be well formed as xyxy.

    Corners that are misread as sizes are well formed too, so only this pattern reveals them.
    """
    return (boxes[:, 2] >= boxes[:, 0]) & (boxes[:, 3] >= boxes[:, 1])


def diagnose_corner_count(flagged_count: float, target_count: float) -> str | None:
    """Return a warning if many targets, and all, are possible corners. It needs no image sizes."""
    if flagged_count < max(_MIN_TARGETS_FOR_CORNER_WARNING, target_count):
        return None
    return (
        f"In all {flagged_count:,.0f} target boxes the width and height are at least x and y, as "
        "if they were the far corner. If they are, pass box_format='xyxy'."
    )


def diagnose_corner_boxes(
    boxes: np.ndarray, load_image_sizes: Callable[[], np.ndarray]
) -> str | None:
    """Return a warning if xywh `boxes [N, 4]` in pixels fit their images only as xyxy.

    Args:
        boxes: The boxes.
        load_image_sizes: Returns `[N, 2]`, the width and height of each box's image. It is called
            only if every box is well formed as xyxy.
    """
    origins, sizes = boxes[:, :2], boxes[:, 2:]
    if not len(boxes) or not np.all(as_native(flag_possible_corners(boxes))):
        return None
    max_coordinates = load_image_sizes() + 1  # allows for rounding
    outside_count = np.count_nonzero((origins + sizes > max_coordinates).any(axis=1))
    if not (sizes <= max_coordinates).all() or outside_count < max(3, len(boxes) / 4):
        return None
    return (
        f"{outside_count:,} of the {len(boxes):,} boxes extend beyond their image, and none would "
        "if they were corners (xyxy). Write each `bbox` as x, y, width and height."
    )


def diagnose_normalized_boxes(
    boxes: np.ndarray, source: object, convert_boxes: Callable[[], Mapping[str, np.ndarray]]
) -> str | None:
    """Name the convention under which the fewest boxes are invalid, if it cuts them fourfold.

    Args:
        boxes: `[N, 4]`, normalized and supposedly cxcywh.
        source: Where the boxes are from, for the message.
        convert_boxes: Returns the cxcywh boxes `[N, 4]` under each other convention, by a clause
            that describes it. It is called only if many of `boxes` are invalid.
    """
    invalid_count = count_invalid_boxes(boxes)
    if invalid_count <= max(len(boxes) / 5, 2):
        return None
    counts = {cause: count_invalid_boxes(other) for cause, other in convert_boxes().items()}
    likely_cause = min(counts, key=counts.__getitem__)
    if invalid_count <= 4 * counts[likely_cause]:
        return None
    return (
        f"{invalid_count:,} of the {len(boxes):,} boxes in {source} extend beyond their image, as "
        f"if {likely_cause}."
    )


def count_invalid_boxes(boxes: np.ndarray) -> int:
    """Count the cxcywh `boxes [N, 4]` that extend beyond the image or have a negative size."""
    centers, sizes = boxes[:, :2], boxes[:, 2:]
    extent_from_image_center = abs(centers - 0.5) + sizes / 2
    is_invalid = (extent_from_image_center > 0.5 + _IMAGE_MARGIN) | (sizes < 0)
    return int(is_invalid.any(axis=1).sum())
