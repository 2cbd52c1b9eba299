"""The output of --compare."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from arraymetrics.report._comparison import Comparison, ModelComparison
from arraymetrics.report._intervals import Difference
from arraymetrics.report._names import describe_unpredicted_classes


def format_model_names(first: Path, second: Path) -> tuple[str, str]:
    """Name two models by the shortest ends of their results' paths that differ.

    Examples are `old.json` and `new.json`, or `v1/labels` and `v2/labels`. Further directories are
    omitted, since pages are shared.
    """
    first_parts, second_parts = (Path(os.path.abspath(path)).parts for path in (first, second))
    pairs = enumerate(zip(reversed(first_parts), reversed(second_parts), strict=False), 1)
    part_count = next((count for count, (a, b) in pairs if a != b), 1)
    return "/".join(first_parts[-part_count:]), "/".join(second_parts[-part_count:])


def flatten_differences(differences: Mapping[str, Difference]) -> dict[str, float]:
    """Flatten each difference into the JSON keys `NAME_difference`, `..._low` and `..._high`."""
    return {
        f"{metric_name}_difference{suffix}": value
        for metric_name, difference in differences.items()
        for suffix, value in zip(("", "_low", "_high"), difference, strict=True)
    }


def flatten_class_comparison(
    classes: Comparison, names: Sequence[str], key: str, undefined_value: float
) -> dict[str, list[float]]:
    """Flatten the comparison of each class's score `key` into JSON lists that follow `names`."""
    values = {
        f"other_{key}_per_class": [classes.second.get(name, undefined_value) for name in names]
    }
    rows = [classes.differences.get(name, [math.nan] * 3) for name in names]
    for index, suffix in enumerate(("", "_low", "_high")):
        values[f"{key}_difference{suffix}_per_class"] = [row[index] for row in rows]
    return values


def warn_about_unpredicted_classes(
    names: Sequence[str], comparison: ModelComparison | None
) -> None:
    """Warn about the classes that have targets and no prediction: `names`, or either model's."""
    if comparison is not None:
        for message in comparison.describe_unpredicted_classes():
            warnings.warn(message, stacklevel=2)
    elif names:
        warnings.warn(describe_unpredicted_classes(names), stacklevel=2)
