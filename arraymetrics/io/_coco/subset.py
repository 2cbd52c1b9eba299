"""Restrict the ground truth and the results to some images or categories."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics.io._coco.ground_truth import GroundTruth
from arraymetrics.io._coco.lvis import add_image_ranks
from arraymetrics.io._coco.parsing import to_json_types
from arraymetrics.io._coco.schema import Id
from arraymetrics.io._matching import sort_by_image


def select_subset(
    ground_truth: GroundTruth,
    preds: Table,
    image_ids: Iterable[Id] | Literal["results"] | None,
    category_ids: Iterable[Id] | None,
) -> tuple[GroundTruth, Table]:
    """Drop the other images and categories, and renumber the rest. The ids are `load_coco`'s."""
    coco_index = ground_truth.coco_index
    images, labels = np.arange(len(coco_index.images)), np.arange(len(coco_index.categories))
    new_images, new_labels = np.full_like(images, -1), np.full_like(labels, -1)
    if isinstance(image_ids, str) and image_ids == "results":
        if not len(images := np.unique(preds["image"])):
            raise ValueError("There are no results, so image_ids='results' leaves no image.")
    elif image_ids is not None:
        images = _resolve_ids("image_ids", image_ids, coco_index.image_index)
    if category_ids is not None:
        labels = _resolve_ids("category_ids", category_ids, coco_index.category_name_index)
        preds = add_image_ranks(preds)
    new_images[images], new_labels[labels] = range(len(images)), range(len(labels))

    def renumber_rows(table: Table) -> Table:
        indices = {"image": new_images[table["image"]], "labels": new_labels[table["labels"]]}
        return sort_by_image(table | indices)  # drops the rows that got -1

    subset = GroundTruth(
        ground_truth.source,
        coco_index.select_entries(images, labels),
        renumber_rows(ground_truth.targets),
        ground_truth.has_scores,
    )
    return subset, renumber_rows(preds)


def _resolve_ids(parameter_name: str, ids: Any, index_by_id: Mapping[Any, int]) -> np.ndarray:
    """Validate a user's list of ids, and return their unique indices in ascending order."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InputTypeError(
            f"Expected `{parameter_name}` to be a list of ids, got {get_type_name(ids)}."
        )
    if not (ids := to_json_types(list(ids))):
        raise ValueError(f"`{parameter_name}` is empty. Omit it to evaluate them all.")
    for key in ids:
        if not isinstance(key, int | float | str) or index_by_id.get(key, -1) < 0:
            raise ValueError(
                f"`{parameter_name}` has {key!r}, which the ground truth does not list."
            )
    return np.unique([index_by_id[key] for key in ids])
