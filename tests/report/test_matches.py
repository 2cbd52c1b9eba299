"""Matches by object, by image and by class, against those of pycocotools."""

import csv
import pickle
from pathlib import Path

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.numpy import MeanAveragePrecision
from tests.backends import without_x64
from tests.detection import factories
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
from tests.report.cases import assert_same_columns, make_case, parametrize_protocols
from tests.report.reference import run_cocoeval

CLASSES = list(range(factories.CLASS_COUNT))
SAMPLES = [
    (factories.draw_crowds, {}),
    (factories.draw_grid_boxes, {"max_detection_thresholds": [3]}),
    (factories.draw_duplicate_boxes, {}),
    (factories.draw_random_masks, {"iou_type": "segm"}),
    (factories.draw_keypoints, {"iou_type": "keypoints"}),
]


def iter_reference_matches(evaluator, iou):
    """Yield `(pred_row, target_row or -1, iou, is_ignored)` for each evaluated prediction."""
    lane = int(np.argmin(np.abs(evaluator.params.iouThrs - iou)))
    for result in filter(None, evaluator.evalImgs):
        if result["aRng"] == evaluator.params.areaRng[0]:
            key = result["image_id"], result["category_id"]
            columns = [target["id"] for target in evaluator._gts[key]]
            rows = zip(
                result["dtIds"], result["dtMatches"][lane], result["dtIgnore"][lane], strict=True
            )
            for index, (pred, target, ignored) in enumerate(rows):
                overlap = evaluator.ious[key][index, columns.index(target)] if target else np.nan
                yield pred - 1, int(target) - 1, overlap, ignored


@pytest.mark.parametrize(("make_image", "settings"), SAMPLES)
def test_pairs_are_those_of_pycocotools(make_image, settings, tuning):
    tuning(block_rows=64, chunk_cells=256)
    case = generate_dataset(make_image, seed=2)
    report, evaluator = (
        am.detection_report(*case, **settings),
        run_cocoeval(*case, CLASSES, **settings),
    )
    for iou in (0.5, 0.75):
        preds, targets = report.matches(iou=iou)
        outcomes, pred_by_target = np.full(len(preds["index"]), "ignored", object), {}
        for pred, target, overlap, ignored in iter_reference_matches(evaluator, iou):
            outcomes[pred] = "ignored" if ignored else "tp" if target >= 0 else "fp"
            assert preds["partner"][pred] == (targets["index"][target] if target >= 0 else -1)
            assert preds["iou"][pred] == pytest.approx(overlap, abs=1e-12, nan_ok=True)
            pred_by_target.setdefault(target, pred)
        assert preds["outcome"].tolist() == outcomes.tolist()
        pred_by_target.pop(-1)
        assert np.flatnonzero(targets["partner"] >= 0).tolist() == sorted(pred_by_target)
        for key, pred_key in (("partner", "index"), ("score", "score"), ("iou", "iou")):
            assert (
                targets[key][[*pred_by_target]] == preds[pred_key][[*pred_by_target.values()]]
            ).all()


@pytest.mark.parametrize(("make_image", "settings"), SAMPLES[:1] + SAMPLES[2:])
def test_confusions_are_those_of_pycocotools_without_classes(make_image, settings):
    case = generate_dataset(make_image, seed=3)
    settings = settings | {"max_detection_thresholds": [100]}
    report = am.detection_report(*case, num_classes=len(CLASSES), **settings)
    pooled = [factories.map_field(inputs, "labels", np.zeros_like) for inputs in case]
    evaluator, (preds, targets) = run_cocoeval(*pooled, [0], **settings), report.matches()
    for score, iou in ((0.25, 0.5), (0, 0.75)):
        expected = np.zeros((len(CLASSES) + 1,) * 2, int)
        np.add.at(expected[:, -1], targets["label"][targets["outcome"] != "ignored"], 1)
        for pred, target, _, ignored in iter_reference_matches(evaluator, iou):
            if preds["score"][pred] >= score and not ignored:
                true = targets["label"][target] if target >= 0 else -1
                expected[true, preds["label"][pred]] += 1
                expected[true, -1] -= target >= 0
        np.testing.assert_array_equal(report.confusion_matrix(score, iou), expected)


