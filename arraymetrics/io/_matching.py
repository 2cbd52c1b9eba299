"""Evaluate the flat tables that the readers produce."""

import functools
import itertools
from collections.abc import Mapping

import numpy as np

from arraymetrics._array.backend import HOST
from arraymetrics._array.loops import map_concurrently
from arraymetrics._array.rows import slice_rows, take_rows
from arraymetrics._array.sorting import sort_order
from arraymetrics._core.accumulator import State, Table
from arraymetrics._core.evaluation import accumulate_batches, compute_batch_state
from arraymetrics._core.progress import ProgressCallback, skip_progress
from arraymetrics._instances.geometry import get_shape_type
from arraymetrics._instances.inputs.blocks import Block, split_into_blocks
from arraymetrics._instances.inputs.fields import Field, MissingArray
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics.io._processes import can_fork, map_in_processes

# The cost of one object in rows of a block, by IoU type. Smaller blocks bound the memory that
# threads use together, and spread evenly over them.
_ROW_WEIGHTS = {"bbox": 3.0, "keypoints": 16.0, "segm": 32.0}
_SECONDS_PER_RLE = 4e-6  # to match a predicted mask, on one core


def match_tables(
    accumulator: DetectionAccumulator,
    preds: Table,
    targets: Table,
    image_count: int,
    per_image: Table | None = None,
    show_progress: ProgressCallback = skip_progress,
) -> State:
    """Compute the state of two tables that are sorted by their column "image"."""
    fields = accumulator.settings.schema.fields
    iou_types = [*map(get_shape_type, accumulator.settings.iou_type)]
    preds = _fill_defaults(preds, fields["preds"])
    targets = _fill_defaults(targets, fields["target"])
    pred_offsets = find_image_offsets(preds, image_count)
    target_offsets = find_image_offsets(targets, image_count)
    counts = {"preds": np.diff(pred_offsets), "targets": np.diff(target_offsets)}
    weight = max(_ROW_WEIGHTS.get(iou_type, 1.0) for iou_type in iou_types)
    blocks = [
        Block(
            slice_rows(preds, pred_offsets[start], pred_offsets[stop]),
            slice_rows(targets, target_offsets[start], target_offsets[stop]),
            slice_rows(counts | (per_image or {}), start, stop),
        )
        for start, stop in split_into_blocks(counts["preds"], counts["targets"], weight, HOST)
    ]
    measure_block = functools.partial(compute_batch_state, accumulator)
    done_counts = itertools.count(1)

    def report_progress(state: State) -> State:
        show_progress("Matching", next(done_counts) / len(blocks))
        return state

    show_progress("Matching", 0)
    # Masks take long enough for processes, which use more cores than threads can.
    if "segm" in iou_types and can_fork():
        seconds = len(preds["image"]) * _SECONDS_PER_RLE
        with map_in_processes(measure_block, blocks, seconds) as results:
            states = list(map(report_progress, results))
    else:
        states = map_concurrently(lambda x: report_progress(measure_block(x)), blocks, HOST)
    return accumulate_batches(accumulator, iter(states), HOST)


def is_listed(table: Table) -> np.ndarray:
    """Test whether each row has both an image and a label that are evaluated."""
    return (table["image"] >= 0) & (table["labels"] >= 0)


def sort_by_image(table: Table) -> Table:
    """Drop the rows without an image or a label, and sort the others stably by image."""
    is_valid = is_listed(table)
    if is_valid.all() and (table["image"][1:] >= table["image"][:-1]).all():
        return table
    order = np.asarray(sort_order([table["image"]]))
    return take_rows(table, order if is_valid.all() else order[is_valid[order]])


def find_image_offsets(table: Table, image_count: int) -> np.ndarray:
    """Find where each image's rows start in a sorted table, and the end, as `[images + 1]`."""
    return np.searchsorted(table["image"], np.arange(image_count + 1))


def _fill_defaults(table: Table, fields: Mapping[str, Field]) -> Table:
    """Add a column of default values for each field with a default that is not in `table`."""
    return table | {
        name: field.convert_array(MissingArray(len(table["image"])), HOST)
        for name, field in fields.items()
        if name not in table and field.default is not None and not field.optional
    }
