"""Public data sets, against the results that pycocotools computes from their files."""

import functools
import json

import numpy as np
import pytest
from pycocotools.coco import COCO

from tests.detection.interfaces import main_interfaces, one_jax_mode, strict_warnings
from tests.detection.oracle import KEYPOINT_SUMMARY_KEYS, SUMMARY_KEYS

pytestmark = [
    strict_warnings,
    pytest.mark.cross_section,
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),
]


def build_image(coco, image, annotations, iou_type, fields):
    """Build one image's arrays; `fields` maps each key to its COCO name, dtype and row shape."""
    columns = {"labels": np.array([annotation["category_id"] for annotation in annotations], int)}
    for key, (name, dtype, shape) in fields.items():
        columns[key] = np.array([annotation[name] for annotation in annotations], dtype).reshape(
            -1, *shape
        )
    if iou_type == "segm":
        masks = np.array([coco.annToMask(annotation) for annotation in annotations], bool)
        columns["masks"] = masks.reshape(-1, image["height"], image["width"])
    return columns


def load_dataset(directory, entry):
    """Load the predictions and the targets, sorted by image id."""
    coco, results = COCO(directory / entry["gt"]), json.loads((directory / entry["dt"]).read_text())
    iou_type = entry["iou_type"]
    box_fields = {} if iou_type == "segm" else {"boxes": ("bbox", float, (4,))}
    shape_fields = (
        {"keypoints": ("keypoints", float, (17, 3))} if iou_type == "keypoints" else box_fields
    )
    pred_fields = shape_fields | {"scores": ("score", float, ())}
    target_fields = (
        shape_fields | box_fields | {"area": ("area", float, ()), "iscrowd": ("iscrowd", int, ())}
    )
    preds, target = [], []
    for image_id, image in sorted(coco.imgs.items()):
        convert_annotations = functools.partial(build_image, coco, image)
        preds.append(
            convert_annotations(
                [annotation for annotation in results if annotation["image_id"] == image_id],
                iou_type,
                pred_fields,
            )
        )
        target.append(convert_annotations(coco.imgToAnns[image_id], iou_type, target_fields))
    return preds, target


def pad_masks_to_640(images):
    """Pad in place with zeros, which changes no result, so that JAX compiles for one shape."""
    for image in images:
        margins = (0, 0), *((0, 640 - length) for length in image["masks"].shape[1:])
        image["masks"] = np.pad(image["masks"], margins)


def assert_matches_recorded(interface, directory, name, widths):
    entry = json.loads((directory / "expected.json").read_text())["results"][name]
    settings = {"iou_type": entry["iou_type"], "box_format": "xywh"}
    preds, target = load_dataset(directory, entry)
    if interface.is_jax:
        settings |= {"num_classes": 91, "class_metrics": False, "extended_summary": False}
        if entry["iou_type"] == "segm":
            pad_masks_to_640(preds + target)
    result = interface(preds, target, widths=widths, **settings)
    keys = KEYPOINT_SUMMARY_KEYS if entry["iou_type"] == "keypoints" else SUMMARY_KEYS
    interface.assert_equal(result, dict(zip(keys, entry["stats"], strict=True)))


@pytest.mark.parametrize(
    ("directory", "name"),
    [("coco-val2014-100", "bbox"), ("coco-val2017-yolact-100", "yolact_base"), ("voc-100", "bbox")],
)
@pytest.mark.slow_on_jax
def test_box_results_match_known_values(interface, data, directory, name):
    assert_matches_recorded(interface, data / directory, name, (100, 64))


@main_interfaces
@pytest.mark.slow_on_jax
def test_mask_results_match_pycocotools(interface, data):
    assert_matches_recorded(interface, data / "coco-val2014-100", "segm", (39, 44))


@one_jax_mode
@pytest.mark.slow_on_jax
def test_keypoint_results_match_pycocotools(interface, data):
    assert_matches_recorded(interface, data / "keypoints-coco", "4img", None)
