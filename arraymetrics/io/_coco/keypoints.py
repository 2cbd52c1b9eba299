"""Read keypoints, whose number may differ between categories, and resolve their sigmas."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._metrics.average_precision.options import parse_settings
from arraymetrics.io._coco.index import CocoIndex
from arraymetrics.io._coco.rows import Rows, stack_vectors

_CACHED_ROWS = 1024  # this many poses fit in the CPU cache


def read_target_keypoints(rows: Rows, coco_index: CocoIndex, labels: np.ndarray) -> np.ndarray:
    """Read `[rows, max_count, 3]`, and set `coco_index.keypoint_counts` from the first rows."""
    points, counts = _read_keypoints(rows)
    annotated_rows = np.flatnonzero(counts)
    if rows.items and not len(annotated_rows):
        rows.reject_missing_key(0, "keypoints")
    annotated_labels, first_positions = np.unique(labels[annotated_rows], return_index=True)
    coco_index.keypoint_counts[annotated_labels] = counts[annotated_rows[first_positions]]
    _check_keypoint_counts(rows, coco_index, labels, counts, should_check=counts > 0)
    return points


def read_pred_keypoints(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the zero-padded points `[rows, max_count, 3]`, and each row's count `[rows]`."""
    points, counts = _read_keypoints(rows)
    if not counts.all():
        rows.reject_missing_key(int(counts.argmin()), "keypoints")
    return points, counts


