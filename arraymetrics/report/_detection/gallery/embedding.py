"""Convert one image of the gallery to JSON values: its objects, its crops and their pixels."""

import base64
import functools
import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._metrics.average_precision.state.tables import PREDS, TARGETS
from arraymetrics.report._detection.gallery.canvas_source import CanvasSource
from arraymetrics.report._detection.gallery.objects import Canvas, DrawnObject, ReportObjects
from arraymetrics.report._image_source import Image

_CROP_PIXELS = 168  # the side of a crop
_FULL_PIXELS = 720  # the longer side of a whole image
_JPEG_QUALITY = 72
_CROP_MARGIN = 1.5  # the side of a crop, relative to that of its objects
_MIN_CROP_FRACTION = 0.12  # of the canvas's longer side
_MAX_CROP_MARGIN = 8  # which overrides that minimum for tiny objects
_MAX_FULL_OBJECTS = 200
_COORDINATE_STEPS = 100  # an object's coordinates are rounded to this fraction of its size, or less


class Crop(NamedTuple):
    """An object with its counterpart. One of the two rows may be -1."""

    pred_row: int
    target_row: int

    def list_objects(self) -> list[tuple[str, int]]:
        """List the table and the row of each object, in order of drawing."""
        entries = (TARGETS, self.target_row), (PREDS, self.pred_row)
        return [(table_name, row) for table_name, row in entries if row >= 0]


class ImageTask(NamedTuple):
    """What to embed of one image."""

    image: int
    crops: Sequence[Crop]
    is_full: bool = False  # whether to embed the whole image with all objects, besides the crops
    is_minimal: bool = False  # whether to embed only boxes, because a limit has been reached
    location: Any = None  # from `CanvasSource.locate_image`


class EncodedPixels(NamedTuple):
    """The pixels that a task embeds. A patch is the JSON object of a JPEG, or None."""

    canvas: Canvas
    regions: list[Sequence[float]]  # for each crop
    crop_patches: list[dict[str, Any] | None]  # None also where the whole image is as sharp
    full_patch: dict[str, Any] | None
    cost: float  # as in `LoadedImage`


def encode_pixels(objects: ReportObjects, source: CanvasSource, task: ImageTask) -> EncodedPixels:
    """Load an image and encode its patches. This mostly releases the GIL, and so suits threads."""

    @functools.cache
    def list_regions(canvas: Canvas) -> list[Sequence[float]]:
        return [_choose_region(objects, crop, canvas) for crop in task.crops]

    def get_full_zoom(canvas: Canvas) -> float:
        return _FULL_PIXELS / max(canvas[:2]) if task.is_full else 0

    def choose_zoom(canvas: Canvas) -> float:
        zooms = [_CROP_PIXELS / region_size for _, _, region_size in list_regions(canvas)]
        return max([*zooms, get_full_zoom(canvas)])

    canvas, pixels, cost = source.load_image(task.image, task.location, choose_zoom)
    regions, full_zoom = list_regions(canvas), get_full_zoom(canvas)
    if pixels is None:
        return EncodedPixels(canvas, regions, [None] * len(regions), None, cost)
    zooms = [
        min(_CROP_PIXELS / region_size, pixels.width / canvas.width)
        for _, _, region_size in regions
    ]
    crop_patches = [
        _encode_patch(pixels, canvas, region, zoom) if zoom > full_zoom else None
        for region, zoom in zip(regions, zooms, strict=True)
    ]
    full_region = 0, 0, max(canvas[:2])
    full_patch = _encode_patch(pixels, canvas, full_region, full_zoom) if task.is_full else None
    return EncodedPixels(canvas, regions, crop_patches, full_patch, cost)


