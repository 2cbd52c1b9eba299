"""Gather, scatter and select. Indices have at least one axis, and are non-negative and in range."""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from arraymetrics._array.backend import (
    arange,
    cast,
    full,
    get_index_dtype,
    get_library,
    get_namespace,
)
from arraymetrics._array.typing import Array, DType, as_native

Combine: TypeAlias = Literal["add", "min", "max", "set"]

_NUMPY_UFUNCS: dict[Combine, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}


def take(table: Array, index: Array, axis: int = 0) -> Array:
    """Gather entries of `table` along `axis`. The shape of `index` replaces that axis."""
    library = get_library(table)
    if library == "numpy":
        # Indices are in range, and the default mode's test for that costs a third of the time.
        native: Any = table
        return native.take(index, axis, mode="wrap")
    xp = get_namespace(table)
    if library == "jax":
        return xp.take(table, index, axis=axis, mode="clip")
    if index.ndim != 1:
        shape = (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])
        return xp.reshape(take(table, xp.reshape(index, (-1,)), axis), shape)
    if library == "torch":
        return as_native(table).index_select(axis, index)
    return xp.take(table, index, axis=axis)


def get_item(values: Array, index: Array, axis: int = 0) -> Any:
    """Index `values` along `axis` with the scalar `index`, which may be traced. JAX only."""
    from jax import lax

    operands = as_native(values), as_native(index)
    return lax.dynamic_index_in_dim(*operands, axis, False, allow_negative_indices=False)


def set_item(values: Array, index: Array, value: Array) -> Any:
    """Return `values` with `value` at the scalar `index` of axis 0, as `get_item`. JAX only."""
    from jax import lax

    operands = as_native(values), as_native(value), as_native(index)
    return lax.dynamic_update_index_in_dim(*operands, 0, allow_negative_indices=False)


def take_along(values: Array, index: Array) -> Array:
    """Gather the columns `index [..., count]` from each row of `values [..., width]`."""
    library, native = get_library(values), as_native(values)
    if library == "torch":
        return native.gather(-1, index)
    if library == "numpy" and native.flags.c_contiguous and native.size:
        # A flat index is several times faster than the index per axis of `take_along_axis`.
        row_offsets = np.arange(0, native.size, values.shape[-1]).reshape(*values.shape[:-1], 1)
        return native.take(row_offsets + as_native(index))
    return get_namespace(values).take_along_axis(values, index, axis=-1)


def transpose_contiguous(table: Array, dtype: DType) -> Array:
    """Transpose `table [rows, columns]` into a contiguous array `[columns, rows]` of `dtype`."""
    native = as_native(table)
    match get_library(table):
        case "numpy":
            return np.ascontiguousarray(native.T, dtype)
        case "torch":
            return native.new_empty(table.shape[::-1], dtype=dtype).copy_(native.T)
    return cast(get_namespace(table).matrix_transpose(table), dtype)


def scatter(
    table: Array, index: Array, values: Array, combine: Combine, *, unique: bool = False
) -> Array:
    """Combine each row of `values` with the row of `table` that `index` names.

    Args:
        table: `[rows, ...]`. It may be modified in place, so use only the result afterwards.
        index: `[count]`. Under fixed shapes, an index past the end is ignored.
        values: `[count, ...]`.
        combine: The reduction. With "set" and a repeated index, any one of its values is stored.
        unique: Whether the caller guarantees that no index repeats, which is faster for JAX.

    Returns:
        The updated table.
    """
    match get_library(table):
        case "numpy":
            return _scatter_numpy(as_native(table), as_native(index), as_native(values), combine)
        case "jax":
            return getattr(as_native(table).at[index], combine)(
                values, mode="drop", wrap_negative_indices=False, unique_indices=unique
            )
        case "torch" if combine == "set" or supports_native_scatter(table):
            return _scatter_torch(table, index, values, combine)
    return _scatter_by_sorting(table, index, values, combine)


def supports_native_scatter(tensor: Array) -> bool:
    """Return whether torch's scatters and `cummax` work for the dtype and device of `tensor`."""
    native = as_native(tensor)
    return not native.is_mps or _probe_native_scatter(native.device, tensor.dtype)


@functools.cache
def _probe_native_scatter(device: Any, dtype: DType) -> bool:
    """Run torch's scatters and `cummax` on a small example, and return whether they are correct.

    On MPS, some versions of torch and macOS do not support a dtype, or truncate 64-bit integers.
    """
    import torch

    large = 3 if dtype.is_floating_point else torch.iinfo(dtype).max - 2
    values = torch.tensor([large, 1], dtype=dtype).to(device)
    index = torch.tensor([0, 0]).to(device)
    try:
        results = [
            _scatter_torch(values[1:] + 0, index, values, "add"),  # 1 + large + 1
            _scatter_torch(values[1:] + 0, index, values, "max"),  # max(1, large, 1)
            _scatter_torch(values[:1] + 1, index[:1], values[:1], "min"),  # min(large + 1, large)
            values.cummax(0).values,
        ]
    except RuntimeError:
        return False
    return bool(torch.cat(results).tolist() == [large + 2, large, large, large, large])


