"""Split the classes into ranges that threads can rank and score independently."""

import itertools
from typing import TypeVar

import numpy as np

from arraymetrics._array.loops import get_thread_count
from arraymetrics._array.rows import drop_padding_rows
from arraymetrics._array.typing import Array, as_native
from arraymetrics._metrics.average_precision.state.tables import PredColumns, TargetColumns

Columns = TypeVar("Columns", PredColumns, TargetColumns)

MAX_SERIAL_PREDS = 2**17  # with more predictions, threads pay off
_MAX_RANGE_PREDS = 2**20  # bounds the memory of a thread's copy of its rows
_SAMPLE_SIZE = 2**12  # the number of labels from which the cost of each class is estimated
# NumPy sums the curve of a single class in another order than those of several, which rounds
# differently. A result must not depend on the number of threads.
_MIN_RANGE_CLASSES = 2


def split_classes(labels: Array, class_count: int, cost_per_class: int) -> list[range]:
    """Split the classes into consecutive ranges of about equal cost, equally many for each thread.

    Args:
        labels: `[preds]`, the class index of each prediction.
        class_count: The number of classes.
        cost_per_class: The cost of a class without predictions, in predictions.

    Returns:
        The ranges. There is only one if threads do not pay off, or if one class dominates the cost.
    """
    pred_count = labels.shape[0]
    if pred_count <= MAX_SERIAL_PREDS or (thread_count := get_thread_count(labels)) < 2:
        return [range(class_count)]
    stride = pred_count // _SAMPLE_SIZE | 1  # odd, since images often have an even number of rows
    costs = np.bincount(as_native(labels)[::stride], minlength=class_count) * stride
    costs += cost_per_class
    if costs.max() > costs.sum() * 2 / 3:
        return [range(class_count)]
    range_count = thread_count * -(-pred_count // (thread_count * _MAX_RANGE_PREDS))
    midpoints = (costs.cumsum() - costs / 2) / costs.sum()
    boundaries = [0]
    for boundary in midpoints.searchsorted(np.arange(1, range_count) / range_count).tolist():
        boundary = max(boundary, boundaries[-1] + _MIN_RANGE_CLASSES)
        if boundary <= class_count - _MIN_RANGE_CLASSES:
            boundaries.append(boundary)
    return list(itertools.starmap(range, itertools.pairwise([*boundaries, class_count])))


def select_classes(columns: Columns, classes: range) -> Columns:
    """Keep the rows of an eager table whose label is in `classes`, and number those from 0."""
    is_selected = (columns.label >= classes.start) & (columns.label < classes.stop)
    columns = drop_padding_rows(is_selected, columns)
    return columns._replace(label=columns.label - classes.start) if classes.start else columns
