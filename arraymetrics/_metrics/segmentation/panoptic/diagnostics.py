"""The outcome of every segment, which `diagnostics=True` keeps for the report."""

from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import (
    HOST,
    cast,
    divide,
    full,
    get_index_dtype,
    get_max_float_dtype,
    get_namespace,
)
from arraymetrics._array.indexing import take_along
from arraymetrics._array.rows import drop_padding_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._array.sequences import as_indices
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column, State, Table
from arraymetrics._metrics.segmentation.image_tables import IMAGES
from arraymetrics._metrics.segmentation.panoptic.inputs import parse_images
from arraymetrics._metrics.segmentation.panoptic.intersections import (
    ZERO,
    Intersections,
    compute_pixel_ids,
    split_channels,
)
from arraymetrics._metrics.segmentation.panoptic.matching import (
    Areas,
    Outcomes,
    compute_unions,
    get_target_areas,
)
from arraymetrics._metrics.segmentation.panoptic.segments import Segments
from arraymetrics._metrics.segmentation.panoptic.settings import PanopticSettings

MATCHED, UNMATCHED, IGNORED = range(3)

# The segments of an image are consecutive. Under fixed shapes both tables have padding rows.
TABLES = {
    IMAGES: {"segment_count": Column()},
    "segments": {
        "class_index": Column("int32"),
        "is_target": Column("bool"),
        "segment_id": Column(),
        "area": Column("int32"),
        "outcome": Column("int8"),
        "nearest_id": Column(),
        "nearest_class_index": Column("int32"),
        "nearest_iou": Column("float"),
    },
}


class SegmentRows(NamedTuple):
    """A row for each target and each predicted segment, on the host, ordered by image.

    Attributes:
        image: The index of the image.
        class_index: The index in `PanopticSettings.classes`.
        is_target: Whether the segment is a target.
        segment_id: Its id in the result of `compute_id_map`.
        area: Its number of pixels.
        outcome: `MATCHED`, `UNMATCHED`, or `IGNORED`: a crowd, or a prediction on void or a crowd.
        nearest_id: The id of the other input's segment with the largest IoU, of any class, or -1.
        nearest_class_index: The class of that segment, or -1.
        nearest_iou: The IoU with that segment, or 0.
    """

    image: np.ndarray
    class_index: np.ndarray
    is_target: np.ndarray
    segment_id: np.ndarray
    area: np.ndarray
    outcome: np.ndarray
    nearest_id: np.ndarray
    nearest_class_index: np.ndarray
    nearest_iou: np.ndarray


def describe_segments(
    table: Intersections, areas: Areas, outcomes: Outcomes, valid: Array | None
) -> dict[str, Table]:
    """Return the `TABLES` of a batch. `valid [B]` is false for padding images."""
    preds, targets, counts = table
    xp, float_dtype = get_namespace(counts), get_max_float_dtype(counts)
    pred_areas, target_areas = areas.preds[:, :ZERO], get_target_areas(table, areas)
    intersections = cast(counts[:, :ZERO, :ZERO], get_index_dtype(counts))
    unions = compute_unions(
        intersections,
        (pred_areas - areas.void)[:, None, :],
        target_areas[:, :, None],
        targets.ids[:, :, None],
    )
    ious = divide(cast(intersections, float_dtype), cast(unions, float_dtype))
    is_target_matched, is_false_negative, _, _, is_pred_matched, is_false_positive = outcomes
    parts = [
        {"is_target": xp.ones_like(is_target_matched), "area": target_areas}
        | _describe_outcomes(targets, is_target_matched, is_false_negative)
        | _find_nearest(ious, preds, axis=2),
        {"is_target": xp.zeros_like(is_pred_matched), "area": pred_areas}
        | _describe_outcomes(preds, is_pred_matched, is_false_positive)
        | _find_nearest(ious, targets, axis=1),
    ]
    columns = {name: xp.concat([part[name] for part in parts], axis=1) for name in parts[0]}
    segment_counts = sum_int(columns["class_index"] >= 0, 1)
    if valid is not None:
        segment_counts = xp.where(valid, segment_counts, -1)
    rows = {name: xp.reshape(columns[name], (-1,)) for name in TABLES["segments"]}
    return {
        IMAGES: drop_padding_rows(segment_counts >= 0, {"segment_count": segment_counts}),
        "segments": drop_padding_rows(rows["class_index"] >= 0, rows),
    }


def _describe_outcomes(segments: Segments, is_matched: Array, is_error: Array) -> Table:
    xp = get_namespace(is_matched)
    outcome = xp.where(is_error, UNMATCHED, full(is_error.shape, IGNORED, is_error, xp.int8))
    return {
        "class_index": segments.classes,
        "segment_id": segments.ids,
        "outcome": xp.where(is_matched, MATCHED, outcome),
    }


def _find_nearest(ious: Array, others: Segments, axis: int) -> Table:
    """Describe the segment of `others` with the largest of `ious` along `axis`."""
    xp = get_namespace(ious)
    nearest, max_ious = xp.argmax(ious, axis=axis), xp.max(ious, axis=axis)
    return {
        "nearest_id": xp.where(max_ious > 0, take_along(others.ids, nearest), -1),
        "nearest_class_index": xp.where(max_ious > 0, take_along(others.classes, nearest), -1),
        "nearest_iou": max_ious,
    }


def list_segments(state: State) -> tuple[int, SegmentRows]:
    """Return the number of images in a `state` with diagnostics, and a copy of its segments."""
    counts = to_host(state.tables[IMAGES]["segment_count"])
    counts = counts[counts >= 0]
    columns = {name: to_host(column) for name, column in state.tables["segments"].items()}
    is_segment = columns["class_index"] >= 0
    return len(counts), SegmentRows(
        np.repeat(np.arange(len(counts)), counts),
        **{name: column[is_segment] for name, column in columns.items()},
    )


def compute_id_map(settings: PanopticSettings, inputs: Any, image_index: int) -> np.ndarray:
    """Return the `segment_id [H, W]` of each pixel of one image of `preds` or `target`."""
    if isinstance(inputs, list | tuple):
        inputs, image_index = [inputs[image_index]], 0
    images = parse_images(settings, "inputs", inputs)
    label_map = images.maps[0] if isinstance(images.maps, list) else images.maps[image_index, ...]
    values = split_channels(as_indices(label_map, HOST)[None, ...])
    return to_host(compute_pixel_ids(settings, values, is_listed=images.info is not None))[0]
