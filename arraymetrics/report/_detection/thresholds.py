"""Find the score threshold that meets a limit on precision, recall or false positives."""

import numbers
import warnings
from typing import NamedTuple

import numpy as np

from arraymetrics.report._detection.operating_points import Outcomes, Point, find_best_points


class Thresholds(NamedTuple):
    """The operating points that meet a limit. The score is infinite where none does.

    Attributes:
        per_class: Each class at its own score, in the order of the report's `classes`.
        overall: The one score for all classes at which their summed counts meet the limit.
    """

    per_class: Point
    overall: Point


def find_thresholds(
    outcomes: Outcomes,
    image_count: int,
    min_precision: float | None,
    min_recall: float | None,
    max_fppi: float | None,
) -> Thresholds:
    """Find the thresholds for the one limit that is not None. Warn if no overall one exists."""
    name, limit = _parse_limit(
        min_precision=min_precision, min_recall=min_recall, max_fppi=max_fppi
    )

    def compute_objective(points: Point) -> np.ndarray:
        if name == "min_recall":  # all qualifying points tie, so the highest score is selected
            return np.asarray(points.recall >= limit, float)
        if name == "min_precision":
            return np.where(points.precision >= limit, points.recall, 0)
        return np.where(points.fp / image_count <= limit, points.recall, 0)

    thresholds = Thresholds(*find_best_points(outcomes, compute_objective))
    if not thresholds.overall.tp:
        warnings.warn(
            f"No score threshold for all classes meets {name}={limit:g} with a true positive. "
            "`overall.score` is infinity, which keeps no prediction.",
            stacklevel=3,
        )
    return thresholds


def _parse_limit(**limits: float | None) -> tuple[str, float]:
    """Return the name and the value of the only entry of `limits` that is not None."""
    entries = [(name, limit) for name, limit in limits.items() if limit is not None]
    if len(entries) != 1:
        raise ValueError(f"Expected exactly one of {', '.join(limits)}, got {len(entries)}.")
    name, limit = entries[0]
    max_value = np.inf if name == "max_fppi" else 1
    if not isinstance(limit, numbers.Real) or not 0 <= float(limit) <= max_value:
        raise ValueError(f"Expected `{name}` to be a number from 0 to {max_value}, got {limit!r}.")
    return name, float(limit)
