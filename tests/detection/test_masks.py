"""Mask results against pycocotools."""

import tracemalloc

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import arraymetrics as am
from tests.backends import to_numpy
from tests.detection import factories, oracle
from tests.detection.factories import (
    BOX_A,
    add_box_masks,
    drop_fields,
    generate_dataset,
    make_preds,
    make_targets,
    map_field,
)
from tests.detection.interfaces import (
    ALL_OUTPUTS,
    eager_interfaces,
    main_interfaces,
    native_interfaces,
    one_jax_mode,
    select_interfaces,
    strict_warnings,
)

pytestmark = strict_warnings


def make_mask_dataset(make_image, seed, image_count=5):
    return [
        drop_fields(images, "boxes") for images in generate_dataset(make_image, seed, image_count)
    ]


@pytest.mark.parametrize("make_image", [factories.draw_random_masks, factories.draw_grid_masks])
@pytest.mark.parametrize("seed", range(2))
def test_default_settings_match_pycocotools(interface, make_image, seed):
    interface.check_against_pycocotools(*make_mask_dataset(make_image, seed), iou_type="segm")


@eager_interfaces
def test_padded_input_matches_pycocotools(interface):
    interface.check_against_pycocotools(
        *make_mask_dataset(factories.draw_random_masks, 2), iou_type="segm", input_format="padded"
    )


@eager_interfaces
@pytest.mark.parametrize("padding_key", ["labels", "valid"])
def test_trailing_padding_is_ignored(interface, padding_key):
    """Skipping trailing padding must not shift later rows. Some images have only padding."""
    preds, target = make_mask_dataset(factories.draw_random_masks, 2)
    preds[0], target[1] = (
        {key: values[:0] for key, values in image.items()} for image in (preds[0], target[1])
    )
    batches = factories.pad_dataset(preds, target)
    for batch in batches:
        is_valid = batch.pop("valid") & (batch["labels"] >= 0)
        order = np.arange(len(is_valid))[:, None], np.argsort(~is_valid, axis=1, stable=True)
        batch |= {
            "labels": np.where(is_valid, batch["labels"], -1 if padding_key == "labels" else 0)
        }
        batch |= {"valid": is_valid} if padding_key == "valid" else {}
        batch |= {name: column[order] for name, column in batch.items()}
    interface.start(iou_type="segm")
    interface.update(*interface.backend.convert(batches))
    interface.assert_matches(to_numpy(interface.compute()), preds, target, iou_type="segm")


@select_interfaces("jax function")
@pytest.mark.slow_on_jax
def test_lists_of_different_mask_sizes_match_pycocotools_on_jax(interface):
    preds = [
        add_box_masks(make_preds([BOX_A, factories.BOX_B]), size) for size in [(9, 31), (12, 25)]
    ]
    target = [add_box_masks(make_targets([[0, 0, 10, 7]]), size) for size in [(9, 31), (12, 25)]]
    interface.check_against_pycocotools(preds, target, iou_type="segm", input_format="list")


@one_jax_mode
@pytest.mark.slow_on_jax
def test_each_iou_type_computes_separate_areas(interface):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_random_masks, 3), iou_type=("bbox", "segm")
    )


@eager_interfaces
@pytest.mark.parametrize(
    "settings",
    [
        {"iou_type": ["segm", "bbox"], "average": "micro"},
        {"iou_type": "segm", "iou_thresholds": [1.0, 0.0, 0.2], "max_detection_thresholds": [1, 3]},
    ],
)
def test_custom_settings_match_pycocotools(interface, settings):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_grid_masks, 4, images=4), **settings
    )


@eager_interfaces
def test_explicit_areas_apply_to_both_iou_types(interface):
    preds, target = generate_dataset(factories.draw_random_masks, 5, images=3)
    target = [{**image, "area": 1024.0 * np.arange(len(image["labels"]))} for image in target]
    interface.check_against_pycocotools(preds, target, iou_type=("bbox", "segm"))


