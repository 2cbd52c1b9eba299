"""The `ious` of an extended summary: every pair within an image and class. Eager backends only."""

import itertools
from typing import Any

import numpy as np

from arraymetrics._array.backend import get_namespace
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import (
    CLASSES,
    IMAGES,
    PAIRS,
    PREDS,
    TARGETS,
    MatchTable,
    get_image_indices,
)

# With more combinations of an image and a label, those without a matrix get no key.
_MAX_KEYS = 2**20


def split_iou_matrices(
    settings: Settings, matches: MatchTable, iou_type: str, has_ids: bool
) -> dict[tuple[int, int], Any]:
    """Cut the stored similarities into a matrix `[preds, targets]` for each image and label.

    The key is the image's id, or its position without `has_ids`, and the label. As in pycocotools,
    the value is `[]` if there is no prediction or no target, unless there are too many such keys.
    """
    images, similarities = matches.tables[IMAGES], matches.tables[PAIRS][iou_type]
    xp, image_count = get_namespace(similarities), images["id"].shape[0]
    is_pooled = settings.average == "micro"
    labels = [0] if is_pooled else to_host(matches.tables[CLASSES]["label"]).tolist()
    image_keys = to_host(images["id"]).tolist() if has_ids else range(image_count)

    def count_rows_by_key(table: str, label: Array, is_included: Array) -> dict[int, int]:
        """Count the rows of each `image index * len(labels) + label index`, in that order."""
        image = to_host(get_image_indices(matches.tables, table)).astype(np.int64)
        key_index = image if is_pooled else image * len(labels) + to_host(label)
        key_indices, counts = np.unique(key_index[to_host(is_included)], return_counts=True)
        return dict(zip(key_indices.tolist(), counts.tolist(), strict=True))

    preds, targets = matches.get_preds(iou_type, settings.scopes[0]), matches.get_targets(iou_type)
    pred_counts = count_rows_by_key(PREDS, preds.label, preds.rank < settings.max_detections)
    target_counts = count_rows_by_key(TARGETS, targets.label, targets.label >= 0)
    matrices: dict[tuple[int, int], Any] = {}
    if image_count * len(labels) <= _MAX_KEYS:
        matrices = {key: [] for key in itertools.product(image_keys, labels)}
    start = 0
    for key_index, target_count in target_counts.items():
        if pred_count := pred_counts.get(key_index):
            image_index, label_index = divmod(key_index, len(labels))
            stop = start + pred_count * target_count
            matrix = xp.reshape(similarities[start:stop], (pred_count, target_count))
            matrices[image_keys[image_index], labels[label_index]] = matrix
            start = stop
    return matrices
