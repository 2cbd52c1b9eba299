"""Decode pairs of run-length encodings to packed bits within their bounding box, for erosion."""

import numpy as np

from arraymetrics._array.bitmask.boundaries import (
    HOST_WORD_BITS,
    PairLines,
    count_host_boundary_pixels,
)
from arraymetrics._instances.geometry.rle import compute_rle_boxes, get_rle_sizes, list_strings
from arraymetrics._instances.geometry.rle_strings import decode_runs


def count_rle_boundary_pixels(
    first_rles: np.ndarray, second_rles: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """Apply `count_host_boundary_pixels` to two columns `[pairs]` of non-empty, valid RLEs."""
    boxes = np.stack([*map(compute_rle_boxes, (first_rles, second_rles))]).astype(np.int64)
    origins = boxes[..., :2].min(axis=0)
    widths, heights = ((boxes[..., :2] + boxes[..., 2:]).max(axis=0) - origins).T
    # A line is a column of pixels. Word counts are powers of two, so that many pairs share one.
    word_counts = 2 ** np.ceil(np.log2(-(-heights // HOST_WORD_BITS))).astype(np.int64)
    shapes = np.stack([word_counts, widths + 1], axis=1)

    def read_lines(pairs: np.ndarray) -> PairLines:
        rles = np.concat([first_rles[pairs], second_rles[pairs]])
        word_count, line_counts = int(word_counts[pairs[0]]), shapes[pairs, 1]
        words = _decode_crops(
            rles, np.tile(origins[pairs], (2, 1)), np.tile(line_counts, 2), word_count
        )
        # A run that continues in the next column has also set the bits below the image.
        bit_counts = heights[pairs, None] - HOST_WORD_BITS * np.arange(word_count)
        image_bits = np.repeat((1 << bit_counts.clip(0, HOST_WORD_BITS)) - 1, line_counts, axis=0)
        words = words.reshape(2, -1, word_count) & image_bits
        return PairLines(np.ascontiguousarray(words.swapaxes(1, 2)), line_counts)

    return count_host_boundary_pixels(read_lines, shapes, radii)


def _decode_crops(
    rles: np.ndarray, origins: np.ndarray, line_counts: np.ndarray, word_count: int
) -> np.ndarray:
    """Decode `line_counts [masks]` columns from each `origins [masks, 2]` (x, y), to flat words."""
    runs = decode_runs(list_strings(rles))
    rows = np.flatnonzero(runs.lengths[:, 1])
    masks = np.arange(len(rles)).repeat(np.diff(runs.offsets))[rows]
    areas = get_rle_sizes(rles).prod(axis=1)
    pixel_starts, pixel_stops = runs.compute_edges()[rows].T - (np.cumsum(areas) - areas)[masks]
    image_heights = rles["height"][masks]
    line_bits = word_count * HOST_WORD_BITS
    first_lines = np.cumsum(line_counts) - line_counts
    bit_offsets = ((first_lines - origins[:, 0]) * line_bits - origins[:, 1])[masks]

    def find_bits(pixels: np.ndarray) -> np.ndarray:
        return bit_offsets + pixels + pixels // image_heights * (line_bits - image_heights)

    starts, stops = find_bits(pixel_starts), find_bits(pixel_stops - 1) + 1
    return _fill_runs(starts, stops, int(line_counts.sum()) * word_count)


def _fill_runs(starts: np.ndarray, stops: np.ndarray, word_count: int) -> np.ndarray:
    """Set the bits of the disjoint ranges `starts:stops` in int64 `[word_count]`.

    As one long integer, a range is `2**stop - 2**start`. A word that begins inside one borrows 1.
    """
    words, depth_changes = np.zeros((2, word_count + 1), np.int64)
    for positions, sign in ((starts, -1), (stops, 1)):
        word_index = positions // HOST_WORD_BITS
        np.add.at(words, word_index, sign << (positions & (HOST_WORD_BITS - 1)))
        np.add.at(depth_changes, word_index + 1, sign)
    return (words + np.cumsum(depth_changes))[:-1]
