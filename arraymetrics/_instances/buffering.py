"""Prepare small eager blocks for the buffer, where they are concatenated and matched together."""

from arraymetrics._array.backend import get_tuning
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Deferred
from arraymetrics._instances.geometry.base import PairFilter
from arraymetrics._instances.inputs.blocks import MAX_BLOCK_IMAGES, Block
from arraymetrics._instances.schema import InputSchema

# An object with a wide column counts as one more buffer row for this many entries.
_ENTRIES_PER_ROW = 8


def defer_block(schema: InputSchema, block: Block, pair_filter: PairFilter) -> Deferred | None:
    """Compress `block` for the buffer, or return None if it has to be matched at once."""
    for geometry in schema.geometries:
        compressed_block = geometry.compress_block(block, pair_filter)
        if compressed_block is None:
            return None
        block = compressed_block
    like, image_count = block.preds["labels"], block.images["preds"].shape[0]
    max_width = get_max_width([*block.preds.values(), *block.targets.values()])
    object_count = like.shape[0] + block.targets["labels"].shape[0]
    row_count = count_buffer_rows(object_count, max_width, image_count, like)
    return Deferred({}, tuple(block), row_count, 1 / _get_buffer_capacity(like))


def get_max_width(columns: list[Array]) -> int:
    """Return the largest length of axis 1 among `columns [rows, ...]`, or 1 if none has it."""
    return max([column.shape[1] for column in columns if column.ndim > 1], default=1)


def count_buffer_rows(object_count: int, max_width: int, image_count: int, like: Array) -> int:
    """Count the rows of the buffer that a block takes, given the result of `get_max_width`."""
    # A minimum cost for each image keeps a full buffer within `MAX_BLOCK_IMAGES`.
    min_rows_per_image = -(-_get_buffer_capacity(like) // MAX_BLOCK_IMAGES)
    return max(object_count * (1 + max_width // _ENTRIES_PER_ROW), image_count * min_rows_per_image)


def _get_buffer_capacity(like: Array) -> int:
    tuning = get_tuning(like)
    return tuning.block_rows * tuning.buffer_blocks
