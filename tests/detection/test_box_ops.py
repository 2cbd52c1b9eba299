import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pycocotools import mask as coco_mask

import arraymetrics as am
from tests.backends import to_numpy
from tests.detection import factories

BOX_BY_FORMAT = {"xyxy": [10, 20, 41, 60], "xywh": [10, 20, 31, 40], "cxcywh": [25.5, 40, 31, 40]}


@pytest.mark.parametrize(
    ("in_format", "out_format"), list(itertools.product(BOX_BY_FORMAT, repeat=2))
)
def test_box_convert_supports_leading_axes_under_jit(backend, in_format, out_format):
    convert = backend.jit(lambda boxes: am.box_convert(boxes, in_format, out_format))
    boxes = backend.array([[BOX_BY_FORMAT[in_format]] * 3] * 2)
    assert_array_equal(to_numpy(convert(boxes)), [[BOX_BY_FORMAT[out_format]] * 3] * 2)


def test_box_convert_returns_a_copy():
    boxes = np.ones((2, 4))
    assert not np.shares_memory(am.box_convert(boxes, "xyxy", "xyxy"), boxes)


@pytest.mark.parametrize("make_image", [factories.draw_random_boxes, factories.draw_grid_boxes])
def test_iou_equals_pycocotools(backend, make_image):
    pair = make_image(np.random.default_rng(1))
    pred_boxes, target_boxes = (
        image["boxes"] for image in factories.convert_box_format(pair, "xywh")
    )
    actual = backend.jit(am.box_iou)(*(backend.array(image["boxes"]) for image in pair))
    assert_allclose(
        to_numpy(actual),
        coco_mask.iou(pred_boxes, target_boxes, [0] * len(target_boxes)),
        rtol=0,
        atol=backend.tolerance,
    )


def test_iou_supports_uint8_and_empty_boxes(backend):
    boxes = backend.array([[0, 0, 200, 200], [100, 0, 200, 200]], np.uint8)
    assert_array_equal(to_numpy(am.box_iou(boxes, boxes)), [[1, 0.5], [0.5, 1]])
    assert am.box_iou(boxes[:0, :], boxes).shape == (0, 2)


def test_invalid_format_or_shape_raises(backend):
    with pytest.raises(ValueError, match="out_fmt"):
        am.box_convert(backend.array([factories.BOX_A]), "xyxy", "yolo")
    with pytest.raises(ValueError, match="shape"):
        am.box_iou(backend.array([[1, 2, 3]]), backend.array([factories.BOX_A]))
