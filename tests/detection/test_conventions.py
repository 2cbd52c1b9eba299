"""Input conventions: each is detected from the input, or causes a warning or an error."""

import itertools

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import arraymetrics as am
from tests.backends import to_numpy
from tests.detection import factories, oracle
from tests.detection.factories import (
    BOX_A,
    BOX_B,
    FAR_BOX,
    draw_random_boxes,
    generate_dataset,
    make_preds,
    make_targets,
)
from tests.detection.interfaces import (
    eager_interfaces,
    native_interfaces,
    one_jax_mode,
    select_interfaces,
    strict_warnings,
)

pytestmark = [strict_warnings, pytest.mark.slow_on_jax]
one_interface_per_library = select_interfaces(
    "numpy function", "strict32 function", "torch class", "jax class"
)
IMAGE_SIZES = {"image_sizes": [[200, 100]]}
NORMALIZED_BOX = [0.1, 0.1, 0.5, 0.5]
PIXEL_BOX = [10, 20, 50, 100]


@select_interfaces("numpy function", "strict32 function", "torch class")
@pytest.mark.parametrize("flag", ["ignore", "difficult"])
def test_ignored_target_is_not_evaluated_and_absorbs_one_prediction(interface, flag):
    target = [make_targets([BOX_A, BOX_B], **{flag: [0, 1]}), make_targets()]
    assert interface([make_preds([BOX_A]), make_preds()], target)["map"] == pytest.approx(1)
    assert interface([make_preds([BOX_B, BOX_A], [0.9, 0.8]), make_preds()], target)[
        "map"
    ] == pytest.approx(1)
    duplicate_preds = [make_preds([BOX_B, BOX_B, BOX_A], [0.9, 0.8, 0.7]), make_preds()]
    assert interface(duplicate_preds, target)["map"] == pytest.approx(0.5)


@select_interfaces("numpy function", "jax class")
def test_ignored_target_behaves_as_one_outside_the_area_range(interface):
    preds, target = generate_dataset(draw_random_boxes, 3)
    rng = np.random.default_rng(0)
    flags = [rng.random(len(image["labels"])) < 0.3 for image in target]
    out_of_range = [
        image | {"area": np.where(is_ignored, 2e10, 500.0)}
        for image, is_ignored in zip(target, flags, strict=True)
    ]
    ignored = [
        image | {"ignore": is_ignored} for image, is_ignored in zip(target, flags, strict=True)
    ]
    expected = oracle.evaluate(preds, out_of_range)
    interface.assert_equal(
        interface(preds, ignored), {key: expected[key] for key in ("map", "mar_100")}
    )


@pytest.mark.parametrize("key", ["ignore_flag", "is_group_of", "IsGroupOf", "is_difficult"])
def test_unsupported_ignore_flag_raises(key):
    with pytest.raises(ValueError, match=key):
        am.mean_average_precision([make_preds([BOX_A])], [make_targets([BOX_A], **{key: 0})])


@one_interface_per_library
def test_pixel_boxes_with_image_sizes_raise(interface):
    with pytest.raises(ValueError, match=r"in pixels already.*Leave `image_sizes` out"):
        interface([make_preds([PIXEL_BOX])], [make_targets([PIXEL_BOX])], **IMAGE_SIZES)
    with pytest.warns(UserWarning, match="in pixels, but the targets are normalized"):
        interface([make_preds([PIXEL_BOX])], [make_targets([NORMALIZED_BOX])], **IMAGE_SIZES)
    result = interface(
        [make_preds([NORMALIZED_BOX])], [make_targets([NORMALIZED_BOX])], **IMAGE_SIZES
    )
    assert result["map"] == pytest.approx(1)


@one_interface_per_library
@pytest.mark.parametrize(
    ("pred", "target", "message"),
    [
        (PIXEL_BOX, NORMALIZED_BOX, "in pixels, but the targets are normalized"),
        (NORMALIZED_BOX, PIXEL_BOX, "look normalized, but the targets are in pixels"),
        (NORMALIZED_BOX, [-0.01, 0, 1.01, 1], "results by size mean nothing"),
    ],
)
def test_mixed_pixel_and_normalized_boxes_warn(interface, pred, target, message):
    with pytest.warns(UserWarning, match=message):
        interface([make_preds([pred])], [make_targets([target])])


