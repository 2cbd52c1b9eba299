"""Thresholds, miss rates and calibration, against pycocotools' matches and recorded results."""

import gzip
import json

import numpy as np
import pytest
from matplotlib.figure import Figure

from arraymetrics.io import load_coco
from arraymetrics.report import detection_report
from arraymetrics.report._detection.confidence_sections import (
    iter_calibration_parts,
    iter_label_error_parts,
)
from tests.detection import factories
from tests.detection.factories import BOX_A, BOX_B, FAR_BOX, make_preds, make_targets
from tests.report.reference import ReferenceOutcomes, run_cocoeval

LIMITS = [
    *(("min_precision", limit) for limit in (0, 0.3, 0.5, 1)),
    *(("min_recall", limit) for limit in (0, 0.25, 0.5, 1)),
    *(("max_fppi", limit) for limit in (0, 0.25, 1, np.inf)),
]


def search_threshold(reference, categories, image_count, name, limit):
    """Try every score, and return the expected one with its tp, fp and fn."""
    best = np.inf, *reference.count_outcomes(categories, np.inf)
    scores = {score for category in categories for score, _ in reference.preds[category]}
    for score in sorted(scores, reverse=True):
        tp, fp, fn = reference.count_outcomes(categories, score)
        qualifies = {
            "min_precision": tp / (tp + fp) >= limit,
            "min_recall": not best[1] and tp / max(tp + fn, 1) >= limit,
            "max_fppi": fp / image_count <= limit,
        }
        if qualifies[name] and tp > best[1]:
            best = score, tp, fp, fn
    return best


@pytest.mark.filterwarnings("ignore:No score threshold")
@pytest.mark.parametrize("make_image", [factories.draw_crowds, factories.draw_tied_scores])
def test_thresholds_agree_with_a_search_of_pycocotools_matches(make_image):
    case = factories.generate_dataset(make_image, seed=1)
    report = detection_report(*case)
    classes = report.classes.tolist()
    reference = ReferenceOutcomes(run_cocoeval(*case, classes), 0.6)
    for name, limit in LIMITS:
        actual = report.find_threshold(**{name: limit}, iou=0.6)
        arguments = len(case[0]), name, limit
        assert actual.overall[:4] == search_threshold(reference, classes, *arguments)
        expected = [search_threshold(reference, [label], *arguments) for label in classes]
        np.testing.assert_array_equal(np.transpose(actual.per_class[:4]), expected)
        assert report.at(actual.overall.score, 0.6).micro == actual.overall


def test_tied_scores_are_not_split_and_an_unreachable_limit_warns():
    report = detection_report([make_preds([BOX_A, FAR_BOX], 0.5)], [make_targets([BOX_A])])
    assert report.find_threshold(min_precision=0.5).overall[:4] == (0.5, 1, 1, 0)
    with pytest.warns(UserWarning, match="min_precision=0.9") as records:
        assert report.find_threshold(min_precision=0.9).overall[:4] == (np.inf, 0, 0, 1)
    assert records[0].filename == __file__
    assert report.compute_miss_rate().fppi.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({}, "exactly one of"),
        ({"min_precision": 0.5, "max_fppi": 1}, "exactly one of"),
        ({"min_precision": 90}, "from 0 to 1, got 90"),
        ({"min_recall": np.nan}, "`min_recall`"),
        ({"max_fppi": -1}, "`max_fppi`"),
        ({"max_fppi": "1"}, "`max_fppi`"),
    ],
)
def test_invalid_limits_raise(limits, message):
    with pytest.raises(ValueError, match=message):
        detection_report([], []).find_threshold(**limits)


def test_miss_rate_counts_empty_images_and_is_one_before_the_first_point():
    preds = [make_preds([FAR_BOX, BOX_A, BOX_B], [0.9, 0.8, 0.7], [0, 0, 1]), make_preds()]
    target = [make_targets([BOX_A, BOX_B, BOX_B], [0, 0, 1]), make_targets()]
    report = detection_report(preds, target, class_names=["cat", "dog"])
    curve = report.compute_miss_rate(of="cat")
    assert curve.score.tolist() == [np.inf, 0.9, 0.8]
    assert (curve.fppi.tolist(), curve.miss_rate.tolist()) == ([0, 0.5, 0.5], [1, 1, 0.5])
    # Two of the nine FPPI values, and five of the six, are at least 0.5.
    assert curve[:2] == pytest.approx((0.5 ** (2 / 9), 0.5 * 5 / 6))
    assert report.compute_miss_rate(of="dog")[:2] == (0, 1)
    assert report.compute_miss_rate().log_average == pytest.approx((1 / 3) ** (2 / 9))