def encode_image(
    objects: ReportObjects, task: ImageTask, pixels: EncodedPixels, notice: str
) -> dict[str, Any]:
    """Return the JSON object of an image, as `gallery.js` describes it."""
    entries = objects.list_image_objects(task.image) if task.is_full else []
    omitted_count = max(len(entries) - _MAX_FULL_OBJECTS, 0)
    full_entries = entries[omitted_count:]
    crop_entries = [entry for crop in task.crops for entry in crop.list_objects()]
    positions = {key: index for index, key in enumerate(dict.fromkeys(full_entries + crop_entries))}
    result: dict[str, Any] = {
        "name": objects.get_image_name(task.image),
        "size": pixels.canvas[:2],
        "notice": notice,
        "objects": [
            _encode_object(objects.describe_object(*entry, pixels.canvas, as_box=task.is_minimal))
            for entry in positions
        ],
        "crops": [],
    }
    if task.is_full:
        result |= {"fullCount": len(full_entries), "omittedCount": omitted_count}
        result["patch"] = pixels.full_patch
    for crop, region, patch in zip(task.crops, pixels.regions, pixels.crop_patches, strict=True):
        indices = [positions[entry] for entry in crop.list_objects()]
        encoded: dict[str, Any] = {"region": region, "objects": indices, "patch": patch}
        if min(crop) >= 0 and (similarity := objects.find_similarity(*crop)) is not None:
            encoded["similarity"] = f"{similarity:.2f}"
        result["crops"].append(encoded)
    return result


def _choose_region(objects: ReportObjects, crop: Crop, canvas: Canvas) -> Sequence[float]:
    """Choose the left, the top and the side of a square around a crop's objects."""
    entries = crop.list_objects()
    if len(entries) > 1 and objects.all_pairs.has_ignored_target[crop.pred_row]:
        entries = entries[1:]  # a crowd can span the image
    boxes = np.array([objects.evidence[table_name].box[row] for table_name, row in entries], float)
    corners, canvas_size = boxes.reshape(-1, 2) * canvas.scale, np.array(canvas[:2], float)
    low, high = corners.min(axis=0), corners.max(axis=0)
    object_size, max_size = (high - low).max(), canvas_size.max()
    min_size = min(_MIN_CROP_FRACTION * max_size, _MAX_CROP_MARGIN * object_size or np.inf)
    region_size = max(min(_CROP_MARGIN * object_size, max_size), min_size, object_size)
    # The square is moved onto the canvas as far as its objects allow, or centered if it is larger.
    slack = canvas_size - region_size
    start = np.where(
        slack < 0, slack / 2, np.clip((low + high - region_size) / 2, 0, np.abs(slack))
    )
    start = np.clip(start, high - region_size, low)
    return _round_coordinates(np.append(start, [region_size]), region_size)


def _encode_patch(
    pixels: Image.Image, canvas: Canvas, region: Sequence[float], zoom: float
) -> dict[str, Any] | None:
    """Encode the part of `pixels` in a square `region` as a JPEG, with at most `zoom` per unit."""
    left, top, region_size = region
    canvas_size = np.tile(canvas[:2], 2)
    box = np.clip([left, top, left + region_size, top + region_size], 0, canvas_size)
    size, pixel_box = box[2:] - box[:2], box / canvas_size * np.tile(pixels.size, 2)
    if not (size > 0).all():
        return None
    zoom = min(zoom, pixels.width / canvas.width)
    output_size = np.maximum(np.rint(size * zoom), 1).astype(int)
    patch = pixels.resize(
        output_size.tolist(), Image.Resampling.BILINEAR, tuple(pixel_box), reducing_gap=2
    )
    patch.info = {}  # the page is shared, so it gets none of the file's comments
    jpeg = io.BytesIO()
    patch.save(jpeg, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return {
        "rectangle": _round_coordinates(np.concat([box[:2], size]), region_size),
        "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
    }


def _encode_object(item: DrawnObject) -> dict[str, Any]:
    """Convert an object to JSON values, with its lines as an SVG path."""
    size = float(np.abs(item.box[2:] - item.box[:2]).max())
    lines = (_round_coordinates(line.ravel(), size) for line in item.drawing.lines)
    encoded = {
        "outcome": item.outcome,
        "label": item.format_label(),
        "isTarget": int(item.table_name == TARGETS),
        "index": item.index,
        "error": item.error,
        "box": _round_coordinates(item.box, size),
        "path": "".join("M" + " ".join(map(str, line)) for line in lines),
    }
    if len(item.drawing.points):
        encoded["points"] = _round_coordinates(item.drawing.points.ravel(), size)
    return encoded


def _round_coordinates(values: np.ndarray, size: float) -> list[float]:
    """Round `values` to few digits, at the precision that an object of `size` needs."""
    digits = max(math.ceil(math.log10(_COORDINATE_STEPS / (size or 1))), 0)
    rounded = values.round(digits).tolist()
    return rounded if digits else [*map(int, rounded)]
