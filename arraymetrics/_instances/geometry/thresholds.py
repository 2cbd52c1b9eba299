"""The similarity thresholds of a matching, and how many of them a pair meets."""

import math
from typing import NamedTuple

from arraymetrics._array.backend import asarray_like
from arraymetrics._array.jit import prevent_cpu_fusion
from arraymetrics._array.scans import sum_int
from arraymetrics._array.typing import Array
from arraymetrics._instances.fractions import find_min_numerators


class Thresholds(NamedTuple):
    """The similarities at which a pair matches.

    Attributes:
        values: The thresholds, in any order. Each has a matching of its own.
        is_strict: Whether a pair must exceed a threshold, and not only reach it.
        floor: A similarity from which the caller needs pairs measured even if they cannot match.
    """

    values: tuple[float, ...]
    is_strict: bool = False
    floor: float = math.inf

    @property
    def min_similarity(self) -> float:
        """The similarity below which a geometry may skip a pair or report it as 0."""
        return min(self.floor, *self.values)

    def count_met(self, similarity: Array) -> Array:
        """Count the thresholds that each `similarity [pairs]` meets."""
        thresholds = asarray_like(self._clamp_values(), similarity)
        return sum_int(self.is_met(similarity[None, :], thresholds[:, None]), axis=0)

    def count_met_by_ratio(self, numerators: Array, denominators: Array) -> Array:
        """Count the thresholds that each ratio of integers `[pairs]` would meet in float64."""
        values = self._clamp_values()
        if self.is_strict:
            values = tuple(math.nextafter(value, 2) for value in values)
        is_met = numerators[None, :] >= find_min_numerators(values, denominators)
        return sum_int(prevent_cpu_fusion(is_met), axis=0)  # inside the sum it is not vectorized

    def is_met(self, similarity: Array, threshold: Array | float) -> Array:
        """Compare `similarity` with `threshold` elementwise, strictly or not."""
        return similarity > threshold if self.is_strict else similarity >= threshold

    def _clamp_values(self) -> tuple[float, ...]:
        """Lower a threshold of 1 slightly, as pycocotools does, to allow for rounding."""
        return tuple(min(value, 1 - 1e-10) for value in self.values)