def resolve_pred_counts(
    rows: Rows, coco_index: CocoIndex, labels: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Check the `counts [rows]` of keypoints, and return how many of them each skeleton has."""
    # 0 for an unknown category, and for one without annotated keypoints.
    expected_counts = np.append(coco_index.keypoint_counts, 0).take(labels, mode="clip")
    has_skeleton = expected_counts > 0
    # A model with one head gives every class as many points as the longest skeleton has.
    max_count = coco_index.keypoint_counts.max(initial=0)
    is_padded = has_skeleton & (expected_counts < counts) & (counts == max_count)
    _check_keypoint_counts(rows, coco_index, labels, counts, should_check=has_skeleton & ~is_padded)
    return np.where(is_padded, expected_counts, counts)


def resize_keypoints(table: Table, keypoint_count: int) -> Table:
    """Truncate or pad the column `KEYPOINTS` to `[rows, keypoint_count, 3]`."""
    points = table[KEYPOINTS]
    counts = np.full(len(points), points.shape[1])
    return table | {KEYPOINTS: pad_keypoints(points, counts, keypoint_count)}


def pad_keypoints(points: np.ndarray, counts: np.ndarray, output_count: int) -> np.ndarray:
    """Keep the first `counts [rows]` points of each row, and pad to `[rows, output_count, 3]`.

    The padding is the row's last point with visibility 0, so that its bounding box is unchanged.
    """
    if points.shape[1] == output_count and (counts == output_count).all():
        return points
    slots = np.arange(output_count)
    source_slots = np.minimum(slots, counts[:, None] - 1)
    points = np.take_along_axis(points, source_slots[:, :, None], axis=1)
    points[slots >= counts[:, None], 2] = 0
    return points


def compute_box_areas(points: np.ndarray) -> np.ndarray:
    """Compute the area `[rows]` of the box around each of `points [rows, keypoints, 3]`."""
    areas = np.empty(len(points))
    for start in range(0, len(points), _CACHED_ROWS):
        rows = slice(start, start + _CACHED_ROWS)
        # Reducing is fastest along the outer axis of a contiguous array.
        coordinates = np.ascontiguousarray(points[rows, :, :2].transpose(1, 2, 0))
        areas[rows] = np.ptp(coordinates, axis=0).prod(axis=0)
    return areas


def resolve_sigmas(sigmas: Any, coco_index: CocoIndex, targets: Table) -> Any:
    """Check the user's `sigmas` against the skeletons, and convert them to the metric's setting.

    Args:
        sigmas: None for COCO's, one sequence for all categories, or one by category id or name.
        coco_index: The categories.
        targets: The ground truth's table.

    Returns:
        One sequence if it fits every category, or else a sequence for each label.
    """
    if isinstance(sigmas, Mapping):
        return _resolve_category_sigmas(sigmas, coco_index, targets)
    common_sigmas, counts = _parse_sigmas(sigmas), coco_index.keypoint_counts.tolist()
    distinct_counts = sorted(set(counts) - {0})
    is_uniform, max_count = len(distinct_counts) <= 1, max(counts, default=0)
    if max_count and max_count != len(common_sigmas):
        raise ValueError(
            f"The files have {max_count} keypoints for each object but there are "
            f"{len(common_sigmas)} sigmas. Give one for each keypoint; the default fits only "
            "COCO's 17."
            if is_uniform
            else f"The files have skeletons of {distinct_counts} keypoints. Pass `sigmas` for "
            "each category."
        )
    if is_uniform:
        return common_sigmas
    if sigmas is None:
        raise ValueError(
            f"The files have skeletons of {distinct_counts} keypoints, and the default sigmas fit "
            "only COCO's 17. Pass `sigmas` for each category."
        )
    return {label: common_sigmas[: count or max_count] for label, count in enumerate(counts)}


def _parse_sigmas(sigmas: Any) -> Any:
    return parse_settings({"iou_type": "keypoints", "sigmas": sigmas}).sigmas


def _resolve_category_sigmas(
    sigmas: Mapping[Any, Any], coco_index: CocoIndex, targets: Table
) -> dict[int, Sequence[float]]:
    """Key `sigmas` by label. A category needs a sigma for each point up to its last labeled."""
    sigmas_by_label = {}
    for key, values in sigmas.items():
        if (label := coco_index.category_name_index.get(key, -1)) < 0:
            raise ValueError(f"There are sigmas for {key!r}, which is no category's id or name.")
        sigmas_by_label[label] = _parse_sigmas(values)
    counts = coco_index.keypoint_counts
    is_labeled = targets[KEYPOINTS][:, :, 2] > 0
    labeled_lengths = (is_labeled * np.arange(1, is_labeled.shape[1] + 1)).max(axis=1)
    min_sigma_counts = np.zeros_like(counts)
    np.maximum.at(min_sigma_counts, targets["labels"], labeled_lengths)
    for label, keypoint_count in enumerate(counts.tolist()):
        sigma_count = len(sigmas_by_label.get(label, ()))
        if keypoint_count and not min_sigma_counts[label] <= sigma_count <= keypoint_count:
            raise ValueError(
                f"The files have {keypoint_count} keypoints for "
                f"{coco_index.describe_category(label)} but there are {sigma_count} sigmas for it. "
                "Give one for each keypoint."
            )
    # A category without sigmas has only ignored targets, so placeholders do not affect the result.
    lengths = np.where(counts > 0, counts, max(map(len, sigmas_by_label.values())))
    return {
        label: sigmas_by_label.get(label, (1.0,) * length)
        for label, length in enumerate(lengths.tolist())
    }


def _read_keypoints(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return the zero-padded points `[rows, max_count, 3]`, and each row's count `[rows]`."""
    vectors = [numbers or () for numbers in rows.read_values("keypoints")]
    try:
        points, lengths = _stack_with_padding(vectors)
    except struct.error:  # some points are nested lists
        flat_vectors = [
            tuple([x for item in vector for x in (item if isinstance(item, tuple) else [item])])
            for vector in vectors
        ]
        points, lengths = _stack_with_padding(flat_vectors)
    for row in np.flatnonzero(lengths % 3).tolist():
        rows.reject_row(
            row,
            f"has {lengths[row]} numbers in `keypoints`; expected x, y and visibility for each.",
        )
    return points, lengths // 3


def _stack_with_padding(vectors: list[tuple[Any, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """Stack flat vectors to zero-padded `[rows, max_count, 3]`. Also return their lengths."""
    lengths = np.fromiter(map(len, vectors), np.int64, len(vectors))
    max_count = -(-int(lengths.max(initial=1)) // 3)  # rounded up
    width = 3 * max_count
    if (lengths != width).any():
        vectors = [vector + (0.0,) * (width - len(vector)) for vector in vectors]
    return stack_vectors(vectors, width).reshape(-1, max_count, 3), lengths


def _check_keypoint_counts(
    rows: Rows,
    coco_index: CocoIndex,
    labels: np.ndarray,
    counts: np.ndarray,
    should_check: np.ndarray,
) -> None:
    """Raise if a checked row's count differs from its category's. All arrays are `[rows]`."""
    checked_rows, expected_counts = np.flatnonzero(should_check), coco_index.keypoint_counts
    is_mismatched = counts[checked_rows] != expected_counts[labels[checked_rows]]
    for row in checked_rows[is_mismatched].tolist():
        rows.reject_row(
            row,
            f"has {counts[row]} keypoints, but the first annotation of "
            f"{coco_index.describe_category(labels[row])} has {expected_counts[labels[row]]}. "
            "Give x, y and visibility for each point of the skeleton.",
        )
