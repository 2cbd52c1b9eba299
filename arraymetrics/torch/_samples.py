"""Count and compare the samples in the arguments of any metric, before it parses them."""

import operator
from collections.abc import Mapping, Sequence, Sized
from typing import Any, TypeAlias

from torch import Tensor

from arraymetrics._array.backend import is_array
from arraymetrics._instances.geometry import GEOMETRIES

# A part of one sample's target: strings and 1-D tensors, which become lists when they are sent.
Excerpt: TypeAlias = list[Any]

# The keys of targets that go into an excerpt, each with its number of axes in a flat table.
_EXCERPT_KEYS = {"labels": 1} | {
    name: 1 + len(field.shape)
    for geometry in GEOMETRIES.values()
    for name, field in geometry().get_fields("target").items()
    if field.is_required and not field.is_large
}
_EXCERPT_LENGTH = 64  # values of each array


def _select_label_map(target: Any, *, is_sample: bool = False) -> Any:
    """Return the map of a panoptic segmentation with `segments_info`, and any other `target` as is.

    For one sample, it may also be a tuple of the two.
    """
    if isinstance(target, Mapping):
        if "panoptic_seg" in target:
            return target["panoptic_seg"][0]
        return target.get("segmentation", target) if "segments_info" in target else target
    is_pair = is_sample and isinstance(target, list | tuple) and len(target) == 2
    return target[0] if is_pair and getattr(target[0], "ndim", 0) == 2 else target


def count_samples(arguments: Mapping[str, Any]) -> int | None:
    """Return the number of samples in a batch, or None if shapes alone do not give it."""
    target = _select_label_map(arguments.get("target"))
    if arguments.get("target_lengths") is not None:  # the targets may be concatenated
        target = arguments["target_lengths"]
    if isinstance(target, Mapping):
        key = next((key for key in _EXCERPT_KEYS if target.get(key) is not None), None)
        if key is None:
            return None
        if "image_id" in target and getattr(target[key], "ndim", 0) <= _EXCERPT_KEYS[key]:
            return None  # a flat table
        target = target[key]
    if isinstance(target, str):
        return 1
    return len(target) if isinstance(target, Sized) and getattr(target, "ndim", 1) != 0 else None


def copy_excerpt(arguments: Mapping[str, Any], index: int) -> Excerpt:
    """Copy the first values of the target `index`, without a host synchronization.

    Predictions are left out, since their last bits may depend on the rest of the batch.
    """
    target = _select_label_map(arguments["target"])
    if arguments.get("target_lengths") is not None and getattr(target, "ndim", 2) == 1:
        target = arguments["target_lengths"]
    if isinstance(target, Mapping):
        parts = [target[key][index] for key in _EXCERPT_KEYS if target.get(key) is not None]
    elif isinstance(target, str) or not (is_array(target) or isinstance(target, Sequence)):
        parts = [str(target)]
    elif isinstance(sample := _select_label_map(target[index], is_sample=True), Mapping):
        parts = [sample[key] for key in _EXCERPT_KEYS if sample.get(key) is not None]
        parts = [str([len(part) for part in parts]), *parts]  # these are not padded
    else:
        parts = [sample]
    return [
        part.detach().reshape(-1)[:_EXCERPT_LENGTH].clone()
        if isinstance(part, Tensor)
        else str(part)
        for part in parts
    ]


def is_reordered(
    last_excerpts: Sequence[tuple[Excerpt, bool]], originals: Sequence[Excerpt]
) -> bool:
    """Return whether a masked sample is no copy of one of `originals`, while a kept sample is.

    If neither is, the targets were augmented at random, and the positions are trusted.
    """

    def is_same_part(first: Any, second: Any) -> bool:
        if isinstance(first, list) and isinstance(second, list):  # batches differ in their padding
            return all(map(operator.eq, first, second))
        return bool(first == second)

    outcomes = {
        (is_genuine, any(all(map(is_same_part, excerpt, original)) for original in originals))
        for excerpt, is_genuine in last_excerpts
    }
    return {(False, False), (True, True)} <= outcomes
