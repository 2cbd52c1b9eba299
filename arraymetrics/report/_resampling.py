"""Subsets, confidence intervals and paired comparisons, for reports on images or on texts.

A resample is represented by a weight for each item (image or text), so no item is matched or
aligned again. A comparison is *paired*: it evaluates both reports on the same resamples.
`_intervals.py` has the statistics.
"""

import os
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from arraymetrics._array.backend import is_array
from arraymetrics._array.transfer import to_host
from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics.report._intervals import (
    Difference,
    Estimate,
    Interval,
    Values,
    WeightedMetrics,
    estimate_metrics,
)
from arraymetrics.report._names import describe_unpredicted_classes

_CHECKSUM_TOLERANCE = 2e-5  # the relative error that float32 may cause in a sum


class Items(NamedTuple):
    """A report's images or texts, as resampling uses them.

    Attributes:
        noun: "image" or "text", for messages.
        ids: A distinct id for each item; its index if the user gave none.
        targets: For each item, a value that is equal in two reports if its targets are.
        settings: The settings that must be equal for two reports to be compared.
        measure: Computes the metrics for weights on the items.
        checksums: `[items]`, a checksum of each item's target shapes, if the report has one.
        max_batch_size: The maximum number of resamples in one call of `measure`. A slow `measure`
            sets it low, so that the progress bar advances.
        id_hint: A sentence to append to a message about an unknown id.
        unpredicted_classes: The names of the classes that have targets and no prediction.
        task: What a report on images evaluates, for messages.
    """

    noun: str
    ids: Sequence[Hashable]
    targets: Sequence[object]
    settings: Mapping[str, object]
    measure: WeightedMetrics
    checksums: np.ndarray | None = None
    max_batch_size: int | None = None
    id_hint: str = ""
    unpredicted_classes: Sequence[str] = ()
    task: str = "detection"


class Report(Protocol):
    """A report that can be resampled."""

    def _build_resampling_items(self) -> Items: ...


class ClassEvaluation(Protocol):
    """The data of a report on images, which has a score for each class."""

    @property
    def name_by_class(self) -> Mapping[Hashable, str]:
        """The name of each class, under a key that identifies the class in any report."""

    def build_resampling_items(self) -> Items:
        """Describe the images for resampling the summary."""

    def build_class_items(self, name_by_class: Mapping[Hashable, str]) -> Items:
        """Describe the images for resampling each class's score, under the given names."""


class ClassReport(Protocol):
    """A detection report or a segmentation report."""

    @property
    def _evaluation(self) -> ClassEvaluation: ...


class _PairedDifferences(NamedTuple):
    """The `WeightedMetrics` of `b` minus those of `a`, for weights on the items of `a`."""

    a: WeightedMetrics
    b: WeightedMetrics
    index_in_a: np.ndarray  # [items of b]

    @property
    def support_counts(self) -> Mapping[str, int]:
        return self.a.support_counts

    @property
    def error_keys(self) -> Collection[str]:
        return self.a.error_keys

    def __call__(self, weights: np.ndarray) -> Values:
        a_values, b_values = self.a(weights), self.b(np.take(weights, self.index_in_a, axis=1))
        return {key: b_values[key] - a_values[key] for key in a_values if key in b_values}


def compare(
    a: Report, b: Report, resamples: int = 1000, level: float = 0.95, seed: int = 0
) -> dict[str, Difference]:
    """Estimate how much `b` differs from `a` on the same data, with confidence intervals.

    Both reports are given the same resamples of their images or texts, which are paired by id, or
    by position if they have none. A difference whose interval includes 0 may be due to chance.
    It warns about a class that has targets, and predictions in only one of the reports.

    The targets' shapes are checked for equality only if both reports have diagnostics. `resamples`
    may be at most 1,000,000.

    Args:
        a: A detection report, a segmentation report or a text report.
        b: A report of the same type, with the same targets and settings.
        resamples: The number of resamples to draw, from 20.
        level: The confidence level: how often an interval should contain the true difference.
        seed: The random seed. The same seed gives the same resamples.

    Returns:
        `(b minus a, low, high)` under the keys of the reports' `interval`.

    Raises:
        ValueError: If the reports differ in their images or texts, targets or settings, or have
            fewer than two images or texts.
    """
    for name, report in (("a", a), ("b", b)):
        if not hasattr(report, "_build_resampling_items"):
            raise InputTypeError(f"Expected `{name}` to be a report, got {get_type_name(report)}.")
    a_items, b_items = a._build_resampling_items(), b._build_resampling_items()
    differences = compute_differences(a_items, b_items, resamples, level, seed)
    _warn_about_lost_classes(a_items, b_items)
    return differences


