"""Concatenate many small arrays, and let the library check that they agree.

NumPy and torch compare ranks, row shapes and devices in native code while they concatenate, which
takes less time than reading each array's `shape` in Python.
"""

import sys
from itertools import compress
from typing import Any

import numpy as np

from arraymetrics._array.backend import full, get_library, is_array
from arraymetrics._array.typing import Array


def make_template(value: Any, row_axes: int) -> Array | None:
    """Create an array `[0, ...]` of the type, dtype, row shape and device of `value`.

    The first `row_axes` axes of `value` index its rows. The result is None unless `value` is a
    NumPy array or a torch tensor, and not of a subclass.
    """
    if not is_array(value) or get_library(value) not in ("numpy", "torch"):
        return None
    template = full((0, *value.shape[row_axes:]), 0, value)
    return template if type(template) is type(value) else None


def try_concat_like(arrays: list[Any], template: Any) -> tuple[Array, list[int]] | None:
    """Concatenate `arrays [rows, ...]` into an array that shares no memory with them.

    Args:
        arrays: Any values. Of an array without rows, only the type matters.
        template: A result of `make_template`.

    Returns:
        The array and the number of rows in each of `arrays`, or None unless all have the type,
        dtype, row shape and device of `template`.
    """
    if set(map(type, arrays)) != {type(template)}:
        return None
    concat_arrays = _concat_ndarrays if type(template) is np.ndarray else _concat_tensors
    try:
        return concat_arrays(arrays, template)
    except (RuntimeError, TypeError, ValueError):
        return None


def _concat_ndarrays(arrays: list[Any], template: np.ndarray) -> tuple[Array, list[int]]:
    row_counts = list(map(len, arrays))
    chunks = [template, *compress(arrays, row_counts)]
    return np.concat(chunks, dtype=template.dtype, casting="no"), row_counts


def _concat_tensors(tensors: list[Any], template: Any) -> tuple[Array, list[int]] | None:
    torch = sys.modules["torch"]
    sizes = list(map(torch.Tensor.numel, tensors))  # `shape` takes twice as long, and `len` longer
    if 0 in sizes:
        if any(tensor.shape[0] for tensor, size in zip(tensors, sizes, strict=True) if not size):
            return None
        if not (tensors := list(compress(tensors, sizes))):
            return template, sizes
    if {tensor.dtype for tensor in tensors} != {template.dtype}:  # `cat` would promote them
        return None
    # `cat` ignores an empty 1-D tensor, so it cannot compare the others with `template`.
    rows = torch.cat(tensors)
    if rows.ndim != template.ndim or rows.device != template.device:
        return None
    if rows.ndim == 1:
        return rows, sizes
    row_shape = rows.shape[1:]
    if row_shape != template.shape[1:]:
        return None
    row_size = row_shape.numel()
    return rows, [size // row_size for size in sizes]
