"""The counters of invalid and suspicious input, and their messages."""

from arraymetrics._array.typing import Array
from arraymetrics._metrics.segmentation.panoptic.intersections import (
    INVALID_INSTANCE,
    UNKNOWN_CLASS,
    UNLISTED,
    ZERO,
    Intersections,
)
from arraymetrics._metrics.segmentation.panoptic.matching import Areas, get_target_areas
from arraymetrics._metrics.segmentation.panoptic.segments import INFO_ERRORS
from arraymetrics._metrics.segmentation.panoptic.settings import PanopticSettings

ERRORS = {
    **{name: f"{{count}} segment(s) have {reason}" for name, reason in INFO_ERRORS.items()},
    "unlisted_pred_ids": (
        "In {count} image(s), the predicted map has an id that is not in its `segments_info`. List "
        "the segment, or set its pixels to 0 or -1, which are void."
    ),
    "empty_preds": (
        "{count} predicted segment(s) are in `segments_info` but have no pixel in the map. Remove "
        "them from the list."
    ),
    "unknown_pred_classes": (
        "In {count} image(s), a predicted class is in neither `things` nor `stuffs`. Add it to "
        "one, or set `allow_unknown_preds_category=True` to treat its pixels as void."
    ),
    "invalid_instances": (
        "In {count} image(s), a thing has an instance id below -1, or one whose product with the "
        "number of things overflows the device's integers. Number the instances from 0."
    ),
    "overfull_images": (
        "{count} image(s) have more segments than `max_segments` in the predictions or the target. "
        "Increase `max_segments`, and check that the pairs hold the class first."
    ),
}
WARNINGS = {
    "unlisted_target_ids": (
        "In {count} image(s), the target map has an id that is not in its `segments_info`. As in "
        "panopticapi, those pixels are not void, so they lower the scores. Void is 0."
    ),
    "zero_target_ids": (
        "{count} target segment(s) have the id 0. As in panopticapi, their pixels are void too, so "
        "other predictions may cover them at no cost. Number the segments from 1."
    ),
    "misstated_areas": (
        "{count} target segment(s) have an `area` that differs from their pixel count. As in "
        "panopticapi, the IoU uses the `area`."
    ),
}


def flag_invalid_input(
    settings: PanopticSettings,
    table: Intersections,
    areas: Areas,
    *,
    are_preds_listed: bool,
    are_targets_listed: bool,
) -> list[tuple[str, Array]]:
    """Return counters of `ERRORS` and `WARNINGS` with flags `[B]` or `[B, segments]` to add."""
    has_pred_pixels, has_target_pixels = areas.preds > 0, areas.targets > 0
    flags, is_target = [], table.targets.classes >= 0
    if are_preds_listed:
        flags.append(("unlisted_pred_ids", has_pred_pixels[:, UNLISTED]))
        flags.append(("empty_preds", (table.preds.classes >= 0) & ~has_pred_pixels[:, :ZERO]))
    elif not settings.allow_unknown_preds_category:
        flags.append(("unknown_pred_classes", has_pred_pixels[:, UNKNOWN_CLASS]))
    if are_targets_listed:
        flags.append(("unlisted_target_ids", has_target_pixels[:, UNLISTED]))
        flags.append(("zero_target_ids", is_target & (table.targets.ids == 0)))
    if table.targets.areas is not None:
        is_misstated = get_target_areas(table, areas) != areas.targets[:, :ZERO]
        flags.append(("misstated_areas", is_target & is_misstated))
    if not (are_preds_listed and are_targets_listed):
        has_pixels = (has_pred_pixels[:, ZERO:] & (not are_preds_listed)) | (
            has_target_pixels[:, ZERO:] & (not are_targets_listed)
        )
        flags.append(("invalid_instances", has_pixels[:, INVALID_INSTANCE]))
        flags.append(("overfull_images", has_pixels[:, UNLISTED]))
    return flags
