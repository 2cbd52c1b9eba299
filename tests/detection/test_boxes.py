"""Box results against pycocotools, including the full precision, recall and score arrays."""

import functools

import numpy as np
import pytest

from tests.detection import factories
from tests.detection.factories import (
    convert_box_format,
    generate_dataset,
    make_preds,
    make_targets,
    map_field,
)
from tests.detection.interfaces import (
    all_interfaces,
    eager_interfaces,
    main_interfaces,
    native_interfaces,
    one_jax_mode,
    select_interfaces,
    strict_warnings,
)

pytestmark = strict_warnings

IMAGE_GENERATORS = [
    factories.draw_random_boxes,
    factories.draw_crowds,
    factories.draw_tied_scores,
    factories.draw_grid_boxes,
    factories.draw_area_bound_boxes,
    factories.draw_explicit_areas,
    factories.draw_overlap_chain,
    factories.draw_duplicate_boxes,
    factories.draw_threshold_pairs,
]
MANY_LANE_SETTINGS = {
    "iou_thresholds": [0.9, 0.0, 1.0, 0.25, *(n / 32 for n in range(29, 10, -1))],
    "rec_thresholds": [0.0, 0.7, 1 / 3, 0.25, 1.0],
    "max_detection_thresholds": [7, 2],
    "area_ranges": {"dot": (0, 0), "low": (0, 2048), "high": (1024, 1e10), "mid": (512, 4096)},
}
SETTINGS = {
    "threshold 0": {"iou_thresholds": [0.0]},
    "threshold 1": {"iou_thresholds": [1.0]},
    "one threshold": {"iou_thresholds": [0.5]},
    "low thresholds": {"iou_thresholds": [0.05, 0.1, 0.3, 0.49]},
    "unsorted thresholds": {"iou_thresholds": [0.75, 0.3, 0.5, 0.75, 0.6]},
    "32 lanes": {"iou_thresholds": [n / 10 for n in range(2, 10)]},
    "64 lanes": {"iou_thresholds": [n / 20 for n in range(4, 20)]},
    "280 lanes": {"iou_thresholds": [n / 80 for n in range(10, 80)], "rec_thresholds": [0.1, 0.3]},
    "eleven recalls": {"rec_thresholds": np.linspace(0, 1, 11).tolist()},
    "decimal recalls": {"rec_thresholds": [n / 100 for n in range(101)]},
    "one recall": {"rec_thresholds": [0.0]},
    "one detection limit": {"max_detection_thresholds": [1]},
    "small detection limits": {"max_detection_thresholds": [1, 2, 3]},
    "five unsorted detection limits": {"max_detection_thresholds": [300, 2, 5, 1, 10**6]},
    "custom range named all": {"area_ranges": {"all": (256, 4096), "huge": (4096, 1e10)}},
    "micro with detection limits": {"average": "micro", "max_detection_thresholds": [1, 3, 8]},
}


@pytest.mark.parametrize("make_image", IMAGE_GENERATORS)
def test_default_settings_match_pycocotools(interface, make_image):
    for seed in range(1 if interface.backend.name.startswith("strict") else 3):
        interface.check_against_pycocotools(*generate_dataset(make_image, seed))


@all_interfaces
@pytest.mark.slow_on_jax
def test_padded_input_matches_pycocotools(interface):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_tied_scores, 3, images=11), input_format="padded"
    )


@one_jax_mode
def test_list_input_matches_pycocotools(interface):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_grid_boxes, 4, images=2), input_format="list"
    )


@native_interfaces
def test_many_images_match_pycocotools(interface):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_tied_scores, 5, images=150)
    )


@one_jax_mode
@pytest.mark.parametrize("make_image", [factories.draw_grid_boxes, factories.draw_tied_scores])
@pytest.mark.slow_on_jax
def test_micro_average_matches_pycocotools(interface, make_image):
    interface.check_against_pycocotools(*generate_dataset(make_image, 6), average="micro")


@pytest.mark.parametrize("make_image", [factories.draw_grid_boxes, factories.draw_duplicate_boxes])
@pytest.mark.slow_on_jax
def test_custom_settings_with_more_than_64_lanes_match_pycocotools(interface, make_image):
    interface.check_against_pycocotools(*generate_dataset(make_image, 7), **MANY_LANE_SETTINGS)


@eager_interfaces
@pytest.mark.parametrize("name", SETTINGS)
def test_custom_settings_match_pycocotools(interface, name):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_grid_boxes, 8, images=5), **SETTINGS[name]
    )


@native_interfaces
@pytest.mark.parametrize("name", SETTINGS)
def test_custom_settings_match_pycocotools_on_fractional_boxes(interface, name):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_crowds, 9, images=4), **SETTINGS[name]
    )