def _scatter_numpy(
    table: np.ndarray, index: np.ndarray, values: np.ndarray, combine: Combine
) -> np.ndarray:
    """Implement `scatter` in place for NumPy."""
    if table.ndim == 2:  # `ufunc.at` is fast only on 1-D arrays
        for column in range(table.shape[1]):
            _scatter_numpy(table[:, column], index, values[:, column], combine)
    elif combine == "set":
        table[index] = values
    else:
        _NUMPY_UFUNCS[combine].at(table, index, values)
    return table


def _scatter_torch(table: Any, index: Any, values: Any, combine: Combine) -> Any:
    """Implement `scatter` in place for torch tensors."""
    if table.ndim > 1:  # torch needs an index for each element, not for each row
        index = index.reshape(-1, *[1] * (table.ndim - 1)).expand_as(values)
    if combine == "set":
        return table.scatter_(0, index, values)
    if combine == "add":
        return table.scatter_add_(0, index, values)
    return table.scatter_reduce_(0, index, values, "amin" if combine == "min" else "amax")


def _scatter_by_sorting(table: Array, index: Array, values: Array, combine: Combine) -> Array:
    """Implement `scatter` without indexed assignment, which the standard does not have.

    Sorting makes equal indices adjacent, and a segmented scan reduces their values. Each row of
    `table` then finds the last occurrence of its index, which holds the total, by binary search.
    """
    xp = get_namespace(table)
    if index.shape[0] == 0:
        return table
    operators = {"add": xp.add, "min": xp.minimum, "max": xp.maximum, "set": lambda _, new: new}
    operator = operators[combine]
    order = xp.argsort(index)
    sorted_index = take(index, order)
    running_totals = scan_by_doubling(operator, take(values, order), sorted_index)
    table_rows = cast(arange(table.shape[0], table), index.dtype)
    last_occurrence = xp.clip(xp.searchsorted(sorted_index, table_rows, side="right") - 1, min=0)
    is_updated = take(sorted_index, last_occurrence) == table_rows
    return select_rows(is_updated, operator(table, take(running_totals, last_occurrence)), table)


def scan_by_doubling(
    operator: Callable[[Array, Array], Array], values: Array, segment_ids: Array | None = None
) -> Array:
    """Compute the inclusive scan of `values [rows, ...]` along axis 0 in O(log rows) steps.

    This is the Hillis-Steele scan: each step combines every row with the row `stride` positions
    before it, and then doubles `stride`.

    Args:
        operator: An associative function of an earlier and a later value.
        values: The rows to scan.
        segment_ids: `[rows]`, sorted. If present, the scan restarts in each segment.
    """
    xp, stride = get_namespace(values), 1
    while stride < values.shape[0]:
        combined = operator(values[:-stride, ...], values[stride:, ...])
        if segment_ids is not None:
            is_same_segment = segment_ids[stride:] == segment_ids[:-stride]
            combined = select_rows(is_same_segment, combined, values[stride:, ...])
        values = xp.concat([values[:stride, ...], combined])
        stride *= 2
    return values


def select_rows(condition: Array, if_true: Array, if_false: Array | float) -> Array:
    """Apply `where` with one `condition [rows]` for each row of `if_true [rows, ...]`."""
    return get_namespace(condition).where(_append_axes(condition, if_true.ndim), if_true, if_false)


def mask_rows(condition: Array, values: Array) -> Array:
    """Return integer `values [rows, ...]` with 0 in the rows where `condition [rows]` is false."""
    if get_library(values) in ("jax", "portable"):
        return select_rows(condition, values, 0)
    # NumPy's `where` branches on each element, and takes several times as long as a product.
    return values * _append_axes(condition, values.ndim)


def _append_axes(array: Array, ndim: int) -> Array:
    """Append axes of length 1 to `array` until it has `ndim` axes."""
    missing_count = ndim - array.ndim
    return array[(..., *[None] * missing_count)] if missing_count else array


def segment_sum(index: Array, size: int, weights: Array) -> Array:
    """Sum integer or boolean `weights [count, ...]` by `index [count]`, into `[size, ...]`."""
    dtype = get_index_dtype(index)
    totals = full((size, *weights.shape[1:]), 0, index, dtype)
    return scatter(totals, index, cast(weights, dtype), "add")
