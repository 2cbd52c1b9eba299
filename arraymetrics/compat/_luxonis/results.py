"""Conversion of a mean average precision result to the scalars that a trainer logs."""

import collections
import math
import warnings
from collections.abc import Mapping
from typing import Any

from arraymetrics._array.backend import divide, get_device, get_namespace
from arraymetrics._array.transfer import to_host


def add_f1_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """Add the harmonic mean of each AP and its AR, in place. Runs under `jax.jit`.

    `map_small` and `mar_small` produce `f1_small`. An AP without a corresponding AR key, such as
    `map`, produces nothing. This is not F1 at a confidence threshold. Two zeros produce NaN.

    Args:
        metrics: A result of mean average precision.

    Returns:
        `metrics` itself.
    """
    for key in list(metrics):
        recall_key = key.replace("map", "mar")
        if recall_key != key and recall_key in metrics:
            precision, recall = metrics[key], metrics[recall_key]
            total = precision + recall
            # Dividing by NaN gives the same result as 0 / 0, but without NumPy's warning.
            denominator = get_namespace(total).where(total == 0, math.nan, total)
            metrics[key.replace("map", "f1")] = divide(2 * precision * recall, denominator)
    return metrics


def process_class_metrics(
    metrics: dict[str, Any], class_names: Mapping[int, str]
) -> dict[str, Any]:
    """Replace `classes` and each `*_per_class` vector by one scalar per class, in place.

    A new key looks like `map_per_class_traffic_light`: spaces in names become underscores. An
    array with one element, such as the -1 returned without `class_metrics`, is only removed. If
    several classes have the same name, the last one is used, with a warning.

    Args:
        metrics: A result of mean average precision, including `classes`.
        class_names: The name of each label in `classes`.

    Returns:
        `metrics` itself.

    Raises:
        KeyError: If `classes` or a name is missing. `metrics` is then unchanged.
    """
    labels = to_host(metrics["classes"]).reshape(-1).tolist()
    per_class_keys = [key for key in metrics if key.endswith("_per_class")]
    scalars = {
        f"{key}_{_format_class_name(label, class_names)}": metrics[key][index]
        for key in per_class_keys
        if math.prod(metrics[key].shape) > 1
        for index, label in enumerate(labels)
    }
    if scalars:
        _warn_about_duplicate_names(labels, class_names)
    for key in ("classes", *per_class_keys):
        del metrics[key]
    metrics.update(scalars)
    return metrics


def postprocess_metrics(
    metrics: dict[str, Any], class_names: Mapping[int, str], main_metric: str, device: Any = None
) -> tuple[Any, dict[str, Any]]:
    """Apply `add_f1_metrics` and `process_class_metrics`, then extract the main value.

    Args:
        metrics: A result of mean average precision, including `classes`. Modified in place.
        class_names: The name of each label in `classes`.
        main_metric: The key of the main value, such as `"map"`. If it is missing, the main value
            is 0, with a warning.
        device: The device of that 0. The default is the device of `classes`.

    Returns:
        The main value, and `metrics` with the other values.
    """
    classes = metrics["classes"]
    process_class_metrics(add_f1_metrics(metrics), class_names)
    if main_metric in metrics:
        return metrics.pop(main_metric), metrics
    prefixed_keys = [key for key in metrics if key.endswith(f"_{main_metric}")]
    warnings.warn(
        f"The result has no {main_metric!r}, so the main value is 0. Set `main_metric` to one of "
        f"{', '.join(map(repr, prefixed_keys or metrics))}.",
        stacklevel=2,
    )
    xp = get_namespace(classes)
    if device is None:
        device = get_device(classes)
    return xp.zeros((), dtype=xp.float32, device=device), metrics


def _warn_about_duplicate_names(labels: list[int], class_names: Mapping[int, str]) -> None:
    """Warn about each name that several of `labels` have, because their keys collide."""
    labels_by_name = collections.defaultdict(list)
    for label in labels:
        labels_by_name[_format_class_name(label, class_names)].append(label)
    for name, colliding_labels in labels_by_name.items():
        if len(colliding_labels) > 1:
            warnings.warn(
                f"The classes {colliding_labels} all have the name {name!r}, so only the values of "
                f"class {colliding_labels[-1]} are returned. Use unique names in `class_names`.",
                stacklevel=3,
            )


def _format_class_name(label: int, class_names: Mapping[int, str]) -> str:
    """Return the name of `label` with underscores instead of spaces, for use in a key."""
    try:
        return class_names[label].replace(" ", "_")
    except LookupError:
        raise KeyError(f"class_names has no name for label {label}") from None
