"""Calibration: how well a score predicts the precision of the predictions with that score."""

from typing import NamedTuple

import numpy as np

from arraymetrics._core.arguments import parse_positive_int
from arraymetrics.report._detection.operating_points import Outcomes

_MAX_BIN_COUNT = 10_000


class Calibration(NamedTuple):
    """The calibration errors, and the score bins behind them. An undefined value is -1.

    Attributes:
        ece: The expected calibration error: the mean of `abs(precision - mean_score)` over the
            bins, weighted by `counts`.
        mce: The maximum calibration error: the largest of those differences.
        bin_edges: `[bins + 1]`. A bin includes its lower edge, and the last one also 1.
        counts: `[bins]`, the number of true and false positives.
        mean_score: `[bins]`, their mean score.
        precision: `[bins]`, the fraction of them that are true positives.
    """

    ece: float
    mce: float
    bin_edges: np.ndarray
    counts: np.ndarray
    mean_score: np.ndarray
    precision: np.ndarray


def compute_calibration(outcomes: Outcomes, bin_count: int) -> Calibration:
    """Divide `outcomes`, whose scores are probabilities, into `bin_count` bins of equal width."""
    bin_count = parse_positive_int("bin_count", bin_count, _MAX_BIN_COUNT)
    scores = np.clip(outcomes.score, 0, 1, dtype=np.float64)
    bin_edges = np.linspace(0, 1, bin_count + 1)
    bin_index = np.searchsorted(bin_edges[1:-1], scores, side="right")
    counts = np.bincount(bin_index, minlength=bin_count)
    mean_score, precision = (
        np.where(counts, np.bincount(bin_index, values, bin_count) / np.maximum(counts, 1), -1.0)
        for values in (scores, outcomes.is_tp)
    )
    if not len(scores):
        return Calibration(-1.0, -1.0, bin_edges, counts, mean_score, precision)
    errors = np.abs(precision - mean_score)  # 0 in an empty bin
    ece = np.average(errors, weights=counts)
    return Calibration(float(ece), float(errors.max()), bin_edges, counts, mean_score, precision)