@eager_interfaces
@pytest.mark.parametrize("range_count", [3, 4])
def test_area_ranges_accept_a_list(interface, range_count):
    named_ranges = {
        "all": (0, 1e10),
        "small": (0, 500),
        "medium": (500, 3000),
        "large": (3000, 1e10),
    }
    dataset = generate_dataset(factories.draw_random_boxes, 10, images=3)
    actual = interface(
        *dataset, area_ranges=[list(bounds) for bounds in named_ranges.values()][-range_count:]
    )
    interface.assert_matches(actual, *dataset, area_ranges=named_ranges)


def test_threshold_comparison_is_exact_where_float32_division_is_not(interface):
    result = interface([make_preds([[0, 0, 1049, 722]])], [make_targets([[0, 0, 1139, 1023]])])
    interface.assert_equal(result, {"map": 0.3})


@main_interfaces
@pytest.mark.slow_on_jax
def test_long_overlap_chains_match_pycocotools(interface):
    dataset = generate_dataset(
        functools.partial(factories.draw_overlap_chain, length=140), 11, images=3
    )
    interface.check_against_pycocotools(*dataset, widths=factories.LARGE_PADDED_WIDTHS)


@pytest.mark.parametrize("target_count", [20, 100, 200])
def test_recalls_equal_to_thresholds_match_pycocotools(interface, target_count):
    """Ten of pycocotools' recall thresholds lie one ulp above their decimal."""
    boxes = np.array(factories.make_box_row(10))
    pred_boxes = np.stack([boxes, boxes + 500], axis=1).reshape(-1, 4)
    preds = [
        make_preds(pred_boxes, 1 - (20 * index + np.arange(20)) / 512)
        for index in range(target_count // 10)
    ]
    interface.check_against_pycocotools(preds, [make_targets(boxes)] * len(preds))


@eager_interfaces
@pytest.mark.parametrize("box_format", ["xywh", "cxcywh"])
def test_box_formats_match_pycocotools(interface, box_format):
    for make_image in (factories.draw_random_boxes, factories.draw_grid_boxes):
        dataset = (
            convert_box_format(images, box_format)
            for images in generate_dataset(make_image, 12, images=4)
        )
        interface.check_against_pycocotools(*dataset, box_format=box_format)


@pytest.mark.slow_on_jax
def test_decimal_xywh_boxes_match_pycocotools(interface):
    """In float64, the last bit breaks ties between decimal boxes, as it does in pycocotools."""
    make_image = (
        factories.draw_grid_boxes if interface.backend.has_float64 else factories.draw_random_boxes
    )
    for seed in range(2):
        dataset = (
            map_field(
                convert_box_format(images, "xywh"),
                "boxes",
                lambda boxes: (boxes * 0.7 + [0.1, 3.3, 0, 0]).round(2),
            )
            for images in generate_dataset(make_image, seed)
        )
        interface.check_against_pycocotools(*dataset, box_format="xywh")


@one_jax_mode
@pytest.mark.slow_on_jax
def test_image_sizes_scale_normalized_boxes(interface):
    preds, target = (
        convert_box_format(images, "cxcywh")
        for images in generate_dataset(factories.draw_grid_boxes, 13)
    )
    sizes = np.array([[256, 512], [1024, 128]] * 4)

    def normalize_boxes(images):
        scales = np.tile(sizes[:, ::-1], 2)
        return [
            {**image, "boxes": image["boxes"] / scale}
            for image, scale in zip(images, scales, strict=True)
        ]

    settings = {"box_format": "cxcywh", "class_metrics": True, "extended_summary": True}
    result = interface(
        normalize_boxes(preds), normalize_boxes(target), image_sizes=sizes, **settings
    )
    interface.assert_matches(result, preds, target, **settings)


@eager_interfaces
def test_sparse_labels_match_pycocotools(interface):
    labels = np.array([2**31 - 2, 0, 70_000, 5])
    interface.check_against_pycocotools(
        *(
            map_field(images, "labels", labels.take)
            for images in generate_dataset(factories.draw_random_boxes, 14)
        )
    )


@select_interfaces("numpy function", "strict32 function", "torch function")
def test_num_classes_lists_absent_classes(interface):
    interface.check_against_pycocotools(
        *generate_dataset(factories.draw_grid_boxes, 15, images=3), num_classes=6
    )


def test_scores_are_compared_at_full_precision(interface):
    score_difference = 1e-12 if interface.backend.has_float64 else 2**-24
    preds = [
        make_preds([factories.FAR_BOX, factories.BOX_A], [0.5, 0.5 + score_difference]),
        make_preds([factories.FAR_BOX], 0.5 + 2 * score_difference),
    ]
    interface.check_against_pycocotools(preds, [make_targets([factories.BOX_A]), make_targets()])
