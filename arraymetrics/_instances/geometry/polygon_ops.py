"""The public polygon functions: pairwise IoU, and rotated boxes as polygons."""

import math
from typing import Literal, TypeAlias

from arraymetrics._array.backend import (
    arange,
    asarray_like,
    cast,
    detach_array,
    get_max_float_dtype,
    get_namespace,
)
from arraymetrics._array.indexing import take
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.mmap_threshold import raise_mmap_threshold
from arraymetrics._array.typing import Array, ArrayT, as_native
from arraymetrics._core.arguments import check_arrays, check_choice, parse_float_array
from arraymetrics._instances import limits
from arraymetrics._instances.geometry.polygon_field import describe_polygon_shape_error
from arraymetrics._instances.geometry.polygon_intersection import (
    build_polygons,
    compute_polygon_ious,
    has_box_overlap,
)
from arraymetrics._instances.geometry.polygon_padding import flag_constant_padding

AngleUnit: TypeAlias = Literal["degrees_cw", "degrees_ccw", "radians_cw", "radians_ccw"]

# The factor to radians that rotate x toward y, which on a screen is clockwise.
_TO_RADIANS = {
    "degrees_cw": math.pi / 180,
    "degrees_ccw": -math.pi / 180,
    "radians_cw": 1.0,
    "radians_ccw": -1.0,
}


def polygon_iou(a: ArrayT, b: ArrayT) -> ArrayT:
    """Compute the intersection over union of every polygon in `a` with every polygon in `b`.

    Polygons may be concave and have either orientation. Repeat a vertex to pad one. The result has
    no gradient.

    Args:
        a: `[..., N, V, 2]`, the x and y of 3 to 1,024 vertices in order around each polygon.
        b: `[..., M, W, 2]`; the leading axes broadcast against those of `a`.

    Returns:
        `[..., N, M]`, with 0 for disjoint polygons, and NaN for a polygon that is not finite or
        is evidently padded with a constant, such as (0, 0).

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> square = np.array([[[0, 0], [2, 0], [2, 2], [0, 2]]])
        >>> am.polygon_iou(square, square[:, :3]).tolist()
        [[0.5]]
    """
    arguments = {"a": as_native(a), "b": as_native(b)}
    check_arrays(arguments)
    for name, polygons in arguments.items():
        shape = tuple(polygons.shape)
        if error := describe_polygon_shape_error(shape, shape[:-2] or ("N",)):
            raise ValueError(f"`{name}` {error}")
    floats = [detach_array(parse_float_array(name, array)) for name, array in arguments.items()]
    raise_mmap_threshold()
    return as_native(_compute_iou_matrix(None, *floats))


@jit_or_view_as_numpy
def _compute_iou_matrix(_: None, a: Array, b: Array) -> Array:
    """Compute `polygon_iou` of validated floats, without broadcasting the vertices themselves."""
    xp = get_namespace(a)
    dtype = xp.result_type(a, b)
    # The flat row of every polygon: [..., N, 1] for `a` and [..., 1, M] for `b`.
    a_index, b_index = (
        xp.reshape(arange(math.prod(x.shape[:-2]), x), x.shape[:-2]) for x in (a, b)
    )
    a_index, b_index = a_index[..., :, None], b_index[..., None, :]
    a_grid, b_grid = xp.broadcast_arrays(a_index, b_index)
    shape, pair_count = tuple(a_grid.shape), math.prod(a_grid.shape)
    limits.check_limit("pairs of polygons", pair_count, limits.BATCH_PAIRS)
    if not pair_count:
        return cast(a_grid, dtype)
    a_polygons, b_polygons = (build_polygons(xp.reshape(x, (-1, *x.shape[-2:]))) for x in (a, b))
    a_rows = xp.reshape(a_grid[..., 0], (-1,))  # for each row of the result
    b_offsets = xp.reshape(b_grid[..., 0, 0], (-1,))  # for each matrix of the result

    def get_pairs(positions: Array) -> tuple[Array, Array]:
        row, column = positions // shape[-1], positions % shape[-1]
        return take(a_rows, row), take(b_offsets, row // shape[-2]) + column

    may_overlap = xp.reshape(has_box_overlap(a_polygons, b_polygons, a_index, b_index), (-1,))
    iou = xp.reshape(compute_polygon_ious(a_polygons, b_polygons, get_pairs, may_overlap), shape)
    is_a_valid, is_b_valid = _mark_valid(a, a_polygons.area), _mark_valid(b, b_polygons.area)
    is_valid = take(is_a_valid, a_index) & take(is_b_valid, b_index)
    return cast(xp.where(is_valid, iou, xp.nan), dtype)


def _mark_valid(vertices: Array, area: Array) -> Array:
    """Mark `[rows]` the polygons that have a finite `area [rows]` and no constant padding."""
    xp = get_namespace(vertices)
    is_padded = flag_constant_padding(xp.reshape(vertices, (-1, *vertices.shape[-2:])))
    is_finite = xp.isfinite(area)
    return is_finite if is_padded is None else is_finite & ~is_padded


def rotated_box_corners(boxes: ArrayT, angle: AngleUnit) -> ArrayT:
    """Convert rotated boxes to their corners, as `polygons`.

    Args:
        boxes: `[..., 5]`: the center's x and y, the width, the height and the angle.
        angle: Its unit, and the direction in which a growing angle rotates the box on a screen,
            where y points down: `"degrees_cw"`, `"degrees_ccw"`, `"radians_cw"` or `"radians_ccw"`.

    Returns:
        `[..., 4, 2]`, clockwise from the corner that is at the top left at an angle of 0.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> am.rotated_box_corners(np.array([5, 5, 4, 2, 90]), angle="degrees_cw").tolist()
        [[6.0, 3.0], [6.0, 7.0], [4.0, 7.0], [4.0, 3.0]]
    """
    check_choice("angle", angle, tuple(_TO_RADIANS))
    check_arrays({"`boxes`": boxes})
    if boxes.ndim == 0 or boxes.shape[-1] != 5:
        raise ValueError(f"Expected `boxes` of shape [..., 5], got {tuple(boxes.shape)}.")
    floats = parse_float_array("boxes", as_native(boxes))
    xp, values = get_namespace(floats), cast(floats, get_max_float_dtype(floats))
    x, y, width, height, rotation = (values[..., column : column + 1] for column in range(5))
    radians = rotation * _TO_RADIANS[angle]
    # Snap to zero, so that right angles are exact and integer coordinates stay integers.
    epsilon = 4 * float(xp.finfo(floats.dtype).eps)
    cos, sin = (xp.where(xp.abs(v) < epsilon, 0.0, v) for v in (xp.cos(radians), xp.sin(radians)))
    dx = width * asarray_like([-0.5, 0.5, 0.5, -0.5], values)
    dy = height * asarray_like([-0.5, -0.5, 0.5, 0.5], values)
    corners = [x + (dx * cos - dy * sin), y + (dx * sin + dy * cos)]
    return as_native(cast(xp.stack(corners, axis=-1), floats.dtype))
