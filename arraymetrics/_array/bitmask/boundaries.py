"""Count the pixels in the intersection and the union of two masks' boundaries.

On an accelerator and under fixed shapes, all masks are eroded together. On the host only the
requested pairs are, and only the lines of pixels in which they are set.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import HOST, arange, full, get_namespace, get_tuning
from arraymetrics._array.bitmask import Bitmasks, count_intersections, wrap_dense_words
from arraymetrics._array.bitmask.erosion import extract_boundaries
from arraymetrics._array.bitmask.rasters import pad_masks
from arraymetrics._array.indexing import take
from arraymetrics._array.typing import Array

HOST_WORD_BITS = 64


class PairLines(NamedTuple):
    """The lines of pixels of several pairs of masks, end to end, in the layout of `erosion`.

    Attributes:
        words: int64 `[2, words, lines]`, the first and the second mask of each pair.
        line_counts: `[pairs]`. A pair's last line is empty, which separates it from the next pair.
    """

    words: np.ndarray
    line_counts: np.ndarray


def count_host_boundary_pixels(
    read_lines: Callable[[np.ndarray], PairLines], shapes: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """Count the intersection and the union of each pair's boundaries, as `[2, pairs]`.

    Args:
        read_lines: Takes the indices of pairs that have the same number of words in a line.
        shapes: `[pairs, 2]`, the words in a line, and an upper bound of the number of lines.
        radii: `[pairs]`, the radius of the erosion.
    """
    counts = np.zeros((2, len(radii)), np.int64)
    for pairs in _iter_chunks(shapes, radii):
        words, line_counts = read_lines(pairs)
        boundaries = extract_boundaries(words, int(radii[pairs[0]]))
        first, second = np.asarray(boundaries).view(np.uint64)
        bit_counts = np.bitwise_count(np.stack([first & second, first | second]))
        line_offsets = np.cumsum(line_counts) - line_counts
        counts[:, pairs] = np.add.reduceat(bit_counts.sum(1, np.int64), line_offsets, axis=1)
    return counts


def _iter_chunks(shapes: np.ndarray, radii: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of pairs with equal radii and word counts, in chunks that fit the cache."""
    order = np.lexsort((shapes[:, 0], radii))
    # An erosion step holds several temporary arrays for both masks.
    chunk_ids = np.cumsum(4 * shapes[order].prod(axis=1)) // get_tuning(HOST).chunk_cells
    keys = np.stack([radii[order], shapes[order, 0], chunk_ids])
    if len(order):
        yield from np.split(order, np.flatnonzero(np.diff(keys).any(axis=0)) + 1)


def count_dense_boundary_pixels(
    first_masks: list[np.ndarray], second_masks: list[np.ndarray], radii: np.ndarray
) -> np.ndarray:
    """Apply `count_host_boundary_pixels` to pairs of NumPy masks `[height, width]`."""
    sizes = np.array([mask.shape for mask in first_masks], np.int64).reshape(-1, 2)
    shapes = np.stack([-(-sizes[:, 1] // HOST_WORD_BITS), sizes[:, 0] + 1], axis=1)

    def read_lines(pairs: np.ndarray) -> PairLines:
        word_count, line_counts = shapes[pairs[0], 0], shapes[pairs, 1]
        line_offsets = np.cumsum(line_counts) - line_counts
        words = np.zeros((2, line_counts.sum(), word_count), "<i8")
        for line_bytes, masks in zip(
            words.view(np.uint8), (first_masks, second_masks), strict=True
        ):
            for pair, offset in zip(pairs.tolist(), line_offsets.tolist(), strict=True):
                packed = np.packbits(masks[pair], axis=1, bitorder="little")
                line_bytes[offset : offset + len(packed), : packed.shape[1]] = packed
        # Of consecutive empty lines, the first suffices.
        is_set = np.bitwise_or.reduce((words[0] | words[1]).T.copy()) != 0
        is_selected = is_set | np.roll(is_set, 1)
        is_selected[line_offsets] = True
        selected_words = np.ascontiguousarray(words[:, is_selected].swapaxes(1, 2), np.int64)
        return PairLines(selected_words, np.add.reduceat(is_selected, line_offsets, dtype=np.int64))

    return count_host_boundary_pixels(read_lines, shapes, radii)


def pack_with_boundaries(tables: list[Array], radii: Array, max_radius: int) -> Bitmasks:
    """Build one table with all masks of `tables`, followed by their boundaries.

    Args:
        tables: The `words` of packed `Rasters`.
        radii: `[total rows]`, the radius of each mask's erosion.
        max_radius: An upper bound of `radii`.
    """
    xp = get_namespace(radii)
    word_count, width = (max(words.shape[axis] for words in tables) for axis in (1, 2))
    words = xp.concat([pad_masks(words, (word_count, width)) for words in tables])
    words = xp.concat([words, extract_boundaries(words, max_radius, radii)])
    return wrap_dense_words(xp.reshape(words, (words.shape[0], word_count * width)))


def count_packed_pixels(
    table: Bitmasks, pairs: tuple[Array, Array], valid_count: Array
) -> tuple[Array, Array, Array]:
    """Count the pixels of pairs of masks in a `table` from `pack_with_boundaries`.

    Returns:
        The intersection of the masks, and the intersection and the union of their boundaries, each
        `[pairs]`. The results of pairs after the first `valid_count` are unspecified.
    """
    xp, mask_count = get_namespace(valid_count), table.counts.shape[0] // 2
    # A compiled loop is a host synchronization, so masks and boundaries alternate in a single one.
    row_offsets = mask_count * arange(2, valid_count)[None, :]
    first, second = (xp.reshape(index[:, None] + row_offsets, (-1,)) for index in pairs)
    zeros = full(first.shape[0], 0, first)
    counts = count_intersections(table, table, (first, second), 2 * valid_count, zeros)
    counts = xp.reshape(counts, (pairs[0].shape[0], 2))
    first_area, second_area = (take(table.counts, index + mask_count) for index in pairs)
    return counts[:, 0], counts[:, 1], first_area + second_area - counts[:, 1]
