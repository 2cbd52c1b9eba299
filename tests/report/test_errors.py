"""TIDE's error types: by hand, against a second evaluation, and against tidecv and hotcoco."""

import json

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.io import load_coco
from tests.detection.factories import BOX_A, BOX_B, FAR_BOX, make_preds, make_targets
from tests.report.cases import make_case, parametrize_protocols

TIDE_NAMES = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
# hotcoco 1.3.0's `tide_errors()`, which averages over the classes with targets too.
HOTCOCO_GAINS = (0.04788, 0.09147, 0.00400, 0.00040, 0.03044, 0.05045)


def test_one_error_of_each_type():
    far, third = [200, 0, 210, 10], [40, 0, 50, 10]
    boxes = [BOX_A, BOX_A, BOX_B, [40, 0, 50, 5], [40, 0, 44, 10], [20, 0, 24, 10], FAR_BOX]
    preds = make_preds(boxes, [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3], [0, 0, 0, 0, 0, 0, 0])
    report = am.detection_report([preds], [make_targets([BOX_A, BOX_B, third, far], [0, 1, 0, 1])])
    pred_errors, target_errors = (columns["error"].tolist() for columns in report.matches())
    assert pred_errors == [
        "",
        "duplicate",
        "classification",
        "",
        "localization",
        "both",
        "background",
    ]
    assert target_errors == ["", "classification", "", "missed"]
    errors = report.errors()
    assert [count for count, _ in errors.values()] == [1] * 6
    assert errors.duplicate == errors["duplicate"] == (1, pytest.approx(50 / 101 / 6 / 2))
    assert "\nduplicate       a better score had the target           1  0.041\n" in str(errors)


def fix_errors(case, matches, error_type):
    """Return a copy of `case` in which every error of `error_type` is fixed."""
    preds, target = ([{key: v.copy() for key, v in image.items()} for image in s] for s in case)
    images, columns = (
        (target, matches.targets) if error_type == "missed" else (preds, matches.predictions)
    )
    for image, index in zip(
        *(columns[k][columns["error"] == error_type] for k in ("image", "index")), strict=True
    ):
        images[image]["labels"][index] = -1
    target_rows = zip(*(matches.targets[k] for k in ("image", "index", "error")), strict=True)
    for image, index, _ in (
        target_row for target_row in target_rows if target_row[2] == error_type != "missed"
    ):
        image_preds, image_targets = case[0][image], case[1][image]
        ious = am.box_iou(image_preds["boxes"], image_targets["boxes"]) * (
            image_targets["iscrowd"] == 0
        )
        is_same_class = image_preds["labels"][:, None] == image_targets["labels"]
        is_nearest = (ious * (is_same_class == (error_type == "localization"))).argmax(
            axis=1
        ) == index
        has_error_type = columns["error"][columns["image"] == image] == error_type
        best = np.argmax(image_preds["scores"] * (is_nearest & has_error_type))
        for key in ("boxes", "labels"):
            preds[image][key][best] = image_targets[key][index]
    return preds, target


@pytest.mark.parametrize("seed", [1, 2])
def test_gain_equals_the_ap_increase_of_the_fixed_input(seed):
    case = make_case({}, seed)
    report = am.detection_report(*case)
    for error_type, (count, gain) in report.errors().items():
        fixed_result = am.mean_average_precision(
            *fix_errors(case, report.matches(), error_type), iou_thresholds=[0.5]
        )
        assert count
        assert gain == pytest.approx(fixed_result["map"] - report.summary["map_50"], abs=1e-12), (
            error_type
        )


@parametrize_protocols
def test_gains_follow_the_protocol(settings):
    case = make_case(settings)
    report = am.detection_report(*case, **settings)
    fixed_result = am.mean_average_precision(
        *fix_errors(case, report.matches(), "background"), **settings
    )
    gain = report.errors().background.gain
    assert 0 < gain == pytest.approx(fixed_result["map_50"] - report.summary["map_50"], abs=1e-12)


@pytest.mark.parametrize(
    ("directory", "name", "gains"),
    [("coco-val2014-100", "bbox", None), ("coco-val2017-yolact-100", "yolact_base", HOTCOCO_GAINS)],
)
def test_real_files_agree_with_tidecv_and_hotcoco(data, directory, name, gains):
    entry = json.loads((data / directory / "expected.json").read_text())["results"][name]
    counts = json.loads((data / directory / "expected_tide.json").read_text())["counts"]
    report = load_coco(data / directory / entry["gt"], data / directory / entry["dt"]).report()
    errors = report.errors().values()
    assert [error.count for error in errors] == [counts[name] for name in TIDE_NAMES]
    assert gains is None or [error.gain for error in errors] == pytest.approx(gains, abs=5e-6)
    # An index is a position in the file.
    results, preds = json.loads((data / directory / entry["dt"]).read_text()), report.matches()[0]
    for key, column in (("image_id", "image"), ("category_id", "label")):
        assert [results[index][key] for index in preds["index"]] == preds[column].tolist()
