"""Box IoU, rounded as pycocotools rounds it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from arraymetrics._array.backend import cast, clamp, get_max_float_dtype, get_namespace, has_float64
from arraymetrics._array.indexing import take
from arraymetrics._array.range_join import Bound
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.base import Comparison, Geometry
from arraymetrics._instances.geometry.box_ops import (
    Boxes,
    BoxFormat,
    box_convert,
    get_declared_format,
    has_declared_format,
    make_boxes,
)
from arraymetrics._instances.geometry.overlap import (
    BOUND_MARGIN,
    build_area_bounds,
    build_bound,
    measure_overlap,
)
from arraymetrics._instances.geometry.thresholds import Thresholds
from arraymetrics._instances.inputs.fields import Field, Role
from arraymetrics._instances.table import Instances, Shapes
from arraymetrics._validation import box_formats, coordinates

BOXES = "boxes"
# Below this IoU, bounds on a box's two edges prune more pairs than a bound on its center.
_MIN_IOU_FOR_CENTER_BOUNDS = 0.25
_COORDINATE_NAMES = {
    "xyxy": "xmin, ymin, xmax and ymax",
    "yxyx": "ymin, xmin, ymax and xmax",
    "xywh": "left, top, width and height",
    "cxcywh": "the center's x and y, width and height",
}


@dataclass(frozen=True)
class BoxField(Field):
    """Boxes `[rows, 4]` in `box_format`."""

    box_format: BoxFormat = "xyxy"

    def adapt_values(self, values: list[Any], types: set[type], row_axes: int) -> list[Any]:
        """Convert torchvision's `BoundingBoxes` from the format that they declare."""
        if not any(map(has_declared_format, types)):
            return values
        return [self._convert_declared_format(boxes) for boxes in values]

    def _convert_declared_format(self, boxes: Any) -> Any:
        source_format = get_declared_format(boxes)
        if source_format is None or source_format == self.box_format or boxes.shape[-1] != 4:
            return boxes
        # In the widest float, a size survives the conversion to corners and back.
        return box_convert(cast(boxes, get_max_float_dtype(boxes)), source_format, self.box_format)


@dataclass(frozen=True)
class BoxGeometry(Geometry):
    """Axis-aligned boxes.

    Attributes:
        box_format: The meaning of the four coordinates.
        inclusive_corners: Whether the far corner is a pixel of the box, as in VOC, which adds 1 to
            the width and the height.
        is_format_fixed: Whether a file format dictates `box_format`, so that messages must not
            suggest changing it.
    """

    box_format: BoxFormat = "xyxy"
    inclusive_corners: bool = False
    is_format_fixed: bool = False

    name = "bbox"
    plural = "boxes"
    invalid_reason = "an inverted box"
    counters = (*coordinates.COUNTERS, "corner_targets")
    errors = coordinates.ERRORS

    def get_fields(self, role: Role) -> Mapping[str, Field]:
        """Return the field "boxes"."""
        return {BOXES: BoxField((4,), box_format=self.box_format)}

    def describe_shapes(self, columns: Table, role: Role) -> Shapes:
        """Describe each box. `Shapes.data` is the `Boxes` in pixels."""
        raw_boxes, is_target = columns[BOXES], role == "target"
        boxes = to_pixel_boxes(columns, self.box_format)
        covered_boxes = self._include_corners(boxes)
        flags = coordinates.flag_coordinate_units(
            get_max_coordinate(raw_boxes),
            is_target=is_target,
            has_image_sizes="image_sizes" in columns,
        )
        if is_target and self.box_format in ("xywh", "cxcywh") and not self.is_format_fixed:
            flags["corner_targets"] = box_formats.flag_possible_corners(raw_boxes)
        return Shapes(
            area=covered_boxes.area,
            is_well_formed=is_well_formed_target(boxes) if is_target else is_well_formed(boxes),
            data=covered_boxes,
            digest_columns=covered_boxes,
            flags=flags,
        )

    def compare_shapes(
        self, preds: Instances, targets: Instances, thresholds: Thresholds
    ) -> Comparison:
        """Prepare to measure box IoUs, with bounds on positions and areas."""
        is_crowd = targets.resolve_flags(targets.is_crowd)

        def measure_pairs(pred_index: Array, target_index: Array, _: Array) -> tuple[Array, Array]:
            pred_columns = {BOXES: take(preds.columns[BOXES], pred_index)}
            target_columns = {BOXES: take(targets.columns[BOXES], target_index)}
            if "image_sizes" in targets.columns:
                image_sizes = take(targets.columns["image_sizes"], target_index)
                pred_columns["image_sizes"] = target_columns["image_sizes"] = image_sizes
            # Relative to the target, float32 keeps its digits for the differences that matter.
            origin = None if has_float64(is_crowd) else target_columns[BOXES]
            pred_boxes, target_boxes = (
                self._include_corners(to_pixel_boxes(columns, self.box_format, origin))
                for columns in (pred_columns, target_columns)
            )
            return measure_overlap(
                thresholds,
                pred_boxes.compute_intersection(target_boxes),
                pred_boxes.area,
                target_boxes.area,
                take(is_crowd, target_index),
            )

        position_bounds = _build_position_bounds(
            thresholds.min_similarity, preds.shapes.data, targets.shapes.data, is_crowd
        )
        area_bounds = build_area_bounds(
            thresholds, preds.shapes.area, targets.shapes.area, is_crowd
        )
        return Comparison(measure_pairs, [*position_bounds, *area_bounds])

    def compute_corners(self, instances: Instances) -> Array:
        """Convert each box to xyxy, without the pixel that `inclusive_corners` adds."""
        x, y, width, height = to_pixel_boxes(instances.columns, self.box_format)
        return get_namespace(x).stack([x, y, x + width, y + height], axis=1)

    def iter_warnings(self, counts: Mapping[str, float], has_area_ranges: bool) -> Iterator[str]:
        """Warn of mismatched units, and of corners that were given as sizes."""
        consequence = coordinates.AREA_CONSEQUENCE if has_area_ranges else None
        yield from coordinates.iter_unit_warnings(counts, self.plural, consequence)
        corner_count, target_count = counts["corner_targets"], counts["live_targets"]
        if message := box_formats.diagnose_corner_count(corner_count, target_count):
            yield message

    def get_invalid_shape_hint(self) -> str:
        """Point to the box format as the likely cause of inverted boxes."""
        if self.is_format_fixed:
            return f"Check that each box is written as {_COORDINATE_NAMES[self.box_format]}."
        setting = f"box_format={self.box_format!r}"
        return f"Inverted boxes usually mean that {setting} is not their format."

    def _include_corners(self, boxes: Boxes) -> Boxes:
        if not self.inclusive_corners:
            return boxes
        return boxes._replace(width=boxes.width + 1, height=boxes.height + 1)


