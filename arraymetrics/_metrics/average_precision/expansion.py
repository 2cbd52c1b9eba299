"""`expand_hierarchy`: apply a class hierarchy to the targets that a user gives."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np

from arraymetrics._array.backend import as_floats, is_array
from arraymetrics._array.indexing import take
from arraymetrics._array.transfer import as_host_array, to_same_device
from arraymetrics._core.arguments import InputTypeError
from arraymetrics._instances.geometry.box_ops import has_declared_format
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._metrics.average_precision.hierarchy import (
    Hierarchy,
    Parents,
    Relation,
    build_hierarchy,
    expand_boxes,
    expand_labels,
    stack_labels,
)
from arraymetrics._metrics.average_precision.protocols.federated import NEGATIVE
from arraymetrics._metrics.average_precision.protocols.openimages import POSITIVE, OpenImages

_COPIED_KEYS = (BOXES, "area", "valid", *OpenImages.fields["target"])


@overload
def expand_hierarchy(target: Mapping[str, Any], parents: Parents) -> dict[str, Any]: ...
@overload
def expand_hierarchy(
    target: Sequence[Mapping[str, Any]], parents: Parents
) -> list[dict[str, Any]]: ...
def expand_hierarchy(target: Any, parents: Parents) -> Any:
    """Apply a class hierarchy to targets, as the Open Images challenge does before evaluating.

    Boxes and `positive_labels` are copied to all ancestors of their class, and `negative_labels`
    to all descendants. An image that was expanded before stays as it is. Labels and boxes are read
    on the host, so call this outside `jit`, before padding. Predictions are not to be expanded.

    Args:
        target: One image's dict, a list of those, or a flat table. It has `boxes [G, 4]` and
            `labels [G]`. Keys other than those of `protocol="openimages"` are passed on unchanged.
        parents: For each label that has any, the label of its parent or a list of several.

    Returns:
        New targets in the same form, with arrays of the same library and device.

    Raises:
        TypeError: If labels are not integers.
        ValueError: If `parents` has a cycle, or `target` has wrong keys or shapes.

    Examples:
        >>> import numpy as np
        >>> import arraymetrics as am
        >>> image = {"boxes": np.array([[0, 0, 10, 10]]), "labels": np.array([2])}
        >>> am.expand_hierarchy(image, {2: 1, 1: 0})["labels"]
        array([2, 0, 1])
    """
    hierarchy = build_hierarchy(parents)
    if isinstance(target, Sequence):
        return _expand_tables(hierarchy, [dict(image) for image in target]) if target else []
    columns = {name: target[name] for name in getattr(target, "columns", target)}
    return _expand_tables(hierarchy, [columns])[0]


def _expand_tables(hierarchy: Hierarchy, tables: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Replace the entries of `tables`, which are the dicts of images or a single flat table."""
    labels, boxes = zip(*map(_read_objects, tables), strict=True)
    offsets = np.cumsum([0, *map(len, labels)])
    images, copied_keys = np.repeat(np.arange(len(tables)), np.diff(offsets)), _COPIED_KEYS
    if len(tables) == 1 and np.shape(tables[0].get("image_id", 0)) == labels[0].shape:
        images = np.unique(as_host_array(tables[0]["image_id"]), return_inverse=True)[1]
        copied_keys = (*copied_keys, "image_id") if len(images) > 1 else copied_keys
    rows, new_labels = expand_boxes(
        hierarchy, images, np.concat(labels), np.concat(boxes), by_image=True
    )
    ranges = itertools.pairwise(np.searchsorted(rows, offsets).tolist())
    for index, (table, (start, stop)) in enumerate(zip(tables, ranges, strict=True)):
        row_count, source_rows = len(labels[index]), rows[start:stop] - offsets[index]
        for name in copied_keys if stop - start > row_count else ():
            if table.get(name) is not None:
                table[name] = _take_rows(name, table[name], source_rows, row_count)
        table["labels"] = _convert_like(new_labels[start:stop], table["labels"])
    for name, relation in ((NEGATIVE, hierarchy.descendants), (POSITIVE, hierarchy.ancestors)):
        if listing_tables := [table for table in tables if table.get(name) is not None]:
            _expand_label_lists(relation, name, listing_tables)
    return tables


def _read_objects(table: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Validate the labels `[rows]` and the boxes `[rows, 4]` of `table`, and copy them to NumPy."""
    if "labels" not in table or BOXES not in table:
        raise ValueError(f"Expected `target` to have 'boxes' and 'labels', got {list(table)}.")
    if has_declared_format(type(boxes := table[BOXES])):
        raise InputTypeError(
            "The copies of `BoundingBoxes` would lose their format. Convert them to a plain tensor "
            "in the metric's `box_format`."
        )
    labels = _read_labels("labels", table["labels"])
    boxes = as_host_array(as_floats(boxes)) if is_array(boxes) else np.array(list(boxes), float)
    if labels.ndim != 1 or boxes.size != 4 * len(labels):
        raise ValueError(
            f"Expected 'labels' [G] and 'boxes' [G, 4], got {list(labels.shape)} and "
            f"{list(boxes.shape)}. Call `expand_hierarchy` before padding."
        )
    return labels, boxes.reshape(-1, 4)


def _read_labels(name: str, values: Any) -> np.ndarray:
    labels = as_host_array(values)
    if labels.size and labels.dtype.kind not in "iu":
        raise InputTypeError(f"target['{name}'] has dtype {labels.dtype}; expected integers.")
    return labels.astype(np.int64, copy=False)


def _take_rows(name: str, column: Any, rows: np.ndarray, row_count: int) -> Any:
    """Gather `rows` of the column `name`, which must have `row_count` rows."""
    column = column if is_array(column) else np.array(list(column))
    if tuple(column.shape[:1]) != (row_count,):
        raise ValueError(
            f"target['{name}'] has shape {list(column.shape)}, but there are {row_count} labels."
        )
    return take(column, to_same_device(rows, column))


def _convert_like(labels: np.ndarray, original: Any) -> Any:
    return to_same_device(labels, original) if is_array(original) else labels


def _expand_label_lists(relation: Relation, name: str, tables: list[dict[str, Any]]) -> None:
    """Replace each table's list `name`: `[M]`, or `[images, M]` in a flat table."""
    lists = [_read_labels(name, table[name]) for table in tables]
    is_stacked = len(lists) == 1 and lists[0].ndim == 2
    rows = list(lists[0]) if is_stacked else lists
    if any(row.ndim != 1 for row in rows):
        raise ValueError(f"Expected target['{name}'] to have shape [M] for each image.")
    images = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
    images, labels = expand_labels(relation, images, np.concat([images[:0], *rows]))
    if is_stacked:
        new_lists = [stack_labels(images, labels, len(rows))]
    else:
        new_lists = np.split(labels, np.searchsorted(images, np.arange(1, len(rows))))
    for table, new_list in zip(tables, new_lists, strict=True):
        table[name] = _convert_like(new_list, table[name])