def compare_classes(
    a: ClassReport,
    b: ClassReport,
    resamples: int = 1000,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Difference]:
    """Estimate how much the AP, IoU or PQ of each class in `b` differs from that in `a`.

    It works as [`compare`][arraymetrics.compare] does, and has the same arguments.

    Returns:
        `(b minus a, low, high)` under the name in `a` of each class that has targets.

    Raises:
        ValueError: If the reports differ in their images, targets or settings, or have fewer than
            two images.
    """
    for name, report in (("a", a), ("b", b)):
        if not hasattr(report, "_evaluation"):
            raise InputTypeError(
                f"Expected `{name}` to be a detection report or a segmentation report, got "
                f"{get_type_name(report)}."
            )
    a_items, b_items = pair_class_items(a._evaluation, b._evaluation)
    differences = compute_differences(a_items, b_items, resamples, level, seed)
    _warn_about_lost_classes(a_items, b_items)
    return differences


def pair_class_items(a: ClassEvaluation, b: ClassEvaluation) -> tuple[Items, Items]:
    """Describe both evaluations for resampling the score of each class, under its name in `a`."""
    return a.build_class_items(a.name_by_class), b.build_class_items(a.name_by_class)


def _warn_about_lost_classes(a: Items, b: Items) -> None:
    """Warn if a class has targets, and predictions in only one report. A mean can hide that."""
    for name, items, other_items in (("b", b, a), ("a", a, b)):
        other_names = set(other_items.unpredicted_classes)
        if names := [key for key in items.unpredicted_classes if key not in other_names]:
            cause = f"only `{name}` has no prediction"
            warnings.warn(describe_unpredicted_classes(names, cause), stacklevel=3)


def compute_differences(
    a: Items, b: Items, resamples: int, level: float, seed: int
) -> dict[str, Difference]:
    """Compute `b` minus `a`, with a confidence interval, for each metric that both define."""
    paired_items = a._replace(measure=_PairedDifferences(a.measure, b.measure, pair_items(a, b)))
    return {
        key: estimate.build_difference(key in a.measure.error_keys)
        for key, estimate in _estimate_items(paired_items, resamples, level, seed).items()
    }


def compute_intervals(items: Items, resamples: int, level: float, seed: int) -> dict[str, Interval]:
    """Compute the confidence interval of each metric that is defined."""
    return {
        key: estimate.build_interval(key in items.measure.error_keys)
        for key, estimate in _estimate_items(items, resamples, level, seed).items()
    }


def pair_items(a: Items, b: Items) -> np.ndarray:
    """Return the index in `a` of each item of `b`. Raise unless the two can be compared."""
    _check_same_settings(a, b)
    index_in_a = _pair_by_id(a, b)
    _check_same_targets(a, b, index_in_a)
    return index_in_a


def to_builtin_id(item_id: Any) -> Any:
    """Convert an id that is an array of one value to a Python object; return others unchanged."""
    return item_id.item() if getattr(item_id, "shape", None) in ((), (1,)) else item_id


