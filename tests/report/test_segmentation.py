"""The reports on semantic and panoptic segmentation."""

import importlib

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.numpy import PanopticQuality, SemanticIoU
from arraymetrics.report._intervals import draw_weights
from tests.detection.factories import make_preds, make_targets
from tests.panoptic.reference import compute_expected
from tests.panoptic.samples import CLASSES, make_image, make_images, to_padded, to_pairs

pytestmark = pytest.mark.filterwarnings("error")

RED, BLUE, YELLOW = range(3)


def make_label_maps(count=8, seed=0, error_rate=0.3):
    """Make maps of 5 classes, of which 3 is only predicted and 4 is absent."""
    target = np.random.default_rng(0).choice([0, 0, 0, 1, 2, 255], (count, 6, 7))
    rng = np.random.default_rng(seed + 1)
    noise = rng.choice([0, 1, 2, 3, 255], target.shape)
    return np.where(rng.random(target.shape) < error_rate, noise, target), target


def make_case(task, indices=range(8), **settings):
    """Return a report, and the metric's result for the same images."""
    if task == "semantic":
        inputs = [[maps[index] for index in indices] for maps in make_label_maps()]
        return am.semantic_report(*inputs, 5, **settings), am.semantic_iou(*inputs, 5)
    inputs = [[images[index] for index in indices] for images in make_images(8)]
    return am.panoptic_report(*inputs, **CLASSES, **settings), compute_expected(*inputs, **CLASSES)


def assert_summary_equal(summary, result):
    expected = {key: float(value) for key, value in result.items() if not np.ndim(value)}
    assert summary == pytest.approx(expected, abs=1e-12, nan_ok=True)


def create_figure():
    from matplotlib.figure import Figure

    return Figure()


def classify_error_pixels(figure):
    """Name the color of each pixel in the first row of the last panel."""
    red, green, blue = np.asarray(figure.axes[-1].images[0].get_array(), int)[0].T
    return np.select([green > blue + 60, red > blue + 60, blue > red + 40], [YELLOW, RED, BLUE], -1)


@pytest.fixture(params=["semantic", "panoptic"])
def task(request):
    return request.param


def test_the_report_equals_the_metric_and_its_losses_explain_the_score(task):
    report, result = make_case(task)
    assert_summary_equal(report.summary, result)
    key, score = next(iter(report.per_class)), next(iter(report.summary.values()))
    np.testing.assert_allclose(report.per_class[key], result[f"{key}_per_class"], atol=1e-12)
    assert report.to_dict()[f"{key}_per_class/0"] == report.per_class[key][0]
    assert np.isfinite(list(report.to_dict().values())).all()
    assert report.per_image["loss"].sum() == pytest.approx(1 - score)
    assert report._evaluation.confusions[1].sum() == pytest.approx(1 - score)
    assert (np.diff(report.confusions(None)["loss"]) <= 0).all()
    assert (np.diff(report.worst()["pq" if task == "panoptic" else "pixel_accuracy"]) >= 0).all()


def test_a_subset_or_a_resample_is_an_evaluation_of_its_images(task):
    report, _ = make_case(task, image_ids=list("abcdefgh"))
    (weights,) = draw_weights(8, 3, seed=0)
    values = report._build_resampling_items().measure(weights)
    for row, mask in enumerate(weights > 0):
        _, expected = make_case(task, np.flatnonzero(mask))
        assert_summary_equal(report.subset(mask).summary, expected)
        assert_summary_equal({key: column[row] for key, column in values.items()}, expected)
    for key, (low, high) in report.interval(50).items():
        assert low <= report.summary[key] <= high
    assert "Classes in the mean: 0 of" in str(report.subset([]))


def test_semantic_counts_match_the_pixels():
    preds, target = make_label_maps()
    report = am.semantic_report(preds, target, 5, class_names=["a", "b", "c", "d", "e"])
    expected = np.zeros((6, 6), int)
    np.add.at(expected, (target[target < 255], np.minimum(preds, 5)[target < 255]), 1)
    np.testing.assert_array_equal(report.confusion_matrix(), expected)
    error_counts = ((preds != target) & (target < 255)).sum(axis=(1, 2))
    np.testing.assert_array_equal(report.per_image["error_pixels"], error_counts)
    assert report.per_image["miou"][3] == pytest.approx(
        am.semantic_iou(preds[3], target[3], 5)["miou"]
    )
    assert report.per_class["precision"][1] == expected[1, 1] / expected[:, 1].sum()
    assert "so score 0: 1. Without them" in str(report)
    assert f"outside the classes, all wrong: {expected[:, 5].sum()}." in report._repr_html_()


