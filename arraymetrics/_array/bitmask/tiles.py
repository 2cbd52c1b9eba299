"""A block-sparse bitmap for NumPy masks.

A mask is flattened, packed into bits and cut into *tiles* of `TILE_PIXELS` consecutive pixels. Only
the tiles with a set pixel are stored. An object covers few tiles, so this saves memory, and an
intersection needs to read only the tiles that both masks have.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._array.indexing import segment_sum
from arraymetrics._array.loops import map_concurrently
from arraymetrics._array.rows import map_rows
from arraymetrics._array.typing import Array, as_native

TILE_PIXELS = 2048
CHUNK_TILES = 2**13  # tiles that are packed together; their bits fit in the CPU cache

_TILE_WORDS = TILE_PIXELS // 64


class Tiles(NamedTuple):
    """The non-empty tiles of a table of masks."""

    words: np.ndarray  # [non-empty tiles, words per tile], uint64
    word_row: np.ndarray  # [masks, tiles], the row of `words`; unspecified for an empty tile


def pack_tiles(mask_arrays: Sequence[np.ndarray], tile_count: int) -> tuple[np.ndarray, Tiles]:
    """Pack all `mask_arrays [rows, height, width]` into `tile_count` tiles per mask.

    Returns:
        The number of set pixels in each tile, int32 `[total rows, tiles]`, and the non-empty tiles.
    """

    def extract_tiles(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        words = _pack_chunk(masks, tile_count).reshape(-1)
        tile_maxima = np.maximum.reduceat(words, np.arange(0, words.size, _TILE_WORDS))
        nonempty_index = np.flatnonzero(tile_maxima)
        nonempty_tiles = words.reshape(-1, _TILE_WORDS).take(nonempty_index, 0)
        pixel_counts = np.zeros(len(masks) * tile_count, np.int32)
        pixel_counts[nonempty_index] = _count_bits_per_tile(nonempty_tiles)
        return pixel_counts, nonempty_tiles

    chunks = _split_into_chunks(mask_arrays, tile_count) or [mask_arrays[0]]
    # One core cannot saturate the memory bandwidth, but threads with small chunks only contend for
    # the GIL. Use threads if the average chunk is more than a quarter full.
    total_tiles = tile_count * sum(map(len, chunks))
    if 4 * total_tiles > len(chunks) * CHUNK_TILES:
        results = map_concurrently(extract_tiles, chunks, HOST)
    else:
        results = [extract_tiles(chunk) for chunk in chunks]
    pixel_counts, words = map(np.concat, zip(*results, strict=True))
    word_row = np.cumsum(pixel_counts > 0) - 1
    return pixel_counts.reshape(-1, tile_count), Tiles(words, word_row.reshape(-1, tile_count))


def pack_dense_numpy(mask_arrays: Sequence[np.ndarray], tile_count: int) -> np.ndarray:
    """Pack all `mask_arrays [rows, height, width]` into int32 `[total rows, words]`.

    Each mask is padded with zeros to `tile_count` tiles, and empty tiles are kept.
    """
    no_rows = np.empty((0, tile_count * TILE_PIXELS // 32), np.int32)
    chunks = _split_into_chunks(mask_arrays, tile_count)
    return np.concat(
        [no_rows, *(_pack_chunk(chunk, tile_count).view(np.int32) for chunk in chunks)]
    )


def count_tile_intersections(
    left: Tiles, right: Tiles, left_index: np.ndarray, right_index: np.ndarray, bounds: np.ndarray
) -> Array:
    """Return `[pairs]`: the number of pixels that are set in both masks of each pair.

    Args:
        left: The tiles of the first table of masks.
        right: The tiles of the second table of masks.
        left_index: `[pairs]`, masks of `left`.
        right_index: `[pairs]`, masks of `right`.
        bounds: `[pairs, tiles]`, positive exactly where the tile is non-empty in both masks.
    """

    def count_common_bits(word_rows: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        common_bits = left.words.take(word_rows[0], 0)
        common_bits &= right.words.take(word_rows[1], 0)
        return _count_bits_per_tile(common_bits)

    pair, tile = np.divmod(np.flatnonzero(bounds > 0), bounds.shape[1])
    word_rows = left.word_row[left_index[pair], tile], right.word_row[right_index[pair], tile]
    valid_count = as_native(np.int64(len(pair)))
    counts_per_tile = map_rows(count_common_bits, word_rows, _TILE_WORDS, valid_count, np.int32)
    return segment_sum(pair, len(bounds), counts_per_tile)


def _split_into_chunks(mask_arrays: Sequence[np.ndarray], tile_count: int) -> list[np.ndarray]:
    """Split each of `mask_arrays` along axis 0 into chunks of about `CHUNK_TILES` tiles."""
    chunk_size = CHUNK_TILES // tile_count + 1
    return [
        masks[start : start + chunk_size]
        for masks in mask_arrays
        for start in range(0, len(masks), chunk_size)
    ]


def _pack_chunk(masks: np.ndarray, tile_count: int) -> np.ndarray:
    """Pack `masks [rows, height, width]` into uint64 `[rows, words]`, padded to `tile_count`."""
    row_bytes = tile_count * TILE_PIXELS // 8
    packed = np.packbits(masks.reshape(len(masks), math.prod(masks.shape[1:])), axis=1)
    if packed.shape[1] == row_bytes and packed.flags.c_contiguous:
        return packed.view(np.uint64)
    padded = np.zeros((len(masks), row_bytes), np.uint8)
    padded[:, : packed.shape[1]] = packed
    return padded.view(np.uint64)


def _count_bits_per_tile(words: np.ndarray) -> np.ndarray:
    """Count the set bits in each row of `words [tiles, words per tile]`."""
    return np.einsum("ij->i", np.bitwise_count(words), dtype=np.uint16)
