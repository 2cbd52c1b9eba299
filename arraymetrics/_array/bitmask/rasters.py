"""Masks that keep their two axes, which erosion needs and the flat bits of `Bitmasks` lack."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import arange, cast, full, get_namespace, has_fixed_shapes
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.pytree import Static
from arraymetrics._array.rows import get_chunk_row_count, map_row_slices
from arraymetrics._array.transfer import to_host, to_same_device
from arraymetrics._array.typing import Array

WORD_BITS = 32


class Rasters(NamedTuple):
    """A column of masks: packed where `Bitmasks` are dense, and by reference where those are tiled.

    Attributes:
        sizes: `[rows, 2]`, the height and width of each mask.
        words: Packed only: int32 `[rows, words, width]`, with a line for each column of pixels.
        mask_index: By reference only: `[rows]`, the position of each row's mask in `masks`.
        masks: By reference only: a list of NumPy views `[height, width]` of the input.
    """

    sizes: Array
    words: Array | None = None
    mask_index: Array | None = None
    masks: Static | None = None


def build_rasters(mask_arrays: Sequence[Array], *, by_reference: bool) -> Rasters:
    """Build the column of all `mask_arrays [rows, height, width]`, which may differ in shape."""
    like, shapes = mask_arrays[0], np.array([masks.shape for masks in mask_arrays])
    sizes = to_same_device(np.repeat(shapes[:, 1:], shapes[:, 0], axis=0), like)
    if by_reference:
        views = [mask for masks in mask_arrays for mask in to_host(masks)]
        return Rasters(sizes, mask_index=arange(len(views), like), masks=Static(views))
    _, height, width = shapes.max(axis=0, initial=1).tolist()
    pack_masks = functools.partial(_pack_columns, (-(-height // WORD_BITS), width))
    if has_fixed_shapes(like):
        words = [*map(pack_masks, mask_arrays)]
    else:  # a pixel takes one byte, and a cell four
        chunk_size = get_chunk_row_count(like, height * width // 4)
        words = [
            map_row_slices(pack_masks, masks, chunk_size) if masks.shape[0] else pack_masks(masks)
            for masks in mask_arrays
        ]
    return Rasters(sizes, get_namespace(like).concat(words))


def pad_masks(masks: Array, shape: Sequence[int]) -> Array:
    """Extend the last two axes of `masks [rows, _, _]` to `shape` with zeros."""
    for axis, size in enumerate(shape, 1):
        padding_shape = [*masks.shape]
        padding_shape[axis] = size - masks.shape[axis]
        if padding_shape[axis]:
            padding = full(tuple(padding_shape), 0, masks)
            masks = get_namespace(masks).concat([masks, padding], axis=axis)
    return masks


@jit_or_view_as_numpy
def _pack_columns(shape: tuple[int, int], masks: Array) -> Array:
    """Pack `masks [rows, height, width]` into int32 `[rows, *shape]`, padded with zeros."""
    xp, (row_count, height, width) = get_namespace(masks), masks.shape
    word_count = -(-height // WORD_BITS)
    pixels = pad_masks(cast(cast(masks, xp.bool), xp.uint8), (word_count * WORD_BITS, width))
    # Bytes first and then words, so that no temporary array has an int32 for each pixel.
    bits = xp.reshape(pixels, (row_count, word_count, 4, 8, width))
    bit_shifts = cast(arange(8, masks), xp.uint8)[:, None]
    word_bytes = cast(xp.sum(bits << bit_shifts, axis=3, dtype=xp.uint8), xp.int32)
    byte_shifts = cast(8 * arange(4, masks), xp.int32)[:, None]
    return pad_masks(xp.sum(word_bytes << byte_shifts, axis=2, dtype=xp.int32), shape)
