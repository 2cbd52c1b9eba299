"""A sparse confusion matrix, for reports of any type."""

from typing import NamedTuple

import numpy as np

from arraymetrics._array.rows import take_rows


class Confusions(NamedTuple):
    """The nonzero cells of a confusion matrix. The background's index is the class count."""

    true: np.ndarray  # [cells]
    predicted: np.ndarray  # [cells]
    counts: np.ndarray  # [cells]

    def select_top_confusions(self, class_count: int, max_count: int) -> "Confusions":
        """Select up to `max_count` cells off the diagonal and the background, largest first."""
        is_foreground = np.maximum(self.true, self.predicted) < class_count
        rows = np.flatnonzero((self.true != self.predicted) & is_foreground)
        order = np.argsort(-self.counts[rows], kind="stable")
        return take_rows(self, rows[order[:max_count]])
