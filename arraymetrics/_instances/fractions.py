"""Compare a ratio of counts with a threshold as float64 would, using only 32-bit arithmetic.

The reference evaluators test `k / n >= threshold` in float64. That holds exactly when the real
number k / n reaches the rounding boundary: the midpoint between the threshold and the float64 below
it. The boundary is replaced by its best rational approximation p / q, with q up to the largest
supported n. No ratio k / n lies between the two, so the test becomes `k * q >= p * n` in integers.
"""

import functools
import math
from fractions import Fraction

from arraymetrics._array.backend import asarray_like, cast, get_max_float_dtype
from arraymetrics._array.typing import Array
from arraymetrics._instances import limits


def find_min_numerators(thresholds: tuple[float, ...], denominators: Array) -> Array:
    """Find the smallest k for which `k / denominator`, in float64, reaches each threshold.

    Args:
        thresholds: Values in [0, 1].
        denominators: `[n]` integers up to `limits.TARGETS`.

    Returns:
        `[thresholds, n]` integers.
    """
    p, q, is_inclusive = (
        asarray_like(column, denominators)[:, None] for column in _find_boundaries(thresholds)
    )
    float_thresholds = asarray_like(thresholds, denominators)[:, None]
    n = denominators[None, :]
    int_dtype, float_dtype = n.dtype, get_max_float_dtype(n)
    estimate = cast(float_thresholds * cast(n, float_dtype), int_dtype)
    # The products may overflow and wrap around, but their difference is small and so is exact.
    deficit = p * n - estimate * q - is_inclusive
    # The answer is estimate + floor(deficit / q) + 1. Integer division is not vectorized, so the
    # quotient is taken in floats and then corrected by its remainder.
    quotient = cast(cast(deficit, float_dtype) / cast(q, float_dtype), int_dtype)
    remainder = deficit - quotient * q
    return estimate + quotient + cast(remainder >= 0, int_dtype) + cast(remainder >= q, int_dtype)


@functools.lru_cache(maxsize=32)
def _find_boundaries(thresholds: tuple[float, ...]) -> list[tuple[int, ...]]:
    """Return three columns: each threshold's p, its q, and 1 if a ratio equal to p / q meets it."""
    rows = []
    for threshold in thresholds:
        boundary = (Fraction(threshold) + Fraction(math.nextafter(threshold, 0))) / 2
        nearest = boundary.limit_denominator(limits.TARGETS)
        rows.append((nearest.numerator, nearest.denominator, int(nearest >= boundary)))
    return list(zip(*rows, strict=True))
