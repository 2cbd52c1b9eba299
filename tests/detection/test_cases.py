"""Small cases with known results, each of which another evaluator computes incorrectly."""

import numpy as np
import pytest

from tests.detection import factories
from tests.detection.factories import (
    BOX_A,
    BOX_B,
    FAR_BOX,
    add_box_masks,
    drop_fields,
    make_box_row,
    make_preds,
    make_targets,
)
from tests.detection.interfaces import eager_interfaces, one_jax_mode, strict_warnings

pytestmark = strict_warnings

CASES = {
    "IoU of exactly 0.6": ([make_preds([[0, 0, 10, 6]])], [make_targets([BOX_A])], 0.3),
    "3 of 5": ([make_preds(make_box_row(3))], [make_targets(make_box_row(5))], 0.603960),
    "7 of 10": ([make_preds(make_box_row(7))], [make_targets(make_box_row(10))], 0.693069),
    "no predictions": ([make_preds()], [make_targets([BOX_A])], 0),
    "no targets": ([make_preds([BOX_A])], [make_targets()], -1),
    "no predictions or targets": ([make_preds()], [make_targets()], -1),
    "image without targets": (
        [make_preds([BOX_A], 0.6), make_preds([BOX_A], 0.9)],
        [make_targets([BOX_A]), make_targets()],
        0.5,
    ),
    "rows labeled -1": (
        [make_preds([BOX_A, [0, 0, 0, 0]], [0.9, 0], [0, -1])],
        [make_targets([BOX_A, [0, 0, 0, 0]], [0, -1])],
        1,
    ),
    "tie, match first": ([make_preds([BOX_A, FAR_BOX], 0.5)], [make_targets([BOX_A])], 1),
    "tie, match last": ([make_preds([FAR_BOX, BOX_A], 0.5)], [make_targets([BOX_A])], 0.5),
    "first annotation": (
        [make_preds([BOX_A, BOX_B], [0.9, 0.8])],
        [make_targets([BOX_A, BOX_B])],
        1,
    ),
    "low-scoring false positives": (
        [make_preds([BOX_A, FAR_BOX, [50, 50, 60, 60]], [0.9, 0.4, 0.3])],
        [make_targets([BOX_A])],
        1,
    ),
    "class without targets": (
        [make_preds([BOX_A, BOX_A], [0.5, 0.9], [0, 1])],
        [make_targets([BOX_A])],
        1,
    ),
}


def approx(value):
    return pytest.approx(value, abs=1e-6)


def convert_to_masks(images):
    return drop_fields([add_box_masks(image) for image in images], "boxes")


@pytest.mark.parametrize("name", CASES)
def test_box_results_match_known_values(interface, name):
    preds, target, expected = CASES[name]
    assert interface(preds, target)["map"] == approx(expected)


# The boxes of "7 of 10" extend beyond the masks' width.
@pytest.mark.parametrize("name", [name for name in CASES if name != "7 of 10"])
def test_mask_map_equals_known_value(interface, name):
    preds, target, expected = CASES[name]
    assert interface(convert_to_masks(preds), convert_to_masks(target), iou_type="segm")[
        "map"
    ] == approx(expected)


@one_jax_mode
@pytest.mark.slow_on_jax
def test_map_uses_the_largest_detection_limit(interface):
    settings = {"max_detection_thresholds": [1, 10, 300], "class_metrics": True}
    result = interface(
        [make_preds(make_box_row(150))],
        [make_targets(make_box_row(150))],
        **settings,
        widths=factories.LARGE_PADDED_WIDTHS,
    )
    for key in ("map", "mar_300", "map_per_class", "mar_300_per_class"):
        assert result[key].flat[0] == approx(1)
    assert result["mar_10"] == approx(10 / 150)


@one_jax_mode
@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.slow_on_jax
def test_empty_predictions_may_have_shape_0(interface, iou_type):
    empty_preds = dict.fromkeys(["boxes", "masks", "scores", "labels"], np.zeros(0))
    result = interface(
        [empty_preds],
        [add_box_masks(make_targets([BOX_A]))],
        iou_type=iou_type,
        input_format="list",
    )
    assert (result["map"], result["mar_100"]) == (0, 0)


def test_nan_box_matches_nothing(interface):
    with pytest.warns(UserWarning, match="^1 predictions have"):
        assert interface([make_preds([[np.nan] * 4])], [make_targets([BOX_A])])["map"] == 0


def test_repeated_image_id_counts_once(interface):
    preds = [make_preds([BOX_A]), make_preds(), make_preds(), make_preds([BOX_A])]
    assert interface(preds, [make_targets([BOX_A])] * 4, image_ids=[0, 1, 2, 0])["map"] == approx(
        0.336634
    )


@eager_interfaces
def test_perfect_prediction_scores_1_as_box_and_mask(interface):
    dataset = [add_box_masks(make_preds([BOX_A]))], [add_box_masks(make_targets([BOX_A]))]
    result = interface(*dataset, iou_type=("bbox", "segm"))
    assert (result["bbox_map"], result["segm_map"]) == (approx(1), approx(1))


THREE_KEYPOINT_DATASET = (
    [
        drop_fields([make_preds([BOX_A])], "boxes")[0]
        | {"keypoints": np.array([[[10.0, 10], [56, 58], [99, 99]]])}
    ],
    [
        drop_fields([make_targets([BOX_A], area=10_000.0)], "boxes")[0]
        | {"keypoints": np.array([[[10.0, 10, 2], [50, 50, 1], [0, 0, 0]]])}
    ],
)


@one_jax_mode
@pytest.mark.slow_on_jax
def test_three_keypoint_map_equals_known_value(interface):
    assert interface(*THREE_KEYPOINT_DATASET, iou_type="keypoints", sigmas=[0.05] * 3)[
        "map"
    ] == approx(0.7)


@eager_interfaces
@pytest.mark.parametrize(("threshold", "expected"), [(0.803264, 1), (0.803267, 0)])
def test_three_keypoint_oks_equals_known_value(interface, threshold, expected):
    settings = {"iou_type": "keypoints", "sigmas": [0.05] * 3, "iou_thresholds": [threshold]}
    assert interface(*THREE_KEYPOINT_DATASET, **settings)["map"] == approx(expected)
