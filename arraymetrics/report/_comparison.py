"""Present the differences between two reports of any type, on a page or in a terminal."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics.report._intervals import Difference, TooFewSamplesError
from arraymetrics.report._names import describe_unpredicted_classes, escape_control_characters
from arraymetrics.report._resampling import (
    ClassEvaluation,
    Items,
    compute_differences,
    pair_class_items,
)
from arraymetrics.report._tables import NO_VALUE, Table, format_fraction


class Comparison(NamedTuple):
    """Two models' values and their differences, by metric."""

    first: dict[str, float]
    second: dict[str, float]
    differences: dict[str, Difference]  # the limits are NaN if there are too few samples
    note: str  # how to read the intervals, or why there are none

    def build_table(
        self, title: str, key_heading: str, format_value: Callable[[float], str]
    ) -> Table:
        """Tabulate each metric's two values, their difference and its confidence interval."""
        rows = [
            [
                escape_control_characters(key),
                format_value(self.first[key]),
                format_value(self.second[key]),
                *(NO_VALUE if math.isnan(value) else f"{value:+.4f}" for value in difference),
            ]
            for key, difference in self.differences.items()
        ]
        header = [key_heading, "first", "second", "difference", "low", "high"]
        return Table(title, header, rows, self.note)


class ModelComparison:
    """Two evaluations on the same images. Each difference is computed once, when it is needed.

    Args:
        first: The evaluation of the first model.
        second: That of the second model.
        model_names: The names of both.
        resamples: The number of resamples to draw.
        score_name: The name of a class's score, such as "AP".
    """

    def __init__(
        self,
        first: ClassEvaluation,
        second: ClassEvaluation,
        model_names: Sequence[str],
        resamples: int,
        score_name: str,
    ) -> None:
        name_types = [isinstance(name, str) for name in model_names]
        if isinstance(model_names, str) or name_types != [True, True]:
            raise ValueError(f"Expected `model_names` to be two strings, got {model_names!r}.")
        self.evaluations, self.model_names = (first, second), model_names
        self._resamples, self._score_name = resamples, score_name

    @functools.cached_property
    def _items(self) -> list[Items]:
        return [evaluation.build_resampling_items() for evaluation in self.evaluations]

    @functools.cached_property
    def summary(self) -> Comparison:
        """The differences of the summary."""
        first, second = self._items
        return build_comparison(first, second, self._resamples)

    @functools.cached_property
    def classes(self) -> Comparison:
        """The difference of each class's score."""
        return build_comparison(*pair_class_items(*self.evaluations), self._resamples)

    def describe_unpredicted_classes(self) -> list[str]:
        """Name, for each model, the classes that have targets and none of its predictions.

        Those that the other model predicts come first, in a sentence of their own.
        """
        first, second = (items.unpredicted_classes for items in self._items)
        groups = {
            "only the second model has no prediction": [n for n in second if n not in first],
            "only the first model has no prediction": [n for n in first if n not in second],
            "neither model has a prediction": [n for n in first if n in second],
        }
        return [
            describe_unpredicted_classes(names, cause) for cause, names in groups.items() if names
        ]

    def build_summary_table(self) -> Table:
        """Tabulate `summary`, with a note on the classes without predictions."""
        table = self.summary.build_table(
            describe_models(self.model_names), "metric", format_fraction
        )
        return table._replace(note="\n".join([table.note, *self.describe_unpredicted_classes()]))

    def build_class_table(self, max_rows: int | None = None) -> Table:
        """Tabulate `classes`, largest drop first.

        With more than `max_rows` classes, half as many of the largest drops are kept, and of the
        largest gains.
        """
        differences = sorted(self.classes.differences.items(), key=lambda item: item[1].difference)
        title = f"{self._score_name} by class, from the largest drop to the largest gain"
        if max_rows is not None and len(differences) > max_rows:
            drops = [item for item in differences if item[1].difference < 0]
            gains = [item for item in differences if item[1].difference > 0]
            title += f" (drops: {len(drops):,}; gains: {len(gains):,})"
            differences = drops[: max_rows // 2] + gains[-(max_rows // 2) :]
        classes = self.classes._replace(differences=dict(differences))
        table = classes.build_table(title, "class", format_fraction)
        return table._replace(note="Among many classes, some intervals exclude 0 by chance.")


def build_comparison(a: Items, b: Items, resamples: int = 1000) -> Comparison:
    """Compare `b` with `a`, with 95% intervals unless there are too few samples for them."""
    try:
        differences = compute_differences(a, b, resamples, level=0.95, seed=0)
    except TooFewSamplesError as error:
        first, second = _compute_values(a), _compute_values(b)
        differences = {
            key: Difference(second[key] - value, math.nan, math.nan)
            for key, value in first.items()
            if key in second
        }
        return Comparison(first, second, differences, str(error))
    note = "A difference whose 95% interval, from low to high, includes 0 may be chance."
    return Comparison(_compute_values(a), _compute_values(b), differences, note)


def describe_models(model_names: Sequence[str]) -> str:
    """Return a title that says which model is the first, and which the second."""
    first, second = map(escape_control_characters, model_names)
    return f"The second model ({second}) minus the first ({first})"


def _compute_values(items: Items) -> dict[str, float]:
    """Compute each metric that is defined on all of `items`."""
    with np.errstate(invalid="ignore"):  # 0 / 0 without items
        values = items.measure(np.ones((1, len(items.ids))))
    return {key: float(value) for key, (value,) in values.items() if np.isfinite(value)}
