"""Read a results file into a table of predictions, whose ids refer to the ground truth."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.rows import concat_rows
from arraymetrics._core.accumulator import Table
from arraymetrics._core.progress import ProgressCallback
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._instances.geometry.masks import PIXELS, RLE
from arraymetrics._validation.coordinates import diagnose_empty_masks
from arraymetrics.io._coco import keypoints, masks
from arraymetrics.io._coco.chunks import Conversion, ResultReader, ShapeKeys
from arraymetrics.io._coco.ground_truth import SWAPPED_FILES_HINT, GroundTruth
from arraymetrics.io._coco.index import CocoIndex
from arraymetrics.io._coco.result_columns import (
    ID_KEY_BY_NAME_KEY,
    KEYPOINT_COUNTS,
    IdColumn,
    ResultColumns,
    ResultConverter,
)
from arraymetrics.io._coco.rows import Rows, lookup_ids
from arraymetrics.io._coco.schema import Document, Id
from arraymetrics.io._coco.source import Source
from arraymetrics.io._matching import sort_by_image

_KEY_BY_IOU_TYPE = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}


class Results(NamedTuple):
    """A parsed and validated results file.

    Attributes:
        preds: The predictions, sorted by image.
        unknown_ids: The category ids that the ground truth does not list. Their labels follow
            those of the listed categories, in this order.
    """

    preds: Table
    unknown_ids: list[Id]


class PendingResults(NamedTuple):
    """Results that workers may be converting, for `finish_results`."""

    reader: ResultReader
    iou_types: tuple[str, ...]
    is_first_score_missing: bool
    conversion: Conversion


def read_results(
    source: Source,
    iou_types: tuple[str, ...],
    ground_truth: GroundTruth,
    show_progress: ProgressCallback,
) -> Results:
    """Parse and validate the results, as `finish_results` describes."""
    with start_results(source, iou_types) as pending:
        return finish_results(pending, ground_truth, show_progress)


@contextlib.contextmanager
def start_results(
    source: Source, iou_types: tuple[str, ...], busy_seconds: float = 0
) -> Iterator[PendingResults]:
    """Start to convert the results. The caller may first do `busy_seconds` of other work."""
    reader = ResultReader(source)
    keys, first_rows = _choose_keys(reader, iou_types, source.is_indexed)
    has_boxes = not first_rows or bool(first_rows[0].bbox)
    reads_masks = "segm" in iou_types or (
        not has_boxes and any(row.segmentation for row in first_rows)
    )
    converter = ResultConverter(
        reads_boxes=has_boxes or ("bbox" in iou_types and not reads_masks),
        reads_masks=reads_masks,
        reads_keypoints="keypoints" in iou_types,
    )
    is_first_score_missing = bool(first_rows) and first_rows[0].score is None
    try:
        conversion = reader.start_conversion(keys, converter, busy_seconds)
        yield PendingResults(reader, iou_types, is_first_score_missing, conversion)
    finally:
        reader.stop_workers()


def finish_results(
    pending: PendingResults, ground_truth: GroundTruth, show_progress: ProgressCallback
) -> Results:
    """Validate the results, which may refer to images by id or by file name.

    The column "area" follows pycocotools. It is the box's area if the first result has a box, or
    else the mask's, or else that of the keypoints' bounding box. Results that pycocotools has
    loaded keep the `area` that it gave them.
    """
    reader, source, coco_index = pending.reader, pending.reader.source, ground_truth.coco_index
    if pending.is_first_score_missing and ground_truth.has_scores:
        raise ValueError(
            f"{source} has no scores but {ground_truth.source} has. {SWAPPED_FILES_HINT}"
        )
    chunks, rows = reader.finish_conversion(pending.conversion, show_progress)
    if reader.document is not None:
        _check_document_ids(source, coco_index, reader.document)
    preds, unknown_ids = _resolve_ids(rows, coco_index, chunks)
    tables = [chunk.table for chunk in chunks]
    del chunks
    if KEYPOINTS in tables[0]:
        max_count = max(table[KEYPOINTS].shape[1] for table in (ground_truth.targets, *tables))
        tables = [keypoints.resize_keypoints(table, max_count) for table in tables]
    # The wide columns are copied only once, straight to their sorted rows.
    shape_names = [name for name in (BOXES, KEYPOINTS) if name in tables[0]]
    shape_chunks = {name: [table.pop(name) for table in tables] for name in shape_names}
    preds |= concat_rows(tables)
    tables.clear()
    if KEYPOINT_COUNTS in preds:
        preds[KEYPOINT_COUNTS] = keypoints.resolve_pred_counts(
            rows, coco_index, preds["labels"], preds[KEYPOINT_COUNTS]
        )
    if PIXELS in preds:
        preds = masks.complete_masks(rows, preds, coco_index, show_progress)
    if "segm" in pending.iou_types and (message := diagnose_empty_masks(preds[PIXELS], "result")):
        source.emit_warning(message)
    preds = sort_by_image(preds | {"index": np.arange(len(rows.items))})
    for name in shape_names:
        preds[name] = _concat_in_order(shape_chunks.pop(name), preds["index"])
    if KEYPOINTS in preds:
        points, counts = preds[KEYPOINTS], preds.pop(KEYPOINT_COUNTS)
        preds[KEYPOINTS] = keypoints.pad_keypoints(points, counts, points.shape[1])
    preds["area"] = _compute_areas(preds)
    if "bbox" in pending.iou_types and BOXES not in preds:
        preds[BOXES] = masks.compute_mask_boxes(preds[RLE])
    return Results(preds, unknown_ids)


def drop_unknown_categories(preds: Table, coco_index: CocoIndex) -> Table:
    """Drop the predictions whose category the ground truth does not list."""
    is_known = preds["labels"] < len(coco_index.categories)
    return sort_by_image(preds | {"labels": np.where(is_known, preds["labels"], -1)})


def _concat_in_order(chunks: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Return `concat(chunks)[order]` for a permutation `order`, without the intermediate copy."""
    destinations = np.empty_like(order)
    destinations[order] = np.arange(len(order))
    column = np.empty((len(order), *chunks[0].shape[1:]), chunks[0].dtype)
    start = 0
    for chunk in chunks:
        column[destinations[start : start + len(chunk)]] = chunk
        start += len(chunk)
    return column


