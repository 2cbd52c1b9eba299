"""Read a ground-truth file into a table of targets."""

from typing import Any, NamedTuple

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._core.progress import ProgressCallback
from arraymetrics._instances.geometry.box_ops import Boxes
from arraymetrics._instances.geometry.boxes import BOXES, is_well_formed_target
from arraymetrics._instances.geometry.keypoints import (
    HAS_NO_KEYPOINTS,
    KEYPOINTS,
    MASK_TO_BOX_AREA_RATIO,
)
from arraymetrics._instances.geometry.masks import PIXELS
from arraymetrics._instances.inputs.fields import NO_AREA
from arraymetrics._validation.box_formats import diagnose_corner_boxes
from arraymetrics._validation.coordinates import diagnose_empty_masks
from arraymetrics.io._coco import parsing, schema
from arraymetrics.io._coco.content import read_content
from arraymetrics.io._coco.index import CocoIndex
from arraymetrics.io._coco.keypoints import read_target_keypoints
from arraymetrics.io._coco.lvis import is_lvis
from arraymetrics.io._coco.masks import complete_masks, defer_masks
from arraymetrics.io._coco.rows import Rows, lookup_ids
from arraymetrics.io._coco.source import Source
from arraymetrics.io._matching import is_listed, sort_by_image

SWAPPED_FILES_HINT = "Are the files swapped? The ground truth comes first, then the results."

_KEYS_BY_IOU_TYPE = {
    "bbox": ("bbox",),
    "segm": ("segmentation",),
    "keypoints": ("bbox", "keypoints", "num_keypoints"),
}


class GroundTruth(NamedTuple):
    """A parsed and validated ground-truth file."""

    source: Source
    coco_index: CocoIndex
    targets: Table  # sorted by image
    has_scores: bool  # true suggests that the file has results


def read_ground_truth(
    source: Source, iou_types: tuple[str, ...], show_progress: ProgressCallback
) -> GroundTruth:
    """Parse and validate the ground truth. Only the shapes that `iou_types` need are read."""
    annotation_type = make_annotation_type(iou_types)
    deferred_type = schema.defer_segmentation(annotation_type) if "segm" in iou_types else None
    document = parsing.parse_content(source, read_content(source), annotation_type, deferred_type)
    if isinstance(document, list):
        raise ValueError(
            f"{source} is a list, as results are, not a COCO data set. {SWAPPED_FILES_HINT}"
        )
    has_scores = _has_scores(document.annotations)
    for key in ("annotations", "images", "categories"):
        if getattr(document, key) is None:
            hint = f" {SWAPPED_FILES_HINT}" if has_scores else ""
            raise ValueError(f"{source} has no `{key}`, which COCO ground truth needs.{hint}")
    coco_index = CocoIndex(source, document.images, document.categories)
    rows = Rows(source, "annotation", document.annotations, range(len(document.annotations)))
    if not rows.items:
        source.emit_warning("the list of `annotations` is empty, so the results are -1.")
    rows, targets = _drop_unlisted_rows(rows, coco_index)
    targets |= _read_flags(rows, is_lvis(coco_index))
    targets = add_shape_columns(rows, coco_index, targets, iou_types, show_progress)
    if "bbox" in iou_types:
        _warn_about_corner_boxes(source, coco_index, targets)
    return GroundTruth(source, coco_index, sort_by_image(targets), has_scores)


def make_annotation_type(iou_types: tuple[str, ...]) -> type:
    """Return the struct type of an annotation with the shapes that `iou_types` need."""
    keys = (key for iou_type in iou_types for key in _KEYS_BY_IOU_TYPE[iou_type])
    return schema.add_shape_fields(schema.Annotation, *keys)


def read_index_columns(rows: Rows, coco_index: CocoIndex) -> Table:
    """Read "image" and "labels", which are -1 for an unlisted id, and number the rows."""
    return {
        "image": lookup_ids(rows.read_values("image_id"), coco_index.image_index),
        "labels": lookup_ids(rows.read_values("category_id"), coco_index.category_index),
        "index": np.arange(len(rows.items)),
    }


def add_shape_columns(
    rows: Rows,
    coco_index: CocoIndex,
    targets: Table,
    iou_types: tuple[str, ...],
    show_progress: ProgressCallback,
) -> Table:
    """Add the areas and shapes of `rows` to `targets`, which has "image", "labels" and "ignore"."""
    targets = targets | {"area": _read_areas(rows)}
    if "keypoints" in iou_types:
        targets |= _read_poses(rows, coco_index, targets)
    if "bbox" in iou_types:
        targets[BOXES] = _read_target_boxes(rows)
    if "segm" in iou_types:
        targets |= _read_target_masks(rows, coco_index, targets["image"], show_progress)
    return targets


