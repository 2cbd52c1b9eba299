"""Individual protocol rules on hand-computed cases, and errors for common input mistakes."""

import numpy as np
import pytest

import arraymetrics as am
from tests.detection.factories import BOX_A, BOX_B, FAR_BOX, make_box_row, make_preds, make_targets

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def evaluate_image(protocol, pred, target, **settings):
    return am.mean_average_precision([pred], [target], protocol=protocol, **settings)


def make_label_lists(negative=(), not_exhaustive=()):
    return {"negative_labels": negative, "not_exhaustive_labels": not_exhaustive}


@pytest.mark.parametrize(
    ("protocol", "keys"),
    [
        ("voc", ["map", "map_50", "mar"]),
        ("voc07", ["map", "map_50", "mar"]),
        ("ultralytics", ["map", "map_50", "map_75", "mar"]),
    ],
)
def test_perfect_predictions_are_not_limited_in_count(protocol, keys):
    result = evaluate_image(
        protocol, make_preds(make_box_row(400)), make_targets(make_box_row(400)), class_metrics=True
    )
    assert list(result) == [*keys, "map_per_class", "mar_per_class", "classes"]
    assert (result["map"], result["mar"]) == (pytest.approx(1, abs=1e-12), 1)


@pytest.mark.parametrize("protocol", ["lvis", "lvis_fixed", "voc", "voc07", "dota", "ultralytics"])
def test_empty_preds_give_0_and_empty_targets_give_minus_1(protocol):
    lists = make_label_lists() if protocol.startswith("lvis") else {}
    assert evaluate_image(protocol, make_preds(), make_targets([BOX_A]) | lists)["map"] == 0
    assert evaluate_image(protocol, make_preds([BOX_A]), make_targets() | lists)["map"] == -1
    assert am.mean_average_precision([], [], protocol=protocol)["map"] == -1


@pytest.mark.backends("numpy", "strict")
def test_lvis_may_exclude_every_prediction(backend):
    inputs = backend.convert(
        (make_preds([BOX_A, BOX_B], labels=1), make_targets([BOX_A]) | make_label_lists())
    )
    assert float(evaluate_image("lvis", *inputs)["map"]) == 0


def test_voc07_recall_of_0_3_is_below_the_fourth_threshold():
    assert evaluate_image("voc07", make_preds(make_box_row(3)), make_targets(make_box_row(10)))[
        "map"
    ] == pytest.approx(3 / 11)


@pytest.mark.backends("numpy", "strict32")
def test_dota_requires_iou_strictly_above_0_5(backend):
    inputs = backend.convert((make_preds([[0, 0, 9, 4]]), make_targets([[0, 0, 9, 9]])))
    assert [float(evaluate_image(name, *inputs)["map"]) for name in ("voc07", "dota")] == [1, 0]


def test_lvis_limits_detections_per_image_and_fixed_ap_does_not():
    pred = make_preds([FAR_BOX] * 300 + [BOX_A], scores=[0.9] * 300 + [0.1], labels=[1] * 300 + [0])
    target = make_targets([BOX_A]) | make_label_lists()
    with pytest.warns(UserWarning, match="the 300 best of each image"):
        assert evaluate_image("lvis", pred, target)["map"] == 0
    assert evaluate_image("lvis_fixed", pred, target)["map"] == 1


@pytest.mark.parametrize(("higher_scored_count", "expected_map"), [(9_999, 1), (10_000, 0)])
def test_fixed_ap_applies_the_class_limit_before_excluding_predictions(
    higher_scored_count, expected_map
):
    preds = [make_preds([FAR_BOX] * higher_scored_count), make_preds([BOX_A], scores=0.1)]
    target = [make_targets() | make_label_lists(), make_targets([BOX_A]) | make_label_lists()]
    assert am.mean_average_precision(preds, target, protocol="lvis_fixed")["map"] == expected_map


def test_class_frequencies_are_looked_up_by_label():
    pred, target = (
        make_preds([BOX_A], labels=700),
        make_targets([BOX_A, BOX_B], labels=[700, 5]) | make_label_lists(),
    )
    result = evaluate_image("lvis", pred, target, class_frequencies={5: "f", 700: "r", 9: "c"})
    assert [result[key] for key in ("map_rare", "map_common", "map_frequent")] == [1, -1, 0]
    with pytest.warns(UserWarning, match="1 targets have a label that `class_frequencies` lacks"):
        evaluate_image("lvis", pred, target, class_frequencies={5: "f", 699: "r"})


def test_lvis_without_label_lists_raises():
    with pytest.raises(ValueError, match=r"Targets lack `negative_labels`.* all 1 predictions"):
        evaluate_image("lvis", make_preds([BOX_A, BOX_B], labels=[0, 1]), make_targets([BOX_A]))


@pytest.mark.parametrize(
    ("label_lists", "error", "message"),
    [
        ({"neg_category_ids": [1]}, ValueError, "Name it 'negative_labels'"),
        ({"not_exhaustive_category_ids": [1]}, ValueError, "Name it 'not_exhaustive_labels'"),
        ({"negative_labels": np.ones((1, 1), int)}, ValueError, r"target\[0\].* shape \[1, 1\]"),
        ({"negative_labels": np.array([True])}, TypeError, "expected integers"),
        ({"negative_labels": ["cat"]}, TypeError, "expected integers"),
    ],
)
def test_invalid_label_lists_raise(label_lists, error, message):
    with pytest.raises(error, match=message):
        evaluate_image("lvis", make_preds([BOX_A]), make_targets([BOX_A]) | label_lists)


@pytest.mark.parametrize(
    ("protocol", "settings", "message"),
    [
        ("coco", {"class_frequencies": {0: "r"}}, "only to protocol='lvis'"),
        ("lvis", {"class_frequencies": {0: "rare"}}, "got 0: 'rare'"),
        ("lvis", {"class_frequencies": {"cat": "r"}}, "map labels to"),
        ("ultralytics", {"iou_type": ("bbox", "keypoints")}, "cannot combine 'keypoints'"),
        ("voc", {"iou_type": "keypoints"}, "VOC has no rules for iou_type='keypoints'"),
    ],
)
def test_invalid_settings_raise(protocol, settings, message):
    with pytest.raises(ValueError, match=message):
        evaluate_image(protocol, make_preds(), make_targets(), **settings)


def test_normalized_boxes_need_image_sizes_only_for_voc():
    pred, target = make_preds([[0, 0, 0.1, 0.1]]), make_targets([[0, 0, 0.1, 0.2]])
    assert evaluate_image("ultralytics", pred, target)["map_50"] == 1
    assert evaluate_image("voc", pred, target, image_sizes=[[100, 100]])["map"] == 1
    with pytest.raises(ValueError, match="the rules of VOC add a pixel"):
        evaluate_image("voc", pred, target)
