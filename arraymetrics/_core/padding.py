"""Host utilities for `Accumulator.pad_arguments`, which gives every batch the same shapes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.transfer import as_host_array
from arraymetrics._core.arguments import FLAGS, InputTypeError, parse_per_sample_array

# For the predictions and the targets, the parameter of `pad_batch` that sets their width.
WIDTH_PARAMETERS = {"preds": "pred_width", "target": "target_width"}
_NO_INPUT_MESSAGE = "Pass `preds`, `target` or both."


class PadSizes(NamedTuple):
    """The sizes to pad to.

    Attributes:
        batch_size: The number of samples.
        widths: For "preds" and "target", if specified, the objects or tokens of each sample.
        shapes: The shape of one object, for the keys where the user specified it.
    """

    batch_size: int
    widths: Mapping[str, int]
    shapes: Mapping[str, tuple[int, ...]]


def pad_arrays(arguments: Mapping[str, Any], sizes: PadSizes) -> dict[str, np.ndarray]:
    """Pad `arguments` that are all arrays `[samples, ...]` with zeros, and add "valid"."""
    if not arguments:
        raise ValueError(_NO_INPUT_MESSAGE)
    if sizes.widths or sizes.shapes:
        raise ValueError(
            "This metric pads only to `batch_size`, so it takes no `pred_width`, `target_width` "
            "or `shapes`."
        )
    arrays = {name: _parse_samples(name, value) for name, value in arguments.items()}
    return pad_per_sample_arrays(arrays, {}, sizes)


def split_arguments(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Separate "preds" and "target" from the other `arguments`, which become `[samples, ...]`."""
    per_sample = {
        name: _parse_samples(name, value)
        for name, value in arguments.items()
        if name not in WIDTH_PARAMETERS
    }
    inputs = {role: arguments[role] for role in WIDTH_PARAMETERS if role in arguments}
    if not inputs:
        raise ValueError(_NO_INPUT_MESSAGE)
    return inputs, per_sample


def pad_per_sample_arrays(
    arrays: Mapping[str, np.ndarray], other_counts: Mapping[str, int], sizes: PadSizes
) -> dict[str, np.ndarray]:
    """Pad `arrays [samples, ...]` with zeros, and add "valid", which is false for the padding.

    Args:
        arrays: The arrays by argument name. An existing "valid" keeps its false entries.
        other_counts: The number of samples in each argument that the caller pads itself.
        sizes: The sizes to pad to.
    """
    counts = {**other_counts, **{name: len(array) for name, array in arrays.items()}}
    count, *different_counts = set(counts.values())
    if different_counts:
        raise ValueError(f"Expected equally many entries in each argument, got {counts}.")
    valid = parse_per_sample_array("valid", arrays.get("valid", np.ones(count)), (count,), FLAGS)
    arrays = {**arrays, "valid": np.asarray(valid, bool)}
    return {name: pad_samples(name, array, sizes) for name, array in arrays.items()}


def pad_samples(name: str, array: np.ndarray, sizes: PadSizes, fill: int = 0) -> np.ndarray:
    """Extend the argument `name` from `[samples, ...]` to `[batch_size, ...]` with `fill`."""
    check_sample_count(name, len(array), sizes)
    padded = np.full((sizes.batch_size, *array.shape[1:]), fill, array.dtype)
    padded[: len(array)] = array
    return padded


def check_sample_count(name: str, count: int, sizes: PadSizes) -> None:
    """Raise if the `count` samples of the argument `name` exceed the batch size."""
    if count > sizes.batch_size:
        raise ValueError(
            f"`{name}` has {count:,} samples, more than batch_size={sizes.batch_size}."
        )


def resolve_width(
    role: str, sizes: PadSizes, lengths: list[int], unit: str, default: int | None = None
) -> int:
    """Return the width to pad `role` to, raising if there is none or a sample exceeds it.

    Args:
        role: "preds" or "target".
        sizes: The sizes that the user specified.
        lengths: The length of each sample.
        unit: The plural noun for what `lengths` counts, for error messages.
        default: The width of input that is padded already.
    """
    parameter, width = WIDTH_PARAMETERS[role], sizes.widths.get(role, default)
    if width is None:
        raise ValueError(f"Pass `{parameter}`: the maximum number of {unit} in each of `{role}`.")
    if (max_length := max(lengths, default=0)) > width:
        raise ValueError(
            f"{role}[{lengths.index(max_length)}] has {max_length:,} {unit}, more than "
            f"{parameter}={width}. Nothing is cut off: increase `{parameter}`."
        )
    return width


def to_numeric_array(name: str, value: Any) -> np.ndarray:
    """Convert the argument `name` to one NumPy array of numbers, or raise."""
    try:
        array = as_host_array(value)
    except ValueError as error:
        raise ValueError(f"The entries of `{name}` differ in shape. Give them one size.") from error
    if array.dtype.kind in "OSUT":  # objects or strings
        raise InputTypeError(
            f"`{name}` must be an array of numbers to enter a jitted step, got {array.dtype}."
        )
    return array


def _parse_samples(name: str, value: Any) -> np.ndarray:
    """Convert the argument `name` to an array `[samples, ...]`, or raise."""
    if isinstance(value, list | tuple) and not value:
        return np.zeros(0, int)  # NumPy would make it float
    array = to_numeric_array(name, value)
    if not array.ndim:
        raise InputTypeError(
            f"`{name}` is no setting of pad_batch, nor an array with an entry for each sample. "
            "The sizes are `batch_size`, `pred_width`, `target_width` and `shapes`."
        )
    return array
