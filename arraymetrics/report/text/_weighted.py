"""The main text rates as functions of a weight for each text, for resampling."""

import numpy as np

from arraymetrics.report.text._counts import MAIN_RATE_COLUMNS, Columns, compute_main_rates


class WeightedRates:
    """`wer`, `cer` and `accuracy`, as `WeightedMetrics` of the texts in `columns`."""

    error_keys = ("wer", "cer")

    def __init__(self, columns: Columns) -> None:
        self._names = [name for name in MAIN_RATE_COLUMNS if name in columns]
        self._terms = np.stack([columns[name] for name in self._names], axis=1, dtype=np.float64)
        self.support_counts = dict.fromkeys((*self.error_keys, "accuracy"), len(self._terms))

    def __call__(self, weights: np.ndarray) -> Columns:
        """Compute the rates `[resample]` for `weights [resample, text]`."""
        return compute_main_rates(dict(zip(self._names, (weights @ self._terms).T, strict=True)))