def fill_missing_areas(targets: Table) -> Table:
    """Compute the areas that the file omits from the shapes, as the evaluation does."""
    area = targets["area"]
    if PIXELS in targets:
        area = np.where(area < 0, targets[PIXELS], area)
    elif BOXES in targets:
        ratio = MASK_TO_BOX_AREA_RATIO if KEYPOINTS in targets else 1
        area = np.where(area < 0, ratio * targets[BOXES][:, 2:].prod(axis=1), area)
    return targets | {"area": area}


def _has_scores(annotations: list[Any] | None) -> bool:
    return bool(annotations and isinstance(annotations[0].score, int | float))


def _drop_unlisted_rows(rows: Rows, coco_index: CocoIndex) -> tuple[Rows, Table]:
    """Return the rows with a listed image and category, and their index columns.

    Other rows give only a warning, since removing entries from either list is a common way to
    select a subset.
    """
    table = read_index_columns(rows, coco_index)
    is_valid = is_listed(table)
    if is_valid.all():
        return rows, table
    rows.warn_about_rows(
        ~is_valid, "are left out, since the file does not list their image or category."
    )
    return rows.select_rows(is_valid), {name: column[is_valid] for name, column in table.items()}


def _read_areas(rows: Rows) -> np.ndarray:
    """Read and validate the areas as `[rows]`, with `NO_AREA` for a missing one."""
    area = rows.read_floats("area", NO_AREA)
    is_valid = (area == NO_AREA) | (np.isfinite(area) & (area >= 0))
    rows.reject_invalid_rows(~is_valid, "has a negative or non-finite `area`.")
    return area


def _read_flags(rows: Rows, is_lvis_file: bool) -> Table:
    """Read "iscrowd" and "ignore", and warn about flags that the reference treats differently.

    pycocotools applies only `iscrowd`. LVIS's evaluator applies only `ignore`.
    """
    reference_keys = ("iscrowd", "ignore") if is_lvis_file else ("iscrowd",)
    flags = {name: np.zeros(len(rows.items), bool) for name in schema.FLAG_KEYS}
    for name, keys in schema.FLAG_KEYS.items():
        for key in keys:
            is_flagged = rows.read_flags(key)
            if key not in reference_keys:
                is_flagged &= ~flags[name] & (is_lvis_file | ~flags["iscrowd"])
                effect = "crowds" if name == "iscrowd" else "ignored"
                rows.warn_about_rows(
                    is_flagged,
                    f"have `{key}` set, and are {effect}. pycocotools would not honor that flag; "
                    "remove it to get pycocotools' numbers.",
                )
            flags[name] |= is_flagged
    return flags


def _read_poses(rows: Rows, coco_index: CocoIndex, targets: Table) -> Table:
    """Read the keypoints with their flags, and the boxes if all rows have one or any needs one."""
    points = read_target_keypoints(rows, coco_index, targets["labels"])
    is_unlabeled = ~(points[:, :, 2] > 0).any(axis=1)
    declared_counts = rows.read_floats("num_keypoints", -1)
    # pycocotools ignores a target by its `num_keypoints` alone, even if it has labeled points.
    has_no_keypoints = np.where(declared_counts < 0, is_unlabeled, declared_counts == 0)
    table = {
        KEYPOINTS: points,
        HAS_NO_KEYPOINTS: has_no_keypoints,
        "ignore": targets["ignore"] | (has_no_keypoints & ~is_unlabeled),
    }
    needs_box = is_unlabeled | (targets["area"] == NO_AREA)
    if needs_box.any() or all(rows.read_values("bbox")):
        table[BOXES] = _read_target_boxes(rows)
    return table


def _read_target_boxes(rows: Rows) -> np.ndarray:
    """Read and validate the xywh boxes as `[rows, 4]`."""
    boxes = rows.read_boxes()
    with np.errstate(all="ignore"):
        is_valid = np.asarray(is_well_formed_target(Boxes(*boxes.T)))
    rows.reject_invalid_rows(
        ~is_valid, "has a `bbox` with a non-finite number, or a negative width or height."
    )
    return boxes


def _warn_about_corner_boxes(source: Source, coco_index: CocoIndex, targets: Table) -> None:
    def load_image_sizes() -> np.ndarray:
        return coco_index.image_sizes[targets["image"], ::-1]

    if message := diagnose_corner_boxes(targets[BOXES], load_image_sizes):
        source.emit_warning(message)


def _read_target_masks(
    rows: Rows, coco_index: CocoIndex, image_indices: np.ndarray, show_progress: ProgressCallback
) -> Table:
    """Read the columns `RLE` and `PIXELS`, and warn about degenerate and empty masks."""
    table = defer_masks(rows) | {"image": image_indices}
    table = complete_masks(rows, table, coco_index, show_progress)
    if message := diagnose_empty_masks(table[PIXELS], rows.noun):
        rows.source.emit_warning(message)
    return table
