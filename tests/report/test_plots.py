"""Plots show the report's numbers, and stay readable for any number of classes."""

import itertools

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from arraymetrics.report import detection_report
from arraymetrics.report._fonts import _truncate_name
from tests.detection import factories, oracle
from tests.detection.factories import (
    BOX_A,
    FAR_BOX,
    generate_dataset,
    make_box_row,
    make_preds,
    make_targets,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def create_axes():
    return Figure().subplots()


def render_overview(report):
    figure = report.plot(figure=Figure())
    FigureCanvasAgg(figure).draw()
    return figure


def make_named_report(names):
    labels, boxes = np.arange(len(names)), np.array(make_box_row(len(names)))
    preds = [make_preds(boxes + (labels % 4)[:, None] * [1, 0, 1, 0], 0.5, labels)]
    return detection_report(preds, [make_targets(boxes, labels)], class_names=names)


def get_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_are_those_of_pycocotools():
    case = generate_dataset(factories.draw_random_boxes, seed=6)
    report = detection_report(*case, class_names=list("abcd"))
    ax = report.plot_precision_recall(0.75, classes=["c", 0], ax=create_axes())
    expected = oracle.evaluate(*case, extended_summary=True)["precision"][5, :, [2, 0], 0, -1]
    curves = [line.get_ydata() for line in ax.lines]
    np.testing.assert_allclose(curves, [*expected, expected.mean(axis=0)], atol=1e-12)
    assert get_legend_texts(ax)[0] == f"c: AP {expected[0].mean():.3f}"


@pytest.mark.parametrize("label", [None, 1])
def test_rates_against_the_score_are_those_of_at(label):
    report = detection_report(*generate_dataset(factories.draw_tied_scores, seed=7))
    ax = report.plot_scores(of=label, ax=create_axes())
    for line, rate in zip(ax.lines[:3], ("precision", "recall", "f1"), strict=True):
        assert len(line.get_xydata()) > 2
        for score, value in line.get_xydata():
            point = report.at(score)
            expected = getattr(point.micro if label is None else point.per_class, rate)
            assert value == (expected if label is None else expected[label])


def test_bars_are_sorted_with_their_names():
    ax = make_named_report(list("abcd")).plot_classes(classes=list("dab"), ax=create_axes())
    assert [text.get_text() for text in ax.get_xticklabels()] == list("abd")
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([1, 0.7, 0.1])


@pytest.mark.parametrize("count", [1, 6, 80, 100, 1203])
def test_names_neither_overlap_nor_leave_the_figure(count):
    figure = render_overview(make_named_report([f"class {n}" for n in range(count)]))
    boxes = [text.get_window_extent() for text in figure.axes[2].get_xticklabels()]
    assert len(boxes) == (count if count <= 100 else 60)
    assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))
    boxes += [ax.get_legend().get_window_extent() for ax in figure.axes]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())


@pytest.mark.cross_section
def test_names_are_drawn_literally():
    names = ["_hidden", r"$\frac{$", "\x1b", "x" * 500, "\U00050000"]
    expected = ["_hidden", r"$\frac{$", r"\x1b", f"{'x' * 18}… (3)", "? (4)"]
    report = make_named_report(names)
    figure = render_overview(report)
    assert [text.partition(":")[0] for text in get_legend_texts(figure.axes[0])[:-1]] == expected
    assert {text.get_text() for text in figure.axes[2].get_xticklabels()} == set(expected)
    ax = report.plot_scores(of=names[1], ax=create_axes())
    FigureCanvasAgg(ax.figure).draw()
    assert ax.get_title().startswith(names[1])


def test_wide_characters_count_twice_in_truncation():
    assert [_truncate_name("信" * count) for count in (13, 14)] == ["信" * 13, "信" * 9 + "…"]


@pytest.mark.cross_section
def test_missing_glyphs_come_from_a_fallback_font():
    """Of matplotlib's bundled fonts, STIX has this glyph and the default font does not."""
    assert get_legend_texts(render_overview(make_named_report(["\u24b6"])).axes[0]) == [
        "\u24b6: AP 1.000"
    ]


@pytest.mark.parametrize(
    ("preds", "target", "notices"),
    [
        (make_preds(), make_targets(), ["No targets", "No predictions", "No targets"]),
        (make_preds(), make_targets([BOX_A]), ["No predictions"]),
        (make_preds([FAR_BOX]), make_targets(), ["No targets", "No targets"]),
    ],
)
def test_empty_plots_show_a_notice(preds, target, notices):
    figure = render_overview(detection_report([preds], [target]))
    texts = [text.get_text() for ax in figure.axes for text in ax.texts]
    assert [text for text in texts if text.startswith("No")] == notices


@pytest.mark.cross_section
def test_each_plot_creates_a_new_figure():
    pyplot.switch_backend("agg")
    report = make_named_report(["a"])
    plots = (report.plot, report.plot_classes, report.plot_scores, report.plot_precision_recall)
    figures = {plot().figure for plot in plots}
    pyplot.close("all")
    assert len(figures) == 4


def test_unknown_classes_and_classes_without_targets_raise():
    report = detection_report(
        [make_preds([BOX_A], labels=1)], [make_targets([BOX_A])], class_names=["cat", "dog"]
    )
    with pytest.raises(ValueError, match="'dog' has no targets"):
        report.plot_classes("dog", create_axes())
    with pytest.raises(ValueError, match="No class has the name or label 'ox'"):
        report.plot_scores(of="ox", ax=create_axes())
