"""The areas of polygons and of their intersections, by signed trapezoids instead of clipping.

Over its range of x, an edge is a line with a sign for its direction. Between two such lines lies a
trapezoid, or two triangles if they cross. Summed over all pairs of edges, each weighted by both
signs, these areas come to twice the integral of the product of the two winding numbers. For simple
polygons, convex or not, that integral is the area of the intersection. The sum needs no branch and
no sort, so it vectorizes. The same sum of a polygon with itself shows whether it is
self-intersecting.
"""

from collections.abc import Callable
from typing import NamedTuple

from arraymetrics._array.backend import (
    arange,
    asarray_like,
    clamp,
    divide,
    full,
    get_index_dtype,
    get_max_float_dtype,
    get_namespace,
    has_float64,
)
from arraymetrics._array.indexing import scatter, take, transpose_contiguous
from arraymetrics._array.rows import fill_padding_rows, find_valid_rows, map_rows
from arraymetrics._array.sequences import get_upper_bound
from arraymetrics._array.typing import Array
from arraymetrics._instances.geometry.overlap import divide_intersection

_MAX_SLOPE = 1e20  # a steeper edge counts as vertical, since its slope could overflow
_MAX_IOU_ERROR = 1e-4  # the most that is attributed to rounding, however thin the polygons


class Polygons(NamedTuple):
    """Polygons in the device's widest float. Rows are the last axis, for contiguous operations."""

    x: Array  # [vertices, rows]
    y: Array
    vertex_count: Array  # [rows]; later vertices only repeat the last
    left: Array  # [rows], the bounding box
    right: Array
    top: Array
    bottom: Array
    area: Array  # [rows]; not finite if a coordinate is not
    is_self_intersecting: Array  # [rows]


class _Edges(NamedTuple):
    """Edges as lines over a range of x. Each array is `[edges, pairs]`."""

    min_x: Array
    max_x: Array
    sign: Array  # of the direction along x
    slope: Array
    intercept: Array


def build_polygons(vertices: Array, image_sizes: Array | None = None) -> Polygons:
    """Compute the bounding boxes and areas of `vertices [rows, V, 2]`.

    With `image_sizes [rows, 2]` the vertices are normalized, and are scaled to pixels.
    """
    xp, width = get_namespace(vertices), vertices.shape[1]
    float_dtype = get_max_float_dtype(vertices)
    x, y = (transpose_contiguous(vertices[:, :, axis], float_dtype) for axis in range(2))
    if image_sizes is not None:
        x, y = x * image_sizes[None, :, 1], y * image_sizes[None, :, 0]
    left, right = xp.min(x, axis=0), xp.max(x, axis=0)
    top, bottom = xp.min(y, axis=0), xp.max(y, axis=0)
    vertex_count = full(x.shape[1], width, x, get_index_dtype(x))
    if width > 4:
        # A polygon ends one vertex after the last that differs from its final vertex.
        differs_from_last = (x != x[-1:, :]) | (y != y[-1:, :])
        vertex_count = xp.max(xp.where(differs_from_last, arange(width, x)[:, None] + 2, 1), axis=0)
        vertex_count = clamp(vertex_count, high=width)  # NaN differs from itself

    # The shoelace formula, over the fan of triangles around the first vertex.
    dx, dy = x - x[:1, :], y - y[:1, :]
    cross_products = dx[:-1, :] * dy[1:, :] - dy[:-1, :] * dx[1:, :]
    area = xp.abs(xp.sum(cross_products, axis=0)) / 2

    def intersect_with_self(rows: Array) -> Array:
        points = _take_vertices(x, y, vertex_count, rows)
        return _compute_intersection(*points, *points)

    # A polygon's intersection with itself exceeds its area only if it crosses itself. That cannot
    # happen to a quadrilateral whose two triangles have the same orientation.
    may_cross = (xp.sum(xp.abs(cross_products), axis=0) / 2 > area) | (vertex_count > 4)
    self_overlap = _map_selected_rows(intersect_with_self, may_cross, width**2)
    tolerance = 16 * _get_relative_error(area) * (right - left) * (bottom - top)
    is_self_intersecting = self_overlap > area + tolerance
    area = xp.where(is_self_intersecting, self_overlap, area)
    return Polygons(x, y, vertex_count, left, right, top, bottom, area, is_self_intersecting)


def has_box_overlap(a: Polygons, b: Polygons, a_index: Array, b_index: Array) -> Array:
    """Test whether the bounding boxes at `a_index` and `b_index`, which broadcast, intersect."""

    def has_overlap(a_start: Array, a_end: Array, b_start: Array, b_end: Array) -> Array:
        starts_before_end = take(a_start, a_index) < take(b_end, b_index)
        return starts_before_end & (take(a_end, a_index) > take(b_start, b_index))

    overlaps_in_x = has_overlap(a.left, a.right, b.left, b.right)
    return overlaps_in_x & has_overlap(a.top, a.bottom, b.top, b.bottom)


