"""The meaning of a line's fields: from `task`, from `kpt_shape`, or from what every line proves."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from arraymetrics._validation.box_formats import count_invalid_boxes
from arraymetrics.io._yolo.config import KeypointShape
from arraymetrics.io._yolo.rows import Rows

YoloTask: TypeAlias = Literal["detect", "segment", "pose", "obb"]
YOLO_TASKS: tuple[YoloTask, ...] = get_args(YoloTask)

BOX_FIELD_COUNT = 5  # class, x, y, width, height
_VISIBLE_FLAG = 2  # the largest visibility; no normalized coordinate is as large
_BOX_FIELDS = "the class, x, y, width and height"


class Layout(NamedTuple):
    """What the lines of the label files or of the prediction files hold.

    Under the task `"detect"`, a label line is a box or a polygon.
    """

    task: YoloTask
    keypoint_shape: KeypointShape = (0, 0)


def find_label_layout(
    labels: Rows, task: YoloTask | None, declared_shape: KeypointShape | None
) -> Layout:
    """Determine the layout of `labels`, and check that every line has it."""
    counts = labels.counts
    is_box, is_polygon = counts == BOX_FIELD_COUNT, (counts > BOX_FIELD_COUNT) & (counts % 2 == 1)
    if task in ("segment", "obb"):
        if declared_shape:
            raise ValueError(f"The task is {task!r}, but `kpt_shape` in `names` declares poses.")
        is_valid, corners = (counts == 9, "four") if task == "obb" else (is_polygon, "3 or more")
        labels.require_counts(is_valid, f"the class, then x and y of {corners} points")
        return Layout(task)
    if task != "pose" and is_box.all():
        return Layout("detect")
    if declared_shape:
        count, width = declared_shape
        expected = f"{_BOX_FIELDS}, then {count} keypoints of {width} values, as `kpt_shape` says"
        labels.require_counts(counts == BOX_FIELD_COUNT + count * width, expected)
        return Layout("pose", declared_shape)

    shapes = _list_keypoint_shapes(labels)
    if task == "pose" and not shapes:
        expected = f"{_BOX_FIELDS}, then the same number of keypoints on every line"
        labels.require_counts((counts == counts[0]) & (counts > BOX_FIELD_COUNT), expected)
        raise ValueError("The labels have no valid keypoints. Declare `kpt_shape` in a data.yaml.")
    if not shapes:
        hint = ". The labels and predictions may be swapped" if (counts == 6).all() else ""
        labels.require_counts(is_box | is_polygon, f"{_BOX_FIELDS}, or a polygon{hint}")
        return Layout("detect")
    if task != "pose" and is_polygon.all() and _are_normalized(labels):
        # Polygons cannot be poses if the first four coordinates never form a box in the image.
        if task == "detect" or count_invalid_boxes(labels.get_columns(1, 5)) == len(counts):
            return Layout("detect")
        raise ValueError(
            f"Every label line has {counts[0]} fields, which could be a polygon or a pose. Pass "
            "the data.yaml with `kpt_shape` as `names` (--names), or `task` (--task): 'pose', "
            "'segment', 'obb', or 'detect' for the bounding boxes of polygons."
        )
    if len(shapes) > 1:
        raise ValueError(
            f"The keypoints of the labels could have the shape {list(shapes[0])} or "
            f"{list(shapes[1])}. Pass the data.yaml with `kpt_shape` as `names` (--names)."
        )
    return Layout("pose", shapes[0])


def find_prediction_layout(
    preds: Rows, task: YoloTask | None, label_layout: Layout, needs_boxes_only: bool
) -> Layout:
    """Determine the layout of `preds`, and check that every line has it.

    Args:
        preds: The prediction lines.
        task: The option of `load_yolo`.
        label_layout: The layout of the labels.
        needs_boxes_only: Whether only boxes are evaluated, whatever the `task`.
    """
    counts = preds.counts - 1  # without the score
    is_box = counts == BOX_FIELD_COUNT
    if is_box.all() and (task is None or needs_boxes_only):
        return Layout("detect")
    if task == "detect" or label_layout.task == "detect":
        hint = "Ultralytics writes the score with save_conf=True"
        if (counts > BOX_FIELD_COUNT).any():
            hint = "Polygons, poses and rotated boxes need `task` (--task). Track ids are not read"
        preds.require_counts(is_box, f"{_BOX_FIELDS}, then the score. {hint}")
        return Layout("detect")
    if len(counts) and is_box.all():
        raise ValueError(
            f"The task is {task!r}, but the predictions are boxes. To evaluate boxes, pass "
            "iou_type='bbox' (--iou-type bbox)."
        )
    hint = "and the score, which ultralytics writes with save_conf=True"
    if label_layout.task == "pose":
        count = label_layout.keypoint_shape[0]
        # A prediction need not have the third value, which is its confidence in the keypoint.
        width = 3 if (counts[:1] == BOX_FIELD_COUNT + count * 3).all() else 2
        expected = f"{_BOX_FIELDS}, {count} keypoints, {hint}"
        preds.require_counts(counts == BOX_FIELD_COUNT + count * width, expected)
        return Layout("pose", (count, width))
    # The contour of a tiny mask has fewer than three points.
    is_valid = counts == 9 if task == "obb" else (counts >= 3) & (counts % 2 == 1)
    preds.require_counts(is_valid, f"the class, x and y of each corner, {hint}")
    return label_layout


def _list_keypoint_shapes(labels: Rows) -> list[KeypointShape]:
    """List the shapes of keypoints that every line could have after its box."""
    field_count = int(labels.counts[0])
    if field_count <= BOX_FIELD_COUNT or (labels.counts != field_count).any():
        return []
    values = labels.get_columns(BOX_FIELD_COUNT, field_count)
    is_possible = {
        2: _are_normalized(labels),
        3: np.isin(values[:, 2::3], range(_VISIBLE_FLAG + 1)).all(),
    }
    value_count = values.shape[1]
    return [
        (value_count // width, width)
        for width in (2, 3)
        if is_possible[width] and value_count % width == 0
    ]


def _are_normalized(rows: Rows) -> bool:
    """Return whether every field but the class id could be a normalized coordinate."""
    return bool((np.delete(rows.values, rows.starts) < _VISIBLE_FLAG).all())