@parametrize_protocols
def test_counts_agree_with_the_operating_point(settings):
    case = make_case(settings)
    report = am.detection_report(*case, **settings)
    for score in (0, 0.5, [0.2, 0.4, 0.6, 2]):
        (preds, targets), images = report.matches(score), report.per_image(score)
        for outcome, columns in (("tp", preds), ("fp", preds), ("tp", targets), ("fn", targets)):
            mask, point = columns["outcome"] == outcome, report.at(score).per_class
            assert (
                np.bincount(columns["label"][mask], minlength=4) == getattr(point, outcome)
            ).all()
            assert (np.bincount(columns["image"][mask], minlength=8) == images[outcome]).all()
        low = preds["score"] < np.broadcast_to(score, 4)[preds["label"]]
        assert ((preds["outcome"] == "low_score") == low).all()
    one_class = [factories.map_field(inputs, "labels", np.zeros_like) for inputs in case]
    report = am.detection_report(*one_class, **settings)
    _, tp, fp, fn, *_ = report.at(0.25).micro
    assert report.confusion_matrix().tolist() == [[tp, fn], [fp, 0]]


def test_polygons_are_diagnosed_as_their_boxes():
    case = make_case({})
    corners = [[0, 1], [2, 1], [2, 3], [0, 3]]
    shapes = [[image | {"polygons": image["boxes"][:, corners]} for image in s] for s in case]
    polygons, boxes = am.detection_report(*shapes, iou_type="polygon"), am.detection_report(*case)
    for actual, expected in zip(polygons.matches(), boxes.matches(), strict=True):
        assert_same_columns(actual, expected)
    assert (polygons.confusion_matrix() == boxes.confusion_matrix()).all()


@without_x64
@pytest.mark.parametrize(
    ("make_image", "iou_type"),
    [
        (factories.draw_crowds, "bbox"),
        pytest.param(factories.draw_random_masks, "segm", marks=pytest.mark.slow_on_jax),
    ],
)
def test_every_backend_keeps_the_same_diagnostics(backend, make_image, iou_type):
    """Use the padded format, where an index counts the padding before it. One image is repeated."""
    batch, ids = (
        factories.pad_dataset(*generate_dataset(make_image, seed=4)),
        np.array([7, 3, 9, 1, 8, 2, 5, 3]),
    )
    batch = [
        {key: np.concatenate([v[:-1], v[1:2]]) for key, v in columns.items()} for columns in batch
    ]
    settings = {"iou_type": iou_type, "num_classes": len(CLASSES), "diagnostics": True}
    if backend.family == "numpy":
        metric = MeanAveragePrecision(**settings)
        metric.update(*backend.convert(batch), image_ids=backend.array(ids))
        report = metric.report()
    else:
        interface = INTERFACES[backend.family](backend)
        interface.start(**settings)
        interface.update(*backend.convert(batch), image_ids=backend.array(ids))
        report = interface.metric.report(*[interface.state] if interface.is_jax else [])
    expected = am.detection_report(*batch, image_ids=ids, iou_type=iou_type, num_classes=4)
    for columns, expected_columns, inputs in zip(
        report.matches(), expected.matches(), batch, strict=True
    ):
        assert_same_columns(columns, expected_columns)
        position = [ids.tolist().index(image_id) for image_id in columns["image"]]
        assert (inputs["labels"][position, columns["index"]] == columns["label"]).all()
    assert (report.confusion_matrix() == expected.confusion_matrix()).all()
    assert report.image_ids.tolist() == report.per_image()["image"].tolist() == ids[:-1].tolist()


def test_merged_metrics_with_two_iou_types_and_repeated_images():
    case, names = (
        generate_dataset(factories.draw_random_masks, seed=5),
        [f"{n}.jpg" for n in range(8)],
    )
    settings = {"iou_type": ("bbox", "segm"), "average": "micro", "diagnostics": True}
    metrics = [MeanAveragePrecision(**settings) for _ in range(2)]
    for metric, part in zip(metrics, (slice(0, 5), slice(3, 8)), strict=True):
        metric.update(case[0][part], case[1][part], image_ids=names[part])
    metrics[0].merge(metrics[1])
    for iou_type in settings["iou_type"]:
        report = metrics[0].report(iou_type=iou_type, image_names=names[::-1])
        reference = am.detection_report(*case, iou_type=iou_type, image_ids=names, average="micro")
        for actual, expected in zip(report.matches(), reference.matches(), strict=True):
            assert_same_columns(actual, expected)
        assert report.image_ids.tolist() == names
        assert am.compare(report, reference, 20) == am.compare(reference, reference, 20)
    with pytest.raises(ValueError, match="were names, give them to the metric's `report`"):
        metrics[0].report(iou_type="bbox").subset(names)
    with pytest.raises(ValueError, match="`image_names` lacks 1 of the names"):
        metrics[0].report(iou_type="bbox", image_names=names[1:])


def test_a_position_counts_the_padding_images_before_it():
    report = am.detection_report(
        [make_preds([BOX_A])] * 3, [make_targets([BOX_A])] * 3, valid=[False, True, True]
    )
    assert report.matches().targets["image"].tolist() == [1, 2]


