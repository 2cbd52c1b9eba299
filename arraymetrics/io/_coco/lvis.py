"""LVIS's additions to COCO's format, and the detection limits that span the whole results file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraymetrics._array.rows import take_rows
from arraymetrics._core.accumulator import Table
from arraymetrics._metrics.average_precision.protocols.federated import NEGATIVE
from arraymetrics._metrics.average_precision.protocols.lvis import (
    FREQUENCIES,
    NOT_EXHAUSTIVE,
)
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics.io._coco.index import CocoIndex
from arraymetrics.io._coco.schema import Id

# The key in an entry of `images`, by the name of the per-image column.
LABEL_LIST_KEYS = {NEGATIVE: "neg_category_ids", NOT_EXHAUSTIVE: "not_exhaustive_category_ids"}
_IMAGE_RANK = "image_rank"


def is_lvis(coco_index: CocoIndex) -> bool:
    """Test whether any image has a list of categories, as only LVIS's do."""
    return any(
        image.neg_category_ids is not None or image.not_exhaustive_category_ids
        for image in coco_index.images
    )


def read_label_lists(coco_index: CocoIndex) -> Table:
    """Read both lists as labels `[images, max_length]`. Padding and unlisted categories are -1.

    The table is empty if no image lists its absent categories, which LVIS's rules need.
    """
    if all(image.neg_category_ids is None for image in coco_index.images):
        return {}
    label_by_id, columns = coco_index.category_index, {}
    for name, key in LABEL_LIST_KEYS.items():
        id_lists = [getattr(image, key) or () for image in coco_index.images]
        lengths = np.array([len(ids) for ids in id_lists], np.int64)
        is_valid = np.arange(lengths.max(initial=0)) < lengths[:, None]
        columns[name] = np.full(is_valid.shape, -1)
        columns[name][is_valid] = [label_by_id.get(value, -1) for ids in id_lists for value in ids]
    return columns


def read_frequencies(coco_index: CocoIndex) -> dict[Id, str]:
    """Return the frequency code by category id, for the categories that have a valid one."""
    codes = tuple(FREQUENCIES)  # a tuple, since an invalid `frequency` may be unhashable
    return {
        category.id: category.frequency
        for category in coco_index.listed_categories
        if category.frequency in codes
    }


def resolve_frequencies(frequencies: Any, coco_index: CocoIndex) -> dict[int, str]:
    """Key `class_frequencies` by label, not category id or name. Unlisted keys are dropped."""
    label_by_key: Mapping[Any, int] = coco_index.category_name_index
    code_by_label = {
        label_by_key[key]: code
        for key, code in dict(frequencies).items()
        if label_by_key.get(key, -1) >= 0
    }
    if frequencies and not code_by_label:
        raise ValueError("No key of `class_frequencies` is the id or the name of a category.")
    return code_by_label


def add_image_ranks(preds: Table) -> Table:
    """Record each result's rank in its image, before results of some categories are dropped.

    Dropped results still count toward a per-image detection limit.
    """
    return preds if _IMAGE_RANK in preds else preds | {_IMAGE_RANK: _rank_by_score(preds, "image")}


def apply_detection_limits(settings: Settings, preds: Table) -> Table:
    """Drop the results beyond a limit that depends on dropped results or on the file's order."""
    protocol = settings.eval_protocol
    if protocol.limit_scope == "image" and _IMAGE_RANK in preds:
        preds = _keep_top_ranks(preds, preds[_IMAGE_RANK], settings.max_detections)
    max_per_class = protocol.class_limit
    if max_per_class and np.bincount(preds["labels"]).max(initial=0) > max_per_class:
        preds = _keep_top_ranks(preds, _rank_by_score(preds, "labels"), max_per_class)
    return preds


def _keep_top_ranks(preds: Table, ranks: np.ndarray, max_count: int) -> Table:
    rows: np.ndarray = np.flatnonzero(ranks < max_count)
    return take_rows(preds, rows)


def _rank_by_score(preds: Table, group_column: str) -> np.ndarray:
    """Rank the rows by descending score within each group, as `[rows]`. Ties keep file order."""
    order = np.lexsort((preds["index"], -preds["scores"], preds[group_column]))
    groups, ranks = preds[group_column][order], np.empty_like(order)
    group_starts = np.searchsorted(groups, groups)
    ranks[order] = np.arange(len(order)) - group_starts
    return ranks
