"""Detect predictions and targets that do not cover the same images."""

import numpy as np

MIN_IMAGES_FOR_WARNING = 10  # with fewer images, a poor result may be due to chance
# A score threshold leaves a few annotated images without predictions.
_MAX_UNPREDICTED_FRACTION = 0.1
# A data set has some background images, which have no annotations.
_MAX_BACKGROUND_FRACTION = 0.25


def diagnose_missing_results(
    pred_images: np.ndarray, target_images: np.ndarray, image_count: int
) -> str | None:
    """Return a warning if many annotated images have no prediction.

    Args:
        pred_images: `[preds]`, the image index of each prediction.
        target_images: `[targets]`, the image index of each target.
        image_count: The number of images.
    """
    has_preds = np.bincount(pred_images, minlength=image_count) > 0
    has_targets = np.bincount(target_images, minlength=image_count) > 0
    annotated_count = int(np.count_nonzero(has_targets))
    missing_count = int(np.count_nonzero(has_targets & ~has_preds))
    if not _exceeds_fraction(missing_count, annotated_count, _MAX_UNPREDICTED_FRACTION):
        return None
    return (
        f"{missing_count:,} of the {annotated_count:,} annotated images have no result, so their "
        "targets count as missed. If the model ran on a subset, evaluate only those images."
    )


def has_excess_background(background_count: int, image_count: int) -> bool:
    """Test whether implausibly many of `image_count` images have no annotations."""
    return _exceeds_fraction(background_count, image_count, _MAX_BACKGROUND_FRACTION)


def _exceeds_fraction(count: int, image_count: int, max_fraction: float) -> bool:
    return image_count >= MIN_IMAGES_FOR_WARNING and count > image_count * max_fraction