def make_pose(points, label=0, **fields):
    points = np.array([[*point, 2] for point in points], float)
    return {"keypoints": points[None], "labels": np.array([label])} | {
        key: np.array([value]) for key, value in fields.items()
    }


def test_mixed_pixel_and_normalized_keypoints_warn_or_raise():
    pixels, normalized = [(10, 20), (50, 100)], [(0.1, 0.1), (0.5, 0.5)]
    settings = {"iou_type": "keypoints", "sigmas": [0.1, 0.1]}
    target = [make_pose(pixels, area=3200.0)]
    with pytest.warns(UserWarning, match="predicted keypoints look normalized"):
        am.mean_average_precision([make_pose(normalized, scores=1.0)], target, **settings)
    with pytest.raises(ValueError, match="in pixels already"):
        am.mean_average_precision(
            [make_pose(pixels, scores=1.0)], target, **settings, **IMAGE_SIZES
        )
    with pytest.warns(UserWarning, match="unless the targets' boxes and `area` are in the same"):
        am.mean_average_precision(
            [make_pose(normalized, scores=1.0)], [make_pose(normalized, area=3200.0)], **settings
        )


@eager_interfaces
def test_sigmas_may_differ_per_label(interface):
    rng, sigmas = np.random.default_rng(0), {7: [0.05, 0.1], 2: [0.03, 0.2, 0.08, 0.1]}
    labels = rng.choice([2, 7], (6, 5))
    points = np.concat([rng.integers(0, 99, (6, 5, 4, 2)), rng.integers(0, 3, (6, 5, 4, 1))], -1)
    target = {
        "keypoints": points * 1.0,
        "labels": labels,
        "boxes": np.tile(BOX_A, (6, 5, 1)) * 10.0,
    }
    pred_points = points + rng.integers(-9, 10, points.shape) * 1.0
    preds = {
        "keypoints": pred_points,
        "labels": labels,
        "scores": rng.permutation(30).reshape(6, 5) / 32,
    }
    for batch in (preds, target):
        batch["keypoints"][labels == 7, 2:] = np.nan
    interface.start(iou_type="keypoints", sigmas=sigmas, class_metrics=True)
    interface.update(*interface.backend.convert((preds, target)))
    per_class = to_numpy(interface.compute())["map_per_class"]

    def select_label(batch, label):
        batch = batch | {"keypoints": batch["keypoints"][:, :, : len(sigmas[label])]}
        return [
            {key: values[n][labels[n] == label] for key, values in batch.items()} for n in range(6)
        ]

    def compute_expected_map(label):
        dataset = select_label(preds, label), select_label(target, label)
        return oracle.evaluate(*dataset, iou_type="keypoints", sigmas=sigmas[label])["map"]

    expected = [compute_expected_map(label) for label in (2, 7)]
    np.testing.assert_allclose(per_class, expected, atol=1e-6)
    assert 0.1 < min(expected) < max(expected) < 0.99


def test_target_label_without_sigmas_raises():
    image = make_pose([(10, 20)], label=3, area=100.0, scores=1.0)
    with pytest.raises(ValueError, match="`sigmas` has no entry"):
        am.mean_average_precision([image], [image], iou_type="keypoints", sigmas={0: [0.1]})


@select_interfaces("torch function", "torch class")
@pytest.mark.parametrize("declared_format", ["XYWH", "CXCYWH", "XYXY"])
@pytest.mark.parametrize("box_format", ["xyxy", "xywh"])
@pytest.mark.no_mock_device
def test_declared_box_format_overrides_the_setting(interface, declared_format, box_format):
    import enum

    import torch

    class BoundingBoxes(torch.Tensor):
        """A mock of torchvision's class; torchvision does not import with every torch build."""

        __torch_function__ = torch._C._disabled_torch_function_impl
        format = enum.Enum("BoundingBoxFormat", {declared_format: declared_format})[declared_format]

    numpy_dataset = generate_dataset(draw_random_boxes, 0)
    preds, target = interface.backend.convert(numpy_dataset)
    for image in preds:
        image["boxes"] = am.box_convert(image["boxes"], "xyxy", box_format)
    for image in target:
        boxes = am.box_convert(image["boxes"], "xyxy", declared_format.lower())
        image["boxes"] = boxes.as_subclass(BoundingBoxes)
    interface.start(box_format=box_format)
    interface.update(preds, target)
    interface.assert_equal(
        to_numpy(interface.compute()), {"map": oracle.evaluate(*numpy_dataset)["map"]}
    )


