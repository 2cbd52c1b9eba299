"""Conversion of lines with a known layout to validated columns of boxes, masks and keypoints."""

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._instances import limits
from arraymetrics._instances.geometry.box_ops import box_convert
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._instances.geometry.masks import PIXELS, RLE
from arraymetrics._instances.geometry.polygons import POLYGONS
from arraymetrics._validation.box_formats import diagnose_normalized_boxes
from arraymetrics._validation.coordinates import MIN_CERTAIN_PIXEL_COORDINATE
from arraymetrics.io._yolo.layout import BOX_FIELD_COUNT, Layout
from arraymetrics.io._yolo.rows import Rows

# Polygons are rasterized at this size if their images' is unknown. Stretching does not change IoU.
_DEFAULT_MASK_SIZE = (1024, 1024)
_MAX_POLYGON_COORDINATE = 2  # exclusive, since it is a keypoint's visibility


def build_table(
    rows: Rows, layout: Layout, iou_type: str, image_sizes: np.ndarray | None, *, has_scores: bool
) -> Table:
    """Build the columns of `DataSet.preds` or `DataSet.targets`, with class ids as labels.

    Args:
        rows: The N lines.
        layout: Their layout.
        iou_type: Selects the columns of the shapes.
        image_sizes: `[images, 2]`, each height and width. Keypoints need it, and masks may.
        has_scores: Whether each line ends with a score.
    """
    class_ids = rows.values[rows.starts]
    is_invalid = (class_ids % 1 != 0) | (class_ids < 0) | (class_ids > limits.LABEL)
    reason = "starts with {:g}; expected a non-negative integer class id"
    rows.reject_lines(is_invalid, reason, class_ids)
    table: Table = {
        "image": rows.images,
        "labels": class_ids.astype(np.int64),
        "index": np.arange(len(class_ids)) - np.searchsorted(rows.images, rows.images),
    }
    coordinate_counts = rows.counts - 1 - has_scores
    boxes = _read_boxes(rows, layout, coordinate_counts)
    if has_scores:
        scores = table["scores"] = rows.values[rows.starts + rows.counts - 1]
        reason = "ends with {:g}; expected a score from 0 to 1, not a track id or a percentage"
        rows.reject_lines((scores < 0) | (scores > 1), reason, scores)
    else:
        rows.reject_lines((boxes[:, 2:] < 0).any(axis=1), "has a negative width or height")
    _check_field_order(boxes, table.get("scores"))

    if iou_type == "segm":
        return table | _rasterize_polygons(rows, coordinate_counts, image_sizes)
    if iou_type == "polygon":
        return table | {POLYGONS: rows.get_columns(1, 9).reshape(-1, 4, 2)}
    if image_sizes is None:
        return table | {BOXES: boxes}
    scale = image_sizes[rows.images, ::-1]
    keypoints = _read_keypoints(rows, layout)
    keypoints[:, :, :2] *= scale[:, None, :]
    return table | {BOXES: boxes * np.tile(scale, 2), KEYPOINTS: keypoints}


def _read_boxes(rows: Rows, layout: Layout, coordinate_counts: np.ndarray) -> np.ndarray:
    """Return each line's box, or the bounding box of its polygon, as cxcywh `[N, 4]`."""
    is_polygon = (coordinate_counts > 4) & (layout.task == "detect")
    is_polygon |= layout.task in ("segment", "obb")
    boxes = np.empty((len(is_polygon), 4))
    boxes[~is_polygon] = rows.values[rows.starts[~is_polygon, None] + np.arange(1, 5)]
    if is_polygon.any():
        counts = coordinate_counts[is_polygon]
        offsets = np.cumsum(counts) - counts
        indices = np.repeat(rows.starts[is_polygon] + 1 - offsets, counts) + np.arange(counts.sum())
        points = rows.values[indices].reshape(-1, 2)
        corners = [extreme.reduceat(points, offsets // 2) for extreme in (np.minimum, np.maximum)]
        is_outside = is_polygon.copy()
        is_outside[is_polygon] = (abs(np.hstack(corners)) >= _MAX_POLYGON_COORDINATE).any(axis=1)
        rows.reject_lines(is_outside, "is neither a box nor a polygon with normalized points")
        boxes[is_polygon] = box_convert(np.hstack(corners), "xyxy", "cxcywh")
    reason = "has a box in pixels; divide it by the image's width and height"
    rows.reject_lines((boxes > MIN_CERTAIN_PIXEL_COORDINATE).any(axis=1), reason)
    return boxes


def _check_field_order(boxes: np.ndarray, scores: np.ndarray | None) -> None:
    """Raise if `boxes [N, 4]` fit into their images only by another tool's convention."""

    def convert_boxes() -> dict[str, np.ndarray]:
        return {
            "each line had two corners": box_convert(boxes, "xyxy", "cxcywh"),
            "x and y were a corner": box_convert(boxes, "xywh", "cxcywh"),
            "the score came second in each line": (
                boxes if scores is None else np.column_stack([boxes[:, 1:], scores])
            ),
        }

    source = "the labels" if scores is None else "the predictions"
    if message := diagnose_normalized_boxes(boxes, source, convert_boxes):
        raise ValueError(
            f"{message} Expected the class, the center's x and y, the width, the height and, for "
            "a prediction, the score."
        )


def _rasterize_polygons(
    rows: Rows, coordinate_counts: np.ndarray, image_sizes: np.ndarray | None
) -> Table:
    """Convert polygons to masks, since traced contours are long and may touch themselves."""
    from arraymetrics._instances.geometry import rle  # it needs an extra

    strings, sizes = [], np.empty((len(coordinate_counts), 2), np.int64)
    spans = zip((rows.starts + 1).tolist(), coordinate_counts.tolist(), strict=True)
    for row, (start, count) in enumerate(spans):
        height, width = _DEFAULT_MASK_SIZE if image_sizes is None else image_sizes[rows.images[row]]
        points = rows.values[start : start + count].reshape(-1, 2) * (width, height)
        # The codec takes four numbers for a box, so one or two points are repeated.
        polygon = points.ravel().tolist() * (1 if count > 4 else 3)
        strings.append(rle.codec.frPyObjects([polygon], int(height), int(width))[0]["counts"])
        sizes[row] = height, width
    rles = rle.build_rle_column(strings, sizes)
    return {RLE: rles, PIXELS: rle.count_pixels_or_raise(rles)}


def _read_keypoints(rows: Rows, layout: Layout) -> np.ndarray:
    """Return normalized keypoints `[N, K, 3]`. A label's third value is its visibility."""
    count, width = layout.keypoint_shape
    values = rows.get_columns(BOX_FIELD_COUNT, BOX_FIELD_COUNT + count * width)
    keypoints = values.reshape(-1, count, width)
    points = keypoints[:, :, :2]
    reason = "has keypoints in pixels; divide them by the image's width and height"
    rows.reject_lines((points > MIN_CERTAIN_PIXEL_COORDINATE).any(axis=(1, 2)), reason)
    if width == 3:
        return keypoints
    is_labeled = (points >= 0).all(axis=2) & points.any(axis=2)
    return np.dstack([points, is_labeled])
