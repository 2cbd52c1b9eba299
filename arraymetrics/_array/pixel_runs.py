"""Reduce NumPy label maps to few rows, each of which stands for pixels with equal values.

Label maps mostly consist of long runs, whose ends a vectorized comparison finds. A histogram then
merges the runs with equal values, or the pixels themselves where runs are short.
"""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.backend import HOST, get_tuning
from arraymetrics._array.loops import get_thread_count, map_concurrently

# The columns `[rows]`: the value in each label map, the image, and the number of pixels.
RunTable: TypeAlias = list[np.ndarray]

# If the mean run is shorter than this, finding the runs costs more than it saves.
MIN_RUN_LENGTH = 4
# A histogram merges the equal rows of a chunk that has this many, unless it needs too many bins.
MIN_HISTOGRAM_ROWS = 2**12
MAX_BINS_PER_ROW = 8
# The consumer gets about this many rows at a time, which amortize its calls and fit in the cache.
TABLE_ROWS = 2**14
# In multiples of `chunk_cells`: the fewest pixels for which threads pay off, and the largest chunk.
MIN_THREADED_FACTOR, MAX_CHUNK_FACTOR = 16, 4
# `np.bincount` first converts its input to 64 bits, so it gets slices that fit in the cache.
BINCOUNT_ROWS = 2**16
# `np.nonzero` branches on each flag, which is slow, unless more than one in this many is true.
_BRANCHLESS_PERIOD = 10


class _Region(NamedTuple):
    """Whole consecutive images of one size, or consecutive rows of one image."""

    maps: list[np.ndarray]  # each `[images, rows, width]`
    first_image: int


def iter_run_tables(groups: Sequence[Sequence[Any]], by_image: bool) -> Iterator[RunTable]:
    """Yield int64 tables that together count every pixel of the `groups` of `fold_pixels` once."""
    tables, row_count = [], 0
    chunk_pixels, thread_count = _choose_chunking(sum(maps[0].size for maps in groups))
    for table in _reduce_chunks(_split_groups(groups, chunk_pixels), by_image, thread_count):
        for start in range(0, len(table[0]), TABLE_ROWS):
            tables.append([column[start : start + TABLE_ROWS] for column in table])
            row_count += len(tables[-1][0])
            if row_count >= TABLE_ROWS:
                yield _concat_tables(tables)
                tables, row_count = [], 0
    if tables:
        yield _concat_tables(tables)


def _concat_tables(tables: list[RunTable]) -> RunTable:
    return [np.concatenate(parts, dtype=np.int64) for parts in zip(*tables, strict=True)]


def _choose_chunking(pixel_count: int) -> tuple[int, int]:
    """Return the number of pixels in a chunk, and the number of threads."""
    min_pixels = get_tuning(HOST).chunk_cells
    if pixel_count < MIN_THREADED_FACTOR * min_pixels or (threads := get_thread_count(HOST)) == 1:
        return min_pixels, 1
    # Threads contend less for the GIL between longer calls, but a larger chunk takes more memory.
    balanced_pixels = pixel_count // (3 * threads)
    return min(max(balanced_pixels, min_pixels), MAX_CHUNK_FACTOR * min_pixels), threads


def _split_groups(groups: Sequence[Sequence[np.ndarray]], chunk_pixels: int) -> list[list[_Region]]:
    """Split large label maps and combine small ones, into chunks of regions of equal dtypes."""
    chunks: list[list[_Region]] = []
    free_pixels, chunk_dtypes = 0, None
    for region in _iter_regions(groups, chunk_pixels):
        size, dtypes = region.maps[0].size, [label_map.dtype for label_map in region.maps]
        if size > 2 * free_pixels or dtypes != chunk_dtypes:
            chunks.append([])
            free_pixels, chunk_dtypes = chunk_pixels, dtypes
        chunks[-1].append(region)
        free_pixels -= size
    return chunks


