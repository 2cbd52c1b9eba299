"""Operations on padded sequences of varying length. None of them synchronizes with the host."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from arraymetrics._array.backend import (
    arange,
    cast,
    full,
    get_index_dtype,
    get_library,
    get_namespace,
    has_fixed_shapes,
    is_array,
    is_on_accelerator,
)
from arraymetrics._array.indexing import scatter
from arraymetrics._array.loops import mark_device_varying
from arraymetrics._array.pytree import get_first_leaf
from arraymetrics._array.rows import get_chunk_row_count, map_row_slices
from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._array.transfer import to_same_device
from arraymetrics._array.typing import Array, InputArray, as_native

State = TypeVar("State")

# NumPy broadcasts slowly over rows narrower than this, so their length masks come from a table.
_LENGTH_MASK_TABLE_WIDTH_LIMIT = 2**7


def is_readable(array: InputArray) -> bool:
    """Return whether Python may branch on the values of `array`: it is eager and on the CPU."""
    return not (has_fixed_shapes(array) or is_on_accelerator(array))


def get_upper_bound(values: Array, limit: int) -> int:
    """Return the maximum of `values` clipped to [0, `limit`], or `limit` if it is not readable."""
    if 0 in values.shape:
        return 0
    if not is_readable(values):
        return limit
    if get_library(values) == "portable":
        maximum = get_namespace(values).max(values)
    else:
        maximum = as_native(values).max()  # the method has less overhead than the function
    return max(0, min(limit, int(maximum)))


def fori_loop(
    count: Array,
    max_count: int,
    step: Callable[[Any, State], State],
    state: State,
    inputs: Any,
    unroll: int = 1,
) -> State:
    """Apply `state = step(index, state)` for each index below `min(count, max_count)`.

    Args:
        count: A scalar. On an accelerator, reading it would be a host synchronization, so all
            `max_count` steps run. The extra steps must have no effect.
        max_count: The static upper bound on the number of steps.
        step: Returns the next state.
        state: The initial state.
        inputs: The other arrays that `step` reads, for `mark_device_varying`.
        unroll: The unroll factor of the loop, for JAX on an accelerator.

    Returns:
        The final state.
    """
    if has_fixed_shapes(count):
        import jax

        has_static_count = is_on_accelerator(count)
        return jax.lax.fori_loop(
            0,
            max_count if has_static_count else get_namespace(count).minimum(count, max_count),
            lambda index, carry: mark_device_varying(step(index, carry), carry),
            mark_device_varying(state, count, inputs),
            unroll=unroll if has_static_count else None,
        )
    for index in range(get_upper_bound(count, max_count)):
        state = step(index, state)
    return state


def map_chunks(function: Callable[[Any], State], rows: Any, cells_per_row: int) -> State:
    """Compute `function(rows)` in cache-sized chunks, or in one call under fixed shapes.

    `function` treats each row independently. Unlike in `map_rows`, it may return any pytree.
    """
    like = get_first_leaf(rows)
    chunk_size = get_chunk_row_count(like, cells_per_row)
    if has_fixed_shapes(like) or like.shape[0] <= chunk_size:
        return function(rows)
    return map_row_slices(function, rows, chunk_size)


def unstack(array: Array) -> Any:
    """Return the slices of `array` along axis 0, in a form that is cheap to index in a loop."""
    match get_library(array):
        case "torch":
            return as_native(array).unbind()
        case "portable":
            return get_namespace(array).unstack(array)
    return array


def as_indices(values: Any, like: InputArray) -> Array:
    """Convert a list or array of integers or booleans to the index dtype and device of `like`."""
    values = values if is_array(values) else np.asarray(values)
    return cast(to_same_device(values, like), get_index_dtype(like))


def check_index_range(size: int, like: InputArray) -> None:
    """Raise a ValueError if the index dtype of `like` cannot address `size` elements."""
    if size >= 2**31 and get_index_dtype(like) == get_namespace(like).int32:
        raise ValueError(
            f"the batch needs {size:,} positions, but 32-bit indices allow at most {2**31 - 1:,}; "
            "use smaller batches"
        )


def make_length_mask(lengths: Array, width: int) -> Array:
    """Return `[rows, width]`: whether each column is below its row's entry of `lengths [rows]`."""
    if get_library(lengths) == "numpy" and width < _LENGTH_MASK_TABLE_WIDTH_LIMIT:
        return _build_length_mask_table(width).take(as_native(lengths), 0, mode="clip")
    return arange(width, lengths)[None, :] < lengths[:, None]


