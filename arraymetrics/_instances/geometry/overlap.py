"""Intersection over union from areas, for the geometries that are compared by overlap."""

from arraymetrics._array.backend import (
    cast,
    divide,
    get_index_dtype,
    get_max_float_dtype,
    get_namespace,
    has_float64,
)
from arraymetrics._array.jit import prevent_cpu_fusion
from arraymetrics._array.range_join import Bound
from arraymetrics._array.typing import Array
from arraymetrics._instances import limits
from arraymetrics._instances.geometry.thresholds import Thresholds

# Pruning bounds are widened by this fraction, which is far more than any rounding error.
BOUND_MARGIN = 1e-3


def divide_intersection(intersection: Array, union: Array) -> Array:
    """Return `intersection / union`, or 0 where the intersection is empty."""
    xp = get_namespace(intersection)
    return divide(intersection, xp.where(intersection > 0, union, 1.0))


def measure_overlap(
    thresholds: Thresholds,
    intersection: Array,
    pred_area: Array,
    target_area: Array,
    is_crowd: Array,
) -> tuple[Array, Array]:
    """Compute each pair's IoU and the number of thresholds that it meets. All arrays are `[pairs]`.

    For a crowd the denominator is the prediction's area instead of the union.
    """
    xp, float_dtype = get_namespace(intersection), get_max_float_dtype(intersection)

    def compute_union(intersection: Array, pred_area: Array, target_area: Array) -> Array:
        return xp.where(is_crowd, pred_area, pred_area + target_area - intersection)

    # Each use of the results would otherwise compile and run a copy of the whole measurement.
    areas = [prevent_cpu_fusion(area) for area in (intersection, pred_area, target_area)]
    intersection = areas[0]
    union = compute_union(*areas)
    iou = divide_intersection(cast(intersection, float_dtype), cast(union, float_dtype))
    met_count = thresholds.count_met(iou)
    if has_float64(intersection):
        return iou, met_count
    # Integer areas often give an IoU exactly on a threshold, where a float32 quotient may round the
    # other way than the reference's float64. Such pairs are decided in integers.
    int_dtype = get_index_dtype(intersection)
    int_areas = [cast(xp.where(area <= limits.MASK_PIXELS, area, 0), int_dtype) for area in areas]
    int_union = compute_union(*int_areas)
    is_integer = (int_union > 0) & (int_union <= limits.MASK_PIXELS)
    for area, int_area in zip(areas, int_areas, strict=True):
        is_integer = is_integer & (cast(int_area, area.dtype) == area)
    exact_met_count = thresholds.count_met_by_ratio(int_areas[0], int_union)
    return iou, prevent_cpu_fusion(xp.where(is_integer, exact_met_count, met_count))


def build_area_bounds(
    thresholds: Thresholds, pred_area: Array, target_area: Array, is_crowd: Array
) -> list[Bound]:
    """Bound `pred_area [preds]`: an IoU of t needs areas within a factor of t of each other."""
    min_iou = thresholds.min_similarity * (1 - BOUND_MARGIN)
    if not min_iou:
        return []
    return [build_bound(pred_area, target_area * min_iou, target_area / min_iou, is_crowd)]


def build_bound(value: Array, low: Array, high: Array, is_exempt: Array) -> Bound:
    """Require `low <= value <= high` of a pair, unless its target `is_exempt`.

    `value` is `[preds]`, and the other arrays are `[targets]`.
    """
    xp = get_namespace(value)
    return Bound(value, xp.where(is_exempt, -xp.inf, low), xp.where(is_exempt, xp.inf, high))