def _iter_regions(groups: Sequence[Sequence[np.ndarray]], max_pixels: int) -> Iterator[_Region]:
    """Yield views of the label maps that have at most about `max_pixels` pixels."""
    first_image = 0
    for maps in groups:
        *leading_shape, height, width = maps[0].shape
        image_count, image_size = math.prod(leading_shape), height * width
        maps = [label_map.reshape(image_count, height, width) for label_map in maps]
        if 0 < image_count * image_size <= max_pixels:
            yield _Region(maps, first_image)
        elif image_size:
            image_step = max(max_pixels // image_size, 1)
            row_step = math.ceil(height / max(round(image_size / max_pixels), 1))
            for image in range(0, image_count, image_step):
                for row in range(0, height, row_step):
                    index = np.s_[image : image + image_step, row : row + row_step]
                    yield _Region([label_map[index] for label_map in maps], first_image + image)
        first_image += image_count


def _reduce_chunks(
    chunks: list[list[_Region]], by_image: bool, thread_count: int
) -> Iterator[RunTable]:
    """Yield the table of each chunk, in any order."""
    if thread_count == 1:
        yield from (_reduce_chunk(chunk, by_image) for chunk in chunks)
        return
    row_limit = get_tuning(HOST).chunk_cells // 4

    def reduce_next_chunks(remaining: Iterable[list[_Region]]) -> list[RunTable]:
        """Take chunks until their tables reach `row_limit`, which bounds the memory."""
        tables, row_count = [], 0
        for chunk in remaining:
            tables.append(_reduce_chunk(chunk, by_image))
            row_count += len(tables[-1][0])
            if row_count >= row_limit:
                break
        return tables

    queues = [iter(chunks[index::thread_count]) for index in range(thread_count)]
    while queues := [queue for queue in queues if operator.length_hint(queue)]:
        for tables in map_concurrently(reduce_next_chunks, queues, HOST):
            yield from tables


def _reduce_chunk(regions: list[_Region], by_image: bool) -> RunTable:
    """Return a table with a row for each run, or for each distinct combination of values."""
    maps = [
        parts[0].reshape(-1) if len(parts) == 1 else np.concatenate(parts, axis=None)
        for parts in zip(*(region.maps for region in regions), strict=True)
    ]
    image_ids, image_sizes = [0], [len(maps[0])]
    if by_image:
        image_ids = [first + index for views, first in regions for index in range(len(views[0]))]
        image_sizes = [views[0][0].size for views, _ in regions for _ in range(len(views[0]))]
    offsets = np.array([0, *image_sizes]).cumsum()
    boundaries = _find_run_boundaries(maps, offsets)
    if boundaries is None:
        columns, counts = maps, None
    else:
        starts = boundaries[:-1]
        # `take` is faster than indexing, but would first copy all of a strided array.
        columns = [x.take(starts, mode="wrap") if x.flags.contiguous else x[starts] for x in maps]
        counts, offsets = boundaries[1:] - starts, boundaries.searchsorted(offsets)
    row_count = len(columns[0])
    if len(image_ids) > 1:
        columns.append(np.array(image_ids, np.int32).repeat(offsets[1:] - offsets[:-1]))
    if row_count >= MIN_HISTOGRAM_ROWS and (merged := _merge_equal_rows(columns, counts)):
        columns, counts = merged
    if len(image_ids) == 1:
        columns.append(np.full(len(columns[0]), image_ids[0], np.int32))
    return [*columns, np.ones(row_count, np.int8) if counts is None else counts]


def _find_run_boundaries(maps: list[np.ndarray], offsets: np.ndarray) -> np.ndarray | None:
    """Return the indices at which one of `maps [pixels]` changes, and `offsets`, sorted.

    Returns None if the runs are short. `offsets` includes 0 and the number of pixels.
    """
    size = len(maps[0])
    flags = np.empty(size // 8 * 8 + 8, bool)
    is_change = flags[1:size]
    np.not_equal(maps[0][1:], maps[0][:-1], out=is_change)
    for label_map in maps[1:]:
        is_change |= label_map[1:] != label_map[:-1]
    flags[size:] = False
    flags[offsets] = True

    # First find the words of 8 flags that are not 0, then the flags in those words.
    words = flags.view(np.uint64)
    padding_count = len(words) // (_BRANCHLESS_PERIOD - 1) + 1
    is_nonzero = np.ones(len(words) + padding_count, bool)
    np.not_equal(words, 0, out=is_nonzero[: len(words)])
    word_index = is_nonzero.nonzero()[0][:-padding_count]
    if 2 * len(word_index) > len(words):
        return flags.nonzero()[0] if np.count_nonzero(flags) * MIN_RUN_LENGTH <= size else None
    flag_index = words.take(word_index, mode="wrap").view(bool).nonzero()[0]
    return word_index.take(flag_index >> 3, mode="wrap") << 3 | flag_index & 7


def _merge_equal_rows(
    columns: list[np.ndarray], counts: np.ndarray | None
) -> tuple[list[np.ndarray], np.ndarray] | None:
    """Return the distinct rows of `columns`, and the sums of their `counts`, which default to 1.

    Returns None if the histogram would have too many bins.
    """
    ranges = [(int(column.min()), int(column.max())) for column in columns]
    shape = [high - low + 1 for low, high in ranges]
    bin_count = math.prod(shape)
    if bin_count > MAX_BINS_PER_ROW * len(columns[0]) or any(high >= 2**63 for _, high in ranges):
        return None
    # Unsigned arithmetic is modular, so a key is correct even if one of its terms does not fit.
    dtype, modulus = (np.uint16, 2**16) if bin_count < 2**16 else (np.uint32, 2**32)
    keys: np.ndarray = columns[0].astype(dtype)
    min_key = ranges[0][0]
    for column, (low, _), width in zip(columns[1:], ranges[1:], shape[1:], strict=True):
        keys *= width
        keys += column.astype(dtype)
        min_key = min_key * width + low
    if min_key:
        keys -= min_key % modulus
    step = max(BINCOUNT_ROWS, 4 * bin_count)
    slices = (slice(start, start + step) for start in range(0, len(keys), step))
    weights: Any = counts
    histograms = (
        np.bincount(keys[rows], None if counts is None else weights[rows], bin_count)
        for rows in slices
    )
    histogram = functools.reduce(np.add, histograms)
    bins = (histogram > 0).nonzero()[0]
    digits = zip(np.unravel_index(bins, shape), ranges, strict=True)
    return [digit + low for digit, (low, _) in digits], histogram[bins].astype(np.int64)