@functools.cache
def _build_length_mask_table(width: int) -> np.ndarray:
    """Return `[width + 1, width]`, whose row `n` is true in the first `n` columns."""
    return np.tri(width + 1, width, -1, bool)


def shift_columns(values: Array, offset: int, fill: int | bool = -1) -> Array:
    """Shift `values [rows, width]`, so that `result[:, j]` is `values[:, j + offset]`.

    Where `j + offset` is out of range, the result is `fill`.
    """
    xp, native, width = get_namespace(values), as_native(values), values.shape[1]
    distance = min(abs(offset), width)
    if get_library(values) == "numpy" and native.flags.c_contiguous and native.size:
        # Shift the flattened array in one copy, then overwrite what crossed from another row.
        result, copy_size = np.empty_like(native), native.size - distance
        if offset > 0:
            result.ravel()[:copy_size] = native.ravel()[distance:]
            result[:, width - distance :] = fill
        else:
            result.ravel()[distance:] = native.ravel()[:copy_size]
            result[:, :distance] = fill
        return result
    padding = xp.full_like(values[:, :distance], fill)
    if offset > 0:
        return xp.concat([values[:, distance:], padding], axis=1)
    return xp.concat([padding, values[:, : width - distance]], axis=1)


def pack_left(values: Array, keep: Array, width: int | None = None) -> tuple[Array, Array]:
    """Move the selected values of each row to its start, in order (stream compaction).

    Args:
        values: `[rows, input width]`.
        keep: `[rows, input width]`, whether each value is selected.
        width: The width of the result, which must hold the selected values of every row. The
            default is the minimum if `keep` is readable, and otherwise the input width.

    Returns:
        The selected values `[rows, width]`, padded with -1, and their counts `[rows]`.
    """
    xp, library = get_namespace(values), get_library(values)
    if library == "numpy":
        return _pack_left_numpy(as_native(values), as_native(keep), width)
    row_count, input_width = values.shape
    check_index_range(row_count * (input_width + 1), values)
    # Selected values go to the columns from 1 on. The others go to column 0, which is discarded.
    columns = as_native(keep).cumsum(1) if library == "torch" else cumsum(keep, 1)
    counts = columns[:, -1] if input_width else sum_int(keep, 1)
    width = get_upper_bound(counts, input_width) if width is None else width
    table = full((row_count, width + 1), -1, values)
    if library == "torch":
        return as_native(table).scatter_(1, columns * keep, values)[:, 1:], counts
    flat_index = xp.where(keep, columns, 0) + arange(row_count, keep)[:, None] * (width + 1)
    table, flat_index, values = (xp.reshape(array, (-1,)) for array in (table, flat_index, values))
    table = xp.reshape(scatter(table, flat_index, values, "set"), (row_count, width + 1))
    return table[:, 1:], counts


def _pack_left_numpy(
    values: np.ndarray, keep: np.ndarray, width: int | None
) -> tuple[Array, Array]:
    """Implement `pack_left` with boolean indexing."""
    row_count, input_width = values.shape
    flat_index = keep.ravel().nonzero()[0]
    # A binary search for the start of each row is faster than a sum over short rows.
    row_offsets = flat_index.searchsorted(np.arange(row_count + 1) * input_width)
    counts = row_offsets[1:] - row_offsets[:-1]
    width = get_upper_bound(counts, input_width) if width is None else width
    packed = np.full((row_count, width), -1, values.dtype)
    packed[as_native(make_length_mask(counts, width))] = values.take(flat_index)
    return packed, counts
