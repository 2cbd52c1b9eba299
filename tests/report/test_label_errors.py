"""Label errors, on cases worked by hand and on VOC2007 with corrupted labels."""

import numpy as np
import pytest

from arraymetrics._metrics.average_precision.state.tables import PREDS, TARGETS
from arraymetrics.report import detection_report
from arraymetrics.report._detection.confidence_sections import iter_label_error_parts
from tests.detection.factories import make_preds, make_targets
from tests.report.label_noise import measure_finder, rank_with_arraymetrics

BOXES = [[100 * index, 0, 100 * index + 50, 50] for index in range(4)]


@pytest.fixture
def report():
    """The second image has a dog with the label cat, a cat without a label, and a crowd."""
    preds = [
        make_preds([BOXES[0], BOXES[0], BOXES[1]], [1, 0.9, 1], [0, 0, 1]),
        make_preds(
            [BOXES[3], BOXES[2], [100, 0, 150, 40], BOXES[1]], [1, 0.25, 0.8, 0.5], [0, 0, 1, 2]
        ),
    ]
    target = [make_targets(BOXES[:2], [0, 1]), make_targets([BOXES[3], BOXES[1]], 0, [1, 0])]
    return detection_report(preds, target, class_names=["cat", "dog", "ox"], image_ids=[9, 4])


def test_rows_locate_the_errors_and_omit_duplicates_and_crowds(report):
    errors = {key: column.tolist() for key, column in report.find_label_errors().items()}
    assert errors == {
        "image": [4, 4],
        "issue": ["wrong_label", "missing_label"],
        # One of two cats is detected, which gives the weight (1 + 1) / (2 + 1).
        "score": pytest.approx([0.8 * 0.8 * 2 / 3, 0.25]),
        "index": [1, -1],
        "label": [0, -1],
        "name": ["cat", ""],
        "suggested_label": [1, 0],
        "suggested_name": ["dog", "cat"],
        "pred_index": [2, 1],
        "pred_score": [0.8, 0.25],
        "file_name": ["", ""],
        "x1": [100, 200],
        "y1": [0, 0],
        "x2": [150, 250],
        "y2": [50, 50],
    }
    assert report.find_label_errors(min_score=0.3)["issue"].tolist() == ["wrong_label"]


def test_a_label_that_the_model_confirms_is_not_listed():
    preds = [make_preds([BOXES[0], BOXES[0]], 0.9, [0, 1])]
    assert not detection_report(preds, [make_targets(BOXES[:1])]).find_label_errors()["score"].size


def test_predictions_without_any_target_are_missing_labels():
    errors = detection_report(
        [make_preds(BOXES[:2], [0.5, 1])], [make_targets()]
    ).find_label_errors()
    assert (errors["pred_index"].tolist(), errors["score"].tolist()) == ([1, 0], [1, 0.5])


def test_the_page_lists_both_issues(report):
    _, wrong_labels, missing_labels = iter_label_error_parts(report._evaluation)
    matches = report._evaluation.matches
    assert (wrong_labels.table_name, missing_labels.table_name) == (TARGETS, PREDS)
    assert wrong_labels.captions == ["suggested: dog"]
    assert matches.collect_objects(TARGETS).box[wrong_labels.rows].tolist() == [BOXES[1]]
    assert matches.preds.score[wrong_labels.counterparts].tolist() == [0.8]
    assert matches.collect_objects(PREDS).box[missing_labels.rows].tolist() == [BOXES[2]]


def test_invalid_arguments_say_why(report):
    with pytest.raises(ValueError, match="`min_score`"):
        report.find_label_errors(min_score=np.nan)
    with pytest.raises(ValueError, match="diagnostics=True"):
        detection_report([], [], diagnostics=False).find_label_errors()


@pytest.mark.filterwarnings("ignore:3 predictions have a NaN score")
@pytest.mark.parametrize("model_name", ["yolov2", "yolov3"])
def test_wrong_labels_in_voc2007_rank_first(data, model_name):
    hit_count, _ = measure_finder(rank_with_arraymetrics, data, model_name, "random", seed=0)
    assert hit_count >= 45