@one_jax_mode
@pytest.mark.slow_on_jax
def test_any_non_zero_byte_is_foreground(interface):
    def convert_to_bytes(masks):
        return masks * np.random.default_rng(0).choice(np.uint8([1, 2, 128, 255]), masks.shape)

    dataset = (
        map_field(images, "masks", convert_to_bytes)
        for images in make_mask_dataset(factories.draw_random_masks, 6, image_count=3)
    )
    interface.check_against_pycocotools(*dataset, iou_type="segm")


@native_interfaces
@pytest.mark.parametrize("size", [(1, 1), (1, 7), (3, 21), (8, 8), (5, 13)])
def test_small_strided_masks_match_pycocotools(interface, size):
    rng = np.random.default_rng(0)
    preds, target = (
        [{**make_image([BOX_A] * 9), "masks": np.asfortranarray(rng.random((9, *size)) < 0.8)}]
        for make_image in (make_preds, make_targets)
    )
    interface.check_against_pycocotools(preds, target, iou_type="segm")


@main_interfaces
@pytest.mark.slow_on_jax
def test_pixel_counts_are_exact_beyond_float32_precision(interface):
    """One pixel decides between an IoU of 0.75 and one just under it."""
    full_masks = np.ones((2, 5000, 4600), bool)
    partial_masks = full_masks & (np.arange(5000) < 3750)[:, None]
    partial_masks[1, 0, 0] = False
    preds, target = (
        make_preds([BOX_A, BOX_A], labels=[0, 1]),
        make_targets([BOX_A, BOX_A], labels=[0, 1]),
    )
    dataset = [{**preds, "masks": partial_masks}], [{**target, "masks": full_masks}]
    result = interface(*dataset, iou_type="segm", class_metrics=True, input_format="list")
    np.testing.assert_allclose(result["map_per_class"][:2], [0.6, 0.5], atol=1e-6)


def test_nan_score_is_a_false_positive(interface):
    dataset = [add_box_masks(make_preds([BOX_A], np.nan))], [add_box_masks(make_targets([BOX_A]))]
    with pytest.warns(UserWarning, match="^1 predictions have"):
        result = interface(*(drop_fields(images, "boxes") for images in dataset), iou_type="segm")
    assert result["map"] == 0


def test_malformed_masks_raise(interface):
    preds, target = [add_box_masks(make_preds([BOX_A]))], [add_box_masks(make_targets([BOX_A]))]
    with pytest.raises(TypeError, match="masks"):
        interface(map_field(preds, "masks", str), target, iou_type="segm", input_format="list")
    for invalid_preds in [
        drop_fields(preds, "masks"),
        map_field(preds, "masks", lambda masks: masks[:, 1:]),
        map_field(preds, "masks", lambda masks: masks.transpose(0, 2, 1)),
        map_field(preds, "masks", lambda masks: masks[[0, 0]]),
    ]:
        with pytest.raises(ValueError, match="masks"):
            interface(invalid_preds, target, iou_type="segm", input_format="list")


def make_tables():
    """Return a data set of 128x128 images, and the same data as luxonis-train's tables."""
    rng = np.random.default_rng(0)
    preds, target = (
        [add_box_masks(image, (128, 128)) for image in drop_fields(images, "iscrowd")]
        for images in generate_dataset(factories.draw_grid_boxes, 8, images=3)
    )
    target = map_field(target, "masks", lambda masks: masks & (rng.random(masks.shape) < 0.9))
    rows = [
        np.column_stack(
            [np.full(len(image["labels"]), index), image["labels"], image["boxes"] / 128]
        )
        for index, image in enumerate(factories.convert_box_format(target, "xywh"))
    ]
    tables = {
        "boundinbox": [
            np.column_stack([image["boxes"], image["scores"], image["labels"]]) for image in preds
        ],
        "target_boundingbox": np.vstack(rows),
        "masks": [image["masks"].astype(np.float32) for image in preds],
        "target_masks": np.vstack([image["masks"] for image in target]).astype(np.float32),
    }
    return preds, target, tables


