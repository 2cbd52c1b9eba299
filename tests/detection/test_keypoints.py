"""Keypoint results against pycocotools."""

import functools

import numpy as np
import pytest

from tests.detection import factories
from tests.detection.factories import drop_fields, generate_dataset, map_field
from tests.detection.interfaces import ALL_OUTPUTS, eager_interfaces, one_jax_mode, strict_warnings
from tests.detection.oracle import KEYPOINT_SUMMARY_KEYS

pytestmark = strict_warnings


def add_areas(target):
    def compute_areas(boxes):
        return np.round(0.4 * (boxes[:, 2:] - boxes[:, :2]).prod(1)) * (np.arange(len(boxes)) != 5)

    return [{**image, "area": compute_areas(image["boxes"])} for image in target]


@pytest.mark.parametrize("seed", range(3))
def test_default_settings_match_pycocotools(interface, seed):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_keypoints, seed), iou_type="keypoints"
    )


def test_summary_has_the_ten_keypoint_keys(interface):
    result = interface(
        *generate_dataset(factories.draw_keypoints, 0, images=2), iou_type="keypoints"
    )
    assert {key for key in result if key.startswith("ma") and "class" not in key} == set(
        KEYPOINT_SUMMARY_KEYS
    )


@eager_interfaces
def test_padded_input_matches_pycocotools(interface):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_keypoints, 3), iou_type="keypoints", input_format="padded"
    )


@one_jax_mode
@pytest.mark.slow_on_jax
def test_explicit_areas_and_xy_only_predictions_match_pycocotools(interface):
    preds, target = generate_dataset(factories.draw_keypoints, 4)
    preds = map_field(drop_fields(preds, "boxes"), "keypoints", lambda points: points[..., :2])
    interface.check_against_pycocotools(preds, add_areas(target), iou_type="keypoints")


@eager_interfaces
def test_targets_with_areas_need_no_boxes(interface):
    preds, target = generate_dataset(factories.draw_keypoints, 5, images=4)
    target = map_field(
        drop_fields(add_areas(target), "boxes"), "keypoints", lambda points: np.maximum(points, 1)
    )
    interface.check_against_pycocotools(preds, target, iou_type="keypoints")


@eager_interfaces
@pytest.mark.parametrize(
    ("keypoint_count", "settings"),
    [
        (1, {"sigmas": [0.1]}),
        (5, {"sigmas": [0.02, 0.05, 0.1, 0.2, 0.04], "max_detection_thresholds": [1, 4]}),
        (133, {"sigmas": [0.05] * 133, "average": "micro"}),
        (17, {"iou_thresholds": [0.9, 0.1, 0.5], "area_ranges": {"small": (0, 1024)}}),
    ],
)
def test_custom_settings_match_pycocotools(interface, keypoint_count, settings):
    dataset = generate_dataset(
        functools.partial(factories.draw_keypoints, points=keypoint_count), 6, images=4
    )
    interface.check_against_pycocotools(*dataset, iou_type="keypoints", **settings)


@eager_interfaces
def test_cxcywh_boxes_match_pycocotools(interface):
    dataset = (
        factories.convert_box_format(images, "cxcywh")
        for images in generate_dataset(factories.draw_keypoints, 7, images=4)
    )
    interface.check_against_pycocotools(*dataset, iou_type="keypoints", box_format="cxcywh")


@eager_interfaces
def test_image_sizes_scale_keypoints(interface):
    def normalize_coordinates(images):
        images = map_field(images, "boxes", lambda boxes: boxes / [512, 256, 512, 256])
        return map_field(images, "keypoints", lambda points: points / [512, 256, 1])

    dataset, settings = (
        generate_dataset(factories.draw_keypoints, 8, images=4),
        {"iou_type": "keypoints", **ALL_OUTPUTS},
    )
    result = interface(
        *map(normalize_coordinates, dataset), image_sizes=[[256, 512]] * 4, **settings
    )
    interface.assert_matches(result, *dataset, **settings)


def test_coordinates_of_unlabeled_keypoints_are_ignored(interface):
    preds, target = generate_dataset(factories.draw_keypoints, 9)
    corrupted_target = map_field(
        target, "keypoints", lambda points: np.where(points[..., 2:] > 0, points, [np.nan, 1e9, 0])
    )
    result = interface(preds, corrupted_target, iou_type="keypoints", **ALL_OUTPUTS)
    interface.assert_matches(result, preds, target, iou_type="keypoints", **ALL_OUTPUTS)


def test_non_finite_predicted_keypoint_is_a_false_positive(interface):
    preds, target = generate_dataset(factories.draw_keypoints, 10)
    for image in preds:
        image["keypoints"][::3, 4, 0] = np.nan
    with pytest.warns(UserWarning, match="predictions"):
        interface.check_against_pycocotools(preds, target, iou_type="keypoints")


def test_non_finite_labeled_keypoint_raises(interface):
    preds, target = generate_dataset(factories.draw_keypoints, 0)
    target = map_field(target, "keypoints", lambda points: points * [np.nan, 1, 1])
    with pytest.raises(ValueError, match=r"(?i)target"):
        interface(preds, target, iou_type="keypoints")


def test_malformed_keypoints_raise(interface):
    preds, target = generate_dataset(factories.draw_keypoints, 0, images=2)
    five_point_dataset = [
        map_field(images, "keypoints", lambda points: points[:, :5]) for images in (preds, target)
    ]
    for message, dataset in [
        ("sigmas", five_point_dataset),
        ("keypoints", (five_point_dataset[0], target)),
        ("keypoints", (drop_fields(preds, "keypoints"), target)),
        ("keypoints", (preds, map_field(target, "keypoints", lambda points: points[..., :2]))),
        ("area", (preds, drop_fields(target, "boxes"))),
    ]:
        with pytest.raises(ValueError, match=message):
            interface(*dataset, iou_type="keypoints", input_format="list")