def _choose_keys(
    reader: ResultReader, iou_types: tuple[str, ...], is_indexed: bool
) -> tuple[ShapeKeys, list[Any]]:
    """Return the shapes to parse, and the first results.

    Masks are slow to parse. Unless they are evaluated, they are parsed only if the first result has
    no box, because they then provide the boxes and areas.
    """
    keys: ShapeKeys = ("bbox", *(_KEY_BY_IOU_TYPE[iou_type] for iou_type in iou_types))
    keys += ("area",) if is_indexed else ()
    first_rows = reader.read_first_rows(keys)
    if first_rows and not first_rows[0].bbox and "segm" not in iou_types:
        keys += ("segmentation",)
        first_rows = reader.read_first_rows(keys)
    return keys, first_rows


def _check_document_ids(source: Source, coco_index: CocoIndex, document: Document[Any]) -> None:
    """Raise if a category or an image has different ids in `document` and the ground truth."""

    def check_ids(noun: str, names: Mapping[Id, Any], expected_names: Mapping[Id, Any]) -> None:
        expected_ids_by_name: dict[str, list[str]] = {}
        for entry_id, name in expected_names.items():
            expected_ids_by_name.setdefault(str(name), []).append(str(entry_id))
        for entry_id, name in names.items():
            expected_ids = expected_ids_by_name.get(str(name))
            if name and expected_ids and str(entry_id) not in expected_ids:
                raise ValueError(
                    f"{source} gives the {noun} {name!r} the id {entry_id}, but the ground truth "
                    f"gives it {expected_ids[0]}. Write the results with the ground truth's ids."
                )

    category_names = {category.id: category.name for category in document.categories or ()}
    check_ids("category", category_names, coco_index.categories)
    file_names = {image.id: image.file_name for image in document.images or ()}
    check_ids("image", file_names, {image.id: image.file_name for image in coco_index.images})


