"""Cumulative sums and maxima (scans), and reductions."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from arraymetrics._array.backend import (
    arange,
    cast,
    full,
    get_index_dtype,
    get_library,
    get_namespace,
)
from arraymetrics._array.indexing import (
    get_item,
    scan_by_doubling,
    set_item,
    supports_native_scatter,
    take,
)
from arraymetrics._array.jit import prevent_cpu_fusion
from arraymetrics._array.typing import Array, DType, as_native

# `np.maximum.accumulate` scans one column at a time. For wider rows, a loop over rows is faster.
NUMPY_ACCUMULATE_MAX_ROW_BYTES = 2**11

_LOWER_BIT_MASKS: np.ndarray = np.array([2**count - 1 for count in range(64)], np.uint64)


def cummax(values: Array) -> Array:
    """Return the cumulative maximum along axis 0 of `values`, which may be overwritten."""
    library, native = get_library(values), as_native(values)
    if library == "jax":
        return _build_jax_scan("max")(values)
    if library == "numpy":
        if values.ndim > 1 and native[:1].nbytes > NUMPY_ACCUMULATE_MAX_ROW_BYTES:
            for previous_row, row in itertools.pairwise(native):
                np.maximum(previous_row, row, out=row)
            return values
        return np.maximum.accumulate(native)
    if library == "torch" and supports_native_scatter(values):
        return native.cummax(0).values
    return scan_by_doubling(get_namespace(values).maximum, values)


def cumsum(values: Array, axis: int = 0, *, initial: bool = False, dtype: DType = None) -> Array:
    """Return the cumulative sum of integer or boolean `values`.

    Args:
        values: The terms.
        axis: The axis to sum along. It must not be negative.
        initial: Whether to prepend 0, which makes `axis` one longer.
        dtype: The dtype of the result. The default is the index dtype.
    """
    xp, library = get_namespace(values), get_library(values)
    dtype = get_index_dtype(values) if dtype is None else dtype
    values = cast(values, dtype)
    if library == "jax" and 0 not in values.shape:
        totals = _build_jax_scan("add")(xp.swapaxes(values, 0, axis))
        if initial:
            totals = xp.pad(totals, [(1, 0)] + [(0, 0)] * (values.ndim - 1))
        return xp.swapaxes(totals, 0, axis)
    if initial and library in ("numpy", "torch"):
        # Write directly after the initial 0, to avoid the copy of a concatenation.
        shape = list(values.shape)
        shape[axis] += 1
        totals = full(tuple(shape), 0, values, dtype)
        after_initial = (slice(None),) * axis + (slice(1, None),)
        xp.cumsum(values, axis, dtype=dtype, out=totals[after_initial])
        return totals
    return xp.cumulative_sum(values, axis=axis, dtype=dtype, include_initial=initial)


def count_cumulatively(flags: Array, positions: Array) -> tuple[Array, Array]:
    """Count the true `flags [..., width]` cumulatively along the last axis.

    One scan runs over the flattened array, which is fastest in every library. Each row of counts
    therefore includes an offset, and only differences within a row are meaningful.

    Returns:
        The int32 counts up to and including each column, `[..., width]`, and the counts before
        each of the columns `positions [count]`, `[..., count]`.
    """
    xp, (*batch_shape, width) = get_namespace(flags), flags.shape
    # Fused with the flattening, the flags would be computed with a division for each index.
    counts = cumsum(xp.reshape(prevent_cpu_fusion(flags), (-1,)), initial=True, dtype=xp.int32)
    row_offsets = xp.reshape(arange(math.prod(batch_shape), positions) * width, (*batch_shape, 1))
    return xp.reshape(counts[1:], flags.shape), take(counts, row_offsets + positions)


def build_prefix_counter(flags: Array) -> Callable[[Array], Array]:
    """Return a function that counts the true `flags [rows]` before given positions.

    It maps positions of any shape, from 0 to `rows`, to int32 counts of the same shape.

    NumPy's scan is slow, so it gets a rank dictionary instead: the flags are packed into words, and
    a query adds the set bits in part of one word to the count of all earlier words.
    """
    if get_library(flags) != "numpy":
        counts = cumsum(flags, initial=True, dtype=get_namespace(flags).int32)
        return functools.partial(take, counts)
    packed = np.packbits(as_native(flags), bitorder="little")
    words: Any = np.concat([packed, np.zeros(8 - packed.size % 8, np.uint8)]).view("<u8")
    counts_before_word = cumsum(np.bitwise_count(words), initial=True, dtype=np.int32)

    def count_before(positions: Array) -> Array:
        word_index = positions >> 6
        lower_bits = take(words, word_index) & take(_LOWER_BIT_MASKS, positions & 63)
        return take(counts_before_word, word_index) + np.bitwise_count(as_native(lower_bits))

    return count_before


def count_used_columns(is_valid: Array) -> Array:
    """Return 1 plus each row's last true column in `is_valid [rows, width]`, or 0. JAX only."""
    column_ends = arange(is_valid.shape[1], is_valid) + 1
    return _build_jax_reduction("max")(get_namespace(is_valid).where(is_valid, column_ends, 0))