@one_jax_mode
@pytest.mark.slow_on_jax
def test_list_helpers_and_postprocessing_match_pycocotools(interface):
    preds, target, tables = make_tables()
    settings = {"iou_type": ("bbox", "segm"), "class_metrics": True}
    interface.start(**settings)
    lists = am.compute_metric_lists(**interface.backend.convert(tables), height=128, width=128)
    interface.update(*lists)
    names = dict(enumerate(["person", "traffic light", "cat", "dog"]))
    main, others = to_numpy(am.postprocess_metrics(interface.compute(), names, "segm_map", None))

    expected = oracle.evaluate(preds, target, **settings)
    precision, recall = expected["bbox_map_medium"], expected["bbox_mar_medium"]
    interface.assert_equal({"main": main}, {"main": expected["segm_map"]})
    assert others["bbox_f1_medium"] == pytest.approx(2 / (1 / precision + 1 / recall), abs=1e-6)
    traffic_light_map = others["segm_map_per_class_traffic_light"]
    assert traffic_light_map == pytest.approx(expected["segm_map_per_class"][1], abs=1e-6)
    assert not {"classes", "segm_map", "segm_map_per_class"} & set(others)


@select_interfaces("numpy function", "torch function", "jax function")
@pytest.mark.slow_on_jax
def test_batch_helper_and_f1_match_pycocotools_under_jit(interface):
    preds, target, tables = make_tables()
    batch, _ = factories.pad_dataset(preds, target, (32, 16))
    labels = np.where(batch["valid"], batch["labels"], -1)
    tables["boundinbox"] = np.dstack([batch["boxes"], batch["scores"], labels])
    tables["masks"] = batch["masks"]
    settings = {"iou_type": "segm", "num_classes": 2, **ALL_OUTPUTS}

    def run_step(tables):
        inputs = am.compute_metric_batch(**tables, height=128, width=128, max_targets=16)
        return am.add_f1_metrics(am.mean_average_precision(*inputs, **settings))

    result = to_numpy(interface.backend.jit(run_step)(interface.backend.convert(tables)))
    interface.assert_equal(result, oracle.evaluate(preds, target, **settings))
    assert 0 < result["f1_medium"] < 1


@native_interfaces
@pytest.mark.parametrize("row_counts", [(10, 20), (20, 10)])
@pytest.mark.parametrize(("removed_pixels", "expected"), [(0, 1), (1, 0)])
def test_pair_exactly_at_the_lowest_threshold_is_not_pruned(
    interface, row_counts, removed_pixels, expected
):
    masks = [np.repeat((np.arange(20) < count)[None, :, None], 24, 2) for count in row_counts]
    masks[np.argmin(row_counts)][0, 0, :removed_pixels] = False
    dataset = (
        [{**make_preds([BOX_A]), "masks": masks[0]}],
        [{**make_targets([BOX_A]), "masks": masks[1]}],
    )
    result = interface(*dataset, iou_type="segm", input_format="list")
    assert result["map_50"] == pytest.approx(expected)


@native_interfaces
@pytest.mark.parametrize("make_image", [factories.draw_random_masks, factories.draw_grid_masks])
@pytest.mark.parametrize("thresholds", [None, [0.0, 0.5], [0.1], [0.75, 1.0]])
def test_pruning_drops_no_matching_pair(interface, make_image, thresholds):
    """The other tests request `extended_summary`, which turns the pruning off."""
    settings = {"iou_type": "segm", "iou_thresholds": thresholds, "class_metrics": True}
    for seed in range(3):
        dataset = make_mask_dataset(make_image, seed)
        interface.assert_matches(interface(*dataset, **settings), *dataset, **settings)


