"""Convert predictions from arrays to COCO results."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from arraymetrics._array.backend import HOST, as_floats, get_dtype_kind, is_array
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import InputArray
from arraymetrics._core.accumulator import Table
from arraymetrics._core.arguments import FLAGS, REALS, parse_per_sample_array
from arraymetrics._instances import limits
from arraymetrics._instances.geometry.box_ops import box_convert
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._instances.geometry.masks import MASKS, MaskGeometry
from arraymetrics._instances.geometry.rle import count_pixels_or_raise, to_rle_dicts
from arraymetrics._instances.geometry.rle_field import to_rle_column
from arraymetrics._instances.inputs.fields import COMMON_FIELDS, Field, LazyArray
from arraymetrics._instances.inputs.formats import InputFormat, Inputs, parse_input
from arraymetrics._metrics.average_precision.options import parse_settings
from arraymetrics.io._coco.parsing import to_json_types
from arraymetrics.io._coco.schema import Id

_JSON_KEYS = {"labels": "category_id", "scores": "score", BOXES: "bbox", KEYPOINTS: "keypoints"}


def to_coco_results(
    preds: Inputs,
    image_ids: Sequence[Id] | InputArray,
    *,
    box_format: str = "xyxy",
    category_ids: Sequence[Id] | Mapping[int, Id] | None = None,
    valid: InputArray | None = None,
    image_sizes: InputArray | None = None,
) -> list[dict[str, Any]]:
    """Convert predictions to the entries of a COCO results file, as built-in Python values.

    Each gets every shape that `preds` has: boxes, masks (as RLE) or keypoints. Padding is omitted.

    Masks must have the image's size. Leave out the boxes if a result's area should be that of its
    mask.

    Args:
        preds: In either input format of
            [`mean_average_precision`][arraymetrics.mean_average_precision], from any library.
        image_ids: `[B]`, as the ground truth gives them.
        box_format: The format of the boxes in `preds`.
        category_ids: The id for each label, as a sequence or a mapping; by default the label.
        valid: `[B]`; false for images that only pad the batch.
        image_sizes: `[B, 2]`, height and width. Declares that boxes and keypoints are normalized.

    Raises:
        ValueError: For invalid keys or shapes, a non-finite number, or a label without an id.
    """
    batch = parse_input(_infer_fields(preds, box_format), "preds", preds)
    image_count = len(batch.counts)
    ids = _parse_image_ids(image_ids, image_count)
    has_results = np.array(batch.counts) > 0
    if valid is not None:
        has_results &= to_host(parse_per_sample_array("valid", valid, (image_count,), FLAGS)) != 0
    sizes = np.ones((image_count, 2))
    if image_sizes is not None:
        sizes = to_host(parse_per_sample_array("image_sizes", image_sizes, (image_count, 2), REALS))
    id_by_label = None
    if isinstance(category_ids, Mapping):
        id_by_label = {label: to_json_types(key) for label, key in category_ids.items()}
    elif category_ids is not None:
        id_by_label = dict(enumerate(map(to_json_types, category_ids)))
    results = []
    for index in np.flatnonzero(has_results).tolist():
        table = _convert_coordinates(_read_image_rows(batch, index), box_format, sizes[index])
        results += _build_entries(ids[index], table, id_by_label)
    return results


def write_coco_results(
    path: str | os.PathLike[str],
    preds: Inputs,
    image_ids: Sequence[Id] | InputArray,
    **options: Any,
) -> None:
    """Write [`to_coco_results`][arraymetrics.coco.to_coco_results] as JSON, with its options."""
    Path(path).write_bytes(msgspec.json.encode(to_coco_results(preds, image_ids, **options)))


def _parse_image_ids(image_ids: Any, image_count: int) -> list[Id]:
    """Convert `image_ids` to a list of `image_count` built-in integers or strings."""
    ids = to_json_types(to_host(image_ids) if is_array(image_ids) else image_ids)
    if isinstance(ids, list) and len(ids) == image_count:
        # Many data sets for torchvision and DETR give each id as a tensor of shape [1].
        ids = [key[0] if isinstance(key, list) and len(key) == 1 else key for key in ids]
        if all(isinstance(key, int | str) for key in ids):
            return ids
    raise ValueError(
        f"Expected `image_ids` to be {image_count} integers or strings, one per image."
    )


def _infer_fields(preds: Any, box_format: str) -> dict[str, Field]:
    """Return the fields for every shape that any image has, or for boxes if none has a shape."""
    images = preds if isinstance(preds, Sequence) else [preds]
    keys = set().union(*(image for image in images if isinstance(image, Mapping)))
    (box_geometry,) = parse_settings({"box_format": box_format}).geometries
    fields = dict(COMMON_FIELDS["preds"])
    if MASKS in keys:
        fields |= MaskGeometry().get_fields("preds")
    if KEYPOINTS in keys:
        fields[KEYPOINTS] = Field(("K", "2 or 3"))
    if BOXES in keys or not keys & {MASKS, KEYPOINTS}:
        fields |= box_geometry.get_fields("preds")
    return fields


def _read_image_rows(batch: InputFormat, image_index: int) -> Table:
    """Copy the predictions of one image to the host, without padding."""
    table: Table = {}
    for name in batch.columns:
        (column,) = batch.get_chunks(name, image_index, image_index + 1)
        if name != MASKS:
            table[name] = batch.fields[name].convert_array(_upcast_floats(column), HOST)
        else:
            count_pixels_or_raise(rles := to_rle_column(column))
            table[name] = np.fromiter(to_rle_dicts(rles), object)
    is_valid = (table["labels"] >= 0) & table.pop("valid", True)
    return {name: column[is_valid] for name, column in table.items()}


def _upcast_floats(column: Any) -> Any:
    """Cast a float column to at least float32, since NumPy has no bfloat16."""
    is_float = not isinstance(column, LazyArray) and get_dtype_kind(column) == "real floating"
    return as_floats(column) if is_float else column


def _convert_coordinates(table: Table, box_format: Any, image_size: np.ndarray) -> Table:
    """Convert the boxes to xywh and the keypoints to `[rows, 3 * K]`, in place.

    Both are scaled by `image_size [2]`. Keypoints without a visibility get 1.
    """
    height, width = image_size
    if BOXES in table:
        boxes = box_convert(table[BOXES].astype(np.float64), box_format, "xywh")
        table[BOXES] = boxes * [width, height, width, height]
    if KEYPOINTS in table:
        row_count, keypoint_count, value_count = table[KEYPOINTS].shape
        if value_count not in (2, 3):
            raise ValueError(f"Expected 2 or 3 numbers for each keypoint, got {value_count}.")
        points = np.ones((row_count, keypoint_count, 3))
        points[:, :, :value_count] = table[KEYPOINTS]
        table[KEYPOINTS] = (points * [width, height, 1]).reshape(row_count, 3 * keypoint_count)
    return table


def _build_entries(
    image_id: Id, table: Table, id_by_label: Mapping[int, Id] | None
) -> list[dict[str, Any]]:
    """Validate one image's predictions, and convert each to a dict with COCO's keys."""
    prefix = f"The predictions for image {image_id!r} have"
    if (table["labels"] > limits.LABEL).any():
        raise ValueError(f"{prefix} labels that are above {limits.LABEL:,} or are not integers.")
    columns = {}
    for name, key in _JSON_KEYS.items():
        if name in table:
            if not np.isfinite(table[name]).all():
                raise ValueError(f"{prefix} non-finite {name}, which JSON cannot represent.")
            columns[key] = table[name].tolist()
    if id_by_label is not None:
        if missing_labels := set(columns["category_id"]) - id_by_label.keys():
            raise ValueError(
                f"{prefix} the label {min(missing_labels)}, which is missing from `category_ids`."
            )
        columns["category_id"] = [id_by_label[label] for label in columns["category_id"]]
    if MASKS in table:
        columns["segmentation"] = [
            {"size": list(rle["size"]), "counts": rle["counts"].decode()} for rle in table[MASKS]
        ]
    rows = zip(*columns.values(), strict=True)
    return [{"image_id": image_id, **dict(zip(columns, row, strict=True))} for row in rows]
