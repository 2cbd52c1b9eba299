"""Find the largest values along the last axis.

On a CPU, a library's `argmax` is rarely vectorized but its `max` is. The specialized
implementations here therefore do most of their work with `max`.
"""

import numpy as np

from arraymetrics._array.backend import (
    as_floats,
    cast,
    get_dtype_kind,
    get_index_dtype,
    get_library,
    get_namespace,
    get_tuning,
)
from arraymetrics._array.indexing import take_along
from arraymetrics._array.loops import map_concurrently
from arraymetrics._array.typing import Array, InputArray, as_native

# On smaller arrays, the extra calls of a specialized implementation cost more than they save.
SPECIALIZED_MIN_SIZE = 2**15
# From this width on, a row is searched block by block, and partitioned instead of sorted.
LONG_ROW_MIN_WIDTH = 512
NUMPY_CHUNK_SIZE = 2**19  # elements per task of the thread pool
TRANSPOSE_BLOCK_ROWS = 2**9  # short rows that are transposed together; they fit in the L1 cache
TORCH_BLOCK_WIDTH = 128


def find_max_and_argmax(values: Array) -> tuple[Array, Array]:
    """Return the maximum of each row of `values [batch, rows, width]`, and its first index.

    Both results are `[batch, rows]`. NaN counts as greater than every number.
    """
    library, native, width = get_library(values), as_native(values), values.shape[-1]
    if library == "numpy" and native.size >= SPECIALIZED_MIN_SIZE:
        return _find_max_in_chunks_numpy(native)
    if (
        library == "torch"
        and native.is_cpu
        and width >= LONG_ROW_MIN_WIDTH
        and native.numel() >= SPECIALIZED_MIN_SIZE
    ):
        return _find_max_in_blocks_torch(values)
    if (
        library == "jax"
        and width > get_tuning(values).argmax_short_row
        and get_dtype_kind(values) == "real floating"
    ):
        import jax

        return jax.lax.platform_dependent(
            values, cpu=_find_max_in_two_passes_jax, default=_find_max_portable
        )
    return _find_max_portable(values)


def find_top_k(values: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` largest values along the last axis, as floats, and their indices.

    Both results are `[..., count]`, in descending order of value. The order of ties is unspecified.
    """
    xp, library, values = get_namespace(values), get_library(values), as_floats(values)
    if library == "torch":
        return tuple(as_native(values).topk(count))
    if library == "jax":
        import jax

        top_values, top_index = jax.lax.top_k(as_native(values), count)
        return top_values, cast(top_index, get_index_dtype(values))
    if library == "numpy" and values.shape[-1] >= LONG_ROW_MIN_WIDTH:
        unsorted_index = xp.argpartition(values, -count)[..., -count:]
        index = take_along(unsorted_index, xp.argsort(-take_along(values, unsorted_index)))
    else:
        index = cast(xp.argsort(-values, axis=-1)[..., :count], get_index_dtype(values))
    return take_along(values, index), index


def is_reduced_faster_by_torch(tensor: InputArray) -> bool:
    """Return whether `tensor` is a batch of float matrices with long rows.

    Reductions along those rows dominate the work on such a tensor. torch runs them on all its
    threads, so a NumPy view would be slower.
    """
    return (
        tensor.ndim == 3
        and tensor.shape[-1] >= LONG_ROW_MIN_WIDTH
        and as_native(tensor).is_floating_point()
    )


def _find_max_portable(values: Array) -> tuple[Array, Array]:
    """Implement `find_max_and_argmax` with the library's `argmax`."""
    index = cast(get_namespace(values).argmax(values, axis=-1), get_index_dtype(values))
    return take_along(values, index[..., None])[..., 0], index


def _find_max_in_chunks_numpy(values: np.ndarray) -> tuple[Array, Array]:
    """Implement `find_max_and_argmax` on chunks of the batch, in a thread pool.

    `np.argmax` uses one core, and starts by copying all of a read-only or strided array.
    """
    has_short_rows = values.shape[-1] <= get_tuning(values).argmax_short_row
    use_columns = has_short_rows and values.dtype == np.float32
    find_max = _find_max_by_columns_numpy if use_columns else _find_max_portable
    if values.size < 4 * NUMPY_CHUNK_SIZE:
        return find_max(values)
    step = max(NUMPY_CHUNK_SIZE * len(values) // values.size, 1)
    chunks = [values[start : start + step] for start in range(0, len(values), step)]
    maxima, indices = zip(*map_concurrently(find_max, chunks, values), strict=True)
    return np.concatenate(maxima), np.concatenate(indices)


def _find_max_by_columns_numpy(values: np.ndarray) -> tuple[Array, Array]:
    """Implement `find_max_and_argmax` for rows that are too short to fill a SIMD register.

    The array is transposed, so that `max` is vectorized across rows. A second `max` finds the
    index: each occurrence of the maximum gets the weight `width - column`, so the first one has
    the largest weight. The width must be below 256.
    """
    width = values.shape[-1]
    rows = values.reshape(-1, width)
    columns = np.empty((width, len(rows)), rows.dtype)
    for start in range(0, len(rows), TRANSPOSE_BLOCK_ROWS):
        block = slice(start, start + TRANSPOSE_BLOCK_ROWS)
        columns[:, block] = rows[block].T
    columns = columns.reshape(width, *values.shape[:-1])
    maxima = columns.max(0)
    if np.isnan(maxima).any():  # NaN equals nothing, so it would get no weight
        return _find_max_portable(values)
    weights = (columns == maxima).view(np.uint8)
    weights *= np.arange(width, 0, -1, dtype=np.uint8)[:, None, None]
    return maxima, (width - weights.max(0)).astype(np.int64)


def _find_max_in_blocks_torch(values: Array) -> tuple[Array, Array]:
    """Implement `find_max_and_argmax` by searching only the block that holds a row's maximum."""
    import torch

    tensor, block_width = as_native(values), TORCH_BLOCK_WIDTH
    full_block_maxima = tensor.unfold(-1, block_width, block_width).amax(-1)
    # One more block, which overlaps its predecessor, covers the remainder of the row.
    last_block_maximum = tensor[..., -block_width:].amax(-1, keepdim=True)
    best_block = torch.cat([full_block_maxima, last_block_maximum], -1).argmax(-1)
    block_start = (best_block * block_width).clamp_(max=tensor.shape[-1] - block_width)
    block_columns = block_start[..., None] + torch.arange(block_width, device=tensor.device)
    maxima, index_in_block = _find_max_portable(tensor.gather(-1, block_columns))
    return maxima, block_start + index_in_block


def _find_max_in_two_passes_jax(values: Array) -> tuple[Array, Array]:
    """Implement `find_max_and_argmax` with two reductions that XLA vectorizes on a CPU.

    The first computes the maximum, and may skip NaN. The second finds both the first column that
    equals the maximum and the first column that is NaN.
    """
    import jax

    xp, width = get_namespace(values), values.shape[-1]
    maxima = xp.max(values, axis=-1)
    columns, no_column = xp.arange(width, dtype=xp.int32), np.int32(width)
    is_maximum, is_nan = values == maxima[..., None], xp.isnan(values)
    first_maximum, first_nan = jax.lax.reduce(
        [xp.where(is_maximum, columns, no_column), xp.where(is_nan, columns, no_column)],
        [no_column, no_column],
        lambda left, right: list(map(xp.minimum, left, right)),
        [values.ndim - 1],
    )
    has_nan = first_nan < width
    index = cast(xp.where(has_nan, first_nan, first_maximum), get_index_dtype(values))
    return xp.where(has_nan, xp.nan, maxima), index