def to_pixel_boxes(columns: Table, box_format: BoxFormat, origin: Array | None = None) -> Boxes:
    """Convert the column "boxes" `[rows, 4]` to pixels, in the device's widest float.

    With `origin [rows, 4]`, positions are relative to its first two coordinates.
    """
    raw_boxes = columns[BOXES]
    float_dtype = get_max_float_dtype(raw_boxes)
    first, second, third, fourth = (cast(raw_boxes[:, axis], float_dtype) for axis in range(4))
    if origin is not None:
        first_offset, second_offset = origin[:, 0], origin[:, 1]
        first, second = first - first_offset, second - second_offset
        if box_format in ("xyxy", "yxyx"):
            third, fourth = third - first_offset, fourth - second_offset
    boxes = make_boxes(first, second, third, fourth, box_format)
    image_sizes = columns.get("image_sizes")
    if image_sizes is None:
        return boxes
    return boxes.scale_to_pixels(image_sizes[:, 0], image_sizes[:, 1])


def is_well_formed(boxes: Boxes) -> Array:
    """Test whether each box is finite and not inverted."""
    xp = get_namespace(boxes.x)
    is_finite = xp.isfinite(boxes.x + boxes.y + boxes.width + boxes.height)
    return is_finite & (boxes.width >= 0) & (boxes.height >= 0)


def is_well_formed_target(boxes: Boxes) -> Array:
    """Test as `is_well_formed` does, but accept as empty a box that only rounding has inverted."""
    xp = get_namespace(boxes.x)
    magnitude = xp.abs(boxes.x) + xp.abs(boxes.y) + xp.abs(boxes.width) + xp.abs(boxes.height)
    tolerance = clamp(magnitude * 1e-3, high=0.05)
    return xp.isfinite(magnitude) & (xp.minimum(boxes.width, boxes.height) >= -tolerance)


def get_max_coordinate(raw_boxes: Array) -> Array:
    """Return, as `[rows]`, the larger of each box's last two numbers: far edges or sizes."""
    return get_namespace(raw_boxes).maximum(raw_boxes[:, 2], raw_boxes[:, 3])


def _build_position_bounds(
    min_iou: float, preds: Boxes, targets: Boxes, is_crowd: Array
) -> list[Bound]:
    """Bound where a prediction can lie along x and y and still reach an IoU of t = `min_iou`.

    Along an axis on which the target has size s, the two centers are at most s (1 - t) / 2t apart.
    A crowd must cover the fraction t of the prediction, which for t >= 0.5 includes its center.
    For a low t the edges are bounded instead, since the prediction spans from t s to s / t.
    """
    if not min_iou:
        return []
    xp, bounds = get_namespace(is_crowd), []
    is_unbounded = is_crowd & (min_iou < 0.5)
    for pred_start, pred_size, target_start, target_size in (
        (preds.x, preds.width, targets.x, targets.width),
        (preds.y, preds.height, targets.y, targets.height),
    ):
        center = target_start + target_size / 2
        radius = xp.where(is_crowd, target_size / 2, target_size * ((1 - min_iou) / (2 * min_iou)))
        margin = BOUND_MARGIN * (radius + target_size + BOUND_MARGIN * xp.abs(center))
        if min_iou >= _MIN_IOU_FOR_CENTER_BOUNDS:
            radius = radius + margin
            pred_center = pred_start + pred_size / 2
            bounds.append(build_bound(pred_center, center - radius, center + radius, is_unbounded))
        else:
            # The distances from the target's center to either edge of the prediction.
            near = target_size * (min_iou - 0.5) - margin
            far = target_size * (1 / min_iou - 0.5) + margin
            pred_end = pred_start + pred_size
            bounds.append(build_bound(pred_start, center - far, center - near, is_crowd))
            bounds.append(build_bound(pred_end, center + near, center + far, is_crowd))
    return bounds