@eager_interfaces
def test_yxyx_boxes_match_pycocotools(interface):
    preds, target = generate_dataset(draw_random_boxes, 1)
    sizes = {"image_sizes": [[512, 256]] * len(preds)}
    swapped = [
        [
            image | {"boxes": (image["boxes"] / [256, 512, 256, 512])[:, [1, 0, 3, 2]]}
            for image in images
        ]
        for images in (preds, target)
    ]
    expected = oracle.evaluate(preds, target)
    result = interface(*swapped, box_format="yxyx", **sizes)
    interface.assert_equal(result, {key: expected[key] for key in ("map", "map_small")})


def test_yxyx_converts_to_and_from_every_format():
    box_by_format = {
        "xyxy": [1, 2, 5, 8],
        "yxyx": [2, 1, 8, 5],
        "xywh": [1, 2, 4, 6],
        "cxcywh": [3, 5, 4, 6],
    }
    for in_format, out_format in itertools.product(box_by_format, repeat=2):
        actual = am.box_convert(np.array(box_by_format[in_format]), in_format, out_format)
        assert actual.tolist() == box_by_format[out_format]


@one_interface_per_library
def test_float_labels_must_have_integer_values(interface):
    preds, target = generate_dataset(draw_random_boxes, 2)
    float_dataset = [
        [image | {"labels": image["labels"] * 1.0} for image in images]
        for images in (preds, target)
    ]
    interface.assert_equal(
        interface(*float_dataset), {"map": oracle.evaluate(preds, target)["map"]}
    )
    for label in (0.5, -0.5, np.nan, np.inf, 1e20):
        float_dataset[0][5]["labels"][0] = label
        with pytest.raises(ValueError, match=r"not integers.* image 5 "):
            interface(*float_dataset)


def draw_masks(rng, count):
    return rng.random((count, 12, 16)) < rng.uniform(0.8, 1, (count, 1, 1))


def make_mask_dataset():
    rng = np.random.default_rng(0)
    preds = [
        make_preds([BOX_A] * n, rng.random(n)) | {"masks": draw_masks(rng, n)} for n in (3, 0, 5)
    ]
    return preds, [make_targets([BOX_A] * n) | {"masks": draw_masks(rng, n)} for n in (2, 1, 4)]


@one_jax_mode
def test_mask_probabilities_are_thresholded_and_validated(interface):
    preds, target = make_mask_dataset()
    expected = {"map": oracle.evaluate(preds, target, iou_type="segm")["map"]}

    def evaluate_probabilities(inside, outside):
        soft_preds = [
            image | {"masks": np.where(image["masks"], inside, outside)[:, None]} for image in preds
        ]
        return interface(soft_preds, target, iou_type="segm", input_format="list")

    interface.assert_equal(evaluate_probabilities(0.51, 0.5), expected)
    for values in ((3.0, -3.0), (255.0, 0.0), (1.0, np.nan)):
        with pytest.raises(ValueError, match=r"outside \[0, 1\].* image 0 "):
            evaluate_probabilities(*values)


@native_interfaces
def test_nan_in_padding_of_mask_probabilities_is_ignored(interface):
    preds, target = make_mask_dataset()
    expected = {"map": oracle.evaluate(preds, target, iou_type="segm")["map"]}
    preds, target = factories.pad_dataset(preds, target)
    is_valid = (preds["valid"] & (preds["labels"] >= 0))[..., None, None]
    preds["masks"] = np.where(is_valid, preds["masks"] * 0.9, np.nan)[:, :, None]
    interface.start(iou_type="segm")
    interface.update(*interface.backend.convert((preds, target)))
    interface.assert_equal(to_numpy(interface.compute()), expected)


