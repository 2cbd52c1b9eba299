"""The report's numbers, names, tables and flat dict."""

import json
import pickle
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from arraymetrics.report import detection_report
from arraymetrics.report._tables import format_score
from tests.backends import without_x64
from tests.detection import factories, oracle
from tests.detection.factories import (
    BOX_A,
    BOX_B,
    FAR_BOX,
    generate_dataset,
    make_box_row,
    make_preds,
    make_targets,
)
from tests.detection.interfaces import INTERFACES
from tests.report.conftest import build_report_from_class, build_report_from_function


def make_named_report(names):
    labels = np.arange(len(names))
    boxes = make_box_row(len(names))
    return detection_report(
        [make_preds(boxes, 0.5, labels)], [make_targets(boxes, labels)], class_names=names
    )


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_summary_and_classes_equal_pycocotools(report_factory, average):
    case = generate_dataset(factories.draw_random_boxes, seed=4)
    settings = {"average": average, "class_metrics": True}
    report = report_factory(*case, **settings)
    assert tuple(report.summary) == oracle.SUMMARY_KEYS
    expected = oracle.evaluate(*case, **settings)
    assert report.summary == pytest.approx({k: expected[k] for k in oracle.SUMMARY_KEYS}, abs=1e-12)
    for key in ("map", "mar_100"):
        np.testing.assert_allclose(report.per_class[key], expected[f"{key}_per_class"], atol=1e-12)
    precision = oracle.evaluate(*case, extended_summary=True)["precision"][..., 0, -1].mean(axis=1)
    np.testing.assert_allclose(report.per_class["map_50"], precision[0], atol=1e-12)
    np.testing.assert_allclose(report.per_class["map_75"], precision[5], atol=1e-12)
    target_labels = np.concatenate([image["labels"][image["iscrowd"] == 0] for image in case[1]])
    assert report.per_class["targets"].tolist() == np.bincount(target_labels, minlength=4).tolist()


def test_the_printed_report(report_factory):
    preds = [make_preds([BOX_A, FAR_BOX, BOX_B], [0.875, 0.25, 0.5], [0, 0, 1])]
    text = str(
        report_factory(
            preds,
            [make_targets([BOX_A, BOX_B, FAR_BOX], [0, 0, 2])],
            class_names=["cat", "dog", "ox"],
        )
    )
    assert "\nmap_50      0.252       0.50     all       100\n" in text
    assert text.endswith(
        "class  targets     AP   AP50   AP75     AR   score  precision  recall     F1\n"
        "cat          2  0.505  0.505  0.505  0.500  0.8750      1.000   0.500  0.667\n"
        "dog          0      -      -      -      -       -          -       -      -\n"
        "ox           1  0.000  0.000  0.000  0.000       -      0.000   0.000  0.000\n"
        "One score for all classes: 0.8750 gives precision 1.000, recall 0.333 and F1 0.500."
    )


def test_to_dict_is_flat_and_finite(report_factory):
    preds = [make_preds([BOX_A, BOX_B], 0.5, [0, 1])]
    report = report_factory(
        preds, [make_targets([BOX_A, FAR_BOX], [0, 2])], class_names=["small", "dog", "50"]
    )
    flat = report.to_dict()
    assert {type(value) for value in flat.values()} == {float}
    assert json.loads(json.dumps(flat, allow_nan=False)) == flat
    assert (flat["map_small"], flat["map_50"], flat["best_f1"]) == (0.5, 0.5, 0.5)
    assert (flat["map_per_class/small"], flat["map_50_per_class/50"]) == (1, 0)
    assert not [key for key in flat if key.endswith(("/dog", "score_per_class/50"))]
    assert report.to_dict(per_class=False) == {k: v for k, v in flat.items() if "/" not in k}


@pytest.mark.parametrize(
    "case",
    [([], []), ([make_preds()], [make_targets()]), ([make_preds([BOX_A])], [make_targets()])],
)
def test_report_of_empty_input(case):
    report = detection_report(*case)
    assert set(report.summary.values()) == {-1}
    assert report.at(0.5).macro.recall == -1
    assert report.best_f1().overall[:4] == (np.inf, 0, 0, 0)
    assert str(report).endswith("No score finds any target.")
    assert "best_score" not in report.to_dict()
    assert -1 not in report.to_dict().values()


def test_to_dict_keeps_a_score_of_minus_one():
    flat = detection_report([make_preds([BOX_A], -1)], [make_targets([BOX_A])]).to_dict()
    assert [key for key in flat if flat[key] == -1] == ["best_score", "best_score_per_class/0"]


def test_the_table_falls_back_on_the_lowest_threshold():
    report = detection_report(
        [make_preds([BOX_A])], [make_targets([BOX_A])], iou_thresholds=[0.6, 0.3]
    )
    assert "best F1 at IoU 0.3\n" in str(report)
    assert (report.per_class["map_50"][0], report.to_dict()["best_f1"]) == (-1, 1)


