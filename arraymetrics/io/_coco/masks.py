"""Convert polygons and run-length encodings (RLE) to a column of RLEs, without dense masks."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._core.progress import ProgressCallback
from arraymetrics._instances.geometry.masks import PIXELS, RLE
from arraymetrics._instances.geometry.rle import codec, compute_rle_boxes, pack_rles
from arraymetrics._instances.geometry.rle_strings import (
    MAX_RLE_PIXELS,
    count_bytes,
    validate_and_count_pixels,
)
from arraymetrics.io._coco import parsing
from arraymetrics.io._coco.index import CocoIndex
from arraymetrics.io._coco.rows import IOU_TYPE_HINT, Rows
from arraymetrics.io._coco.schema import Rle, Segmentation
from arraymetrics.io._processes import can_fork, map_in_processes

# The arguments of `pack_rles`, as columns. A structured array would be pickled row by row.
_RLE_COLUMNS = _BUFFER, _SPAN, _SIZE = "mask_buffer", "mask_span", "mask_size"
# A column `[rows]`: why a row has no mask of its own, or 0. A deferred row has its `segmentation`
# as its buffer.
_ABSENCE = "mask_absence"
_EMPTY, _DEGENERATE, _MISSING, _DEFERRED = 1, 2, 3, 4

_DEGENERATE_REASON = (
    "have no polygon of three or more points, and count as empty masks. Write a polygon as "
    "[x1, y1, x2, y2, x3, y3, ...], and an empty `segmentation` as []."
)
_INVALID_COUNTS_REASON = "has RLE `counts` that do not add up to the pixels of its `size`."
_INVALID_POLYGON_REASON = (
    "has a polygon that is not a list of x and y in turn, or of [x, y] points."
)
_MIN_POLYGON_COORDINATES = 6  # three points
_EMPTY_RLE = Rle((0, 0), "0")  # it fits an image of any size

_MASKS_PER_CHUNK = 512
_SECONDS_PER_POLYGON = 4e-5  # to parse and rasterize, on one core
_SECONDS_PER_BOX = 6e-6
_SEGMENTATION_DECODER = msgspec.json.Decoder(Segmentation | None, strict=False)


class _InvalidMaskError(Exception):
    """The arguments are the mask's row, and the reason for `Rows.reject_row`."""


def read_masks(rows: Rows) -> Table:
    """Validate each row's RLE. Polygons, which need their image's size, are deferred."""
    with _translate_mask_error(rows):
        return _encode_masks((range(len(rows.items)), rows.read_values("segmentation"), None))


def defer_masks(rows: Rows) -> Table:
    """Return columns as `read_masks` does, but leave all the work to `complete_masks`."""
    row_count = len(rows.items)
    return {
        _BUFFER: np.fromiter(rows.read_values("segmentation"), object, row_count),
        _SPAN: np.zeros((row_count, 2), np.int64),
        PIXELS: np.zeros(row_count),
        _SIZE: np.zeros((row_count, 2), np.int32),
        _ABSENCE: np.full(row_count, _DEFERRED, np.uint8),
    }


def complete_masks(
    rows: Rows, table: Table, coco_index: CocoIndex, show_progress: ProgressCallback
) -> Table:
    """Encode the deferred masks, check all of a file, and reduce them to `RLE` and `PIXELS`.

    Args:
        rows: All annotations or results.
        table: Has "image" and the columns of `read_masks`, which are changed. Others are kept.
        coco_index: The images. Its `mask_sizes` are filled in.
        show_progress: Called for each chunk of deferred masks.
    """
    _encode_deferred_masks(rows, table, coco_index, show_progress)
    absences = table[_ABSENCE]
    for row in np.flatnonzero(absences == _MISSING).tolist():
        rows.reject_missing_key(row, "segmentation")  # pycocotools would use a result's box
    if len(absences) and (absences == _EMPTY).all():
        raise ValueError(
            f"{rows.source}: every {rows.noun}'s `segmentation` is empty. {IOU_TYPE_HINT}"
        )
    _record_mask_sizes(rows, table["image"], table[_SIZE], coco_index.mask_sizes)
    rows.warn_about_rows(absences == _DEGENERATE, _DEGENERATE_REASON)
    rles = pack_rles(*(table[name] for name in _RLE_COLUMNS))
    other_names = [name for name in table if name not in (*_RLE_COLUMNS, _ABSENCE)]
    return {name: table[name] for name in other_names} | {RLE: rles}