def encode_rles(masks, counts_format):
    if counts_format == "runs":
        flat = (np.concat([[False], mask.T.ravel()]) for mask in masks)
        edges = (np.flatnonzero(np.diff(pixels)) for pixels in flat)
        return [
            {"size": [12, 16], "counts": np.diff([0, *indices, 192]).tolist()} for indices in edges
        ]
    rles = [coco_mask.encode(np.asfortranarray(mask, np.uint8)) for mask in masks]
    return [
        rle | {"counts": rle["counts"].decode()} if counts_format == "text" else rle for rle in rles
    ]


@native_interfaces
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("counts_format", ["bytes", "text", "runs"])
def test_masks_may_be_rles(interface, counts_format):
    numpy_dataset = make_mask_dataset()
    preds, target = interface.backend.convert(numpy_dataset)
    for image, source in zip(
        [*preds, target[0]], [*numpy_dataset[0], numpy_dataset[1][0]], strict=True
    ):
        image["masks"] = encode_rles(source["masks"], counts_format)
    interface.start(iou_type="segm")
    interface.update(preds, target)
    expected = oracle.evaluate(*numpy_dataset, iou_type="segm")["map"]
    interface.assert_equal(to_numpy(interface.compute()), {"map": expected})
    preds[0]["masks"][1]["counts"] = preds[0]["masks"][1]["counts"][:-2]
    with pytest.raises(ValueError, match="do not add up"):
        interface.update(preds, target)


@one_interface_per_library
def test_box_inverted_by_rounding_is_treated_as_empty(interface):
    preds = [make_preds([BOX_A])] * 3
    result = interface(
        preds,
        [make_targets([BOX_A]), make_targets([BOX_A, [5, 5, 4.999, 9]]), make_targets([BOX_A])],
    )
    assert result["mar_100"] == pytest.approx(3 / 4)
    with pytest.raises(ValueError, match=r"1 targets .* image 2 \(counted from 0"):
        interface(
            preds, [make_targets([BOX_A]), make_targets([BOX_A]), make_targets([[5, 5, 4, 9]])]
        )


@one_interface_per_library
def test_error_message_names_the_image_id(interface):
    preds, valid_target = [make_preds([BOX_A])] * 3, make_targets([BOX_A])
    with pytest.raises(ValueError, match=r"image 1 .*with the id 40"):
        interface(
            preds,
            [valid_target, make_targets([BOX_A], labels=2**31 - 1), valid_target],
            image_ids=[50, 40, 30],
        )
    with pytest.raises(ValueError, match=r"different targets.* image 2 .*with the id 50"):
        interface(
            preds, [valid_target, valid_target, make_targets([BOX_B])], image_ids=[50, 40, 50]
        )


@one_interface_per_library
def test_differing_duplicate_images_give_one_result_in_any_order(interface):
    copies, results = (
        [make_preds([FAR_BOX]), make_preds([BOX_A]), make_preds([BOX_A, BOX_B], [0.5, 0.9])],
        set(),
    )
    for order in itertools.permutations(copies):
        with pytest.warns(UserWarning, match="2 images repeat an id, but the copies differ"):
            result = interface(
                [*order, make_preds([BOX_A])], [make_targets([BOX_A])] * 4, image_ids=[7, 7, 7, 3]
            )
        results.add(float(result["map"]))
    assert len(results) == 1


@one_interface_per_library
def test_duplicate_images_with_different_scores_give_one_result_without_warning(interface):
    copies, target = (
        [make_preds([BOX_A], 0.4), make_preds([BOX_A], 0.6)],
        [make_targets([BOX_A])] * 3,
    )
    results = [
        interface([*order, make_preds([FAR_BOX], 0.5)], target, image_ids=[7, 7, 3])["map"]
        for order in (copies, copies[::-1])
    ]
    assert results[0] == results[1]


@native_interfaces
def test_image_ids_may_be_strings(interface, tmp_path):
    preds, target = generate_dataset(factories.draw_tied_scores, 0)
    names, results = [f"{index}é.jpg" for index in range(8)], []
    for rows, container in (([*range(8), 3], list), (range(7, -1, -1), np.array)):
        interface.start()
        batch = interface.backend.convert(
            [[images[index] for index in rows] for images in (preds, target)]
        )
        interface.update(*batch, image_ids=container([names[index] for index in rows]))
        results.append(float(interface.compute()["map"]))
    assert results[0] == results[1] > 0


