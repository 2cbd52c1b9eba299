"""The HTML page, and the plots of confusions and of errors."""

from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

import arraymetrics as am
from arraymetrics.report._detection.sections import _iter_summary_parts
from tests.detection.factories import BOX_A, FAR_BOX, make_box_row, make_preds, make_targets

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


class PageParser(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.urls, self.texts = [], [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.urls += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def make_confused_report(names, **settings):
    """Predict each class as the next one, and the first class also correctly once."""
    labels, boxes = np.arange(len(names)), make_box_row(len(names))
    preds = [make_preds([*boxes, FAR_BOX], 0.5, [*np.roll(labels, -1), 0])]
    return am.detection_report(
        preds, [make_targets([*boxes, FAR_BOX], [*labels, 0])], class_names=names, **settings
    )


def test_page_is_self_contained_and_escapes_names(tmp_path):
    names = ["<script>alert('&')</script>", '"><iframe src=//x>', "$x$\ud800"]
    report = make_confused_report(names, image_ids=["<video>"])
    report.save_html(tmp_path / "page.html", title="</title><form>", resamples=20)
    page = PageParser((tmp_path / "page.html").read_text("utf-8"))
    assert not set(page.tags) & {"iframe", "video", "form", "link"}
    assert page.tags.count("script") == 2  # the gallery's data and its code
    assert [url[:14] for url in page.urls if url[0] != "#"] == ["data:image/png"] * 3
    expected = {*names[:2], "$x$\\ud800", "</title><form>", "classification"}
    assert expected <= set(page.texts)
    assert any("needs at least 2 images" in text for text in page.texts)


def test_page_without_diagnostics_lists_the_worst_images_and_has_no_script(tmp_path):
    report = make_confused_report(["a", "b"], image_ids=["<video>"], diagnostics=False)
    report.save_html(tmp_path / "page.html")
    page = PageParser((tmp_path / "page.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert "<video>" in page.texts


def test_page_shows_the_intervals():
    preds = [make_preds([BOX_A, FAR_BOX], [0.5, index / 20]) for index in range(20)]
    report = am.detection_report(preds, [make_targets([BOX_A])] * 20)
    low, high = report.interval(20)["map"]
    _, table = _iter_summary_parts(report._evaluation, 20)
    assert table.rows[0][2] == f"{low:.3f} to {high:.3f}"


def test_the_matrix_shows_the_counts_of_the_classes_that_occur():
    ax = make_confused_report(["a", "b"], num_classes=5).plot_confusions(ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_yticklabels()] == ["a", "b", "background"]
    assert ax.images[0].get_array().filled(0).tolist() == [[0.5, 0.5, 0], [1, 0, 0], [0, 0, 0]]
    assert [(*text.get_position(), text.get_text()) for text in ax.texts] == [
        *((0, 0, "1"), (1, 0, "1"), (0, 1, "1"))
    ]


def test_many_classes_show_the_top_confusions():
    ax = make_confused_report([f"c{n}" for n in range(101)]).plot_confusions(ax=Figure().subplots())
    names = [text.get_text() for text in ax.get_yticklabels()]
    assert (len(names), names[0]) == (30, "c0 → c1")


def test_error_bars_show_the_gains():
    report = am.detection_report(
        [make_preds([FAR_BOX, BOX_A], [0.9, 0.8])], [make_targets([BOX_A])]
    )
    ax = report.plot_errors(Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == [0, 0, 0, 0, 0.5, 0]
    assert ax.get_yticklabels()[4].get_text() == "background (1)"
