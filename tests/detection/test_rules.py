"""Evaluation rules for padding, ties, image ids, dtypes and invalid predictions."""

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._array.backend import get_library
from arraymetrics._array.pytree import list_leaves, map_leaves
from tests.backends import to_numpy
from tests.detection import factories
from tests.detection.factories import (
    BOX_A,
    BOX_B,
    FAR_BOX,
    drop_fields,
    generate_dataset,
    make_preds,
    make_targets,
    map_field,
)
from tests.detection.interfaces import (
    ALL_OUTPUTS,
    all_interfaces,
    class_interfaces,
    eager_interfaces,
    one_jax_mode,
    select_interfaces,
    strict_warnings,
)

pytestmark = strict_warnings


def select_images(dataset, rows):
    return [[images[index] for index in rows] for images in dataset]


@pytest.mark.parametrize("dtype", [bool, int])
def test_images_with_valid_false_are_ignored(interface, dtype):
    preds, target = generate_dataset(factories.draw_random_boxes, 0)
    preds[1], target[1] = (
        make_preds([[np.nan] * 4], labels=99),
        make_targets([[5, 5, 0, 0]], labels=99),
    )
    valid = np.array([1, 0, 1, 0, 0, 0, 1, 1], dtype)
    result = interface(preds, target, valid=valid, **ALL_OUTPUTS)
    interface.assert_matches(
        result, *select_images((preds, target), np.flatnonzero(valid)), **ALL_OUTPUTS
    )


@eager_interfaces
@pytest.mark.parametrize("padding_key", ["valid", "labels"])
def test_valid_or_negative_label_alone_marks_padding(interface, padding_key):
    dataset = generate_dataset(factories.draw_random_boxes, 1, images=4)
    batches = []
    for batch in factories.pad_dataset(*dataset):
        is_valid = batch.pop("valid") & (batch["labels"] >= 0)
        padding_column = (
            is_valid.astype(int)
            if padding_key == "valid"
            else np.where(is_valid, batch["labels"], -1)
        )
        batches.append({**batch, "labels": np.abs(batch["labels"]), padding_key: padding_column})
    interface.start(**ALL_OUTPUTS)
    interface.update(*interface.backend.convert(batches))
    interface.assert_matches(to_numpy(interface.compute()), *dataset, **ALL_OUTPUTS)


@select_interfaces("torch class", "jax class")
def test_the_padded_width_may_change_between_updates(interface):
    dataset = generate_dataset(factories.draw_tied_scores, 2)
    interface.start(**ALL_OUTPUTS)
    interface.update_in_batches(
        *select_images(dataset, range(4)),
        input_format="padded",
        widths=factories.LARGE_PADDED_WIDTHS,
    )
    interface.update_in_batches(*select_images(dataset, range(4, 8)), input_format="padded")
    interface.assert_matches(to_numpy(interface.compute()), *dataset, **ALL_OUTPUTS)


@eager_interfaces
def test_optional_keys_may_differ_between_images(interface):
    preds = [make_preds([BOX_A, BOX_B], [0.5, 0.75])] * 3
    target = [
        make_targets([BOX_A, BOX_B], iscrowd=[0, 1]),
        *drop_fields([make_targets([BOX_A])], "iscrowd"),
        make_targets([BOX_B], area=2e3),
    ]
    interface.check_against_pycocotools(preds, target)


@one_jax_mode
def test_unknown_keys_are_ignored(interface):
    extra_fields = {"image_id": np.array([7]), "file": "a.jpg", "orig_size": (3, 4), "masks": None}
    preds, target = (
        [make_preds([BOX_A]) | extra_fields, make_preds() | extra_fields],
        [make_targets([BOX_A]) | extra_fields] * 2,
    )
    assert interface(preds, target, input_format="list")["map"] == pytest.approx(51 / 101, abs=1e-6)


@eager_interfaces
def test_empty_input_gives_minus_1(interface):
    result = interface([], [])
    assert (result["map"], result["mar_100"], result["classes"].size) == (-1, -1, 0)


@class_interfaces
def test_an_empty_update_changes_nothing(interface):
    interface.start()
    interface.update([], [])
    assert to_numpy(interface.compute())["map"] == -1
    interface.update_in_batches([make_preds([BOX_A])], [make_targets([BOX_A])])
    interface.update([], [])
    assert to_numpy(interface.compute())["map"] == pytest.approx(1)


def test_input_without_arrays_runs_on_numpy():
    assert get_library(am.mean_average_precision([], [])["map"]) == "numpy"


