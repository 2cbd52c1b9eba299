"""`iou_type="boundary"` on arrays, against a reference that erodes one pixel at a time."""

import json
import math
import pickle

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import arraymetrics as am
import arraymetrics.numpy
from arraymetrics._array.bitmask.erosion import extract_boundaries
from arraymetrics._instances.geometry import dilation
from tests.backends import to_numpy
from tests.detection import oracle
from tests.detection.interfaces import (
    ALL_OUTPUTS,
    native_interfaces,
    one_jax_mode,
    select_interfaces,
)
from tests.detection.test_real_data import load_dataset

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

# With the ratio 0.05 the boundaries are 8, 2 (2.5 rounds to even), 4 and 1 pixels wide.
IMAGE_SIZES = [(101, 117), (30, 40), (64, 64), (1, 9)]
SETTINGS = {"iou_type": "boundary", "dilation_ratio": 0.05}


def draw_mask(rng, size, center, radii):
    """Draw an ellipse or a rectangle, which may extend beyond the image, with a few holes."""
    y, x = ((np.arange(size[axis]) / size[axis] - center[axis]) / radii[axis] for axis in (0, 1))
    power = 2 if center[0] > 0.5 else 40
    return (y[:, None] ** power + x**power < 1) & (rng.random(size) > 3e-4)


def make_dataset(seed, sizes=IMAGE_SIZES):
    """Make three predictions near each target. Each image has a crowd and empty masks."""
    rng, preds, target = np.random.default_rng(seed), [], []
    for size in sizes:
        centers, radii = rng.random((5, 2)), rng.uniform(0.15, 0.8, (5, 2))
        labels, sources = rng.integers(0, 2, 5), np.arange(15) % 5
        masks = np.array([draw_mask(rng, size, *row) for row in zip(centers, radii, strict=True)])
        pred_masks = np.array(
            [draw_mask(rng, size, centers[i] + rng.normal(0, 0.015, 2), radii[i]) for i in sources]
        )
        masks[4] = pred_masks[14] = False
        preds.append({"masks": pred_masks, "labels": labels[sources], "scores": rng.random(15)})
        target.append({"masks": masks, "labels": labels, "iscrowd": np.arange(5) == 0})
    return preds, target


def make_tied_images():
    """Make a pair with a mask IoU of 2/3, whose boundaries of width 2 have an IoU of 1/2."""
    masks, labels = np.zeros((2, 1, 30, 40), bool), np.zeros(1, int)
    masks[0, 0, :12, :8] = masks[1, 0, :12, :12] = True
    pred = {"masks": masks[0], "labels": labels, "scores": np.ones(1)}
    return [pred], [{"masks": masks[1], "labels": labels, "iscrowd": np.zeros(1, bool)}]


def encode_images(images):
    def encode_masks(masks):
        return coco_mask.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8))

    return [image | {"masks": encode_masks(image["masks"])} for image in images]


def add_mask_sizes(images):
    return [
        image | {"mask_sizes": np.tile(image["masks"].shape[1:], (len(image["masks"]), 1))}
        for image in images
    ]


def evaluate(preds, target, **settings):
    return am.mean_average_precision(preds, target, **SETTINGS | settings)


def assert_equal(actual, expected):
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, rtol=0, atol=1e-12, err_msg=key)


@one_jax_mode
def test_padded_batch_matches_reference(interface):
    preds, target = make_dataset(0)
    tied_preds, tied_target = make_tied_images()
    preds, target = to_numpy(interface.backend.convert((preds + tied_preds, target + tied_target)))
    padded = preds, add_mask_sizes(target)
    result = interface(*padded, input_format="padded", widths=(16, 8), **SETTINGS, **ALL_OUTPUTS)
    interface.assert_matches(result, preds, target, **SETTINGS, **ALL_OUTPUTS)


@select_interfaces("numpy function", "torch class", "strict32 function")
def test_lists_match_reference_for_masks_and_boundaries(interface):
    settings = SETTINGS | {"iou_type": ("boundary", "segm")}
    interface.check_against_pycocotools(*make_dataset(1), **settings)