def _is_known_all_false(flags: Array) -> bool:
    """Return whether `flags` is a NumPy array without a true value.

    Only for NumPy is this test much cheaper than the work that it lets the caller skip.
    """
    return get_library(flags) == "numpy" and not np.count_nonzero(as_native(flags))


def reduce_any_per_row(flags: Array) -> Array:
    """Return whether each row of `flags [rows, width]` has a true value, which should be rare."""
    if _is_known_all_false(flags):  # NumPy reduces short rows slowly
        return as_native(np.zeros(flags.shape[0], bool))
    return get_namespace(flags).any(flags, axis=1)


def count_per_row(flags: Array) -> Array:
    """Count the true values in each row of `flags [rows, width]`, which should be rare."""
    if _is_known_all_false(flags):
        return as_native(np.zeros(flags.shape[0], np.int64))
    return sum_int(flags, 1)


def replace_where(values: Array, flags: Array, replacement: float) -> Array:
    """Return `where(flags, replacement, values)`, for `flags` of the same shape that are rare.

    If NumPy flags are all false, the result is `values` itself and not a copy.
    """
    if _is_known_all_false(flags):
        return values
    return get_namespace(values).where(flags, replacement, values)


def sum_int(values: Array, axis: int | None = None) -> Array:
    """Sum integer or boolean `values` in the index dtype, along `axis` or over all axes."""
    xp, dtype, native = get_namespace(values), get_index_dtype(values), as_native(values)
    match get_library(values):
        case "numpy" if axis is None and values.dtype == bool:
            return xp.int64(np.count_nonzero(native))
        case "torch" if axis is None and values.dtype == xp.bool:
            return native.count_nonzero()
        case "numpy" | "torch":
            if axis is not None and values.dtype == xp.bool and values.shape[axis] < 2**7:
                # The sum fits in int8, so the flags need not be converted to a larger dtype.
                return cast(native.view(xp.int8).sum(axis, dtype=xp.int8), dtype)
            return native.sum(axis, dtype=dtype)
        case "jax" if values.ndim == 1 or axis in (-1, values.ndim - 1):
            return _build_jax_reduction("add")(cast(values, dtype))
    return xp.sum(cast(values, dtype), axis=axis, dtype=dtype)


def count_true_by_name(flags_by_name: dict[str, Array]) -> dict[str, Array]:
    """Count the true values in each of several boolean arrays `[rows]` of equal length."""
    arrays = list(flags_by_name.values())
    if get_library(arrays[0]) == "numpy":  # stacking would cost more than the calls that it saves
        return {name: sum_int(flags) for name, flags in flags_by_name.items()}
    counts = sum_int(prevent_cpu_fusion(get_namespace(arrays[0]).stack(arrays)), 1)
    return {name: counts[index] for index, name in enumerate(flags_by_name)}


@functools.cache
def _build_jax_scan(operation: Literal["add", "max"]) -> Callable[[Array], Array]:
    """Return a compiled scan along axis 0.

    On a CPU it is a sequential loop. That becomes a single kernel, which compiles and runs several
    times faster than XLA's parallel algorithm.
    """
    import jax

    def scan_sequentially(values: jax.Array) -> jax.Array:
        def accumulate_row(index: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            total, rows = carry
            total = getattr(jax.lax, operation)(total, get_item(rows, index))
            return total, set_item(rows, index, total)

        initial = values[0] if operation == "max" else values[0] * 0
        totals: jax.Array = jax.lax.fori_loop(0, len(values), accumulate_row, (initial, values))[1]
        return totals

    def scan_rows(values: jax.Array) -> jax.Array:
        scan_in_parallel = jax.lax.cummax if operation == "max" else jax.lax.cumsum
        return jax.lax.platform_dependent(values, cpu=scan_sequentially, default=scan_in_parallel)

    return jax.jit(scan_rows)


@functools.cache
def _build_jax_reduction(operation: Literal["add", "max"]) -> Callable[[Array], Array]:
    """Return a compiled reduction of integers along the last axis, which starts from 0.

    On a CPU, XLA stores the terms and reduces them in a tree, with a kernel to compile for each
    level. It leaves a reduction of two arrays whole, so that one gets zeros as a second array.
    """
    import jax

    def combine_operands(
        left: Sequence[jax.Array], right: Sequence[jax.Array]
    ) -> tuple[jax.Array, ...]:
        zero = left[1] | right[1]  # XLA would remove the zeros if the result did not use them
        return getattr(jax.lax, operation)(left[0], right[0]) | zero, zero

    def reduce_in_one_kernel(values: jax.Array) -> jax.Array:
        operands, zero = (values, jax.numpy.zeros_like(values)), np.zeros((), values.dtype)
        return jax.lax.reduce(operands, (zero, zero), combine_operands, [values.ndim - 1])[0]

    def reduce_natively(values: jax.Array) -> jax.Array:
        return values.max(-1) if operation == "max" else values.sum(-1, dtype=values.dtype)

    def reduce_rows(values: jax.Array) -> jax.Array:
        return jax.lax.platform_dependent(values, cpu=reduce_in_one_kernel, default=reduce_natively)

    return jax.jit(reduce_rows)