def load_kaist(directory, model_name):
    """Load the predictions, and the targets of the benchmark's setting "Reasonable"."""
    ground_truth = json.loads(gzip.decompress((directory / "gt.json.gz").read_bytes()))
    people = [row for row in ground_truth["annotations"] if row["category_id"] == 1]
    columns = {key: np.array([row[key] for row in people]) for key in people[0]}
    boxes = columns["bbox"]
    is_inside = ((boxes[:, :2] >= 5) & (boxes[:, :2] + boxes[:, 2:] <= [635, 507])).all(axis=1)
    is_reasonable = is_inside & (columns["height"] >= 55) & (columns["occlusion"] != 2)
    target = {"image_id": columns["image_id"], "boxes": boxes, "labels": np.zeros(len(boxes), int)}
    target["iscrowd"] = ~is_reasonable | (columns["ignore"] == 1)
    rows = np.loadtxt(directory / f"dt_{model_name}.txt.gz", delimiter=",")
    preds = {"image_id": rows[:, 0].astype(int) - 1, "boxes": rows[:, 1:5], "scores": rows[:, 5]}
    preds["labels"] = np.zeros(len(rows), int)
    return preds, target, np.arange(len(ground_truth["images"]))


@pytest.mark.parametrize("model_name", ["MLPD", "MBNet", "MSDS-RCNN"])
def test_miss_rate_and_froc_match_the_references_on_kaist(data, model_name):
    directory = data / "kaist-three-detectors"
    results = json.loads((directory / "expected.json").read_text())["results"][model_name]
    preds, target, image_ids = load_kaist(directory, model_name)
    settings = {"box_format": "xywh", "iou_thresholds": [0.5], "max_detection_thresholds": [1000]}
    report = detection_report(preds, target, image_ids=image_ids, diagnostics=False, **settings)
    for name, ids in {"all": image_ids, "day": image_ids[:1455], "night": image_ids[1455:]}.items():
        expected = results[name]["log_average_miss_rate"], results[name]["froc_monai"]
        assert report.subset(ids).compute_miss_rate()[:2] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", ["coco-val2014-100", "coco-val2017-yolact-100"])
def test_calibration_matches_netcal(data, name):
    entry = json.loads((data / "calibration-lrp/expected.json").read_text())["results"][name]
    dataset = load_coco(data / name / "gt.json", data / name / entry["dt"])
    actual, expected = dataset.report(diagnostics=False).compute_calibration(), entry["netcal"]
    assert actual.counts.sum() == expected["detections"]
    errors = expected["d_ece_10_bins"], expected["mce_10_bins"]
    assert (actual.ece, actual.mce) == pytest.approx(errors, abs=1e-12)


def test_calibration_bins_include_their_lower_edge_and_omit_ignored_predictions():
    preds = [make_preds([BOX_A, FAR_BOX, FAR_BOX, BOX_B], [1, 0.75, 0, 0.3], [0, 0, 1, 1])]
    report = detection_report(preds, [make_targets([BOX_A, BOX_B], [0, 1], iscrowd=[0, 1])])
    calibration = report.compute_calibration(bin_count=4)
    assert calibration.counts.tolist() == [1, 0, 0, 2]
    assert calibration.mean_score.tolist() == [0, -1, -1, 0.875]
    assert calibration.precision.tolist() == [0, -1, -1, 0.5]
    assert calibration[:2] == (0.25, 0.375)
    assert report.compute_calibration(4, of=0).ece == 0.375
    ax = report.plot_calibration(4, ax=Figure().subplots())
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [0.875, 0.5]]
    assert ax.get_legend().get_texts()[0].get_text() == "ECE 0.250, MCE 0.375"
    with pytest.raises(ValueError, match="`bin_count`"):
        report.compute_calibration(0)


def test_logits_have_thresholds_but_no_calibration():
    report = detection_report([make_preds([BOX_A, BOX_B], [3, -2])], [make_targets([BOX_A])])
    assert report.find_threshold(max_fppi=0).overall.score == 3
    for method in report.compute_calibration, report.plot_calibration, report.find_label_errors:
        with pytest.raises(ValueError, match="from 0 to 1, got -2 to 3"):
            method()
    for iter_parts in iter_calibration_parts, iter_label_error_parts:
        assert list(iter_parts(report._evaluation)) == ["This section requires scores from 0 to 1."]


@pytest.mark.parametrize("case", [([], []), ([make_preds()], [make_targets()])])
def test_results_of_empty_input_are_undefined(case):
    report = detection_report(*case)
    assert report.compute_miss_rate()[:2] == report.compute_calibration()[:2] == (-1, -1)
    assert {len(column) for column in report.find_label_errors().values()} == {0}
    with pytest.warns(UserWarning, match="max_fppi=1"):
        assert report.find_threshold(max_fppi=1).overall.score == np.inf
    assert report.plot_calibration(ax=Figure().subplots()).texts[0].get_text() == "No predictions"


def test_to_dict_has_the_error_types_with_diagnostics():
    case = [make_preds([FAR_BOX, BOX_A], [0.9, 0.8])], [make_targets([BOX_A])]
    values = detection_report(*case).to_dict()
    assert (values["background_count"], values["background_gain"]) == (1, 0.5)
    assert values["missed_count"] == 0
    assert len(values) == len(detection_report(*case, diagnostics=False).to_dict()) + 12