def compute_mask_boxes(rles: np.ndarray) -> np.ndarray:
    """Compute the xywh boxes `[rows, 4]` around the masks of a column `RLE`."""
    chunks = np.array_split(rles, len(rles) // _MASKS_PER_CHUNK + 1)
    with map_in_processes(compute_rle_boxes, chunks, len(rles) * _SECONDS_PER_BOX) as boxes:
        return np.concat(list(boxes))


def _encode_deferred_masks(
    rows: Rows, table: Table, coco_index: CocoIndex, show_progress: ProgressCallback
) -> None:
    """Fill in, in place, the rows of `table` that are `_DEFERRED`."""
    deferred_rows = np.flatnonzero(table[_ABSENCE] == _DEFERRED)
    if not len(deferred_rows):
        return
    chunks = [
        (
            chunk.tolist(),
            table[_BUFFER][chunk].tolist(),
            coco_index.image_sizes[table["image"][chunk]],
        )
        for chunk in np.array_split(deferred_rows, len(deferred_rows) // _MASKS_PER_CHUNK + 1)
    ]
    # Pickling parsed polygons for a spawned worker would take about as long as encoding them.
    can_use_workers = isinstance(table[_BUFFER][deferred_rows[0]], msgspec.Raw) or can_fork()
    seconds = can_use_workers * len(deferred_rows) * _SECONDS_PER_POLYGON
    with _translate_mask_error(rows), map_in_processes(_encode_masks, chunks, seconds) as results:
        for index, columns in enumerate(results):
            show_progress(f"Reading the {rows.noun}s' masks", index / len(chunks))
            for name, column in columns.items():
                table[name][chunks[index][0]] = column


@contextlib.contextmanager
def _translate_mask_error(rows: Rows) -> Iterator[None]:
    try:
        yield
    except _InvalidMaskError as error:
        row, reason = error.args
    else:
        return
    rows.reject_row(row, reason)


def _encode_masks(chunk: tuple[Sequence[int], Sequence[Any], np.ndarray | None]) -> Table:
    """Encode a chunk: its rows, their segmentations, and any image sizes `[rows, 2]`."""
    row_indices, segmentations, image_sizes = chunk
    absences = np.zeros(len(segmentations), np.uint8)
    rles = list(segmentations)
    # Nearly all results are compressed RLEs already.
    is_compressed = [type(rle) is Rle and type(rle.counts) is str for rle in rles]
    for row in np.flatnonzero(np.logical_not(is_compressed)).tolist():
        image_size = None if image_sizes is None else image_sizes[row].tolist()
        rles[row] = _encode_segmentation(row_indices[row], rles[row], image_size)
        if isinstance(rles[row], int):
            rles[row], absences[row] = _EMPTY_RLE, rles[row]
    strings = [rle.counts.encode("utf-8", "surrogatepass") for rle in rles]
    size_values = itertools.chain.from_iterable([rle.size for rle in rles])
    sizes = np.fromiter(size_values, np.int64, 2 * len(rles)).reshape(-1, 2)
    areas = sizes.prod(axis=1, dtype=np.float64)
    for row in np.flatnonzero((absences == 0) & ((areas < 1) | (areas > MAX_RLE_PIXELS))).tolist():
        _parse_mask_size(row_indices[row], sizes[row].tolist(), "`size`")
    pixel_counts = validate_and_count_pixels(strings, areas)
    for row in np.flatnonzero(pixel_counts < 0).tolist():
        raise _InvalidMaskError(row_indices[row], _INVALID_COUNTS_REASON)
    offsets = np.cumulative_sum(count_bytes(strings), include_initial=True)
    buffers = np.array([b"".join(strings)], object).repeat(len(strings))
    for row in np.flatnonzero(absences == _DEFERRED).tolist():
        buffers[row] = segmentations[row]
    return {
        _BUFFER: buffers,
        _SPAN: np.stack([offsets[:-1], offsets[1:]], axis=1),
        PIXELS: pixel_counts.astype(np.float64),
        _SIZE: sizes.astype(np.int32),
        _ABSENCE: absences,
    }


def _record_mask_sizes(
    rows: Rows, image_indices: np.ndarray, sizes: np.ndarray, image_sizes: np.ndarray
) -> None:
    """Store the size of each image's first mask in `image_sizes [images, 2]`, in place.

    Raise if another of `sizes [rows, 2]` differs. pycocotools would silently never match that mask.
    """
    sized_rows = np.flatnonzero(sizes[:, 0])
    sized_images = image_indices[sized_rows]
    first_rows = np.full(len(image_sizes), len(sizes))
    np.minimum.at(first_rows, sized_images, sized_rows)
    is_new = (first_rows < len(sizes)) & (image_sizes[:, 0] == 0)
    image_sizes[is_new] = sizes[first_rows[is_new]]
    differences = sizes.take(sized_rows, axis=0) - image_sizes.take(sized_images, axis=0)
    is_mismatched = (differences[:, 0] | differences[:, 1]) != 0
    for row in sized_rows[is_mismatched]:
        rows.reject_row(
            row,
            f"has a mask of size {sizes[row].tolist()}, but that image's first mask has "
            f"{image_sizes[image_indices[row]].tolist()}. Masks must have the image's height and "
            "width.",
        )


def _encode_segmentation(
    row: int, segmentation: Any, image_size: Sequence[float] | None
) -> Rle | int:
    """Convert polygons or an RLE to a compressed RLE, or return why there is no mask."""
    if isinstance(segmentation, msgspec.Raw):
        try:
            segmentation = _SEGMENTATION_DECODER.decode(segmentation)
        except parsing.PARSE_ERRORS as error:
            reason = f"has a `segmentation` that is not in COCO's format: {error}."
            raise _InvalidMaskError(row, reason) from None
    if segmentation is None:
        return _MISSING
    if type(segmentation) is tuple and len(segmentation) == 1 and type(segmentation[0]) is Rle:
        segmentation = segmentation[0]
    if isinstance(segmentation, Rle):
        size = _parse_mask_size(row, segmentation.size, "`size`")
        if isinstance(segmentation.counts, str):
            return segmentation
        if sum(segmentation.counts) != size[0] * size[1]:
            raise _InvalidMaskError(row, _INVALID_COUNTS_REASON)
        rle = codec.frPyObjects({"size": size, "counts": segmentation.counts}, *size)
        return Rle(size, rle["counts"].decode())
    if image_size is None:
        return _DEFERRED
    try:
        all_polygons = _flatten_polygons(segmentation)
        polygons = [polygon for polygon in all_polygons if len(polygon) >= _MIN_POLYGON_COORDINATES]
        if not polygons:
            return _DEGENERATE if all_polygons else _EMPTY
        size = _parse_mask_size(row, image_size, "image's `height` and `width`")
        rles = codec.frPyObjects(polygons, *size)
    except (TypeError, ValueError):  # also if a polygon has a list among its numbers
        raise _InvalidMaskError(row, _INVALID_POLYGON_REASON) from None
    return Rle(size, (codec.merge(rles) if len(rles) > 1 else rles[0])["counts"].decode())


def _parse_mask_size(row: int, size: Sequence[float], field_name: str) -> tuple[int, int]:
    """Return the size as integers. Raise, naming `field_name`, if an RLE cannot represent it."""
    height, width = size
    if not (height >= 1 and width >= 1 and height * width <= MAX_RLE_PIXELS):
        raise _InvalidMaskError(
            row,
            f"needs its {field_name} to give 1 to {MAX_RLE_PIXELS:,} pixels, got "
            f"{height:g} by {width:g}.",
        )
    return int(height), int(width)


def _flatten_polygons(nested: tuple[Any, ...]) -> list[tuple[float, ...]]:
    """Flatten polygons that are nested to any depth into a list of `(x1, y1, x2, y2, ...)`.

    Raises:
        TypeError: If a list has an odd number of coordinates, or an item of another type.
    """
    if not len(nested):
        return []
    if isinstance(nested[0], float):
        if len(nested) % 2:
            raise TypeError
        return [nested]
    polygons = [polygon for item in nested for polygon in _flatten_polygons(item)]
    if polygons and max(map(len, polygons)) == 2:  # these are the points of one polygon
        return [tuple(itertools.chain(*polygons))]
    return polygons