def _resolve_ids(
    rows: Rows, coco_index: CocoIndex, chunks: Sequence[ResultColumns]
) -> tuple[Table, list[Id]]:
    """Return the columns "image" and "labels" of all `chunks`, and `Results.unknown_ids`."""
    image_ids = IdColumn.concat([chunk.image_ids for chunk in chunks])
    category_ids = IdColumn.concat([chunk.category_ids for chunk in chunks])
    labels = category_ids.lookup(coco_index.category_name_index)
    table = {"image": _find_images(rows, coco_index, image_ids), "labels": labels}
    _check_names(rows, coco_index, chunks, table)
    unknown_rows = np.flatnonzero(labels < 0)
    row_ids = list(map(category_ids.get_id, unknown_rows.tolist()))
    first_label = len(coco_index.categories)
    label_by_id = {key: label for label, key in enumerate(dict.fromkeys(row_ids), first_label)}
    labels[unknown_rows] = lookup_ids(row_ids, label_by_id)
    return table, list(label_by_id)


def _find_images(rows: Rows, coco_index: CocoIndex, image_ids: IdColumn) -> np.ndarray:
    """Look up `image_ids` as ids or, if one is a file name, all as file names. Return `[rows]`.

    The two are never mixed, since a name such as 5 could be taken for another image's id.
    """
    images, key_type = image_ids.lookup(coco_index.image_index), "id or file name"
    if (images >= 0).all():
        return images
    if coco_index.image_name_index.get(image_ids.get_id(images.argmin()), -1) >= 0:
        images = image_ids.lookup(coco_index.image_name_index)
        key_type = "file name, as other results give"
    for row in np.flatnonzero(images < 0)[:1].tolist():
        if image_ids.get_id(row) in coco_index.image_name_index:
            rows.reject_row(row, "has a file name that several images share. Give the image's id.")
        rows.reject_row(
            row,
            f"is on an unknown image: the ground truth has no such {key_type}. Is it the "
            "ground truth of these images?",
        )
    return images


def _check_names(
    rows: Rows, coco_index: CocoIndex, chunks: Sequence[ResultColumns], table: Table
) -> None:
    """Raise if a result's `category_name` or `file_name` belongs to another id than its own.

    A name that the ground truth does not have, or has twice, contradicts nothing.
    """
    lookups = {
        "category_name": (coco_index.find_category, table["labels"]),
        "file_name": (coco_index.find_image, table["image"]),
    }
    first_row = 0
    for chunk in chunks:
        for chunk_row, name_key, name in chunk.named_rows:
            row, (find_entry, positions) = first_row + chunk_row, lookups[name_key]
            if (named := find_entry(name)) is not None and named.position != positions[row]:
                id_key = ID_KEY_BY_NAME_KEY[name_key]
                rows.reject_row(
                    row,
                    f"has the `{id_key}` {getattr(rows.items[row], id_key)!r} and the "
                    f"`{name_key}` {name!r}, to which the ground truth gives the id {named.id!r}. "
                    "Write the results with the ground truth's ids.",
                )
        first_row += chunk.row_count


def _compute_areas(preds: Table) -> np.ndarray:
    """Compute the column "area" from the first shape of `preds`, where it has no value yet."""
    with np.errstate(all="ignore"):
        if BOXES in preds:
            areas = preds[BOXES][:, 2] * preds[BOXES][:, 3]
        elif PIXELS in preds:
            areas = preds[PIXELS]
        else:
            areas = keypoints.compute_box_areas(preds[KEYPOINTS])
    return np.where(np.isnan(preds["area"]), areas, preds["area"]) if "area" in preds else areas
