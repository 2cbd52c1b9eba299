"""Size limits. Within them every count is exact in 32-bit integers."""

from collections.abc import Sized

IOU_THRESHOLDS = 128
RECALL_THRESHOLDS = 10_001
AREA_RANGES = 12
DETECTION_LIMITS = 16  # the length of `max_detection_thresholds`
KEYPOINTS = 4_096
CLASSES = 100_000
UNLIMITED_DETECTIONS = 2**31 - 1  # the value of `max_detections` that means no limit
LABEL = 2**31 - 2
DETECTIONS = 2**29
# The largest denominator for which `fractions.find_min_numerators` is exact.
TARGETS = MASK_PIXELS = 2**26
# The height or width of a mask that is eroded, so that its squared diagonal fits in int32.
RASTER_LENGTH = 2**15 - 1
# Images times predictions times targets in one padded batch under fixed shapes.
BATCH_PAIRS = 2**31 - 2**20
CURVE_POINTS = 2**27
SUMMARY_ENTRIES = 2**28  # in each of the two curve arrays of an extended summary


def check_limit(noun: str, count: int, max_count: int, hint: str = "") -> None:
    """Raise a `ValueError` if there are more than `max_count` of what the plural `noun` names."""
    if count > max_count:
        raise ValueError(f"Got {count:,} {noun}; the limit is {max_count:,}. {hint}".strip())


def check_class_count(class_count: int, iou_thresholds: Sized, rec_thresholds: Sized) -> None:
    """Raise a `ValueError` if there are too many classes, or too many points on their curves."""
    check_limit("classes", class_count, CLASSES)
    point_count = class_count * len(iou_thresholds) * len(rec_thresholds)
    noun = "curve points (classes x IoU thresholds x recall thresholds)"
    check_limit(noun, point_count, CURVE_POINTS)