def test_numbered_images_are_named_by_a_mapping():
    metric = MeanAveragePrecision()
    metric.update([make_preds()] * 2, [make_targets()] * 2, image_ids=[9, 4])
    report = metric.report(image_names={4: Path("a"), 9: "b", 5: "c"})
    assert report.image_ids.tolist() == ["b", "a"]
    assert report.subset([Path("a")]).image_ids.tolist() == ["a"]
    with pytest.raises(ValueError, match="pass a mapping"):
        metric.report(image_names=["b", "a"])
    with pytest.raises(TypeError, match="a list or a mapping, got set"):
        MeanAveragePrecision().report(image_names={"b", "a"})


def test_methods_that_need_diagnostics_raise_without_them():
    metric = MeanAveragePrecision()
    metric.update([make_preds([BOX_A, FAR_BOX])], [make_targets([BOX_A])])
    report = metric.report(image_names=["a.jpg"])
    for method in (report.matches, report.confusion_matrix, report.errors, report.plot_errors):
        with pytest.raises(ValueError, match="diagnostics=True"):
            method()
    with pytest.raises(ValueError, match="diagnostics=True"):
        am.detection_report([], [], diagnostics=False).errors()
    assert [column[0] for column in report.per_image().values()] == ["a.jpg", 1, 1, 1, 0, 1, 2 / 3]
    with pytest.raises(ValueError, match="each of the 1 images, got 2"):
        metric.report(image_names=["a.jpg", "b.jpg"])


@pytest.mark.parametrize(
    "case",
    [
        ([], []),
        ([make_preds()], [make_targets()]),
        ([make_preds([BOX_A])], [make_targets()]),
        ([make_preds()], [make_targets([BOX_A])]),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_diagnostics_of_empty_input(case):
    report = pickle.loads(pickle.dumps(am.detection_report(*case)))
    objects = sum(len(image["labels"]) for inputs in case for image in inputs)
    assert sum(len(columns["index"]) for columns in report.matches()) == objects
    assert report.confusion_matrix().sum() == report.per_image()["errors"].sum() == objects
    assert np.sum(list(report.errors().values()), axis=0).tolist() == [objects, 0]
    assert not len(report.subset([]).image_ids)


def test_confusion_matrix_rejects_per_class_scores():
    with pytest.raises(ValueError, match="one `score` for all"):
        am.detection_report(
            [make_preds([BOX_A, BOX_B], labels=[0, 1])], [make_targets()]
        ).confusion_matrix([0.1, 0.2])


def test_csv_escapes_formulas_in_names(tmp_path):
    names, labels = ["=1+1", "@x;=y", "\uff0d2", "\t=1", 'a,"b"', "信号機"], np.arange(6)
    case = [make_preds(make_box_row(6), -0.5, labels)], [make_targets(make_box_row(6), labels)]
    report = am.detection_report(*case, class_names=names, image_ids=[" +cmd;-1"])
    report.matches(score=-1).save_csv(tmp_path / "m.csv")
    with open(tmp_path / "m.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected_names = ["'=1+1", "'@x;'=y", "'\uff0d2", r"\t=1", *names[4:]]
    assert [csv_row["name"] for csv_row in rows] == expected_names * 2
    expected = ["target", "' +cmd;'-1", "5", "5", "信号機", "-0.5", "tp", "5", "1.0", ""]
    expected += ["' +cmd;'-1", *map(str, np.float32(make_box_row(6)[5])), rows[5]["area"]]
    expected += ["5", "5", "信号機", "1.0"]
    assert list(rows[-1].values()) == expected


@pytest.mark.parametrize("scores", [[-0.1, -3.0, -5.0], [4.0, 0.1, -2.0], [90.0, 0.2, 0.1]])
def test_default_thresholds_keep_scores_that_are_not_probabilities(scores):
    preds = [make_preds([BOX_A, BOX_B, FAR_BOX], scores)]
    report = am.detection_report(preds, [make_targets([BOX_A, BOX_B])])
    assert report.matches().predictions["outcome"].tolist() == ["tp", "tp", "fp"]
    assert report.matches().targets["outcome"].tolist() == ["tp", "tp"]
    assert [report.per_image()[key].item() for key in ("tp", "fp", "fn")] == [2, 1, 0]
    assert report.confusion_matrix().tolist() == [[2, 0], [1, 0]]
    assert report.errors().background.count == 1


def test_the_default_threshold_of_probabilities_is_a_quarter():
    preds = [make_preds([BOX_A, BOX_B], [0.25, 0.24])]
    report = am.detection_report(preds, [make_targets([BOX_A, BOX_B])])
    assert [report.per_image()[key].item() for key in ("tp", "fn")] == [1, 1]
    assert report.confusion_matrix().tolist() == [[1, 1], [0, 0]]
