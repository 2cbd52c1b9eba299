"""Pad batches to one shape on the host, so that a jitted step compiles once."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from arraymetrics._array.pytree import map_leaves
from arraymetrics._core.accumulator import Accumulator
from arraymetrics._core.arguments import InputTypeError, get_type_name, parse_positive_int
from arraymetrics._core.padding import WIDTH_PARAMETERS, PadSizes
from arraymetrics._instances.inputs.scores import check_float32_order
from arraymetrics.jax._metric import Metric

_MAX_SIZE = 2**31 - 1


def pad_batch(
    metric: Metric,
    preds: Any = None,
    target: Any = None,
    *,
    batch_size: int,
    pred_width: int | None = None,
    target_width: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    **per_sample_arrays: Any,
) -> dict[str, Any]:
    """Pad a batch to a fixed shape, so that a jitted step compiles once. Call it outside `jit`.

    Args:
        metric: The metric that the batch is for.
        preds: As for the metric's `update`. Leave them out if your step makes them.
        target: As for the metric's `update`. Keys that the metric does not read are dropped.
        batch_size: The number of images or texts to pad to.
        pred_width: The maximum number of an image's predictions, or of a text's frames or
            characters. It is optional for input that is one padded array, or a dict of them.
        target_width: The same for the targets.
        shapes: By key, one object's shape where that varies, such as `{"masks": (640, 640)}`.
            Smaller masks are extended at the bottom and the right. `"polygons": (V, 2)` sets the
            number of vertices, and `"texts": (L,)` that of the characters of a spotted word.
        **per_sample_arrays: Anything else with an entry for each image or text, such as
            `image_ids`, `lengths` or your model's input. It is padded with zeros.

    Returns:
        The arguments as NumPy arrays under the same names, and `valid [batch_size]`, which is false
        for the padding.

    Raises:
        ValueError: If an argument exceeds a size. Nothing is truncated. Without x64, also if an
            integer or the order of the scores needs more than 32 bits.

    Examples:
        >>> from arraymetrics.jax import CharErrorRate, pad_batch
        >>> metric = CharErrorRate()
        >>> sizes = {"batch_size": 2, "pred_width": 8, "target_width": 8}
        >>> batch = pad_batch(metric, ["stop"], ["shop"], **sizes)
        >>> batch["valid"].tolist()
        [True, False]
        >>> float(metric.compute(metric.update(metric.init(), **batch)))
        0.25
    """
    accumulator = getattr(metric, "accumulator", None)
    if not isinstance(accumulator, Accumulator):
        raise InputTypeError(
            f"Expected a metric of `arraymetrics.jax` first, got {get_type_name(metric)}."
        )
    sizes = PadSizes(
        batch_size=parse_positive_int("batch_size", batch_size, _MAX_SIZE),
        widths={
            role: parse_positive_int(WIDTH_PARAMETERS[role], width, _MAX_SIZE)
            for role, width in (("preds", pred_width), ("target", target_width))
            if width is not None
        },
        shapes={name: tuple(shape) for name, shape in (shapes or {}).items()},
    )
    arguments = {"preds": preds, "target": target, **per_sample_arrays}
    arguments = {name: value for name, value in arguments.items() if value is not None}
    try:
        batch = accumulator.pad_arguments(arguments, sizes)
    except jax.errors.TracerArrayConversionError as error:
        raise InputTypeError(
            "Call pad_batch outside `jit`, and pass its result to your step."
        ) from error
    preds = batch.get("preds")
    if isinstance(preds, dict) and "scores" in preds and not jax.config.jax_enable_x64:
        check_float32_order(preds["scores"])
    return {
        name: map_leaves(functools.partial(_cast_to_canonical_dtype, name), value)
        for name, value in batch.items()
    }


def _cast_to_canonical_dtype(name: str, array: np.ndarray) -> np.ndarray:
    """Cast `array` to the dtype that it has under `jit`, raising if an integer overflows."""
    canonical = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if canonical is not array and array.dtype.kind in "iu" and (canonical != array).any():
        raise ValueError(
            f"`{name}` has values that need more than 32 bits. Number them from 0, or enable x64."
        )
    return canonical
