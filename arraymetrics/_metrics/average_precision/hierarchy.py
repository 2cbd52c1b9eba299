"""A class hierarchy, and the copies of boxes and image-level labels that it implies.

The number of copies depends on the labels, so this runs on the host, before any metric.
"""

import graphlib
import operator
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from arraymetrics._array.sorting import sort_order
from arraymetrics._instances import limits

Parents: TypeAlias = Mapping[int, int | Iterable[int]]  # the parents of each label


class Relation(NamedTuple):
    """Pairs of a label and one of its relatives, sorted by label."""

    labels: np.ndarray  # [pairs]
    relatives: np.ndarray  # [pairs]

    def list_relatives(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for every relative of each of `labels [rows]`, that row and the relative."""
        starts = np.searchsorted(self.labels, labels)
        counts = np.searchsorted(self.labels, labels, side="right") - starts
        rows = np.repeat(np.arange(len(labels)), counts)
        shifts = starts - (np.cumsum(counts) - counts)
        return rows, self.relatives[np.arange(len(rows)) + shifts[rows]]


class Hierarchy(NamedTuple):
    """The transitive closure of the links between classes, in both directions."""

    ancestors: Relation
    descendants: Relation


def build_hierarchy(parents: Parents) -> Hierarchy:
    """Validate `parents`, and find the ancestors and the descendants of every label."""
    try:
        graph = {operator.index(label): _list_labels(value) for label, value in parents.items()}
    except (AttributeError, TypeError) as error:
        raise ValueError(
            "Expected `parents` to map each integer label to its parent's label or to a list of "
            "those. `arraymetrics.io.load_openimages_hierarchy` converts a file."
        ) from error
    ancestors: dict[int, set[int]] = {}
    try:
        for label in graphlib.TopologicalSorter(graph).static_order():
            if not 0 <= label <= limits.LABEL:
                raise ValueError(f"`parents` has the label {label}. Give a top-level class `[]`.")
            direct = graph.get(label, [])
            ancestors[label] = set(direct).union(*(ancestors[parent] for parent in direct))
    except graphlib.CycleError as error:
        raise ValueError(f"The class hierarchy has a cycle of labels: {error.args[1]}.") from None
    pairs = [(label, ancestor) for label, values in ancestors.items() for ancestor in values]
    return Hierarchy(_build_relation(pairs), _build_relation([pair[::-1] for pair in pairs]))


def _list_labels(value: int | Iterable[int]) -> list[int]:
    return list(map(operator.index, value if isinstance(value, Iterable) else [value]))


def _build_relation(pairs: list[tuple[int, int]]) -> Relation:
    return Relation(*np.array(sorted(pairs), np.int64).reshape(-1, 2).T.copy())


def expand_boxes(
    hierarchy: Hierarchy, images: np.ndarray, labels: np.ndarray, boxes: np.ndarray, by_image: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Follow each box by a copy for every ancestor of its class.

    Boxes that have most of their copies already were expanded before, and get only the missing
    ones. Otherwise all are added, as by the challenge's tool, even if one equals an existing box.

    Args:
        hierarchy: The classes' relatives.
        images: `[rows]`, each box's image index.
        labels: `[rows]`.
        boxes: `[rows, 4]`, in any format.
        by_image: Whether each image is tested for an earlier expansion, or else all together.

    Returns:
        The source row and the label of each box after the expansion.
    """
    rows, ancestors = hierarchy.ancestors.list_relatives(labels)
    if len(rows):
        box_keys = _compute_row_keys([images, *boxes.T]) << 31
        is_present = np.isin(box_keys[rows] + ancestors, box_keys + np.maximum(labels, -1))
        units = images[rows] if by_image else np.zeros_like(rows)
        is_expanded = 2 * np.bincount(units, is_present) > np.bincount(units)
        is_added = ~(is_present & is_expanded[units])
        rows, ancestors = rows[is_added], ancestors[is_added]
    rows = np.concat([np.arange(len(labels)), rows])
    order = np.argsort(rows, kind="stable")
    return rows[order], np.concat([labels, ancestors])[order]


def _compute_row_keys(columns: list[np.ndarray]) -> np.ndarray:
    """Return `[rows]` integers that are equal for the rows that are equal in all `columns`."""
    order = np.asarray(sort_order(columns))
    is_new = np.zeros(len(order), bool)
    for column in columns:
        values = column[order]
        is_new[1:] |= values[1:] != values[:-1]
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_new)
    return numbers


def expand_labels(
    relation: Relation, images: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add the relatives of image-level `labels [rows]`, of which negative ones are padding.

    Returns:
        The image index and the label of each distinct pair, sorted by both.
    """
    images, labels = images[labels >= 0], labels[labels >= 0]
    rows, relatives = relation.list_relatives(labels)
    keys = np.sort(np.concat([images, images[rows]]) << 31 | np.concat([labels, relatives]))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return keys >> 31, keys & (2**31 - 1)


def stack_labels(images: np.ndarray, labels: np.ndarray, image_count: int) -> np.ndarray:
    """Arrange `labels [rows]`, sorted by `images [rows]`, as `[images, width]` padded with -1."""
    counts = np.bincount(images, minlength=image_count)
    is_valid = np.arange(counts.max(initial=0)) < counts[:, None]
    label_lists = np.full(is_valid.shape, -1, labels.dtype)
    label_lists[is_valid] = labels
    return label_lists