def test_each_panoptic_error_has_its_type_and_its_color():
    target = make_image(
        [1] * 4 + [2] * 2 + [3] * 4 + [4, 5, 5, 5, 0], {1: 0, 2: 3, 3: 0, 4: 7, 5: 3}, [5]
    )
    pred = make_image([1, 1, 1, 0, 2, 2, 3, 3, 0, 0, 0, 4, 4, 4, 5], {1: 0, 2: 7, 3: 0, 4: 0, 5: 0})
    report = am.panoptic_report([pred], [target], **CLASSES)
    segments = report.segments()
    rows = zip(*(segments[key].tolist() for key in ("side", "id", "outcome", "error")), strict=True)
    assert {(role, key): (outcome, error) for role, key, outcome, error in rows} == {
        **dict.fromkeys([("target", 1), ("pred", 1)], ("tp", "boundary")),
        ("target", 2): ("fn", "classification"),
        ("pred", 2): ("fp", "classification"),
        ("target", 3): ("fn", "localization"),
        ("pred", 3): ("fp", "localization"),
        ("target", 4): ("fn", "missed"),
        ("pred", 4): ("fp", "background"),  # on a crowd of another class
        **dict.fromkeys([("target", 5), ("pred", 5)], ("ignored", "")),
    }
    assert report.errors()["count"].tolist() == [1, 1, 2, 1, 1]
    assert report.errors()["loss"].sum() == pytest.approx(1 - report.summary["pq"])
    confusions = report.confusions()
    assert (confusions["true"].tolist(), confusions["predicted"].tolist()) == (["3"], ["7"])
    colors = classify_error_pixels(report.plot_image(0, figure=create_figure()))
    centers = ((np.arange(15) + 0.5) * len(colors) / 15).astype(int)
    assert colors[centers].tolist() == [-1] * 3 + [YELLOW] + [RED] * 7 + [BLUE] * 3 + [-1]


def test_semantic_panels_mark_exactly_the_error_pixels():
    target, preds = np.array([[0, 1, 2, 2]]), np.array([[1, 0, 1, 0]])
    logits = np.eye(2)[preds].transpose(2, 0, 1)
    report = am.semantic_report(
        [logits], [target], 2, reduce_zero_label=True, class_names=["$a$", "b"]
    )
    preds[:], target[:], logits[:] = 0, 0, 0  # the report has copies
    figure = report.plot_image(0, np.zeros((3, 12)), figure=create_figure())
    assert classify_error_pixels(figure)[55::110].tolist() == [-1, -1, -1, RED]
    assert [(x.get_text(), x.get_parse_math()) for x in figure.axes[2].texts] == [
        ("b → $a$", False)
    ]


def test_comparisons_pair_images_by_id():
    (preds, target), ids = make_label_maps(30), np.arange(30)
    better_preds, _ = make_label_maps(30, error_rate=0.1)
    a = am.semantic_report(preds, target, 5, image_ids=ids)
    b = am.semantic_report(better_preds[::-1], target[::-1], 5, image_ids=ids[::-1])
    difference, low, high = am.compare(a, b, 100)["miou"]
    assert 0 < low < difference < high
    assert difference == pytest.approx(b.summary["miou"] - a.summary["miou"])
    differences = {key: value.difference for key, value in am.compare_classes(a, b, 100).items()}
    expected = b.per_class["iou"] - a.per_class["iou"]
    assert differences == pytest.approx({str(index): expected[index] for index in range(3)})


def test_different_data_or_tasks_are_not_compared(task, tmp_path):
    report, _ = make_case(task)
    with pytest.raises(ValueError, match="other targets"):
        am.compare(report, make_case(task, range(7, -1, -1))[0])
    boxes = [[0, 0, 10, 10]]
    other = am.detection_report([make_preds(boxes, [1.0], [0])], [make_targets(boxes, [0])])
    for compare in (am.compare, am.compare_classes):
        with pytest.raises(TypeError, match=f"detection cannot be compared with one on {task}"):
            compare(other, report)
    with pytest.raises(TypeError, match="a detection report or a segmentation report"):
        am.compare_classes(report, am.text_report(["a"], ["a"]))
    with pytest.raises(TypeError, match="`compare` to be a segmentation report"):
        report.save_html(tmp_path / "page.html", compare=other)