@select_interfaces("torch class")
@pytest.mark.parametrize("average", ["macro", "micro"])
def test_buffered_and_unbuffered_batches_keep_their_order(interface, average):
    """All scores tie, so the result depends on the order of the updates."""
    rng = np.random.default_rng(0)

    def draw_image(make_image, count):
        labeled = make_image([BOX_A] * count, labels=rng.integers(2, size=count))
        return {**labeled, "masks": rng.random((count, 4, 6)) < 0.6}

    counts = [(9, 3), (9, 129), (4, 0), (0, 5), (30, 128), (9, 200), (9, 2)]
    preds = drop_fields([draw_image(make_preds, count) for count, _ in counts], "boxes")
    target = drop_fields([draw_image(make_targets, count) for _, count in counts], "boxes")
    settings = {"iou_type": "segm", "average": average, "class_metrics": True}
    interface.start(**settings)
    for pair in zip(preds, target, strict=True):
        interface.update(*interface.backend.convert([[image] for image in pair]))
    interface.assert_matches(to_numpy(interface.compute()), preds, target, **settings)


@native_interfaces
@pytest.mark.parametrize("size", [(2, 2040), (255, 8), (3, 4088)])
def test_full_masks_do_not_overflow_pixel_sums(interface, size):
    full_masks = np.ones((1, *size), bool)
    half_masks = full_masks & (np.arange(size[1]) < size[1] // 2)
    dataset = (
        [{**make_preds([BOX_A]), "masks": half_masks}],
        [{**make_targets([BOX_A]), "masks": full_masks}],
    )
    assert interface(*dataset, iou_type="segm", input_format="list")["map"] == pytest.approx(0.1)


def encode_dataset(images):
    return [
        image | {"masks": [coco_mask.encode(np.asfortranarray(m, np.uint8)) for m in masks]}
        for image in images
        for masks in [to_numpy(image["masks"])]
    ]


@eager_interfaces
@pytest.mark.parametrize("average", ["macro", "micro"])
@pytest.mark.parametrize("encoded", ["preds", "target", "both"])
def test_run_length_masks_match_pycocotools(interface, encoded, average):
    preds, target = generate_dataset(factories.draw_random_masks, 3)
    inputs = dict(zip(("preds", "target"), interface.backend.convert((preds, target)), strict=True))
    for role in inputs.keys() if encoded == "both" else [encoded]:
        inputs[role] = encode_dataset(inputs[role])
    settings = {"iou_type": "segm", "average": average, "class_metrics": True}
    interface.start(**settings)
    interface.update(*inputs.values())
    interface.assert_matches(to_numpy(interface.compute()), preds, target, **settings)


@eager_interfaces
def test_run_length_masks_are_not_decoded(interface):
    side = 8000
    runs = [[100 * side, (200 + 10 * index) * side] for index in range(300)]
    rles = [{"size": [side, side], "counts": [*pair, side * side - sum(pair)]} for pair in runs]
    arrays = {"labels": np.arange(300), "scores": np.ones(300)}
    images = [interface.backend.convert(arrays) | {"masks": rles}]
    interface.start(iou_type="segm", max_detection_thresholds=[1, 10, 300])
    tracemalloc.start()
    try:
        interface.update(images, images)
        assert tracemalloc.get_traced_memory()[1] < side * side
    finally:
        tracemalloc.stop()
    assert interface.compute()["map"] == 1


@pytest.mark.backends("numpy")
@pytest.mark.parametrize("mask_format", ["floats", "rle"])
def test_conversion_to_boolean_masks_has_bounded_peak_memory(backend, tuning, mask_format):
    tuning(copied_mask_block_rows=64, threads=1)
    plane = np.ones((512, 512, 1), np.uint8, order="F")
    masks = plane.T.astype(np.float32) if mask_format == "floats" else coco_mask.encode(plane)
    images = [{"masks": masks, "labels": np.array([0]), "scores": np.array([1.0])}] * 30
    am.mean_average_precision(images[:1], images[:1], iou_type="segm")  # imports and caches
    tracemalloc.start()
    try:
        assert am.mean_average_precision(images, images, iou_type="segm")["map"] == 1
        assert tracemalloc.get_traced_memory()[1] < 15 * plane.size
    finally:
        tracemalloc.stop()
