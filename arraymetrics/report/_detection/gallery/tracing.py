"""Convert boxes, polygons, keypoints and masks to the lines and points that are drawn."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._core.lazy_imports import require_extra
from arraymetrics.report._detection.source import MaskCrop

with require_extra("plot", "Drawing masks needs {}"):
    import contourpy
    from matplotlib.path import Path
    from PIL import Image

_MAX_CONTOUR_GRID = 100  # a larger mask is reduced to this many cells along its longer side
_MAX_CONTOURS = 12  # the longest ones of a mask are drawn
_MAX_LINE_POINTS = 160
_CONTOUR_TOLERANCE = 0.4  # in grid cells
_BOX_VERTICES = np.array([[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]])  # as indices into xyxy
_COCO_KEYPOINT_COUNT = 17
# Pairs of COCO's keypoints: the head, the torso, the arms and the legs.
_COCO_LIMBS = (
    *((0, 1), (0, 2), (1, 3), (2, 4)),
    *((5, 6), (5, 11), (6, 12), (11, 12)),
    *((5, 7), (7, 9), (6, 8), (8, 10)),
    *((11, 13), (13, 15), (12, 14), (14, 16)),
)


class Drawing(NamedTuple):
    """What is drawn for one object."""

    lines: list[np.ndarray]  # each `[points, 2]`; a closed one ends with its first point
    points: np.ndarray = np.empty((0, 2))  # [keypoints, 2]


def trace_box(box: np.ndarray) -> Drawing:
    """Trace an xyxy box."""
    return Drawing([box[_BOX_VERTICES]])


def trace_polygon(vertices: np.ndarray) -> Drawing:
    """Trace `vertices [V, 2]`, without those that repeat as padding."""
    is_new = np.append([True], np.diff(vertices, axis=0).any(axis=1))
    return Drawing([_close_line(vertices[is_new])])


def trace_pose(keypoints: np.ndarray, box: np.ndarray, is_target: bool) -> Drawing:
    """Trace `keypoints [K, 2 or 3]`: with limbs if there are COCO's 17, and else with their box."""
    points = keypoints[:, :2]
    is_drawn = np.isfinite(points).all(axis=1)
    if is_target:
        is_drawn &= keypoints[:, 2] > 0
    limbs = _COCO_LIMBS if len(points) == _COCO_KEYPOINT_COUNT else ()
    lines = [points[[*limb]] for limb in limbs if is_drawn[[*limb]].all()]
    return Drawing(lines or trace_box(box).lines, points[is_drawn])


def get_mask(masks: np.ndarray, row: int) -> MaskCrop | Mapping[str, Any]:
    """Return one mask of the column `SHAPE`, with an RLE as a compressed dict."""
    if isinstance(masks[row], MaskCrop):
        return masks[row]
    from arraymetrics._instances.geometry.rle import parse_rle_dicts, to_rle_dicts

    is_dict = isinstance(masks[row], Mapping)
    return to_rle_dicts(parse_rle_dicts([masks[row]]) if is_dict else masks[row : row + 1])[0]


def trace_mask(mask: MaskCrop | Mapping[str, Any], box: np.ndarray) -> Drawing:
    """Trace the contours of a mask, whose bounding box is the xyxy `box`."""
    left, top, right, bottom = box.astype(int).tolist()
    size = np.array([right - left, bottom - top])
    if not size.all():
        return trace_box(box)
    if isinstance(mask, MaskCrop):
        pixels = np.unpackbits(mask.bits, axis=1, count=right - left)
    else:
        from arraymetrics._instances.geometry.rle import codec

        pixels = codec.decode(mask)[top:bottom, left:right]
    grid_size = np.ceil(size * min(_MAX_CONTOUR_GRID / size.max(), 1)).astype(int)
    grid = Image.fromarray(pixels * np.uint8(255)).resize(grid_size.tolist(), Image.Resampling.BOX)
    contours = sorted(_find_contours(np.asarray(grid)), key=len, reverse=True)[:_MAX_CONTOURS]
    lines = [
        _drop_collinear_points(contour) * size / grid_size + (left, top) for contour in contours
    ]
    return Drawing(lines) if lines else trace_box(box)


def get_mask_size(mask: MaskCrop | Mapping[str, Any]) -> tuple[int, ...]:
    """Return the height and the width of a whole mask."""
    return mask.image_size if isinstance(mask, MaskCrop) else tuple(mask["size"])


def _find_contours(coverage: np.ndarray) -> Any:
    """List the closed lines `[points, 2]` at which `coverage [H, W]` is half of its maximum."""
    padded = np.zeros(np.add(coverage.shape, 2))  # the zeros around it close every line
    padded[1:-1, 1:-1] = coverage
    y, x = np.indices(padded.shape) - 0.5
    # The function `contour_generator` would spend most of the time on masked arrays.
    generator = contourpy.SerialContourGenerator(
        x,
        y,
        padded,
        np.zeros(padded.shape, bool),
        corner_mask=False,
        line_type=contourpy.LineType.Separate,
        fill_type=contourpy.FillType.OuterOffset,
        quad_as_tri=False,
        z_interp=contourpy.ZInterp.Linear,
    )
    return generator.lines(padded.max() / 2)


def _drop_collinear_points(contour: np.ndarray) -> np.ndarray:
    """Drop the nearly collinear points of a closed `contour [points, 2]`."""
    path = Path(contour)
    path.simplify_threshold = _CONTOUR_TOLERANCE
    # The last two vertices repeat the first one and mark the end.
    return _close_line(np.asarray(path.cleaned(simplify=True).vertices)[:-2])


def _close_line(vertices: np.ndarray) -> np.ndarray:
    """Append the first of `vertices [V, 2]` to them, after dropping some if there are too many."""
    return np.concat([vertices[:: len(vertices) // _MAX_LINE_POINTS + 1], vertices[:1]])
