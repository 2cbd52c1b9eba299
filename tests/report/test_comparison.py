"""Two detectors, by class and by object, and the notes on classes below a summary."""

import html
import mmap
import sys
from pathlib import Path

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.report._detection.comparison_tables import DetectionComparison
from tests.detection import factories, oracle
from tests.detection.factories import BOX_A, FAR_BOX, make_box_row, make_preds, make_targets
from tests.report.cases import make_case, parametrize_protocols, select_images

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def make_reports(image_count=20, **settings):
    """Return the reports of a perfect model, and of one that never predicts the second class."""
    boxes = make_box_row(2)
    target = [make_targets(boxes, [0, 1])] * image_count
    return [
        am.detection_report([preds] * image_count, target, class_names=["cat", "<dog>"], **settings)
        for preds in (make_preds(boxes, 0.9, [0, 1]), make_preds(boxes[:1], 0.9, [0]))
    ]


@parametrize_protocols
def test_class_differences_are_those_of_the_reports(settings):
    preds, target = make_case(settings)
    shifted_preds = factories.map_field(preds, "boxes", lambda boxes: boxes + 2)
    a, b = (am.detection_report(model, target, **settings) for model in (preds, shifted_preds))
    indices = np.flatnonzero(a.per_class["targets"])
    differences = am.compare_classes(a, b, 20)
    assert list(differences) == [a.class_names[index] for index in indices]
    actual, low, high = np.transpose(list(differences.values()))
    assert actual == pytest.approx((b.per_class["map"] - a.per_class["map"])[indices])
    assert ((low <= actual) & (actual <= high) & (low < high)).all()


def test_class_differences_average_to_the_difference_of_pycocotools():
    preds, target = make_case({})
    models = preds, factories.map_field(preds, "boxes", lambda boxes: boxes + 2)
    differences = am.compare_classes(*(am.detection_report(model, target) for model in models), 20)
    before, after = (oracle.evaluate(model, target)["map"] for model in models)
    assert np.mean([row.difference for row in differences.values()]) == pytest.approx(
        after - before
    )


def test_a_lost_class_is_pointed_out():
    a, b = make_reports()
    assert (a.unpredicted_classes, b.unpredicted_classes) == ([], ["<dog>"])
    assert "no prediction" not in str(a)
    assert "there is no prediction: '<dog>'" in b.to_text(per_class=False)
    with pytest.warns(UserWarning, match="only `a` has no prediction: '<dog>'"):
        am.compare(b, a, 20)
    with pytest.warns(UserWarning, match="only `b` has no prediction: '<dog>'"):
        differences = am.compare_classes(a, b, 20)
    assert differences["<dog>"].high < -0.8
    assert differences["cat"].low < 0 < differences["cat"].high


def test_classes_pair_by_label_when_one_model_predicts_others():
    target = [make_targets([BOX_A], 5)] * 2
    a = am.detection_report([make_preds([BOX_A], 0.9, 5)] * 2, target)
    b = am.detection_report([make_preds([BOX_A, FAR_BOX], 0.9, [2, 5])] * 2, target)
    ((name, (difference, _, _)),) = am.compare_classes(a, b, 20).items()
    assert (name, difference) == ("5", pytest.approx(-1))
    assert am.compare_objects(a, b)["change"].tolist() == ["broken"] * 2


@pytest.mark.parametrize("is_reordered", [False, True])
def test_changed_objects_are_those_that_one_model_finds(is_reordered):
    preds, target = make_case({})
    other_preds = factories.map_field(preds, "scores", lambda scores: 1 - scores)
    ids = np.arange(len(target))
    a, b = (am.detection_report(model, target, image_ids=ids) for model in (preds, other_preds))
    tp_in_a, tp_in_b = (
        {
            (image, index)
            for image, index, outcome in zip(
                *map(columns.get, ("image", "index", "outcome")), strict=True
            )
            if outcome == "tp"
        }
        for columns in (a.matches(0.5).targets, b.matches(0.5).targets)
    )
    if is_reordered:
        target = [{key: values[::-1] for key, values in image.items()} for image in target]
        b = am.detection_report(
            *select_images((other_preds, target), ids[::-1]), image_ids=ids[::-1]
        )
    changes = am.compare_objects(a, b, score=0.5)
    for change, expected in ("broken", tp_in_a - tp_in_b), ("fixed", tp_in_b - tp_in_a):
        rows = changes["change"] == change
        assert (
            set(zip(changes["image"][rows], changes["index"][rows], strict=True))
            == expected
            != set()
        )
        assert changes["score"][rows].tolist() == sorted(changes["score"][rows], reverse=True)


def test_invalid_comparisons_raise():
    a, b = make_reports(diagnostics=False)
    with pytest.raises(ValueError, match="diagnostics=True"):
        am.compare_objects(a, b)
    for function in (am.compare_classes, am.compare_objects):
        with pytest.raises(ValueError, match="different images"):
            function(a, b.subset([0, 1]))
        with pytest.raises(ValueError, match="`b` to be a detection report"):
            function(a, am.text_report(["a"], ["a"]))


def test_the_page_names_both_models_even_for_one_image(tmp_path):
    a, b = make_reports(image_count=1)
    a.save_html(tmp_path / "page.html", compare=b, model_names=("<old>", "<new>"))
    markup = (tmp_path / "page.html").read_text("utf-8")
    assert not any(name in markup for name in ("<old>", "<new>", "<dog>"))
    for text in (
        "The second model (<new>) minus the first (<old>)",
        "needs at least 2 images",
        "only the second model has no prediction: '<dog>'",
        "(broken): 1",
        "Broken: targets that only",
        "-1.0000",
    ):
        assert text in html.unescape(markup)


def test_the_report_says_how_many_classes_the_mean_covers():
    target = make_targets([BOX_A, FAR_BOX], [0, 1]) | {"difficult": np.array([False, True])}
    report = am.detection_report([make_preds([BOX_A])], [target], protocol="dota")
    assert report.summary["map"] == pytest.approx(1)
    assert "The means cover 1 of 2 classes" in str(report)
    assert report.unpredicted_classes == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads the resident memory from /proc")
def test_a_confusion_matrix_of_25000_classes_takes_little_memory():
    def read_resident_bytes():
        return int(Path("/proc/self/statm").read_text("ascii").split()[1]) * mmap.PAGESIZE

    boxes, labels = make_box_row(50), np.arange(25_000).reshape(-1, 50)
    preds = [make_preds(boxes, 0.9, row) for row in labels]
    report = am.detection_report(preds, [make_targets(boxes, row) for row in labels])
    initial_bytes = read_resident_bytes()
    matrix = report.confusion_matrix()
    assert read_resident_bytes() - initial_bytes < 2 * 25_000 * mmap.PAGESIZE
    assert (matrix.shape, matrix.trace()) == ((25_001, 25_001), 25_000)


def test_a_truncated_class_table_has_only_classes_that_changed():
    boxes, labels = make_box_row(6), list(range(6))
    target = [make_targets(boxes, labels)] * 2
    first, second = (
        am.detection_report([make_preds(boxes[rows], 0.9, labels[rows])] * 2, target)._evaluation
        for rows in (slice(1, 6), slice(0, 5))
    )
    table = DetectionComparison(first, second, ("old", "new"), 20).build_class_table(4)
    assert table.title.endswith("(drops: 1; gains: 1)")
    assert [row[0] for row in table.rows] == ["5", "0"]
    assert not DetectionComparison(first, first, ("old", "new"), 20).build_class_table(4).rows