def compute_polygon_ious(
    a: Polygons,
    b: Polygons,
    get_pairs: Callable[[Array], tuple[Array, Array]],
    is_selected: Array,
    snap_values: tuple[float, ...] = (),
    is_crowd: Array | None = None,
) -> Array:
    """Compute the IoU of the selected pairs of polygons.

    Args:
        a: The first polygon of each pair is one of these.
        b: The second polygon of each pair is one of these.
        get_pairs: Maps positions in `is_selected` to the rows of `a` and of `b`.
        is_selected: `[pairs]`, which pairs to measure.
        snap_values: An IoU within rounding error of one of these, or of 0 or 1, is set to it.
        is_crowd: `[rows of b]`. For these the denominator is the area in `a`, not the union.

    Returns:
        `[pairs]`, with 0 for the pairs that are not selected.
    """
    xp = get_namespace(is_selected)
    anchors = asarray_like((0.0, *snap_values, 1.0), a.area)[:, None]

    def compute_ious(positions: Array) -> Array:
        a_index, b_index = get_pairs(positions)
        intersection = _compute_intersection(
            *_take_vertices(a.x, a.y, a.vertex_count, a_index),
            *_take_vertices(b.x, b.y, b.vertex_count, b_index),
        )
        a_area, b_area = take(a.area, a_index), take(b.area, b_index)
        intersection = xp.minimum(intersection, xp.minimum(a_area, b_area))
        union = a_area + (b_area - intersection)
        if is_crowd is not None:
            union = xp.where(take(is_crowd, b_index), a_area, union)
        iou = divide_intersection(intersection, union)
        if has_float64(iou):  # round, so that equal overlaps tie
            iou = divide(xp.round(iou * 1e11), 10**11)

        # The rounding error is proportional to the rectangle that the trapezoids lie in.
        bottom = xp.maximum(take(a.bottom, a_index), take(b.bottom, b_index))
        height = bottom - xp.minimum(take(a.top, a_index), take(b.top, b_index))
        rectangle_area = (take(a.right, a_index) - take(a.left, a_index)) * height
        max_error = clamp(_get_relative_error(iou) * rectangle_area / union, high=_MAX_IOU_ERROR)
        is_close = xp.abs(iou[None, :] - anchors) <= max_error[None, :]
        anchor = xp.max(xp.where(is_close, anchors, -1.0), axis=0)
        return xp.where(anchor < 0, iou, anchor)

    cells_per_pair = max(a.x.shape[0] * b.x.shape[0], anchors.shape[0])
    return _map_selected_rows(compute_ious, is_selected, cells_per_pair)


def _take_vertices(x: Array, y: Array, vertex_count: Array, rows: Array) -> tuple[Array, Array]:
    """Gather x and y `[vertices, rows]`. On the host, omit the padding that all these rows have."""
    width = get_upper_bound(take(vertex_count, rows), x.shape[0])
    return take(x[:width, :], rows, 1), take(y[:width, :], rows, 1)


def _get_relative_error(like: Array) -> float:
    """Return the error of an intersection, as a fraction of the rectangle that it is computed in.

    float64 has digits to spare, so its value also covers the rounding of the input coordinates.
    """
    return 1e-11 if has_float64(like) else 2.0**-21


def _map_selected_rows(
    function: Callable[[Array], Array], is_selected: Array, cells_per_row: int
) -> Array:
    """Evaluate `function(positions)` where `is_selected [rows]` is true, and give 0 elsewhere."""
    row_count = is_selected.shape[0]
    results = full(row_count, 0, is_selected, get_max_float_dtype(is_selected))
    if not row_count:
        return results
    positions, selected_count = find_valid_rows(is_selected)
    if not positions.shape[0]:
        return results
    values = map_rows(function, positions, 2 * cells_per_row, selected_count, results.dtype)
    # Under fixed shapes the unselected positions follow. An index past the end drops their values.
    is_valid = arange(positions.shape[0], positions) < selected_count
    return scatter(results, fill_padding_rows(is_valid, positions, row_count), values, "set")


def _build_edges(x: Array, y: Array) -> _Edges:
    """Build the edges of closed polygons from their coordinates `[vertices, pairs]`."""
    xp = get_namespace(x)
    next_x, next_y = (xp.concat([axis[1:, :], axis[:1, :]]) for axis in (x, y))
    dx, dy = next_x - x, next_y - y
    slope = dy / xp.where(xp.abs(dx) * _MAX_SLOPE > xp.abs(dy), dx, xp.inf)
    return _Edges(xp.minimum(x, next_x), xp.maximum(x, next_x), xp.sign(dx), slope, y - slope * x)


def _compute_intersection(a_x: Array, a_y: Array, b_x: Array, b_y: Array) -> Array:
    """Compute the intersection areas `[pairs]` from coordinates `[vertices, pairs]`."""
    xp = get_namespace(a_x)
    # Relative to a vertex, floats keep their digits for the differences that matter.
    origin_x, origin_y = a_x[:1, :], a_y[:1, :]
    # These broadcast to [edges of a, edges of b, pairs].
    a = _Edges(*(column[:, None, :] for column in _build_edges(a_x - origin_x, a_y - origin_y)))
    b = _Edges(*(column[None, :, :] for column in _build_edges(b_x - origin_x, b_y - origin_y)))
    start = xp.maximum(a.min_x, b.min_x)
    half_width = clamp(xp.minimum(a.max_x, b.max_x) - start, 0.0) * 0.5
    slope = a.slope - b.slope
    # The distance between the two lines at the midpoint, and how much it changes to either end.
    distance = xp.abs(a.intercept - b.intercept + slope * (start + half_width))
    change = xp.abs(slope) * half_width + float(xp.finfo(a_x.dtype).smallest_normal)
    # If the lines do not cross, `larger` is the distance and this is a trapezoid's area. If they
    # do, it is the area of the two triangles.
    larger = xp.maximum(distance, change)
    area_between = half_width * (larger + distance * (distance / larger))
    return xp.abs(xp.sum(xp.sum(area_between * a.sign, axis=0) * b.sign[0, ...], axis=0)) / 2
