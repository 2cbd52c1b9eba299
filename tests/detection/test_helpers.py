"""The helpers that are compatible with luxonis-train."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from arraymetrics import (
    add_f1_metrics,
    compute_metric_batch,
    compute_metric_lists,
    postprocess_metrics,
    process_class_metrics,
)
from arraymetrics._array.backend import get_device, get_library
from tests.backends import to_numpy, with_x64, without_x64

pytestmark = [pytest.mark.filterwarnings("error"), without_x64]

CLASS_NAMES = {0: "person", 1: "traffic light", 7: "a b c"}


def make_metrics(backend, **values):
    return {key: backend.array(value) for key, value in values.items()}


def test_f1_is_added_in_place_where_a_recall_exists(backend):
    metrics = make_metrics(backend, map=0.4, map_small=0.5, mar_small=1.0)
    assert add_f1_metrics(metrics) is metrics
    assert sorted(metrics) == ["f1_small", "map", "map_small", "mar_small"]
    assert round(float(metrics["f1_small"]), 4) == 0.6667


@with_x64
def test_f1_of_zeros_absent_values_and_vectors_under_jit(backend):
    metrics = make_metrics(backend, kpt_map=[0.0, -1.0, 0.25, 0.0], kpt_mar=[0.0, -1.0, 0.75, 0.5])
    assert_allclose(
        to_numpy(backend.jit(add_f1_metrics)(metrics))["kpt_f1"], [np.nan, -1, 0.375, 0]
    )


def test_per_class_vectors_become_named_scalars_in_place(backend):
    metrics = make_metrics(backend, map=0.5, map_per_class=[0.25, 0.75], classes=[0, 1])
    assert process_class_metrics(metrics, CLASS_NAMES) is metrics
    assert sorted(metrics) == ["map", "map_per_class_person", "map_per_class_traffic_light"]
    assert float(metrics["map_per_class_traffic_light"]) == 0.75
    assert metrics["map_per_class_person"].shape == ()


def test_values_are_named_by_label_not_index(backend):
    metrics = make_metrics(backend, mar_100_per_class=[0.25, 0.75], classes=[7, 0])
    named = to_numpy(process_class_metrics(metrics, CLASS_NAMES))
    assert named == {"mar_100_per_class_a_b_c": 0.25, "mar_100_per_class_person": 0.75}


@pytest.mark.parametrize(("values", "classes"), [(-1.0, [0, 1]), ([-1.0], [0, 1]), (0.5, 0)])
def test_single_element_produces_no_keys(backend, values, classes):
    metrics = make_metrics(backend, map=0.5, map_per_class=values, classes=classes)
    assert list(process_class_metrics(metrics, CLASS_NAMES)) == ["map"]


def test_missing_name_raises_and_leaves_metrics_unchanged(backend):
    metrics = make_metrics(backend, map_per_class=[0.25, 0.75], classes=[0, 3])
    with pytest.raises(KeyError, match="label 3"):
        process_class_metrics(metrics, CLASS_NAMES)
    assert list(metrics) == ["map_per_class", "classes"]


def test_postprocessing_extracts_the_main_value(backend):
    metrics = make_metrics(backend, map=0.5, map_small=0.5, mar_small=1.0, classes=[0])
    main, others = postprocess_metrics(metrics, {0: "person"}, "map", get_device(metrics["map"]))
    assert float(main) == 0.5
    assert others is metrics
    rounded = [(key, round(float(value), 3)) for key, value in others.items()]
    assert rounded == [("map_small", 0.5), ("mar_small", 1.0), ("f1_small", 0.667)]


@pytest.mark.parametrize("pass_device", [True, False])
def test_a_missing_main_value_is_zero_on_the_same_backend(backend, pass_device):
    metrics = make_metrics(backend, map=0.5, classes=[0])
    reference_array = metrics["map"]
    device = reference_array.device if pass_device else None
    with pytest.warns(UserWarning, match="no 'x'.*one of 'map'"):
        main, others = postprocess_metrics(metrics, CLASS_NAMES, "x", device)
    assert (float(main), main.shape, list(others)) == (0, (), ["map"])
    assert (get_library(main), main.device) == (
        get_library(reference_array),
        reference_array.device,
    )


def test_main_metric_without_iou_type_prefix_lists_the_candidates(backend):
    metrics = make_metrics(backend, bbox_map=0.5, bbox_map_50=1.0, segm_map=0.25, classes=[0])
    with pytest.warns(UserWarning, match=r"one of 'bbox_map', 'segm_map'\.$"):
        assert float(postprocess_metrics(metrics, CLASS_NAMES, "map")[0]) == 0


def test_two_classes_with_one_name_are_reported(backend):
    metrics = make_metrics(backend, map_per_class=[0.25, 0.75], classes=[0, 1])
    with pytest.warns(UserWarning, match=r"\[0, 1\] all have the name 'a_b'"):
        assert to_numpy(process_class_metrics(metrics, {0: "a b", 1: "a_b"})) == {
            "map_per_class_a_b": 0.75
        }


@with_x64
def test_lists_have_xyxy_pixel_boxes_scores_and_int32_labels(backend):
    boxes = [backend.array([[10.0, 20.0, 50.0, 60.0, 0.5, 1.0]])]
    targets = backend.array([[0.0, 1.0, 0.25, 0.5, 0.5, 0.25]])
    lists = compute_metric_lists(
        boundinbox=boxes, target_boundingbox=targets, height=200, width=100
    )
    assert get_library(lists[1][0]["boxes"]) == get_library(targets)
    (pred,), (target,) = to_numpy(lists)
    assert {key: value.tolist() for key, value in pred.items()} == {
        "boxes": [[10, 20, 50, 60]],
        "scores": [0.5],
        "labels": [1],
    }
    assert {key: value.tolist() for key, value in target.items()} == {
        "boxes": [[25, 100, 75, 150]],
        "labels": [1],
    }
    assert pred["labels"].dtype == target["labels"].dtype == np.int32


def make_tables():
    """Return boxes and masks of 4 images, one without targets, with shuffled and padding rows."""
    rng = np.random.default_rng(0)
    pred_table = np.dstack([rng.random((4, 3, 5)), rng.integers(0, 3, (4, 3))])
    target_table = np.column_stack([[3, 0, -1, 3, 1, 0, 3, -1], np.arange(8), rng.random((8, 4))])
    target_table[target_table[:, 0] < 0, 1:] = np.nan
    masks, target_masks = (rng.integers(0, 3, (*rows, 2, 5), np.uint8) for rows in [(4, 3), (8,)])
    return pred_table, target_table, masks, target_masks


def test_lists_group_targets_and_masks_by_image_in_order(backend):
    pred_table, target_table, masks, target_masks = make_tables()
    pred_list, targets, mask_list, mask_table = backend.convert(
        (list(pred_table), target_table, list(masks), target_masks)
    )
    preds, target = to_numpy(
        compute_metric_lists(pred_list, targets, 20, 50, masks=mask_list, target_masks=mask_table)
    )
    assert [image["labels"].tolist() for image in target] == [[1, 5], [4], [], [0, 3, 6]]
    assert target[2]["boxes"].shape == (0, 4)
    for index in range(4):
        assert_array_equal(preds[index]["masks"], masks[index] > 0, strict=True)
        assert_array_equal(
            target[index]["masks"], target_masks[target_table[:, 0] == index] > 0, strict=True
        )


def test_keypoints_are_grouped_by_image_and_scaled(backend):
    pred_table, target_table = make_tables()[:2]
    rng = np.random.default_rng(1)
    points, target_points = rng.random((4, 3, 2, 3)), rng.random((8, 2, 3))
    table = np.column_stack([target_table[:, 0], target_points.reshape(8, 6)])
    boxes, targets, keypoints, keypoint_table = backend.convert(
        (pred_table, target_table, points, table)
    )
    batch = to_numpy(
        compute_metric_batch(
            boxes, targets, 20, 50, keypoints=keypoints, target_keypoints=keypoint_table
        )
    )
    boxes, keypoints = backend.convert((list(pred_table), list(points)))
    preds, target = to_numpy(
        compute_metric_lists(
            boxes, targets, 20, 50, keypoints=keypoints, target_keypoints=keypoint_table
        )
    )
    assert_allclose(batch[0]["keypoints"], points, rtol=1e-6)
    for index in range(4):
        expected = target_points[target_table[:, 0] == index] * [50, 20, 1]
        assert_allclose(preds[index]["keypoints"], points[index], rtol=1e-6)
        assert_allclose(target[index]["keypoints"], expected, rtol=1e-6)
        assert_allclose(batch[1]["keypoints"][index, : len(expected)], expected, rtol=1e-6)


def test_targets_of_an_image_beyond_the_batch_are_reported(backend):
    pred_table, target_table = backend.convert((make_tables()[0][:3], make_tables()[1]))
    with pytest.warns(UserWarning, match="3 targets belong to none of the 3 images"):
        _, target = compute_metric_lists(
            [pred_table[index, ...] for index in range(3)], target_table, 20, 50
        )
    assert [image["labels"].shape[0] for image in target] == [2, 1, 0]
    with pytest.raises(ValueError, match="3 targets belong to none"):
        compute_metric_batch(pred_table, target_table, 20, 50)


@pytest.mark.slow_on_jax
def test_targets_in_pixels_are_reported(backend):
    pred_table, target_table = backend.convert(
        (np.zeros((1, 1, 6)), np.array([[0.0, 0, 2, 2, 9, 9]]))
    )
    for convert, boundinbox in (
        (compute_metric_lists, [pred_table[0, ...]]),
        (compute_metric_batch, pred_table),
    ):
        with pytest.warns(UserWarning, match="1 targets .* not in pixels"):
            convert(boundinbox, target_table, 20, 50)


@pytest.mark.slow_on_jax
def test_probability_masks_are_thresholded_at_one_half(backend):
    table, masks = backend.convert((np.zeros((1, 6)), np.array([[[0.0, 0.2, 0.7, 1.0]]])))
    for [image] in compute_metric_lists([table], table, 1, 4, masks=[masks], target_masks=masks):
        assert to_numpy(image["masks"]).tolist() == [[[False, False, True, True]]]


@with_x64
@pytest.mark.parametrize("max_targets", [None, 3, 12])
def test_padded_batch_matches_lists_under_jit(backend, max_targets):
    def convert_batch(pred_table, target_table, masks, target_masks):
        masks = {"masks": masks, "target_masks": target_masks}
        return compute_metric_batch(
            pred_table, target_table, 20, 50, **masks, max_targets=max_targets
        )

    pred_table, target_table, masks, target_masks = make_tables()
    lists = compute_metric_lists(
        pred_table, target_table, 20, 50, masks=masks, target_masks=target_masks
    )
    batches = to_numpy(backend.jit(convert_batch)(*backend.convert(make_tables())))
    for batch, images in zip(batches, lists, strict=True):
        for index, image in enumerate(images):
            assert batch.keys() == image.keys()
            for key, expected in image.items():
                assert_allclose(batch[key][index][batch["labels"][index] >= 0], expected, rtol=1e-6)


def test_too_many_targets_are_never_dropped_silently(backend):
    def convert_batch(pred_table, target_table):
        return compute_metric_batch(pred_table, target_table, 20, 50, max_targets=2)

    pred_table, target_table = backend.convert(make_tables()[:2])
    with pytest.raises(ValueError, match=r"3 targets.*max_targets"):
        convert_batch(pred_table, target_table)
    if backend.family == "jax":
        assert (
            to_numpy(backend.jit(convert_batch)(pred_table, target_table))[1]["labels"][3].min()
            == 2**31 - 1
        )


def test_batch_without_targets_gives_empty_arrays(backend):
    pred_table, target_table = backend.array(np.zeros((2, 0, 6))), backend.array(np.zeros((0, 6)))
    assert compute_metric_batch(pred_table, target_table, 20, 50)[1]["boxes"].shape == (2, 0, 4)
    preds, target = compute_metric_lists([backend.array([])], target_table, 20, 50)
    assert preds[0]["boxes"].shape == target[0]["boxes"].shape == (0, 4)


def test_float16_targets_are_upcast_before_scaling():
    target_table = np.float16([[0, 0, 0.3, 0.3, 0.41, 0.41]])
    _, (target,) = compute_metric_lists([np.zeros((0, 6))], target_table, 4000, 4000)
    assert_allclose(
        target["boxes"][0, 2], 4000 * (float(target_table[0, 2]) + float(target_table[0, 4])), 1e-6
    )


@pytest.mark.parametrize("convert", [compute_metric_lists, compute_metric_batch])
def test_inconsistent_inputs_are_rejected(convert):
    pred_table, target_table, masks, target_masks = make_tables()
    for message, arguments, keywords in [
        ("both masks and target_masks", (pred_table, target_table), {"masks": masks}),
        ("both masks and target_masks", (pred_table, target_table), {"target_masks": target_masks}),
        (
            "target_masks has",
            (pred_table, target_table),
            {"masks": masks, "target_masks": target_masks[1:]},
        ),
        (
            "^masks has",
            (pred_table, target_table),
            {"masks": masks[1:], "target_masks": target_masks},
        ),
        (
            "both keypoints and target_keypoints",
            (pred_table, target_table),
            {"target_keypoints": target_table},
        ),
        (
            r"\[N, 1 \+ 3K\]",
            (pred_table, target_table),
            {"keypoints": masks, "target_keypoints": target_table},
        ),
        ("^boundinbox", (pred_table[..., :5], target_table), {}),
        ("^target_boundingbox", (pred_table, target_table[:, 1:]), {}),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(*arguments, 20, 50, **keywords)
