"""The output of models is accepted as it is, and invalid input says why it is not."""

import numpy as np
import pytest

import arraymetrics as am
from tests.backends import without_x64
from tests.panoptic.reference import compute_expected
from tests.panoptic.samples import (
    CLASSES,
    THINGS,
    assert_results_equal,
    make_image,
    make_images,
    to_padded,
    to_pairs,
)

IMAGE = make_image([1, 1, 2, 0], {1: 0, 2: 2})
PAIRS = to_pairs([IMAGE])


def replace_segments(*segments):
    return [IMAGE | {"segments_info": list(segments)}]


def test_detectron2s_tuples_number_things_and_stuffs_separately():
    preds, targets = make_images(5)
    numbers = {0: 0, 3: 1, 7: 2, 2: 1, 5: 2}

    def convert_image(image):
        info = [
            x | {"category_id": numbers[x["category_id"]], "isthing": x["category_id"] in THINGS}
            for x in image["segments_info"]
        ]
        return image["segmentation"], info

    outputs = [{"panoptic_seg": convert_image(image), "sem_seg": None} for image in preds]
    actual = am.panoptic_quality(outputs, list(map(convert_image, targets)), range(4), range(1, 4))
    expected = compute_expected(preds, targets, **CLASSES) | {"classes": [0, 1, 2, 3, 1, 2, 3]}
    assert_results_equal(actual, expected)


def test_a_map_without_segments_info_is_unpacked_by_label_divisor():
    preds, targets = make_images(5, fits_pairs=True)
    classes, instances = np.moveaxis(to_pairs(preds), -1, 0)
    packed = np.where(classes < 0, -1, classes.astype(np.int64) * 2**25 + instances)
    expected = compute_expected(preds, targets, **CLASSES)
    for outputs in ([(ids, None) for ids in packed], {"panoptic_seg": (packed, None)}):
        actual = am.panoptic_quality(outputs, targets, **CLASSES, label_divisor=2**25)
        assert_results_equal(actual, expected)


def test_segments_info_may_be_columns_or_scalar_arrays():
    preds, targets = make_images(3)
    padded = to_padded(preds)
    columns = [
        (ids, {key: column[index] for key, column in padded["segments_info"].items()})
        for index, ids in enumerate(padded["segmentation"])
    ]
    infos = [[{k: np.array(v) for k, v in x.items()} for x in y["segments_info"]] for y in preds]
    for outputs in (columns, padded | {"segments_info": infos}):
        actual = am.panoptic_quality(outputs, targets, **CLASSES)
        assert_results_equal(actual, compute_expected(preds, targets, **CLASSES))


@pytest.mark.parametrize(
    ("preds", "message"),
    [
        (PAIRS[0], r"shape \[1, 4, 2\]\. Pass pairs"),
        ([PAIRS[..., 0]], "mmdetection's the class is `map % 1000`"),
        (IMAGE, "a list with one item for each image"),
        ((IMAGE["segmentation"], IMAGE["segments_info"]), "a list with one item for each image"),
        (PAIRS.astype(float), "to hold integers"),
        ([IMAGE | {"segmentation": np.ones((1, 4))}], "to hold integers"),
        ([{"masks": PAIRS}], r"has the keys \['masks'\]"),
        ([IMAGE, PAIRS[0]], "the same form"),
        ([IMAGE, IMAGE], "2 images but `target` has 1"),
        (PAIRS[:, :, :3], "1 x 3 pixels"),
        ([(IMAGE["segmentation"], None)], "set `label_divisor`"),
        (replace_segments({"id": 1}), "either `category_id` or `label_id`"),
        (replace_segments({"id": 1, "label_id": "cat"}), "`category_id` must be integers"),
        (replace_segments({"id": 1, "label_id": 4}), r"preds\[0\]: .* class 4 .* neither"),
        (replace_segments({"id": 1, "label_id": 0, "isthing": False}), "contradicts"),
        (replace_segments({"id": 1, "label_id": 0}), "an id that is not in its `segments_info`"),
        (replace_segments(*IMAGE["segments_info"], {"id": 3, "label_id": 0}), "have no pixel"),
        (np.full_like(PAIRS, 4), "allow_unknown_preds_category"),
        (PAIRS * [1, -2], "instance id below -1"),
        (PAIRS * [1, 2**62], "overflows"),
        (np.broadcast_to(0, (1, 2**15, 2**15, 2)), "the limit is 1,073,741,823"),
    ],
)
def test_invalid_predictions_raise(preds, message):
    with pytest.raises(ValueError, match=message):
        am.panoptic_quality(preds, [IMAGE], **CLASSES)


@pytest.mark.parametrize(
    ("preds", "settings", "message"),
    [
        (PAIRS, {"things": (), "stuffs": ()}, "both empty"),
        (PAIRS, {"things": ["cat"]}, "`things` to hold integers"),
        (PAIRS, {"stuffs": 3}, "`stuffs` to be a collection"),
        (PAIRS, {"max_segments": 10**6}, "from 1 to 8,192"),
        (PAIRS, {"max_segments": 1}, "more segments than `max_segments`"),
        (PAIRS, {"stuffs": (0, 2)}, r"classes \[0\] are in both"),
        ([IMAGE], {"stuffs": (0, 2)}, "give each segment `isthing`"),
    ],
)
def test_settings_that_do_not_fit_raise(preds, settings, message):
    with pytest.raises(ValueError, match=message):
        am.panoptic_quality(preds, [IMAGE], **CLASSES | settings)


def test_unknown_predicted_classes_may_be_void():
    preds = np.where(PAIRS == 2, 4, PAIRS)
    result = am.panoptic_quality(preds, PAIRS, **CLASSES, allow_unknown_preds_category=True)
    assert (result["pq_things"], result["pq_stuff"]) == (1, 0)


def test_an_unlisted_target_id_is_not_void_and_warns():
    target = make_image([1, 1, 255, -1], {1: 0})
    with pytest.warns(UserWarning, match="the target map has an id that is not"):
        result = am.panoptic_quality([make_image([1] * 4, {1: 0})], [target], **CLASSES)
    assert result["pq"] == pytest.approx(2 / 3)


@without_x64
def test_two_classes_with_one_id_raise_on_every_backend(backend):
    preds, targets = map(to_padded, make_images(40))
    preds["segments_info"]["id"][3, -1] = preds["segments_info"]["id"][3, 0]
    preds["segments_info"]["category_id"][3, -1] = 90
    with pytest.raises(ValueError, match="the same id as an earlier segment"):
        am.panoptic_quality(*backend.convert((preds, targets)), **CLASSES)
