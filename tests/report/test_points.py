"""Operating points, against pycocotools' matches and cases worked by hand."""

import numpy as np
import pytest

from arraymetrics.report import detection_report
from tests.backends import without_x64
from tests.detection import factories
from tests.detection.factories import (
    BOX_A,
    BOX_B,
    FAR_BOX,
    generate_dataset,
    make_preds,
    make_targets,
)
from tests.report.conftest import build_report_from_function
from tests.report.reference import assert_points_agree, run_cocoeval

UNMATCHED_BOX = [50, 50, 60, 60]


@pytest.mark.parametrize(
    "make_image",
    [
        factories.draw_random_boxes,
        factories.draw_crowds,
        factories.draw_tied_scores,
        factories.draw_grid_boxes,
        factories.draw_explicit_areas,
    ],
)
def test_boxes_agree_with_pycocotools(report_factory, make_image):
    case = generate_dataset(make_image, seed=1)
    report = report_factory(*case)
    assert_points_agree(
        report, run_cocoeval(*case, report.classes.tolist()), ious=(0.5, 0.75, 0.95)
    )


@pytest.mark.parametrize(
    ("make_image", "iou_type"),
    [(factories.draw_random_masks, "segm"), (factories.draw_keypoints, "keypoints")],
)
def test_masks_and_keypoints_agree_with_pycocotools(report_factory, make_image, iou_type):
    case = generate_dataset(make_image, seed=2)
    report = report_factory(*case, iou_type=iou_type)
    assert_points_agree(report, run_cocoeval(*case, report.classes.tolist(), iou_type))


@without_x64
@pytest.mark.slow_on_jax
def test_many_lanes_and_low_max_detections_through_the_function(backend):
    """With 70 thresholds, the last ones lie beyond the first word of lanes."""
    case = generate_dataset(factories.draw_random_boxes, seed=3)
    settings = {"iou_thresholds": [n / 100 for n in range(89, 19, -1)]}
    settings["max_detection_thresholds"] = [3]
    report = build_report_from_function(backend, *case, **settings)
    evaluator = run_cocoeval(*case, report.classes.tolist(), **settings)
    assert_points_agree(report, evaluator, ious=(0.89, 0.5, 0.2))


@pytest.mark.parametrize("seed", range(20))
def test_random_samples_agree_with_pycocotools(seed):
    case = generate_dataset(
        [factories.draw_random_boxes, factories.draw_duplicate_boxes, factories.draw_grid_boxes][
            seed % 3
        ],
        seed,
        images=1 + seed % 4,
    )
    report = detection_report(*case)
    assert_points_agree(report, run_cocoeval(*case, report.classes.tolist()))
    best = report.best_f1()
    assert report.at(best.overall.score).micro == best.overall
    np.testing.assert_array_equal(report.at(best.per_class.score).per_class, best.per_class)


def test_a_perfect_map_can_hide_a_poor_f1(report_factory):
    report = report_factory(
        [make_preds([BOX_A, FAR_BOX, UNMATCHED_BOX], [0.9, 0.4, 0.3])], [make_targets([BOX_A])]
    )
    assert report.summary["map"] == 1
    assert report.at(0.25).micro == (0.25, 1, 2, 0, 1 / 3, 1, 0.5)
    assert report.at(0.5).micro.f1 == 1
    assert report.best_f1().overall.score == pytest.approx(0.9)


def test_tied_scores_stay_together(report_factory):
    best = report_factory(
        [make_preds([BOX_A, FAR_BOX, UNMATCHED_BOX], 0.5)], [make_targets([BOX_A])]
    ).best_f1()
    assert best.overall == (0.5, 1, 2, 0, 1 / 3, 1, 0.5)


def test_ties_in_f1_select_the_highest_score():
    report = detection_report(
        [make_preds([BOX_A, FAR_BOX, UNMATCHED_BOX, BOX_B], [0.9, 0.8, 0.7, 0.6])],
        [make_targets([BOX_A, BOX_B])],
    )
    assert report.at(0.6).micro.f1 == report.at(0.9).micro.f1
    assert report.best_f1().overall.score == 0.9


def test_a_class_without_targets_has_false_positives(report_factory):
    report = report_factory(
        [make_preds([BOX_A, BOX_B], [0.5, 0.75], [0, 1])], [make_targets([BOX_A])]
    )
    assert report.summary["map"] == 1
    point = report.at(0.5)
    assert [values[1] for values in point.per_class[1:]] == [0, 1, 0, 0, -1, 0]
    assert point.micro[1:] == (1, 1, 0, 0.5, 1, 2 / 3)
    assert point.macro[4:] == (0.5, 1, 0.5)
    assert report.best_f1().per_class.score[:2].tolist() == [0.5, np.inf]
    # Once none of its predictions is kept, the class is excluded from the means.
    assert report.at(0.8).per_class.f1[:2].tolist() == [0, -1]


def test_a_float32_score_passes_the_threshold_of_its_literal(report_factory):
    prediction = make_preds([BOX_A]) | {"scores": np.float32([0.7])}
    report = report_factory([prediction], [make_targets([BOX_A])])
    assert [report.at(score).micro.tp for score in (0.7, 0.7000001, 1e300)] == [1, 0, 0]
    assert "0.7000 gives" in str(report)


def test_float64_scores_are_distinguished():
    report = detection_report(
        [make_preds([BOX_A, FAR_BOX], [0.7, 0.7 - 1e-12])], [make_targets([BOX_A])]
    )
    assert report.at(0.7).micro[1:3] == report.best_f1().overall[1:3] == (1, 0)


def test_non_finite_predictions_are_false_positives(report_factory):
    with pytest.warns(UserWarning, match="2 predictions have a NaN score"):
        report = report_factory(
            [make_preds([[np.nan] * 4, BOX_A, BOX_A], [0.9, np.nan, 0.5])], [make_targets([BOX_A])]
        )
    assert report.at(0).micro[1:4] == (1, 1, 0)
    assert report.at(-np.inf).micro[1:4] == (1, 2, 0)


def test_a_repeated_image_counts_once(report_factory):
    preds, target = (
        [make_preds([BOX_A]), make_preds(), make_preds([BOX_A])],
        [make_targets([BOX_A])] * 3,
    )
    assert report_factory(preds, target, image_ids=[5, 2, 5]).at(0).micro[1:4] == (1, 0, 1)


def test_errors_name_the_invalid_argument():
    report = detection_report(
        [make_preds([BOX_A])], [make_targets([BOX_A])], iou_thresholds=[0.6, 0.3]
    )
    with pytest.raises(ValueError, match=r"iou=0.5. Choose one of 0.6, 0.3"):
        report.best_f1()
    for score in (np.nan, None, [0.1, 0.2]):
        with pytest.raises(ValueError, match="Expected `score` to be a number"):
            report.at(score, 0.3)