@select_interfaces("jax class")
def test_string_image_ids_raise_in_32_bit_jax(interface):
    interface.start()
    with pytest.raises(TypeError, match="position in the data set"):
        interface.update([make_preds([BOX_A])], [make_targets([BOX_A])], image_ids=["a.jpg"])


@one_interface_per_library
@pytest.mark.parametrize(
    ("target", "message"),
    [
        (make_targets([BOX_A, BOX_B], iscrowd=1), "None of the 2 targets counts"),
        (make_targets([[5, 5, 5, 9], [7, 7, 7, 7]]), "2 of 2 targets have no area"),
    ],
)
def test_unmatchable_targets_warn(interface, target, message):
    with pytest.warns(UserWarning, match=message):
        interface([make_preds([BOX_A])], [target])


@pytest.mark.parametrize("area", [0.0, 0.25])
def test_zero_or_normalized_areas_warn(area):
    with pytest.warns(UserWarning, match="`area` below 1"):
        am.mean_average_precision([make_preds([PIXEL_BOX])], [make_targets([PIXEL_BOX], area=area)])


@one_interface_per_library
@pytest.mark.parametrize(("shift", "direction"), [(-1, "lower"), (1, "higher")])
def test_off_by_one_labels_warn(interface, shift, direction):
    labels = [1, 2] * 6
    target = [make_targets([BOX_A], labels=label) for label in labels]
    with pytest.warns(UserWarning, match=f"in 12 of 12 images .* one {direction}"):
        interface([make_preds([BOX_A], labels=label + shift) for label in labels], target)
    assert interface([make_preds([FAR_BOX], labels=label) for label in labels], target)["map"] == 0


def test_off_by_one_labels_warn_if_a_third_of_the_targets_still_match():
    target = [make_targets([BOX_A], labels=2)] * 20 + [
        make_targets([BOX_A] * 2, labels=[1, 2])
    ] * 20
    preds = [make_preds([BOX_A], labels=1)] * 20 + [make_preds([BOX_A] * 2, labels=[0, 1])] * 20
    with pytest.warns(UserWarning, match="one lower"):
        am.mean_average_precision(preds, target)


@select_interfaces("numpy function", "strict32 function", "torch class")
@pytest.mark.parametrize(
    ("preds", "target", "message", "expected"),
    [
        (make_preds([BOX_A]), make_targets(), "No image has a target", -1),
        (make_preds([BOX_A]), make_targets([BOX_A], labels=-1), "No image has a target", -1),
        (make_preds(), make_targets([BOX_A]), "No image has a prediction", 0),
        (
            make_preds([BOX_A], labels=7),
            make_targets([BOX_A], labels=2),
            r"\(7 to 7\).*none in common",
            0,
        ),
    ],
)
def test_no_common_labels_warns(interface, preds, target, message, expected):
    with pytest.warns(UserWarning, match=message):
        assert interface([preds] * 12, [target] * 12)["map"] == expected
    assert interface([preds], [target])["map"] == expected  # no warning for a small batch


@select_interfaces("numpy function", "strict32 function", "torch class")
@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_xyxy_boxes_with_another_box_format_warn(interface, box_format):
    boxes = [[n, 2 * n, n + 10, 2 * n + 10] for n in range(100)]
    with pytest.warns(UserWarning, match="all 100 target boxes.*xyxy"):
        interface([make_preds([BOX_A])], [make_targets(boxes)], box_format=box_format)
    interface(
        [make_preds([BOX_A])], [make_targets([*boxes, [30, 30, 10, 10]])], box_format=box_format
    )


def test_sigmas_not_divided_by_ten_warn():
    sigmas = [0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2)]
    with pytest.warns(UserWarning, match="ten times COCO's"):
        am.mean_average_precision([], [], iou_type="keypoints", sigmas=sigmas)


