"""The setting `dilation_ratio`, and the width of the boundary that it gives in an image."""

import numbers
from typing import Any

import numpy as np

from arraymetrics._array.backend import asarray_like
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array

DEFAULT_DILATION_RATIO = 0.02


def parse_dilation_ratio(value: Any) -> float:
    """Validate the user's `dilation_ratio`, or return the default for None."""
    if value is None:
        return DEFAULT_DILATION_RATIO
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise ValueError(
            "Expected `dilation_ratio` to be a fraction of the image's diagonal in (0, 1], "
            f"got {value!r}."
        )
    return float(value)


def compute_host_radii(dilation_ratio: float, sizes: np.ndarray) -> np.ndarray:
    """Compute the boundary's width in pixels for each height and width in `sizes [..., 2]`."""
    return _round_radii(dilation_ratio, np.square(sizes, dtype=np.int64).sum(axis=-1))


def compute_device_radii(dilation_ratio: float, sizes: Array, max_radius: int) -> Array:
    """Compute `compute_host_radii` of `sizes [rows, 2]`, up to `max_radius`, without float64."""
    # For each radius from 2, find the smallest squared diagonal that has it, near an estimate.
    radii = np.arange(2, max_radius + 1)[:, None]
    candidates = np.square((radii - 0.5) / dilation_ratio).astype(np.int64) + np.arange(3)
    min_squares = candidates[:, 0] + (_round_radii(dilation_ratio, candidates) < radii).sum(axis=1)
    squares = sum_int(sizes * sizes, axis=1)
    return 1 + sum_int(squares[None, :] >= asarray_like(min_squares, squares)[:, None], axis=0)


def _round_radii(dilation_ratio: float, squared_diagonals: np.ndarray) -> np.ndarray:
    """Round halves to even, as the reference implementation does, and to at least 1."""
    return np.maximum(np.rint(dilation_ratio * np.sqrt(squared_diagonals)), 1).astype(np.int64)
