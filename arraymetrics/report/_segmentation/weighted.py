"""Segmentation scores as functions of a weight for each image, for resampling."""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from arraymetrics.report._intervals import Values

_MAX_BATCH_CLASSES = 2**18  # resamples times classes


class ClassTerms(NamedTuple):
    """The summands of a metric, with a row for each image and class, sorted by class."""

    image: np.ndarray  # [rows]
    class_index: np.ndarray  # [rows]
    values: np.ndarray  # [rows, terms], in float64, which holds pixel counts exactly

    def sum_by_index(self, index: np.ndarray, size: int) -> np.ndarray:
        """Sum the rows with equal `index [rows]`, as `[size, terms]`."""
        return _sum_rows(self.values, index, size)


def group_terms(image: np.ndarray, class_index: np.ndarray, values: np.ndarray) -> ClassTerms:
    """Sum the rows of `values [rows, terms]` that have the same image and class."""
    image_count = int(image.max(initial=0)) + 1
    keys, inverse = np.unique(class_index * image_count + image, return_inverse=True)
    class_index, image = np.divmod(keys, image_count)
    return ClassTerms(image, class_index, _sum_rows(values, inverse, len(keys)))


def _sum_rows(values: np.ndarray, index: np.ndarray, size: int) -> np.ndarray:
    return np.stack([np.bincount(index, column, size) for column in values.T], 1).astype(float)


class WeightedScores:
    """The `WeightedMetrics` that have `support_counts`.

    `compute_scores` maps sums `[resamples, classes, terms]` to at least those metrics.
    """

    error_keys = ()

    def __init__(
        self,
        terms: ClassTerms,
        class_count: int,
        compute_scores: Callable[[np.ndarray], Values],
        support_counts: Mapping[str, int],
    ) -> None:
        self._terms, self._compute_scores = terms, compute_scores
        self._offsets = np.searchsorted(terms.class_index, np.arange(class_count + 1)).tolist()
        # False positives alone define a score, too.
        self.support_counts = {key: max(count, 1) for key, count in support_counts.items()}
        self.max_batch_size = max(_MAX_BATCH_CLASSES // class_count, 1)

    def __call__(self, weights: np.ndarray) -> Values:
        """Compute the scores `[resamples]` for `weights [resamples, images]`."""
        image, _, values = self._terms
        sums = np.zeros((len(weights), len(self._offsets) - 1, values.shape[1]))
        for class_index, (start, end) in enumerate(itertools.pairwise(self._offsets)):
            if start < end:
                sums[:, class_index] = weights[:, image[start:end]] @ values[start:end]
        scores = self._compute_scores(sums)
        return {key: scores[key] for key in self.support_counts}
