"""The scores of semantic segmentation, for the metric and for resampled counts in a report."""

from arraymetrics._array.backend import cast, divide, get_namespace
from arraymetrics._array.typing import Array


def sum_areas(pixel_counts: Array) -> tuple[Array, Array, Array]:
    """Return the intersection, the target area and the predicted area of each class, `[..., C]`.

    `pixel_counts [..., C, C + 1]` has a row for each target class, a column for each predicted
    class, and a last column for predictions outside the classes.
    """
    xp, matrix = get_namespace(pixel_counts), pixel_counts[..., :-1]
    return xp.linalg.diagonal(matrix), xp.sum(pixel_counts, axis=-1), xp.sum(matrix, axis=-2)


def compute_scores(
    intersections: Array, target_areas: Array, pred_areas: Array
) -> dict[str, Array]:
    """Compute the scores from the floats `[..., C]` of `sum_areas`.

    Returns:
        The means `[...]`, and the scores of the classes `[..., C]`. 0 / 0 is NaN, and is left out
        of a mean.
    """
    xp, area_sums = get_namespace(intersections), target_areas + pred_areas
    iou = divide(intersections, area_sums - intersections)
    dice = divide(2 * intersections, area_sums)
    accuracy = divide(intersections, target_areas)
    return {
        "miou": _compute_class_mean(iou),
        "dice": _compute_class_mean(dice),
        "pixel_accuracy": divide(xp.sum(intersections, axis=-1), xp.sum(target_areas, axis=-1)),
        "mean_accuracy": _compute_class_mean(accuracy),
        "iou_per_class": iou,
        "dice_per_class": dice,
        "accuracy_per_class": accuracy,
    }


def _compute_class_mean(scores: Array) -> Array:
    """Return the mean of `scores [..., C]` over the classes where they are not NaN."""
    xp = get_namespace(scores)
    is_defined = ~xp.isnan(scores)
    total = xp.sum(xp.where(is_defined, scores, 0.0), axis=-1)
    return divide(total, xp.sum(cast(is_defined, scores.dtype), axis=-1))
