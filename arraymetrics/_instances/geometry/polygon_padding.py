"""Detect polygons that are padded with a constant, such as (0, 0), instead of their last vertex."""

from arraymetrics._array.backend import get_max_float_dtype, get_namespace
from arraymetrics._array.indexing import transpose_contiguous
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array

COUNTER = "constant_padded_polygons"
ERROR_MESSAGE = (
    "{count} polygons end in a vertex such as (0, 0), (-1, -1) or NaN that lies far from their "
    "other vertices, so they look padded with a constant. Pad a polygon by repeating its last "
    "vertex, or give each image a list of arrays [V, 2]. If that vertex is real, start the polygon "
    "at another one."
)

# With fewer vertices before it, the last one is a corner of a quadrilateral.
_MIN_VERTEX_COUNT = 4
# The distance from which the last vertex is padding, in widths plus heights of the other vertices.
# A real vertex is far more likely to have equal coordinates that are positive.
_MIN_DISTANCE, _MIN_DISTANCE_IF_POSITIVE = 0.5, 4.0


def flag_constant_padding(vertices: Array) -> Array | None:
    """Flag `[rows]` the polygons of `vertices [rows, V, 2]` that end in a distant point (c, c).

    The result is None if V is too small for padding.
    """
    if vertices.shape[1] <= _MIN_VERTEX_COUNT:
        return None
    xp, float_dtype = get_namespace(vertices), get_max_float_dtype(vertices)
    x, y = (transpose_contiguous(vertices[:, :, axis], float_dtype) for axis in range(2))
    constant = x[-1, :]
    is_constant = (x == constant[None, :]) & (y == constant[None, :])
    is_constant = is_constant | (xp.isnan(x) & xp.isnan(y))
    size = distance = xp.zeros_like(constant)
    for axis in (x, y):
        low = xp.min(xp.where(is_constant, xp.inf, axis), axis=0)
        high = xp.max(xp.where(is_constant, -xp.inf, axis), axis=0)
        size = size + (high - low)
        distance = distance + xp.abs(constant - xp.minimum(xp.maximum(constant, low), high))
    min_distance = xp.where(constant > 0, size * _MIN_DISTANCE_IF_POSITIVE, size * _MIN_DISTANCE)
    is_distant = xp.isnan(constant) | (distance > min_distance)
    # A polygon that starts with the same point is a closed ring.
    ends_in_constant = is_constant[-1, :] & ~is_constant[0, :]
    differs_from_next = (x[:-1, :] != x[1:, :]) | (y[:-1, :] != y[1:, :])
    vertex_count = sum_int(differs_from_next & ~is_constant[:-1, :], 0)
    return ends_in_constant & is_distant & (vertex_count >= _MIN_VERTEX_COUNT)