@pytest.mark.parametrize("dilation_ratio", [0.001, 0.02, 0.3])
def test_every_mask_format_matches_reference(dilation_ratio, tuning):
    tuning(chunk_cells=4096)
    preds, target = make_dataset(2, [(150, 70), (64, 129), (30, 40)])
    settings = {"iou_type": ("segm", "boundary"), "dilation_ratio": dilation_ratio}
    expected = oracle.evaluate(preds, target, **settings)
    probabilities = [image | {"masks": np.where(image["masks"], 0.6, 0.5)} for image in preds]
    for inputs in [
        (preds, target),
        (probabilities, target),
        (encode_images(preds), encode_images(target)),
        (encode_images(preds), target),
        (preds, encode_images(target)),
    ]:
        assert_equal(evaluate(*inputs, **settings), expected)


@pytest.mark.parametrize("convert", [list, encode_images])
def test_similarity_of_every_pair_matches_reference(convert):
    preds, target = make_dataset(3, [(140, 130)])
    ious = evaluate(convert(preds), convert(target), extended_summary=True)["ious"]
    indices = (
        oracle.build_coco_index(images, "segm", "xyxy", [0, 1]) for images in (target, preds)
    )
    reference = oracle.BoundaryEvaluator(*indices, SETTINGS["dilation_ratio"])
    reference.evaluate()
    assert_equal(ious, {key: np.float32(values) for key, values in reference.ious.items()})


@pytest.mark.parametrize("convert", [list, encode_images])
def test_boundary_iou_on_a_threshold_matches(convert):
    result = evaluate(*map(convert, make_tied_images()), extended_summary=True)
    assert result["ious"][0, 0].tolist() == [[0.5]]
    assert (result["map_50"], result["map"]) == pytest.approx((1, 0.1))


def test_uncompressed_encoding_may_have_empty_runs():
    image = {"labels": np.zeros(1, int), "scores": np.ones(1)}
    preds = [image | {"masks": [{"size": [30, 40], "counts": [0, 0, 15, 600, 585]}]}]
    target = [image | {"masks": [{"size": [30, 40], "counts": [15, 600, 100, 0, 485]}]}]
    assert evaluate(preds, target)["map"] == pytest.approx(1)


@pytest.mark.parametrize("word_bits", [32, 64])
def test_erosion_matches_reference_for_every_radius(word_bits):
    mask = np.ones((192, 150), bool)
    mask[np.random.default_rng(0).integers(0, 25, 5), [0, 7, 40, 41, 149]] = False

    def pack_mask(pixels):
        packed = np.packbits(pixels.T.copy(), axis=1, bitorder="little")
        return packed.view(f"<i{word_bits // 8}").T

    radii, eroded, expected = np.arange(1, 78), mask, []
    for _ in radii:
        eroded = eroded & ~oracle.extract_boundary(eroded, 1)
        expected.append(pack_mask(mask & ~eroded))
    words = pack_mask(mask)[None]
    for radius in radii.tolist():
        np.testing.assert_array_equal(extract_boundaries(words, radius)[0], expected[radius - 1])
        actual = extract_boundaries(words, radius, np.array([radius]))
        np.testing.assert_array_equal(actual[0], expected[radius - 1])
    actual = extract_boundaries(words.repeat(len(radii), 0), int(radii[-1]), radii)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dilation_ratio", [0.005, 0.02, 0.05, 1 / 3])
def test_radii_on_a_device_round_halves_to_even(dilation_ratio):
    sizes = np.stack(np.meshgrid(np.arange(1, 200), np.arange(1, 101)), axis=-1).reshape(-1, 2)
    expected = [max(1, round(dilation_ratio * math.sqrt(h * h + w * w))) for h, w in sizes.tolist()]
    assert dilation.compute_device_radii(dilation_ratio, sizes, max(expected)).tolist() == expected
    assert dilation.compute_host_radii(dilation_ratio, sizes).tolist() == expected