def test_absent_classes_keep_their_index_but_are_not_printed():
    case = [make_preds([BOX_A], labels=1)], [make_targets([BOX_A], 1)]
    report = detection_report(*case, num_classes=3, class_names={1: "cat"})
    assert report.class_names == ["0", "cat", "2"]
    assert report.per_class["map"].tolist() == [-1, 1, -1]
    assert str(report) == str(detection_report(*case, class_names={1: "cat"}))


@pytest.mark.parametrize(
    "names", [["a", "b", "c"], np.array(["a", "b", "c"]), {2: "c", 0: "a"}, {"0": "a", "2": "c"}]
)
def test_names_are_indexed_by_label(names):
    report = detection_report(
        [make_preds([BOX_A], labels=2)], [make_targets([BOX_A])], class_names=names
    )
    assert report.class_names == ["a", "c"]


def test_invalid_class_names_raise():
    case = [make_preds([BOX_A], labels=2)], [make_targets([BOX_A], 1)]
    with pytest.raises(ValueError, match="Label 2 has no name among the 2 `class_names`"):
        detection_report(*case, class_names=["a", "b"])
    for names in ("abc", {"a", "b", "c"}):
        with pytest.raises(TypeError, match="Expected `class_names`"):
            detection_report(*case, class_names=names)


def test_duplicate_names_are_made_distinct():
    report = make_named_report(["crane", "crane", "crane (0)", "a\n", "a\\n"])
    assert report.class_names[1] == "crane (1)"
    assert len([key for key in report.to_dict() if key.startswith("map_per_class/")]) == 5


def test_names_are_escaped_in_a_terminal():
    lines = str(
        make_named_report(["\x1b[2Jx\r\n", "\u202eabc\ud800", "信号機", "e\u0301"])
    ).splitlines()[-5:-1]
    assert [line.split()[0] for line in lines[:2]] == [r"\x1b[2Jx\r\n", r"\u202eabc\ud800"]
    assert [len(line) - len(lines[0]) for line in lines] == [0, 0, -3, 1]


def test_names_are_escaped_in_a_notebook():
    name = "<script>alert('&')</script>"
    page = ElementTree.fromstring(f"<body>{make_named_report([name])._repr_html_()}</body>")
    assert page.findall(".//tbody")[1][0][0].text == name
    assert page.find(".//script") is None


@pytest.mark.parametrize(
    ("score", "text"), [(0.43669, "0.4366"), (0.3, "0.3000"), (-1.23412, "-1.235"), (0.0, "0.000")]
)
def test_a_printed_score_keeps_its_prediction(score, text):
    assert format_score(score) == text


@without_x64
@pytest.mark.slow_on_jax
def test_two_iou_types_require_the_iou_type_argument(backend):
    case = generate_dataset(factories.draw_random_masks, seed=5)
    both = {"iou_type": ("bbox", "segm")}
    build = build_report_from_function if backend.family == "numpy" else build_report_from_class
    with pytest.raises(ValueError, match="Pass iou_type='bbox' or 'segm'"):
        build(backend, *case, **both)
    if build is build_report_from_class:
        flat = build_report_from_class(backend, *case, report_type="segm", **both).to_dict()
        single_type = detection_report(*case, iou_type="segm", diagnostics=False).to_dict()
        assert flat == pytest.approx({f"segm_{key}": value for key, value in single_type.items()})


@without_x64
@pytest.mark.slow_on_jax
def test_micro_needs_matches_within_classes(backend):
    case = [make_preds([BOX_A], labels=1)], [make_targets([BOX_A])]
    if backend.family == "numpy":
        report = build_report_from_function(backend, *case, average="micro")
        assert (report.summary["map"], report.at(0).micro.tp) == (1, 0)
    else:
        with pytest.raises(ValueError, match="class_metrics=True"):
            build_report_from_class(backend, *case, average="micro", class_metrics=False)


def test_later_updates_do_not_change_a_report(backend):
    case = [make_preds([BOX_A])], [make_targets([BOX_A, BOX_B])]
    if backend.family == "numpy":
        report = build_report_from_function(backend, *case)
    else:
        interface = INTERFACES[backend.family](backend)
        interface.start()
        interface.update_in_batches(*case)
        report = interface.metric.report(*[interface.state] if interface.is_jax else [])
        interface.update_in_batches(*case)
        assert float(interface.compute()["mar_100"]) == 0.5
    assert pickle.loads(pickle.dumps(report)).at(0).micro[1:4] == (1, 0, 1)


def test_invalid_boxes_raise(report_factory):
    with pytest.raises(ValueError, match="box_format"):
        report_factory([make_preds([BOX_A])], [make_targets([[10, 10, 5, 5]])])


def test_tables_import_no_extra():
    script = (
        "import sys, arraymetrics.report as r; report = r.detection_report([], []); str(report);"
        "report._repr_html_(); print({'matplotlib', 'msgspec', 'pycocotools'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