def test_classes_that_share_an_id_get_distinct_names():
    info = [{"id": key, "category_id": 0, "isthing": key == 1} for key in (1, 2)]
    images = [{"segmentation": np.array([[1, 2]]), "segments_info": info}]
    assert am.panoptic_report(images, images, [0], [0]).class_names == ["thing 0", "stuff 0"]
    report = am.panoptic_report(images, images, [0], [0], class_names=["person", "sky"])
    assert report.to_dict()["pq_per_class/sky"] == 1


def test_every_panoptic_input_format_gives_the_same_panel():
    inputs = make_images(2, fits_pairs=True)
    panels = [
        am.panoptic_report(*map(convert, inputs), **CLASSES)
        .plot_image(1, figure=create_figure())
        .axes[2]
        .images[0]
        .get_array()
        for convert in (list, to_padded, to_pairs)
    ]
    np.testing.assert_array_equal(panels[1:], [panels[0]] * 2)


@pytest.mark.slow_on_jax
def test_a_class_gives_the_report_of_the_function(backend, task):
    inputs = make_label_maps(2) if task == "semantic" else [*map(to_padded, make_images(2))]
    name, settings = (
        ("SemanticIoU", {"num_classes": 5}) if task == "semantic" else ("PanopticQuality", CLASSES)
    )
    build_report = getattr(am, f"{task}_report")
    expected, inputs = build_report(*inputs, **settings), backend.convert(inputs)
    assert str(build_report(*inputs, **settings)) == str(expected)
    metric_class = getattr(importlib.import_module(f"arraymetrics.{backend.family}"), name)
    if backend.family == "jax":
        metric = metric_class(**settings)
        report = metric.report(metric.update(metric.init(), *inputs))
        with pytest.raises(ValueError, match="outside `jit`"):
            backend.jit(metric.report)(metric.init())
    else:
        metric = metric_class(**settings, diagnostics=True)
        metric.update(*inputs)
        report = metric.report(image_names=["a", "b"])
        assert report.subset(["b"]).summary == pytest.approx(
            expected.subset([1]).summary, nan_ok=True
        )
    assert report.to_dict() == pytest.approx(expected.to_dict())


def test_a_report_without_diagnostics_has_classes_and_no_images(task, tmp_path):
    if task == "semantic":
        metric, inputs = SemanticIoU(5), make_label_maps()
    else:
        metric, inputs = PanopticQuality(**CLASSES), make_images(8)
    metric.update(*inputs)
    report = metric.report()
    assert report.to_dict() == pytest.approx(make_case(task)[0].to_dict())
    assert ("confusions" in str(report)) == (task == "semantic")
    with pytest.raises(ValueError, match="diagnostics=True"):
        report.interval()
    report.save_html(tmp_path / "page.html")
    assert "Evaluate with diagnostics=True" in (tmp_path / "page.html").read_text("utf-8")


def test_a_state_gets_panels_from_a_function(tmp_path):
    preds, target = [make_image([1, 1, 0], {1: 0})], [make_image([1, 1, 1], {1: 0})]
    metric, path = PanopticQuality(**CLASSES, diagnostics=True), tmp_path / "page.html"
    metric.update(preds, target)
    with pytest.raises(ValueError, match="Pass `label_maps`"):
        metric.report().plot_image(0)
    metric.report().save_html(path)
    assert "needs at least 2 images" in path.read_text("utf-8")
    with pytest.warns(UserWarning, match="1 of the images to draw could not be read"):
        metric.report().save_html(path, images=tmp_path, label_maps=lambda i: (preds[i], target[i]))
    assert path.read_text("utf-8").count("data:image/jpeg") == 6


def test_names_stay_text_in_pages_and_tables(tmp_path):
    target, names = np.array([[[0, 1]], [[1, 1]]]), ["<script>a", "=b\x1b"]
    settings = {"class_names": names, "image_ids": ["<img src=x>", "@b"]}
    report, other = (am.semantic_report(x, target, 2, **settings) for x in (target | 1, target * 0))
    report.save_html(tmp_path / "page.html", resamples=20, compare=other)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert not any(text in page + str(report) for text in ("\x1b", "\0"))
    assert not any(text in page for text in ("<script", "<img src=x"))
    assert "errors of the second model" in page
    for table in ("classes", "confusions"):
        report.save_csv(tmp_path / "table.csv", table)
        assert r",'=b\x1b," in (tmp_path / "table.csv").read_text("utf-8-sig")
    for plot in (report.plot_classes, report.plot_confusions):
        ticks = plot(create_figure().subplots()).get_xticklabels()
        assert names[0] in [tick.get_text() for tick in ticks]
