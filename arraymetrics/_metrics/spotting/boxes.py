"""Words that are given as boxes. They are converted to polygons, so the two can be mixed."""

from collections.abc import Mapping, Sequence
from typing import Any

from arraymetrics._array.backend import cast, get_max_float_dtype, get_namespace
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.box_ops import BoxFormat, box_convert
from arraymetrics._instances.geometry.boxes import BOXES, BoxGeometry
from arraymetrics._instances.geometry.polygons import POLYGONS
from arraymetrics._instances.inputs.fields import Role

# A counter, and a boolean column of the targets: boxes with sizes that look like corners.
CORNER_TARGETS = "corner_targets"


def has_only_boxes(inputs: Any) -> bool:
    """Return whether predictions or targets, in any input format, have boxes and no polygons."""
    if hasattr(inputs, "columns"):  # a data frame or a `GroupedTable`
        inputs = dict.fromkeys(inputs.columns)
    images = inputs if isinstance(inputs, Sequence) else [inputs]
    if not (images and isinstance(images[0], Mapping) and BOXES in images[0]):
        return False
    return not any(isinstance(image, Mapping) and POLYGONS in image for image in images)


def convert_boxes(table: Table, role: Role, box_format: BoxFormat) -> Table:
    """Replace the column "boxes", if any, by "polygons". An inverted box becomes NaN."""
    if BOXES not in table:
        return table
    boxes, xp = table[BOXES], get_namespace(table[BOXES])
    shapes = BoxGeometry(box_format).describe_shapes({BOXES: boxes}, role)
    corners = box_convert(cast(boxes, get_max_float_dtype(boxes)), box_format, "xyxy")
    corners = xp.where(shapes.is_well_formed[:, None], corners, xp.nan)
    coordinates = xp.stack([corners[:, axis] for axis in (0, 1, 2, 1, 2, 3, 0, 3)], axis=1)
    table = {name: column for name, column in table.items() if name != BOXES}
    if CORNER_TARGETS in shapes.flags:
        table[CORNER_TARGETS] = shapes.flags[CORNER_TARGETS]
    return table | {POLYGONS: xp.reshape(coordinates, (boxes.shape[0], 4, 2))}