@select_interfaces("jax class")
def test_pad_batch_keeps_the_size_of_each_image(interface):
    from arraymetrics.jax import pad_batch

    preds, target = make_dataset(4)
    interface.start(**SETTINGS)
    sizes = {"batch_size": 8, "pred_width": 16, "target_width": 8, "shapes": {"masks": (101, 117)}}
    interface.update(**pad_batch(interface.metric, encode_images(preds), target, **sizes))
    result = to_numpy(interface.compute())
    interface.assert_matches(result, preds, target, **SETTINGS, **ALL_OUTPUTS)


def test_class_merges_batches_and_survives_pickling():
    preds, target = make_dataset(5)
    metric = arraymetrics.numpy.MeanAveragePrecision(**SETTINGS)
    metric.update(preds[:1], add_mask_sizes(target[:1]))
    metric.update(preds[1:2], target[1:2])
    metric.update(encode_images(preds[2:]), encode_images(target[2:]))
    metric = pickle.loads(pickle.dumps(metric))
    assert_equal(metric.compute(), oracle.evaluate(preds, target, **SETTINGS))


@select_interfaces("torch class")
def test_checkpoint_is_refused_under_another_ratio(interface):
    from arraymetrics.torch import MeanAveragePrecision

    expected = interface(*make_dataset(5), **SETTINGS)["map"]
    interface.metric.persistent(True)
    restored, other = (MeanAveragePrecision(**SETTINGS | x) for x in ({}, {"dilation_ratio": None}))
    restored.load_state_dict(interface.metric.state_dict())
    assert restored.to(interface.backend.device).compute()["map"].item() == expected
    with pytest.raises(Exception, match="dilation_ratio"):
        other.load_state_dict(interface.metric.state_dict())


@native_interfaces
@pytest.mark.parametrize(
    "sizes",
    [[(0, 0), (0, 0)], [(31, 40), (31, 40)], [(30, 40), (20, 40)], [(12, 12), (12, 12)]],
    ids=["zero", "too large", "unequal", "pixels in the padding"],
)
def test_invalid_mask_sizes_are_rejected(interface, sizes):
    preds, (target,) = make_tied_images()
    preds[0]["masks"][0, 3, 12] = True
    target = {key: values.repeat(2, 0) for key, values in target.items()}
    with pytest.raises(ValueError, match="do not fit the `mask_sizes`"):
        interface(preds, [target | {"mask_sizes": np.array(sizes)}], **SETTINGS)


@pytest.mark.parametrize("dilation_ratio", [0, -0.1, 2, math.nan, "0.02", True])
def test_invalid_dilation_ratio_is_rejected(dilation_ratio):
    with pytest.raises(ValueError, match="Expected `dilation_ratio`"):
        evaluate([], [], dilation_ratio=dilation_ratio)


def test_dilation_ratio_is_rejected_for_masks():
    with pytest.raises(ValueError, match="applies only to iou_type='boundary'"):
        evaluate([], [], iou_type="segm")


def test_too_long_side_is_rejected():
    image = {"masks": np.ones((1, 1, 2**15), bool), "labels": np.zeros(1, int)}
    with pytest.raises(ValueError, match="side of 32,768 pixels"):
        evaluate([image | {"scores": np.ones(1)}], [image])


@select_interfaces("numpy function", "torch class", "strict function")
def test_images_without_predictions_or_targets(interface):
    preds, target = make_dataset(6, IMAGE_SIZES[:3])
    for images, index in ((preds, 0), (target, 1)):
        images[index] = {key: values[:0] for key, values in images[index].items()}
    for rows in (slice(0, 1), slice(1, 2), slice(0, 3)):
        result = interface(preds[rows], target[rows], **SETTINGS)
        interface.assert_matches(result, preds[rows], target[rows], **SETTINGS)


def test_dense_public_data_matches_reference_implementation(data):
    expected = json.loads((data / "boundary-coco-val2014-100/expected.json").read_text())
    inputs = load_dataset(data, expected | {"iou_type": "segm"})
    stats = expected["results"]["dilation_ratio_0.02"]["stats"]
    result = am.mean_average_precision(*inputs, iou_type="boundary")
    assert_equal(result, dict(zip(oracle.SUMMARY_KEYS, stats, strict=True)))
