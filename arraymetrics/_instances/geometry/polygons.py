"""Polygon IoU: rotated boxes, quadrilaterals, and curved or concave shapes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from arraymetrics._array.backend import cast, clamp, full, get_index_dtype, get_namespace
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.range_join import Bound
from arraymetrics._array.scans import cummax
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry import polygon_padding
from arraymetrics._instances.geometry.base import Comparison, Geometry
from arraymetrics._instances.geometry.overlap import BOUND_MARGIN, build_area_bounds
from arraymetrics._instances.geometry.polygon_field import PolygonField
from arraymetrics._instances.geometry.polygon_intersection import (
    Polygons,
    build_polygons,
    compute_polygon_ious,
    has_box_overlap,
)
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.inputs.fields import Field, Role
from arraymetrics._instances.inputs.formats import InputFormat
from arraymetrics._instances.table import Instances, Shapes
from arraymetrics._validation import coordinates

POLYGONS = "polygons"
_AREA_BUCKETS = 64  # each holds areas twice as large as the one before
_DIAGONAL_SLOPE = 0.6


@dataclass(frozen=True)
class PolygonGeometry(Geometry):
    """Polygons, convex or not."""

    name = "polygon"
    plural = "polygons"
    invalid_reason = "a polygon whose area overflows"
    counters = (*coordinates.COUNTERS, "crossed_preds", "crossed_targets", polygon_padding.COUNTER)
    errors = coordinates.ERRORS | {polygon_padding.COUNTER: polygon_padding.ERROR_MESSAGE}

    def get_fields(self, role: Role) -> Mapping[str, Field]:
        """Return the field "polygons"."""
        return {POLYGONS: PolygonField()}

    def estimate_row_weights(
        self, preds: InputFormat, targets: InputFormat, like: Array
    ) -> np.ndarray | float:
        """Weigh each image's objects by the square of their vertices, relative to four."""
        pred_vertices, target_vertices = (
            [shape[0] if shape else 0 for shape in inputs.list_row_shapes(POLYGONS)]
            for inputs in (preds, targets)
        )
        return np.maximum(np.square(np.maximum(pred_vertices, target_vertices)) / 16, 1.0)

    def describe_shapes(self, columns: Table, role: Role) -> Shapes:
        """Describe each polygon. `Shapes.data` is the `Polygons` in pixels."""
        image_sizes, is_target = columns.get("image_sizes"), role == "target"
        polygons = build_polygons(columns[POLYGONS], image_sizes)
        flags = coordinates.flag_coordinate_units(
            coordinates.find_max_input_coordinate(polygons.right, polygons.bottom, image_sizes),
            is_target=is_target,
            has_image_sizes=image_sizes is not None,
        )
        flags["crossed_targets" if is_target else "crossed_preds"] = polygons.is_self_intersecting
        if (is_padded := polygon_padding.flag_constant_padding(columns[POLYGONS])) is not None:
            flags[polygon_padding.COUNTER] = is_padded
        return Shapes(
            area=polygons.area,
            is_well_formed=get_namespace(polygons.area).isfinite(polygons.area),
            data=polygons,
            digest_columns=[polygons.left, polygons.top, polygons.right, polygons.bottom],
            flags=flags,
        )

    def compare_shapes(
        self, preds: Instances, targets: Instances, thresholds: Thresholds
    ) -> Comparison:
        """Prepare to measure polygon IoUs, with bounds on centers and areas."""
        pred_polygons, target_polygons = preds.shapes.data, targets.shapes.data
        is_crowd, min_iou = targets.resolve_flags(targets.is_crowd), thresholds.min_similarity
        snap_values = tuple(dict.fromkeys((*thresholds.values, min_iou)))

        def measure_pairs(
            pred_index: Array, target_index: Array, is_valid: Array
        ) -> tuple[Array, Array]:
            def get_pairs(positions: Array) -> tuple[Array, Array]:
                return take(pred_index, positions), take(target_index, positions)

            may_overlap = has_box_overlap(pred_polygons, target_polygons, pred_index, target_index)
            iou = compute_polygon_ious(
                pred_polygons,
                target_polygons,
                get_pairs,
                is_valid & may_overlap,
                snap_values,
                is_crowd,
            )
            return iou, thresholds.count_met(iou)

        bounds = [
            *_build_center_bounds(min_iou, pred_polygons, target_polygons, is_crowd),
            *build_area_bounds(thresholds, pred_polygons.area, target_polygons.area, is_crowd),
        ]
        return Comparison(measure_pairs, bounds)

    def compute_corners(self, instances: Instances) -> Array:
        """Return the bounding box of each polygon."""
        polygons: Polygons = instances.shapes.data
        edges = [polygons.left, polygons.top, polygons.right, polygons.bottom]
        return get_namespace(polygons.left).stack(edges, axis=1)

    def iter_warnings(self, counts: Mapping[str, float], has_area_ranges: bool) -> Iterator[str]:
        """Warn of mismatched units and of self-intersecting polygons."""
        consequence = coordinates.AREA_CONSEQUENCE if has_area_ranges else None
        yield from coordinates.iter_unit_warnings(counts, self.plural, consequence)
        if counts["crossed_preds"] or counts["crossed_targets"]:
            yield (
                f"The polygons of {counts['crossed_preds']:,.0f} predictions and "
                f"{counts['crossed_targets']:,.0f} targets cross themselves. A loop of the "
                "opposite orientation is subtracted from the overlap. Give the vertices in order "
                "around the boundary, and pad by repeating the last one."
            )


def _build_center_bounds(
    min_iou: float, preds: Polygons, targets: Polygons, is_crowd: Array
) -> list[Bound]:
    """Bound the center of a prediction's bounding box, along a diagonal, x and y.

    The two bounding boxes must intersect, so the center is at most half the prediction's length
    away from the target's box. For that length, each target uses the maximum over the predictions
    whose area is small enough to reach `min_iou` with it.
    """
    if not min_iou:
        return []
    xp, axis_bounds = get_namespace(is_crowd), []
    pred_bucket = _find_area_bucket(preds.area)
    max_pred_area = targets.area / (min_iou * (1 - BOUND_MARGIN))
    max_bucket = xp.where(is_crowd, _AREA_BUCKETS - 1, _find_area_bucket(max_pred_area))
    for pred_start, pred_end, target_start, target_end in (
        (preds.left, preds.right, targets.left, targets.right),
        (preds.top, preds.bottom, targets.top, targets.bottom),
    ):
        length = xp.where(xp.isfinite(preds.area), pred_end - pred_start, 0.0)
        bucket_lengths = scatter(full(_AREA_BUCKETS, 0, length), pred_bucket, length, "max")
        radius = take(cummax(bucket_lengths), max_bucket) * (0.5 + BOUND_MARGIN)
        center = (pred_start + pred_end) / 2
        axis_bounds.append(Bound(center, target_start - radius, target_end + radius))
    # The join sorts by the first bound, which has to prune most pairs. A diagonal does so both for
    # objects in a row and for objects in a column.
    diagonal_bound = Bound(*(x + _DIAGONAL_SLOPE * y for x, y in zip(*axis_bounds, strict=True)))
    return [diagonal_bound, *axis_bounds]


def _find_area_bucket(area: Array) -> Array:
    """Map each area to an integer below `_AREA_BUCKETS` by its logarithm."""
    xp = get_namespace(area)
    exponent = xp.log2(xp.where(area > 0, area, 1.0)) + _AREA_BUCKETS / 2
    return cast(clamp(exponent, 0.0, _AREA_BUCKETS - 1.0), get_index_dtype(area))
