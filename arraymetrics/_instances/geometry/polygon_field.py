"""The input field for polygons, which may differ in their number of vertices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from arraymetrics._array.backend import get_namespace, has_fixed_shapes, is_array
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics._instances.inputs.blocks import round_up_size
from arraymetrics._instances.inputs.fields import Field, FieldChunks, MissingArray, Shape

MAX_VERTICES = 1_024


def describe_polygon_shape_error(shape: Shape, rows: Sequence[int | str]) -> str | None:
    """Describe why `shape` is not `[*rows, V, 2]`, as the end of a sentence about the array."""
    if shape[:-2] != rows or shape[-1] != 2:
        expected = ", ".join(map(str, (*rows, "V", 2)))
        return (
            f"has shape {list(shape)}; expected [{expected}], the x and y of each polygon's "
            "vertices. Reshape flat coordinates, and pass rotated boxes through "
            "`rotated_box_corners`."
        )
    if shape[-2] > MAX_VERTICES:
        return f"has {shape[-2]:,} vertices; the limit is {MAX_VERTICES:,}. Simplify the polygons."
    if shape[-2] < 3 and 0 not in rows:
        return f"has shape {list(shape)}, but a polygon needs at least 3 vertices."
    return None


@dataclass(frozen=True)
class PolygonField(Field):
    """Polygons `[rows, vertices, 2]`. A shorter one is padded by repeating its last vertex."""

    shape: tuple[int | str, ...] = ("V", 2)

    def adapt_values(self, values: list[Any], types: set[type], row_axes: int) -> list[Any]:
        """Stack an image's list of polygons into one array."""
        has_lists = row_axes == 1 and types & {list, tuple}
        return [*map(_stack_polygons, values)] if has_lists else values

    def describe_shape_error(self, shape: Shape, rows: Shape) -> str | None:
        """Also check the number of vertices."""
        return describe_polygon_shape_error(shape, rows)

    def build_column(self, chunks: FieldChunks) -> Array:
        """Pad all polygons of a block to one number of vertices, and concatenate them."""
        vertex_count = max(array.shape[1] for array in chunks.arrays)
        if has_fixed_shapes(chunks.consumer) and chunks.padded_labels is None:
            # A power of two, so that compiled code is reused.
            vertex_count = round_up_size(vertex_count, min_size=1)
        arrays = [_pad_vertices(array, vertex_count) for array in chunks.arrays]
        return super().build_column(chunks._replace(arrays=arrays))

    def pad(self, rows: np.ndarray, row_shape: Shape) -> np.ndarray:
        """Repeat the last vertex of each polygon."""
        return np.asarray(_pad_vertices(rows, row_shape[0]))


def _stack_polygons(polygons: Any) -> Any:
    """Stack a list of arrays `[V, 2]`. Return anything else unchanged, for validation to see."""
    if not isinstance(polygons, list | tuple):
        return polygons
    if not polygons:
        return MissingArray(0)
    for polygon in polygons:
        if not is_array(polygon):
            actual = f"a {get_type_name(polygon)}"
        elif polygon.ndim != 2 or not polygon.shape[0] or polygon.shape[1] != 2:
            actual = f"an array {list(polygon.shape)}"
        else:
            continue
        raise InputTypeError(
            "An image's 'polygons' must be one array [N, V, 2] or a list of arrays [V, 2], "
            f"but the list holds {actual}."
        )
    vertex_count = max(polygon.shape[0] for polygon in polygons)
    padded = [_pad_vertices(polygon, vertex_count) for polygon in polygons]
    return get_namespace(polygons[0]).stack(padded)


def _pad_vertices(polygons: Array, vertex_count: int) -> Array:
    """Extend `polygons [..., V, 2]` to `vertex_count` vertices by repeating the last one."""
    *row_axes, current_count, _ = polygons.shape
    if current_count == vertex_count:
        return polygons
    xp = get_namespace(polygons)
    padding = xp.broadcast_to(polygons[..., -1:, :], (*row_axes, vertex_count - current_count, 2))
    return xp.concat([polygons, padding], axis=-2)
