"""Confidence intervals for metrics of weighted images or texts.

The standard error comes from the *delete-d jackknife* (Shao and Wu, 1989): omit a random fifth of
the items, compute the metrics of the rest, repeat, and rescale the variance of the results. The
bootstrap does not suit mAP: repeated items raise it, and the variance is too low for classes with
one or two targets.

A standard error is unreliable if few items cause it, and it is 0 for a perfect model. So, as
Agresti and Coull (1998) do for proportions, an interval adds the variance of `z² / 2` pseudo-items.
"""

import numbers
from collections.abc import Collection, Iterator, Mapping
from importlib.util import find_spec
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from arraymetrics._core.arguments import parse_non_negative_int, parse_positive_int
from arraymetrics._core.progress import open_progress_bar

_MIN_ITEMS = 2
_MIN_RESAMPLES = 20
_MAX_RESAMPLES = 1_000_000
_OMITTED_FRACTION = 0.2
_BATCH_CELLS = 2**16  # weights in a batch, which then fits in the CPU cache
_MIN_VARIANCE = 1e-24  # a lower variance is rounding error
_SMALL_SAMPLE_TERM = 3  # widens the interval of `n` items about as Student's t would

Values: TypeAlias = dict[str, np.ndarray]


class TooFewSamplesError(ValueError):
    """There are too few items or resamples for an interval. Pages show the message instead."""


class WeightedMetrics(Protocol):
    """A report's metrics, as functions of a weight for each item."""

    @property
    def support_counts(self) -> Mapping[str, int]:
        """For each metric, the number of items that have a target of it."""

    @property
    def error_keys(self) -> Collection[str]:
        """The metrics that are error rates, from 0 up. The others are scores from 0 to 1."""

    def __call__(self, weights: np.ndarray) -> Values:
        """Map `weights [resamples, items]` to `[resamples]` values; NaN where undefined."""


class Interval(NamedTuple):
    """A confidence interval, which contains the report's value."""

    low: float
    high: float


class Difference(NamedTuple):
    """The second report's value minus the first's, and the confidence interval of that."""

    difference: float
    low: float
    high: float


class Estimate(NamedTuple):
    """A metric's value, and the distances from it to the limits of its interval."""

    value: float
    margin: float  # with pseudo-items as influential as the observed items
    failure_margin: float  # with pseudo-items on which the model fails completely

    def build_interval(self, is_error_rate: bool) -> Interval:
        """Build the interval of one model's metric, which is wider toward the worse values."""
        if is_error_rate:
            return Interval(max(self.value - self.margin, 0.0), self.value + self.failure_margin)
        high = min(self.value + self.margin, max(self.value, 1.0))  # rounding may exceed 1
        return Interval(max(self.value - self.failure_margin, 0.0), high)

    def build_difference(self, is_error_rate: bool) -> Difference:
        """Build the interval of a difference between two models."""
        limit = np.inf if is_error_rate else max(abs(self.value), 1.0)
        low, high = max(self.value - self.margin, -limit), min(self.value + self.margin, limit)
        return Difference(self.value, low, high)


def draw_weights(
    item_count: int, resamples: int, seed: int, max_batch_size: int | None = None
) -> Iterator[np.ndarray]:
    """Yield batches of weights `[batch, items]`, 0 or 1, which do not depend on the batch size."""
    generator = np.random.default_rng(seed)
    batch_size = max(min(_BATCH_CELLS // item_count, max_batch_size or resamples), 1)
    for start in range(0, resamples, batch_size):
        draws = generator.random((min(batch_size, resamples - start), item_count))
        yield np.greater_equal(draws, _OMITTED_FRACTION, out=draws)  # floats multiply fastest


def estimate_metrics(
    metrics: WeightedMetrics,
    item_count: int,
    *,
    noun: str,
    resamples: int,
    level: float,
    seed: int,
    max_batch_size: int | None,
) -> dict[str, Estimate]:
    """Estimate each metric that is defined. `noun` names an item in messages.

    Raises:
        TooFewSamplesError: If `item_count` or `resamples` is too low to estimate a variance.
    """
    resamples = parse_positive_int("resamples", resamples, _MAX_RESAMPLES)
    if not (isinstance(level, numbers.Real) and 0 < level < 1):
        raise ValueError(f"Expected `level` to be between 0 and 1, such as 0.95, got {level!r}.")
    seed = parse_non_negative_int("seed", seed)
    if item_count < _MIN_ITEMS:
        raise TooFewSamplesError(
            f"An interval needs at least {_MIN_ITEMS} {noun}s, since it measures how the result "
            f"varies between them, but there {'is 1' if item_count else 'are none'}. "
            f"Evaluate more {noun}s, each as a sample of its own."
        )
    if resamples < _MIN_RESAMPLES:
        raise TooFewSamplesError(
            f"An interval needs `resamples` of at least {_MIN_RESAMPLES}, got {resamples}."
        )

    batches, completed_count = [], 0
    with open_progress_bar(find_spec("tqdm") is not None) as report_progress:
        for weights in draw_weights(item_count, resamples, seed, max_batch_size):
            with np.errstate(invalid="ignore"):  # a resample may omit every item
                batches.append(metrics(weights))
            completed_count += len(weights)
            report_progress("Resampling", completed_count / resamples)

    from statistics import NormalDist  # slow to import, and most reports have no interval

    z_score = -NormalDist().inv_cdf((1 - float(level)) / 2)
    estimates = {}
    for key, (value,) in metrics(np.ones((1, item_count))).items():
        if np.isfinite(value):
            resampled = np.concatenate([batch[key] for batch in batches])
            margins = _compute_margins(resampled, metrics.support_counts[key], z_score)
            estimates[key] = Estimate(float(value), *margins)
    return estimates


def _compute_margins(
    resampled: np.ndarray, support_count: int, z_score: float
) -> tuple[float, float]:
    """Compute `Estimate.margin` and `failure_margin` from a metric's values `[resamples]`."""
    resampled = resampled[np.isfinite(resampled)]
    deviations = resampled - resampled.mean()
    second_moment, fraction = np.mean(deviations**2), _OMITTED_FRACTION
    variance = second_moment * (1 - fraction) / fraction

    # An item's influence is how far it moves the metric. One that fails completely has this one.
    influence = failure_influence = 1 / support_count
    if variance > _MIN_VARIANCE:
        # If `m` equally influential items cause the variance, the squared skewness gives `1 / m`.
        squared_skewness = np.mean(deviations**3) ** 2 / second_moment**3
        inverse_count = squared_skewness * fraction * (1 - fraction) / (1 - 2 * fraction) ** 2
        inverse_count += _SMALL_SAMPLE_TERM / support_count
        # The mean influence of those `m` items and of one that fails completely.
        observed_influence = np.sqrt(variance * inverse_count)
        influence = (observed_influence + inverse_count * failure_influence) / (1 + inverse_count)

    influences = np.array([influence, max(influence, failure_influence)])
    margin, failure_margin = z_score * np.sqrt(variance + z_score**2 / 2 * influences**2)
    return float(margin), float(failure_margin)
