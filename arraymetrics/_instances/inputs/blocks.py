"""Blocks: ranges of consecutive images that are small enough to match in bounded memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    HOST,
    full,
    get_namespace,
    get_tuning,
    has_fixed_shapes,
    is_host,
)
from arraymetrics._array.indexing import take
from arraymetrics._array.loops import get_thread_count
from arraymetrics._array.numpy_views import is_cpu_tensor
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.rows import slice_rows
from arraymetrics._array.scans import cumsum
from arraymetrics._array.transfer import to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances import limits

MAX_BLOCK_IMAGES = 2**15  # at most 2**19, so that the sort keys of `fold_pairs` fit
HAS_FLAT_PREDS = "has_flat_preds"  # a column of `Block.images`, present only if it is true
_MIN_ROWS_PER_THREAD = 2**16  # fewer rows do not amortize the overhead of a thread
_MIN_PADDED_SIZE = 8  # all smaller batches and images share one compilation


class Block(NamedTuple):
    """The columns of consecutive images, with the rows of all images end to end.

    Attributes:
        preds: Columns `[preds, ...]`. A negative label marks a padding row.
        targets: Columns `[targets, ...]`, likewise.
        images: Columns `[images, ...]`: the row counts "preds" and "targets", and the per-image
            arguments by name.
    """

    preds: Table
    targets: Table
    images: Table


def split_into_blocks(
    pred_counts: np.ndarray, target_counts: np.ndarray, weights: np.ndarray | float, like: Array
) -> list[tuple[int, int]]:
    """Split images greedily into ranges whose weighted rows fit in a block.

    Args:
        pred_counts: `[images]`, the number of predictions in each image.
        target_counts: `[images]`, the number of targets in each image.
        weights: The cost of one object in rows, as `[images]` or for all images.
        like: An array of the library and device that will match the blocks.

    Returns:
        The `(start, stop)` of each block. An image that exceeds the limit is a block by itself.
    """
    max_rows, is_padded = get_tuning(like).block_rows, has_fixed_shapes(like)
    if not is_padded and isinstance(weights, float):
        total_rows = int((pred_counts + target_counts).sum() * weights)
        is_small = total_rows < min(max_rows, _MIN_ROWS_PER_THREAD)
        if is_small and 0 < len(pred_counts) <= MAX_BLOCK_IMAGES:  # a typical `update`
            return [(0, len(pred_counts))]
        if is_host(like) or is_cpu_tensor(like):  # CPU tensors are matched as NumPy views
            max_rows = _balance_block_rows(total_rows, max_rows, get_thread_count(HOST))
    ranges, start = [], 0
    while start < len(pred_counts):
        window = slice(start, start + MAX_BLOCK_IMAGES)
        preds, targets = pred_counts[window], target_counts[window]
        # `row_counts[i]` is the size of a block that ends with the image `start + i`.
        if is_padded:  # every image gets as many rows as the largest
            widths = np.maximum.accumulate(preds) + np.maximum.accumulate(targets)
            row_counts = (widths + 1) * np.arange(1, len(widths) + 1)
        else:
            row_counts = (preds + targets).cumsum()
        # All rows of a block are padded to the widest, so the largest weight applies to all.
        weight = weights if isinstance(weights, float) else np.maximum.accumulate(weights[window])
        image_count = max(int((row_counts * weight).searchsorted(max_rows, side="right")), 1)
        if is_padded and start + image_count < len(pred_counts):
            image_count = 1 << (image_count.bit_length() - 1)  # a power of two needs no padding
        ranges.append((start, start + image_count))
        start += image_count
    return ranges


def _balance_block_rows(total_rows: int, max_rows: int, max_threads: int) -> int:
    """Choose a block size of up to `max_rows` that gives all threads equally many blocks."""
    thread_count = max(min(max_threads, total_rows // _MIN_ROWS_PER_THREAD), 1)
    blocks_per_thread = max(-(-total_rows // (thread_count * max_rows)), 1)
    # A block ends before the image that would overflow it. Without a margin, the remainders would
    # add up to an extra block.
    margin = max_rows // 128
    return min(total_rows // (thread_count * blocks_per_thread) + margin, max_rows)


def split_block(block: Block) -> list[Block]:
    """Slice a buffered NumPy `block` by `split_into_blocks`, so that threads can share it.

    Each column must be a single array. A block of another library is not split.
    """
    pred_counts, target_counts = block.images["preds"], block.images["targets"]
    if not is_host(pred_counts):
        return [block]
    pred_offsets = cumsum(pred_counts, initial=True)
    target_offsets = cumsum(target_counts, initial=True)
    return [
        Block(
            slice_rows(block.preds, pred_offsets[start], pred_offsets[stop]),
            slice_rows(block.targets, target_offsets[start], target_offsets[stop]),
            slice_rows(block.images, start, stop),
        )
        for start, stop in split_into_blocks(pred_counts, target_counts, 1.0, pred_counts)
    ]


def pad_block(block: Block, round_sizes: bool) -> Block:
    """Give all images of `block` equally many rows, as a backend with fixed shapes requires.

    Args:
        block: A block whose row counts are NumPy arrays.
        round_sizes: Whether to round the number of images and the widths up to powers of two, so
            that compiled code is reused.
    """
    per_image = {name: column for name, column in block.images.items() if name not in Block._fields}
    image_count = block.images["preds"].shape[0]
    batch_size = round_up_size(image_count) if round_sizes else image_count
    if batch_size > image_count:
        per_image = {"valid": np.ones(image_count, bool)} | per_image
        per_image = _pad_table(per_image, np.arange(batch_size) < image_count, "valid", False)
    tables, widths = {}, {}
    for name, table in (("preds", block.preds), ("targets", block.targets)):
        counts = np.pad(block.images[name], (0, batch_size - image_count))
        max_count = int(counts.max())
        width = widths[name] = round_up_size(max_count) if round_sizes else max(max_count, 1)
        is_valid = (np.arange(width) < counts[:, None]).reshape(-1)
        tables[name] = table if is_valid.all() else _pad_table(table, is_valid, "labels", -1)
    pair_count = batch_size * widths["preds"] * widths["targets"]
    limits.check_limit(
        "pairs in a padded batch", pair_count, limits.BATCH_PAIRS, "Use smaller batches."
    )
    row_counts = {name: np.full(batch_size, width) for name, width in widths.items()}
    return Block(**tables, images=row_counts | per_image)


def round_up_size(size: int, min_size: int = _MIN_PADDED_SIZE) -> int:
    """Round `size` up to a power of two that is at least `min_size`."""
    return max(1 << (size - 1).bit_length(), min_size)


def find_source_rows(is_valid: np.ndarray) -> np.ndarray:
    """Map the true entries of `is_valid` to consecutive rows, and the others past the last."""
    row_indices = np.cumsum(is_valid).reshape(is_valid.shape) - 1
    return np.where(is_valid, row_indices, np.count_nonzero(is_valid))


def gather_padded_rows(chunks: Sequence[Array], source_rows: np.ndarray, fill: int) -> Array:
    """Arrange the rows of `chunks` as `[*source_rows.shape, ...]`, with `fill` as padding.

    `source_rows` is from `find_source_rows`, so a padding position indexes one row past the end.
    """
    like = chunks[0]
    padding_row = full((1, *like.shape[1:]), fill, like)
    rows = get_namespace(like).concat([*chunks, padding_row])
    return take(rows, to_same_device(source_rows, like))


def _pad_table(table: Table, is_valid: np.ndarray, padding_key: str, padding_value: int) -> Table:
    """Move the rows of `table` to the true positions of `is_valid`.

    The other rows are `padding_value` in the column `padding_key`, and 0 in all other columns.
    """
    source_rows = find_source_rows(is_valid)
    other_columns = {name: column for name, column in table.items() if name != padding_key}
    return {
        padding_key: gather_padded_rows([table[padding_key]], source_rows, padding_value),
        **map_leaves(lambda column: gather_padded_rows([column], source_rows, 0), other_columns),
    }
