"""Count the combinations of values that the pixels of several label maps have.

A kernel is written once, for rows that each stand for some number of pixels. With NumPy a row is a
run of equal pixels, so that the kernel sees few. Other libraries give it every pixel, in chunks
whose shapes do not depend on values, and so never synchronize with the host.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from arraymetrics._array.backend import (
    arange,
    cast,
    full,
    get_index_dtype,
    get_library,
    get_namespace,
    get_tuning,
    has_fixed_shapes,
)
from arraymetrics._array.indexing import scatter
from arraymetrics._array.loops import mark_device_varying
from arraymetrics._array.pixel_runs import iter_run_tables
from arraymetrics._array.typing import Array, as_native

State = TypeVar("State")

# The temporary arrays of a chunk may take this multiple of the memory of the label maps.
MEMORY_FACTOR = 2
# Smaller chunks would cost more in calls than they save in memory.
MIN_CHUNK_PIXELS = 2**16


class Pixels(NamedTuple):
    """Rows that each stand for pixels of one image that have the same values.

    The arrays broadcast against each other. With NumPy they are `[rows]`. Otherwise `values` are
    `[images, columns]`, and `images` and `counts` are `[images, 1]`.

    Attributes:
        values: The value in each label map, in the index dtype or in int32.
        images: The index of the image, counted through all groups.
        counts: The number of pixels, in the index dtype. Several rows may have equal values.
    """

    values: tuple[Array, ...]
    images: Array
    counts: Array


def fold_pixels(
    step: Callable[[State, Pixels], State],
    state: State,
    groups: Sequence[Sequence[Array]],
    bytes_per_pixel: int = 32,
    *,
    by_image: bool = True,
) -> State:
    """Apply `state = step(state, pixels)` to chunks that together have every pixel once.

    Args:
        step: Returns the next state.
        state: The initial state.
        groups: Each has integer or boolean label maps of one shape `[..., height, width]`, such as
            predictions and targets. The leading axes number the images.
        bytes_per_pixel: The size of the temporary arrays that `step` holds at a time for a row,
            including `values`. It determines the chunk size.
        by_image: Whether `step` reads `images`. Otherwise a row may stand for several images.

    Returns:
        The final state.
    """
    if groups and get_library(groups[0][0]) == "numpy":
        for *values, images, counts in iter_run_tables(groups, by_image):
            state = step(state, Pixels(tuple(values), images, counts))
        return state
    total_bytes = sum(math.prod(x.shape) * _get_item_size(x) for maps in groups for x in maps)
    first_image = 0
    for maps in groups:
        like, shape = maps[0], (math.prod(maps[0].shape[:-2]), math.prod(maps[0].shape[-2:]))
        chunk_pixels = max(MEMORY_FACTOR * total_bytes // bytes_per_pixel, MIN_CHUNK_PIXELS)
        chunk_pixels = min(chunk_pixels, get_tuning(like).chunk_cells)
        if 0 not in shape:
            rows = [get_namespace(like).reshape(label_map, shape) for label_map in maps]
            images = arange(shape[0], like)[:, None] + first_image
            state = _fold_columns(step, state, rows, images, max(chunk_pixels // shape[0], 1))
        first_image += shape[0]
    return state


def add_pixel_counts(totals: Array, bins: Array, counts: Array) -> Array:
    """Add `counts` to the entries `bins` of `totals [bins]`, without a host synchronization.

    `counts` broadcasts to the shape of `bins`, which are in range. `totals` may be modified in
    place, so use only the result afterwards.
    """
    xp = get_namespace(totals)
    counts = xp.broadcast_to(cast(counts, totals.dtype), bins.shape)
    bins = cast(xp.reshape(bins, (-1,)), get_index_dtype(bins))
    return scatter(totals, bins, xp.reshape(counts, (-1,)), "add")


def _fold_columns(
    step: Callable[[State, Pixels], State],
    state: State,
    maps: list[Array],
    images: Array,
    width: int,
) -> State:
    """Apply `step` to slices of `width` columns of `maps [images, pixels]`.

    Every slice has all images, so a batch that is sharded by image stays on its devices.
    """
    # A broadcast scalar takes no memory for each pixel, even when it is flattened.
    counts = get_namespace(images).broadcast_to(full((), 1, images), images.shape)
    column_count = maps[0].shape[1]

    def add_slices(state: State, slices: Iterator[Any]) -> State:
        return step(state, Pixels(tuple(map(_widen_values, slices)), images, counts))

    start = 0
    if has_fixed_shapes(images) and column_count >= 2 * width:
        from jax import lax

        def add_chunk(index: Any, state: State) -> State:
            slices = (lax.dynamic_slice_in_dim(as_native(x), index * width, width, 1) for x in maps)
            return mark_device_varying(add_slices(state, slices), state)

        state = lax.fori_loop(0, column_count // width, add_chunk, mark_device_varying(state, maps))
        start = column_count // width * width
    for first in range(start, column_count, width):
        columns = slice(first, min(first + width, column_count))
        state = add_slices(state, (label_map[:, columns] for label_map in maps))
    return state


def _widen_values(values: Array) -> Array:
    """Convert `values` to int32 if that holds them all, and otherwise to the index dtype."""
    xp = get_namespace(values)
    fits = _get_item_size(values) < 4 or values.dtype == xp.int32
    return cast(values, xp.int32 if fits else get_index_dtype(values))


def _get_item_size(array: Array) -> int:
    """Return the bytes of an element of an integer or boolean `array`."""
    xp = get_namespace(array)
    if hasattr(array.dtype, "itemsize"):
        return int(array.dtype.itemsize)
    return 1 if array.dtype == xp.bool else int(xp.iinfo(array.dtype).bits) // 8
