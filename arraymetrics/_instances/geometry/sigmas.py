"""The `sigmas` of keypoint similarity: one skeleton for all labels, or one for each label."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.backend import asarray_like, clamp, get_namespace
from arraymetrics._array.indexing import take
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import parse_number_list
from arraymetrics._core.user_warnings import warn_caller
from arraymetrics._instances import limits

Skeleton: TypeAlias = tuple[float, ...]  # a sigma for each keypoint
# One skeleton, or pairs of a label and its skeleton in order of label.
ParsedSigmas: TypeAlias = tuple[Any, ...]

# Divided by 10 as in pycocotools, so that the floats are the same.
COCO_SIGMAS: Skeleton = tuple(
    tenfold / 10
    for tenfold in (0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2).tolist())
)


class RowSigmas(NamedTuple):
    """The skeleton that each row's label selects."""

    sigmas: Array  # [keypoints, rows], 0 past the end of a shorter skeleton
    is_label_known: Array  # [rows]


def parse_sigmas(values: Any) -> ParsedSigmas:
    """Validate the setting `sigmas` and make it hashable. None selects COCO's."""
    if values is None:
        return COCO_SIGMAS
    are_label_pairs = isinstance(values, tuple) and values and isinstance(values[0], tuple)
    if not (are_label_pairs or (isinstance(values, Mapping) and values)):
        return _parse_skeleton(values)
    by_label = dict(values)
    for label in by_label:
        if not isinstance(label, numbers.Integral) or not 0 <= int(label) <= limits.LABEL:
            raise ValueError(f"Expected the keys of `sigmas` to be labels, got {label!r}.")
    return tuple((int(label), _parse_skeleton(by_label[label])) for label in sorted(by_label))


def _parse_skeleton(values: Any) -> Skeleton:
    sigmas = tuple(map(float, parse_number_list("sigmas", values, limits.KEYPOINTS)))
    if not all(0 < sigma < math.inf for sigma in sigmas):
        raise ValueError(f"Expected `sigmas` to be positive, got {list(sigmas)}.")
    if len(sigmas) == len(COCO_SIGMAS) and np.allclose(np.divide(sigmas, 10), COCO_SIGMAS):
        warn_caller(
            "`sigmas` are ten times COCO's, so points match from ten times as far. Divide them "
            "by 10, as pycocotools does."
        )
    return sigmas


def get_skeletons(sigmas: ParsedSigmas) -> dict[int | None, Skeleton]:
    """Return the skeletons by label. One that all labels share is under None."""
    return dict(sigmas) if isinstance(sigmas[0], tuple) else {None: sigmas}


def count_keypoints(sigmas: ParsedSigmas) -> int:
    """Count the keypoints of the longest skeleton, to which all poses are padded."""
    return max(map(len, get_skeletons(sigmas).values()))


def lookup_sigmas(sigmas: ParsedSigmas, labels: Array) -> RowSigmas | None:
    """Look up the skeleton of each of `labels [rows]`, or return None if all labels share one."""
    skeletons, keypoint_count = get_skeletons(sigmas), count_keypoints(sigmas)
    if None in skeletons:
        return None
    table = np.array([np.pad(row, (0, keypoint_count - len(row))) for row in skeletons.values()])
    known_labels = asarray_like(list(skeletons), labels)
    index = clamp(get_namespace(labels).searchsorted(known_labels, labels), high=len(skeletons) - 1)
    row_sigmas = take(asarray_like(table.T, labels), index, 1)
    return RowSigmas(row_sigmas, take(known_labels, index) == labels)