@all_interfaces
def test_results_stay_on_the_backend_and_device(interface):
    interface(
        *generate_dataset(factories.draw_tied_scores, 3, images=11),
        input_format="padded",
        **ALL_OUTPUTS,
    )
    result, like = interface.compute(), interface.backend.array(0.0)
    assert ("ious" in result) != interface.is_jax
    for key in result.keys() - {"ious"}:
        assert get_library(result[key]) == get_library(like), key
        assert result[key].device == like.device, key


def test_equal_scores_rank_in_order_of_arrival_across_updates(interface):
    preds, target = (
        [make_preds([FAR_BOX], 0.5)] * 9 + [make_preds([BOX_A], 0.5)],
        [make_targets()] * 9 + [make_targets([BOX_A])],
    )
    assert interface(preds, target)["map"] == pytest.approx(0.1)
    assert interface(preds[::-1], target[::-1])["map"] == pytest.approx(1)


@pytest.mark.parametrize("seed", range(2))
def test_image_ids_make_order_and_duplicates_irrelevant(interface, seed):
    rng = np.random.default_rng(seed)
    dataset, ids = (
        generate_dataset(factories.draw_grid_boxes, seed),
        np.array([0, 1, 5, 6, 900, 2**24, 2**24 + 1, 2**31 - 1]),
    )
    order = rng.permutation([*range(8), *rng.integers(0, 8, 5)])
    result = interface(*select_images(dataset, order), image_ids=ids[order], **ALL_OUTPUTS)
    interface.assert_matches(result, *dataset, **ALL_OUTPUTS)


@select_interfaces(
    "numpy function", "strict function", "strict32 function", "torch class", "jax64 class"
)
def test_image_ids_support_64_bits(interface):
    dataset = generate_dataset(factories.draw_grid_boxes, 2, images=3)
    ids = 2**53 + np.array([2**32, 1, 0])
    interface.assert_matches(
        interface(*select_images(dataset, [2, 1, 0]), image_ids=ids, **ALL_OUTPUTS),
        *dataset,
        **ALL_OUTPUTS,
    )


def test_image_id_of_a_padding_image_is_ignored(interface):
    dataset = (
        [make_preds([FAR_BOX]), make_preds([BOX_A])],
        [make_targets([BOX_B, FAR_BOX]), make_targets([BOX_A])],
    )
    assert interface(*dataset, image_ids=[3, 3], valid=[False, True])["map"] == pytest.approx(1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.uint8, np.int16, np.int32])
@eager_interfaces
def test_narrow_box_dtypes_are_upcast_before_arithmetic(interface, dtype):
    if dtype == np.float16 and interface.backend.name.startswith("strict"):
        pytest.skip("the standard has no half precision")
    # Side lengths reach 252 or 504, so that areas overflow each narrow type.
    step = 28 if dtype == np.uint8 else 56
    dataset = generate_dataset(lambda rng: factories.draw_grid_boxes(rng, step), 4, images=3)
    interface.check_against_pycocotools(
        *(map_field(images, "boxes", lambda boxes: boxes.astype(dtype)) for images in dataset)
    )


@select_interfaces("numpy function")
@pytest.mark.parametrize("dtype", [np.dtype(float).newbyteorder(), np.longdouble])
def test_byte_swapped_and_long_doubles_keep_their_precision(interface, dtype):
    preds, target = (
        [make_preds([factories.FAR_BOX, BOX_A], [0.5, 0.5 + 1e-12])],
        [make_targets([BOX_A])],
    )
    for key in ("boxes", "scores"):
        preds = map_field(preds, key, lambda values: values.astype(dtype))
    assert interface(preds, target)["map"] == pytest.approx(1)


@select_interfaces("jax class")
def test_jax_accepts_byte_swapped_padded_numpy_arrays(interface):
    dataset = generate_dataset(factories.draw_grid_boxes, 5)
    interface.start(**ALL_OUTPUTS)
    swapped = map_leaves(
        lambda x: x.astype(x.dtype.newbyteorder()), factories.pad_dataset(*dataset)
    )
    interface.update(*swapped, valid=np.ones(len(dataset[0]), bool))
    interface.assert_matches(to_numpy(interface.compute()), *dataset, **ALL_OUTPUTS)


@one_jax_mode
def test_float16_scores_and_uint8_labels_are_upcast(interface):
    half_dtype = np.float32 if interface.backend.name.startswith("strict") else np.float16
    dataset = generate_dataset(lambda rng: factories.draw_grid_boxes(rng, 56), 5, images=2)
    for key, dtype in {
        "boxes": half_dtype,
        "scores": half_dtype,
        "labels": np.uint8,
        "iscrowd": bool,
    }.items():
        dataset = [
            map_field(images, key, lambda values, to=dtype: values.astype(to)) for images in dataset
        ]
    interface.check_against_pycocotools(*dataset, input_format="list")


