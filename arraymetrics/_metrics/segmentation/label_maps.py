"""Pair the predicted and target label maps of a batch, and validate their shapes and types."""

import math
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

from arraymetrics._array.backend import (
    HOST,
    get_dtype_kind,
    get_index_dtype,
    get_namespace,
    is_array,
    is_host,
    is_traced,
)
from arraymetrics._array.sequences import is_readable
from arraymetrics._array.typing import Array, InputArray
from arraymetrics._core.arguments import InputTypeError, check_arrays, get_type_name

# One array for the batch, or a list with one array for each image.
LabelMaps: TypeAlias = InputArray | Sequence[InputArray]

MAX_32_BIT_PIXELS = 2**31 - 1


def list_images(name: str, maps: Any) -> list[Array]:
    """Return the argument `name`, a list of arrays or a batch `[B, ...]`, as a list of arrays."""
    if is_array(maps) and maps.ndim > 2:
        return [maps[index, ...] for index in range(maps.shape[0])]
    if not isinstance(maps, list | tuple):
        found = f"the shape {list(maps.shape)}" if is_array(maps) else get_type_name(maps)
        raise InputTypeError(
            f"Expected `{name}` to be an array [B, H, W] or a list of arrays [H, W], got {found}."
        )
    for index, image in enumerate(maps):
        if not is_array(image):
            raise InputTypeError(
                f"Expected {name}[{index}] to be an array, got {get_type_name(image)}."
            )
    return list(maps)


def check_image_counts(pred_count: int, target_count: int) -> None:
    """Raise `ValueError` unless `preds` and `target` have equally many images."""
    if pred_count != target_count:
        raise ValueError(
            f"`preds` has {pred_count:,} images but `target` has {target_count:,}; they must have "
            "equally many."
        )


def choose_device(arrays: dict[str, Array]) -> Array:
    """Return an array on the device that measures the named `arrays`: an accelerator, if any.

    Raises:
        InputTypeError: If the arrays that are not NumPy's belong to several libraries.
    """
    foreign = {name: array for name, array in arrays.items() if not is_host(array)}
    check_arrays(foreign)
    return max(foreign.values(), key=lambda x: (is_traced(x), not is_readable(x)), default=HOST)


def check_label_dtype(name: str, labels: Array) -> None:
    """Raise `InputTypeError` unless the label map `name` holds integers or booleans."""
    check_unmasked(name, labels)
    if get_dtype_kind(labels) not in ("integral", "bool"):
        raise InputTypeError(
            f"Expected {name} to hold integers, got {labels.dtype} of shape {list(labels.shape)}. "
            "Convert a label map to integers, and make sure that it has not been interpolated or "
            "scaled to [0, 1], as by ToTensor."
        )


def check_unmasked(name: str, maps: Any) -> None:
    """Raise `InputTypeError` for a NumPy masked array, whose masked pixels would be counted."""
    # `numpy.ma` is slow to import, and no masked array exists before that.
    if (module := sys.modules.get("numpy.ma")) is not None and module.is_masked(maps):
        raise InputTypeError(
            f"{name} is a masked array, whose mask would be ignored. Call its method `filled` with "
            "the value of unlabeled pixels."
        )


def check_same_size(names: tuple[str, str], pred: Sequence[int], target: Sequence[int]) -> None:
    """Raise `ValueError` unless the sizes `(height, width)` of a pair of label maps are equal."""
    if tuple(pred) != tuple(target):
        raise ValueError(
            f"{names[0]} has {pred[0]} x {pred[1]} pixels but {names[1]} has {target[0]} x "
            f"{target[1]}. Resize the predictions to the size of their targets."
        )


def check_pixel_count(targets: Sequence[Array], like: Array) -> None:
    """Raise `ValueError` if the integers of the device of `like` cannot count all `targets`."""
    pixel_count = sum(math.prod(target.shape) for target in targets)
    if pixel_count > MAX_32_BIT_PIXELS and get_index_dtype(like) == get_namespace(like).int32:
        raise ValueError(
            f"The batch has {pixel_count:,} pixels, but without 64-bit integers the limit for one "
            f"call is {MAX_32_BIT_PIXELS:,}. Pass smaller batches to the metric's class, whose "
            "totals are exact beyond that, or in JAX enable x64."
        )