def parse_subset_mask(
    noun: str, ids: Sequence[Hashable], ids_or_mask: Any, id_hint: str = ""
) -> np.ndarray:
    """Convert the argument of a report's `subset` to a boolean mask `[items]`.

    Args:
        noun: "image" or "text", for messages.
        ids: The report's ids.
        ids_or_mask: Some of `ids`, or a boolean for each of them.
        id_hint: A sentence to append to the message about an unknown id.
    """
    if is_array(ids_or_mask):
        ids_or_mask = to_host(ids_or_mask)
    if isinstance(ids_or_mask, str | bytes) or not np.iterable(ids_or_mask):
        raise InputTypeError(
            f"Expected `ids_or_mask` to be a list of {noun} ids or a mask, "
            f"got {get_type_name(ids_or_mask)}."
        )
    entries = list(map(to_builtin_id, ids_or_mask))
    if entries and all(isinstance(entry, bool) for entry in entries):
        if len(entries) != len(ids):
            raise ValueError(
                f"The mask `ids_or_mask` has {len(entries):,} entries, for {len(ids):,} {noun}s."
            )
        return np.array(entries)

    index_by_id = {item_id: index for index, item_id in enumerate(ids)}
    mask = np.zeros(len(ids), bool)
    for entry in entries:
        is_path = isinstance(entry, os.PathLike) and entry not in index_by_id
        item_id = os.fspath(entry) if is_path else entry
        if not isinstance(item_id, Hashable) or item_id not in index_by_id:
            example = f" Its first is {ids[0]!r}." if len(ids) else ""
            raise ValueError(f"No {noun} of this report has the id {entry!r}.{example}{id_hint}")
        if mask[index_by_id[item_id]]:  # typically an integer mask of zeros and ones
            raise ValueError(
                f"The id {entry!r} occurs twice in `ids_or_mask`. If it is a mask, make it boolean."
            )
        mask[index_by_id[item_id]] = True
    return mask


def _estimate_items(items: Items, resamples: int, level: float, seed: int) -> dict[str, Estimate]:
    return estimate_metrics(
        items.measure,
        len(items.ids),
        noun=items.noun,
        resamples=resamples,
        level=level,
        seed=seed,
        max_batch_size=items.max_batch_size,
    )


def _check_same_settings(a: Items, b: Items) -> None:
    """Raise unless both reports are of one type and have equal settings."""
    if a.noun != b.noun:
        raise InputTypeError(f"A report on {a.noun}s cannot be compared with one on {b.noun}s.")
    if a.task != b.task:
        raise InputTypeError(f"A report on {a.task} cannot be compared with one on {b.task}.")
    for name, a_value in a.settings.items():
        if a_value != (b_value := b.settings.get(name)):
            raise ValueError(f"The reports differ in `{name}`: {a_value!r} and {b_value!r}.")


def _pair_by_id(a: Items, b: Items) -> np.ndarray:
    """Return the index in `a` of each item of `b`. Raise unless both have the same ids."""
    index_by_id = {item_id: index for index, item_id in enumerate(a.ids)}
    if unpaired_ids := index_by_id.keys() ^ set(b.ids):
        example = next(item_id for item_id in (*a.ids, *b.ids) if item_id in unpaired_ids)
        raise ValueError(
            f"The reports cover different {a.noun}s: {len(a.ids):,} and {len(b.ids):,}, and "
            f"{a.noun} {example!r} is in only one. Compare their `subset` of the common ids."
            f"{a.id_hint or b.id_hint}"
        )
    return np.array([index_by_id[item_id] for item_id in b.ids], int)


def _check_same_targets(a: Items, b: Items, index_in_a: np.ndarray) -> None:
    """Raise unless each item of `b` has the targets of item `index_in_a [items]` of `a`."""
    pairs = zip(index_in_a.tolist(), b.targets, strict=True)
    is_different = np.array([b_targets != a.targets[index] for index, b_targets in pairs], bool)
    if a.checksums is not None and b.checksums is not None:
        is_different |= ~np.isclose(a.checksums[index_in_a], b.checksums, _CHECKSUM_TOLERANCE)
    if is_different.any():
        example = b.ids[int(is_different.argmax())]
        raise ValueError(
            f"The reports are on different data: {a.noun} {example!r} has other "
            f"targets in each. If only the order differs, give the {a.noun}s ids."
        )
