"""Pack binary masks into bits, and count the pixels in the intersection of two masks.

There are two representations. The *dense* one has a bit for every pixel, and serves accelerators
and fixed shapes. The *tiled* one (`tiles.py`) is sparse, and serves eager work on the CPU.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    arange,
    cast,
    full,
    get_index_dtype,
    get_library,
    get_namespace,
    get_tuning,
    has_fixed_shapes,
    is_host,
    is_on_accelerator,
)
from arraymetrics._array.bitmask.rasters import Rasters
from arraymetrics._array.bitmask.tiles import (
    TILE_PIXELS,
    count_tile_intersections,
    pack_dense_numpy,
    pack_tiles,
)
from arraymetrics._array.bits import pad_columns, popcount
from arraymetrics._array.indexing import scatter, take
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.numpy_views import as_numpy, as_tensor, is_cpu_tensor
from arraymetrics._array.pytree import Static, map_leaves
from arraymetrics._array.rows import map_rows
from arraymetrics._array.transfer import to_host, to_same_device
from arraymetrics._array.typing import Array, InputArray, as_native


class Bitmasks(NamedTuple):
    """Packed masks, one per row. The layout of `words` and `tiles` is private to this package."""

    counts: Array  # [rows], the number of set pixels
    # int32. Dense: `[rows, words]`, the bits. Tiled: `[rows, tiles]`, the set pixels in each tile.
    words: Array
    tile_row: Array | None = None  # tiled only: [rows], the index of each mask in `tiles`
    tiles: Static | None = None  # tiled only: the `Tiles`, which stay intact when rows are selected
    boxes: Array | None = None  # [rows, 4], from `compute_mask_boxes`, if a caller adds them
    rasters: Rasters | None = None  # from `build_rasters`, if a caller adds them


def pack_bits(mask_arrays: Sequence[Array], consumer: InputArray) -> Bitmasks:
    """Pack the masks of all `mask_arrays` into one table. A pixel is set if it is not zero.

    The bit that a pixel gets depends only on its position and on the size of its mask.

    Args:
        mask_arrays: Arrays `[rows, height, width]`, which may differ in shape.
        consumer: An array of the library that will use the result. For JAX, it is always dense.
    """
    like = mask_arrays[0]
    if is_cpu_tensor(like):
        return map_leaves(as_tensor, pack_bits([*map(as_numpy, mask_arrays)], consumer))
    max_pixels = max(math.prod(masks.shape[1:]) for masks in mask_arrays)
    tile_count = max(math.ceil(max_pixels / TILE_PIXELS), 1)
    native_arrays = [as_native(masks) for masks in mask_arrays]
    if is_host(like) and not has_fixed_shapes(consumer):
        tile_counts, tiles = pack_tiles(native_arrays, tile_count)
        counts = cast(tile_counts.sum(1, dtype=tile_counts.dtype), np.int64)
        return Bitmasks(counts, tile_counts, arange(counts.shape[0], counts), Static(tiles))
    words: Array
    if is_host(like):
        words = pack_dense_numpy(native_arrays, tile_count)
    elif get_library(like) == "torch":
        from arraymetrics._array.bitmask.staging import pack_dense_torch

        words = pack_dense_torch(native_arrays, tile_count)
    else:
        word_count = tile_count * TILE_PIXELS // 32
        words = get_namespace(like).concat(
            [pad_columns(_pack_dense_portable(None, masks), word_count) for masks in mask_arrays]
        )
    return wrap_dense_words(words)


def wrap_dense_words(words: Array) -> Bitmasks:
    """Build the dense table whose bits are int32 `words [rows, words]`."""
    return Bitmasks(_count_bits_in_chunks(None, words), words)


def count_intersections(
    left: Bitmasks,
    right: Bitmasks,
    pairs: tuple[Array, Array],
    valid_count: Array,
    min_intersections: Array,
) -> Array:
    """Return `[pairs]`: the number of pixels that are set in both masks of each pair.

    Args:
        left: The first table of masks.
        right: The second table of masks.
        pairs: Indices `[pairs]` into `left`, and into `right`.
        valid_count: A scalar. The results of pairs after this many are unspecified.
        min_intersections: `[pairs]`. A smaller intersection may be reported as 0.
    """
    xp, width = get_namespace(valid_count), min(left.words.shape[1], right.words.shape[1])

    def take_words(left_index: Array, right_index: Array) -> tuple[Array, Array]:
        return take(left.words, left_index)[:, :width], take(right.words, right_index)[:, :width]

    def count_chunk(chunk: tuple[Array, ...]) -> Array:
        left_index, right_index, min_counts = chunk
        if left.tiles is None or right.tiles is None:
            return _count_bits_per_row(xp.bitwise_and(*take_words(left_index, right_index)))
        assert left.tile_row is not None
        assert right.tile_row is not None
        # In each tile, the smaller pixel count is an upper bound on the intersection. Compare the
        # bits only for the pairs whose total bound is at least the minimum.
        tile_bounds = xp.minimum(*take_words(left_index, right_index))
        candidates = xp.nonzero(tile_bounds.sum(1, dtype=tile_bounds.dtype) >= min_counts)[0]
        counts = count_tile_intersections(
            left.tiles.value,
            right.tiles.value,
            to_host(take(left.tile_row, take(left_index, candidates))),
            to_host(take(right.tile_row, take(right_index, candidates))),
            to_host(take(tile_bounds, candidates)),
        )
        zeros = xp.zeros_like(left_index)
        return scatter(zeros, candidates, to_same_device(counts, left_index), "set")

    cells_per_pair = width // get_tuning(valid_count).mask_words_per_cell
    rows, dtype = (*pairs, min_intersections), get_index_dtype(valid_count)
    return map_rows(count_chunk, rows, cells_per_pair, valid_count, dtype)


@jit_or_view_as_numpy
def compute_mask_boxes(_: None, masks: Array) -> Array:
    """Compute the bounding boxes of `masks [rows, height, width]`, as int32 xyxy `[rows, 4]`.

    The far edges are exclusive. An empty mask gets zeros.
    """
    xp = get_namespace(masks)
    if 0 in masks.shape:
        return full((masks.shape[0], 4), 0, masks, xp.int32)
    starts, stops = [], []
    for reduced_axis in (1, 2):
        is_set = cast(xp.any(masks, axis=reduced_axis), xp.bool)
        size = is_set.shape[1]
        positions = cast(arange(size, is_set), xp.int32)[None, :]
        stops.append(xp.max(xp.where(is_set, positions + 1, 0), axis=1))
        starts.append(xp.minimum(xp.min(xp.where(is_set, positions, size), axis=1), stops[-1]))
    return xp.stack([*starts, *stops], axis=1)


@jit_or_view_as_numpy
def _pack_dense_portable(_: None, masks: Array) -> Array:
    """Pack `masks [rows, height, width]` into int32 `[rows, words]`.

    The pixels of a mask are cut into 32 equal slices, and slice `n` becomes bit `n` of the words.
    """
    xp, row_count = get_namespace(masks), masks.shape[0]
    pixels = cast(xp.reshape(masks, (row_count, math.prod(masks.shape[1:]))), xp.bool)
    pixels = pad_columns(pixels, 32)
    bit_planes = xp.reshape(pixels, (row_count, 32, pixels.shape[1] // 32))
    # XLA vectorizes this chain of ORs, and it needs no int32 copy of all the pixels.
    shifted_planes = (cast(bit_planes[:, bit, :], xp.int32) << bit for bit in range(32))
    return functools.reduce(operator.or_, shifted_planes)


@jit_or_view_as_numpy
def _count_bits_in_chunks(_: None, words: Array) -> Array:
    """Count the set bits in each row of `words [rows, words]`, with bounded temporary memory."""
    # On an accelerator XLA fuses the count, and a loop would add host synchronizations.
    if has_fixed_shapes(words) and is_on_accelerator(words):
        return _count_bits_per_row(words)
    cells_per_row = words.shape[1] // get_tuning(words).mask_words_per_cell
    row_count = full((), words.shape[0], words)
    return map_rows(_count_bits_per_row, words, cells_per_row, row_count, get_index_dtype(words))


def _count_bits_per_row(words: Array) -> Array:
    """Count the set bits in each row of `words [rows, words]`."""
    return get_namespace(words).sum(popcount(words), axis=1, dtype=get_index_dtype(words))
