"""Pack torch masks into bits on an accelerator, with few kernel launches and no synchronization.

torch has no `packbits`. Instead, the masks are copied into a staging buffer as bytes that are 0 or
1. Each tile of the buffer is cut into 8 slices, slice `n` is shifted left by `n` bits, and the sum
of the slices holds 8 pixels per byte. Viewing the bytes as int32 processes four at a time.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from arraymetrics._array.bitmask.tiles import TILE_PIXELS
from arraymetrics._array.rows import get_chunk_row_count

STAGING_BYTES_PER_CELL = 4  # the buffer is processed as int32


def pack_dense_torch(mask_arrays: Sequence[Tensor], tile_count: int) -> Tensor:
    """Pack all `mask_arrays [rows, height, width]` into int32 `[total rows, words]`.

    Each mask is padded with zeros to `tile_count` tiles. The staging buffer collects masks from
    several arrays, and is packed whenever it is full.
    """
    like, total_rows = mask_arrays[0], sum(map(len, mask_arrays))
    padded_pixels = tile_count * TILE_PIXELS
    capacity = get_chunk_row_count(like, padded_pixels // STAGING_BYTES_PER_CELL)
    words = like.new_empty((total_rows, tile_count, TILE_PIXELS // 32), dtype=torch.int32)
    buffer = like.new_empty((min(capacity, total_rows), padded_pixels), dtype=torch.uint8)
    shifts = torch.arange(8, dtype=torch.int32, device=like.device)[:, None]
    packed_rows = buffered_rows = 0
    for masks in mask_arrays:
        start = 0
        while start < len(masks):
            chunk = masks[start : start + capacity - buffered_rows]
            _copy_as_bytes(chunk, buffer[buffered_rows : buffered_rows + len(chunk)])
            start += len(chunk)
            buffered_rows += len(chunk)
            if buffered_rows == capacity or packed_rows + buffered_rows == total_rows:
                slices = buffer[:buffered_rows].view(torch.int32)
                slices = slices.view(buffered_rows, tile_count, 8, -1)
                slices.bitwise_left_shift_(shifts)
                output = words[packed_rows : packed_rows + buffered_rows]
                torch.sum(slices, 2, dtype=torch.int32, out=output)
                packed_rows, buffered_rows = packed_rows + buffered_rows, 0
    return words.flatten(1)


def _copy_as_bytes(masks: Tensor, output: Tensor) -> None:
    """Write `masks [rows, height, width]` as 0 or 1 to uint8 `output [rows, padded pixels]`."""
    pixel_count = masks.shape[1] * masks.shape[2]
    mask_bytes = (masks if masks.itemsize == 1 else masks.bool()).view(torch.uint8)
    if pixel_count < output.shape[1]:
        output[:, pixel_count:].zero_()
    # Booleans need the clamp too: Pillow stores true as 255.
    torch.clamp(mask_bytes, max=1, out=output[:, :pixel_count].unflatten(1, masks.shape[1:]))