@select_interfaces("torch function", "torch class")
@pytest.mark.parametrize("form", ["list", "padded"])
def test_inputs_are_not_modified_aliased_or_retained_by_autograd(interface, form):
    dataset = generate_dataset(factories.draw_random_boxes, 6, images=3)
    numpy_inputs = factories.pad_dataset(*dataset) if form == "padded" else dataset
    inputs = interface.backend.convert(numpy_inputs)
    for array in list_leaves(inputs):
        array.requires_grad_(array.is_floating_point())
    interface.start(**ALL_OUTPUTS)
    interface.update(*inputs)
    np.testing.assert_equal(to_numpy(inputs), numpy_inputs)
    for array in list_leaves(inputs):
        array.detach().zero_()
    state_arrays = list_leaves(interface.metric.metric_state) if interface.is_class else []
    result = interface.compute()
    assert not any(array.requires_grad for array in state_arrays + list_leaves(result))
    interface.assert_matches(to_numpy(result), *dataset, **ALL_OUTPUTS)


INVALID_PREDICTIONS = {
    "NaN corner": ([0, 0, np.nan, 10], 0.9),
    "infinite corner": ([0, 0, np.inf, 10], 0.9),
    "all corners infinite": ([-np.inf, -np.inf, np.inf, np.inf], 0.9),
    "x2 < x1": ([10, 0, 0, 10], 0.9),
    "both inverted": ([10, 10, 0, 0], 0.9),
}


@pytest.mark.parametrize("name", INVALID_PREDICTIONS)
def test_invalid_prediction_is_a_false_positive_in_every_area_range(interface, name):
    box, score = INVALID_PREDICTIONS[name]
    boxes, crowd = [BOX_A, [0, 0, 50, 50], [0, 0, 200, 200]], [-5, -5, 500, 500]
    preds = [make_preds([box, *boxes], [score, 0.5, 0.5, 0.5])]
    with pytest.warns(UserWarning, match="^1 predictions have"):
        result = interface(preds, [make_targets([*boxes, crowd], iscrowd=[0, 0, 0, 1])])
    expected = {"map": 0.75, "map_small": 0.5, "map_medium": 0.5, "map_large": 0.5, "mar_1": 0}
    interface.assert_equal(result, expected)


def test_infinite_scores_rank_first_and_last(interface):
    preds = [make_preds([BOX_B, FAR_BOX, BOX_A], [-np.inf, 0.5, np.inf])]
    interface.check_against_pycocotools(preds, [make_targets([BOX_A, BOX_B])])


def test_nan_score_ranks_last_and_matches_nothing(interface):
    preds = [make_preds([BOX_B, BOX_A], [np.nan, -1e30]), make_preds([BOX_B], -np.nan)]
    with pytest.warns(UserWarning, match="^2 predictions have"):
        result = interface(preds, [make_targets([BOX_A, BOX_B]), make_targets()])
    interface.assert_equal(result, {"map": 51 / 101, "mar_1": 0.5, "mar_100": 0.5})


@eager_interfaces
def test_invalid_prediction_does_not_match_at_threshold_0(interface):
    with pytest.warns(UserWarning, match="^1 predictions have"):
        result = interface(
            [make_preds([[9, 9, 0, 0]])], [make_targets([BOX_A])], iou_thresholds=[0.0]
        )
    assert result["mar_100"] == 0


def test_many_invalid_predictions_match_pycocotools(interface):
    preds, target = generate_dataset(factories.draw_crowds, 7)
    for image in preds:
        image["boxes"][::4, 1] = np.nan
        image["boxes"][1::4] = image["boxes"][1::4][:, [2, 1, 0, 3]]
    count = sum(np.sum(np.arange(len(image["labels"])) % 4 < 2) for image in preds)
    with pytest.warns(UserWarning, match=f"^{count} predictions have"):
        interface.check_against_pycocotools(preds, target)


def test_targets_that_look_normalized_warn(interface):
    box = [0.25, 0.25, 0.5, 1]
    with pytest.warns(UserWarning, match="image_sizes"):
        assert interface([make_preds([box])], [make_targets([box])])["map"] == pytest.approx(1)
    # One box in pixels, in any update, shows that the others are small rather than normalized.
    target = [make_targets([box])] * 8 + [make_targets([BOX_A])]
    assert interface([make_preds()] * 9, target)["map"] == 0