@select_interfaces("jax class")
@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([1 - 1.5e-8, 1 - 2e-9], "rounds to 1 in float32"),
        ([0.5, 1 - 2e-9], "rounds to 1 in float32"),  # it could tie with a score of another batch
        ([1e-60, 1e-50], "distinct scores equal another"),
        ([2**30, 2**30 + 1], "distinct scores equal another"),
    ],
)
def test_scores_that_tie_in_float32_raise(interface, scores, message):
    from arraymetrics.jax import pad_batch

    interface.start()
    dataset = [make_preds([FAR_BOX, BOX_A], scores)], [make_targets([BOX_A])]
    mixed_libraries = dataset[0], interface.backend.convert(dataset[1])
    for inputs in (dataset, factories.pad_dataset(*dataset), mixed_libraries):
        with pytest.raises(ValueError, match=message):
            interface.update(*inputs)
    with pytest.raises(ValueError, match=message):
        pad_batch(interface.metric, *dataset, batch_size=1, pred_width=2, target_width=1)


@select_interfaces("jax class")
def test_scores_of_padding_may_tie_in_float32(interface):
    preds, target = factories.pad_dataset([make_preds([BOX_A], 0.7)], [make_targets([BOX_A])])
    interface.start()
    interface.update(preds | {"scores": np.nan_to_num(preds["scores"], nan=1 - 1e-9)}, target)
    assert interface.compute()["map"] == 1


def test_unknown_keyword_raises_type_error():
    with pytest.raises(TypeError, match=r"^mean_average_precision\(\) .*'iou_tresholds'"):
        am.mean_average_precision([], [], iou_tresholds=[0.5])
    assert (
        am.mean_average_precision(
            [make_preds([BOX_A])], [make_targets([BOX_A])], backend="pycocotools"
        )["map"]
        == 1
    )


@select_interfaces("torch class")
@pytest.mark.parametrize("id_type", ["int", "tensor", "float tensor", "tuple"])
def test_image_duplicated_across_ranks_counts_once(interface, id_type):
    import torch

    from arraymetrics.torch import MeanAveragePrecision

    convert_id = {
        "int": int,
        "tensor": lambda image_id: torch.tensor([image_id]),
        "float tensor": lambda image_id: torch.Tensor([image_id]),
        "tuple": lambda image_id: ("VOC2007", f"{image_id:06}"),
    }[id_type]

    def compute_synced_map(*shards):
        """Compute mAP over ranks; each shard lists (prediction, target, image_id)."""
        gathered = []

        def gather_states(data, group):
            gathered.append(data)
            return gathered if len(gathered) == len(shards) else [data]

        for shard in shards:
            metric = MeanAveragePrecision(
                dist_sync_fn=gather_states, distributed_available_fn=lambda: True
            )
            metric.update([], [])  # otherwise an empty shard would warn
            for pred, target, image_id in shard:
                pred, target = interface.backend.convert((pred, target))
                metric.update([pred], [target | {"image_id": convert_id(image_id)}])
            result = metric.compute()
        return float(result["map"])

    def compute_expected_map(*images):
        preds, target, _ = zip(*images, strict=True)
        return pytest.approx(oracle.evaluate(preds, target)["map"])

    correct = (make_preds([BOX_A], 0.5), make_targets([BOX_A]), 0)
    incorrect = (make_preds([FAR_BOX], 0.8), make_targets([BOX_B]), 1)
    same_id = (make_preds([BOX_B], 0.4), make_targets([BOX_B]), 0)
    no_targets = (make_preds([FAR_BOX]), make_targets(), 2)
    other_no_targets = (make_preds([BOX_B]), make_targets(), 2)
    for shards, expected_images in [
        ([[correct, incorrect], [same_id, correct]], [correct, incorrect, same_id]),
        ([[correct, correct], [incorrect]], [correct, correct, incorrect]),
        ([[correct, no_targets], [], [no_targets]], [correct, no_targets]),
        ([[correct, no_targets], [other_no_targets]], [correct, no_targets, other_no_targets]),
    ]:
        assert compute_synced_map(*shards) == compute_expected_map(*expected_images)


@pytest.mark.parametrize("name", ["max_dets", "diagnostics"])
def test_keyword_of_another_interface_raises_type_error(name):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
        am.mean_average_precision([], [], **{name: 1})
