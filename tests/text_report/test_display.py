"""Alignments are aligned and escaped, and the plot and the page show the report's numbers."""

import random
import re
from html import unescape

import numpy as np
import pytest
from matplotlib.figure import Figure

import arraymetrics as am

# The width of each character in terminal columns.
WIDTHS = {"a": 1, "b": 1, "字": 2, "한": 2, "Ａ": 2, "ｱ": 1, "\u0301": 0, "\u0e49": 0, "😀": 2}  # noqa: RUF001
WIDTHS |= {"\u1112": 2, "\u1161": 0, "\u11ab": 0}  # "한", decomposed


def format_alignment(pred, target, unit, **options):
    return am.text_report([pred], [target]).alignment(0, unit, **options)


def test_aligned_words_start_in_the_same_column():
    assert format_alignment("a bat sat down", "oh a kitten sat", "words").splitlines() == [
        "target  oh a kitten sat ****",
        "pred    ** a bat    sat down",
        "        D    S          I",
    ]


def test_only_incorrect_combining_marks_get_a_separate_column():
    assert format_alignment("e\u0301 e字", "e\u0301 e\u0301字", "characters").splitlines() == [
        "target  e\u0301 ␣ e ◌\u0301 字",
        "pred    e\u0301 ␣ e * 字",
        "              D",
    ]


def find_cell_starts(line):
    """Return the terminal column at which each cell starts, and the width of the line."""
    columns = np.cumsum([0, *(WIDTHS.get(c, 1) for c in line)])
    return [columns[cell.start()] for cell in re.finditer(r"\S+", line)], columns[-1]


@pytest.mark.parametrize("unit", ["words", "characters"])
def test_any_script_is_aligned_within_the_width(unit):
    rng = random.Random(0)
    preds, targets = (
        ["".join(rng.choices([*WIDTHS, *"    "], k=30)) for _ in range(20)] for _ in range(2)
    )
    report = am.text_report(preds, targets)
    for row in report.ids:
        text = report.alignment(row, unit, width=60)
        edit_letters = "".join(re.findall("[SDI]", text))
        prefix = unit[:4]
        for edit_type in ("substitutions", "deletions", "insertions"):
            assert (
                edit_letters.count(edit_type[0].upper())
                == report.per_text[f"{prefix}_{edit_type}"][row]
            )
        for block in text.split("\n\n"):
            (target_starts, _), (pred_starts, _), *edit_lines = lines = list(
                map(find_cell_starts, block.split("\n"))
            )
            assert target_starts == pred_starts
            assert all(set(edit_starts) <= set(target_starts) for edit_starts, _ in edit_lines)
            assert max(width for _, width in lines) <= 60


def test_control_characters_are_escaped():
    text = "a\x1b[2J \x9b\x07\x08\u202eb\r\n\u2028\ud800\xa0\u200d"
    report = am.text_report([text], ["a b"])
    for unit in ("words", "characters"):
        report.unit = unit
        for output in (str(report), report.alignment(0)):
            assert output.replace("\n", "").isprintable()
            assert "\\x1b" in output or "\\x07" in output


@pytest.fixture
def logits_report():
    """Five texts of one letter. Of the two with confidence 0.7, one is incorrect."""
    confidences = np.array([0.7, 0.9, 0.6, 0.7, 0.8])
    frames = np.stack([1 - confidences, confidences, 0 * confidences], axis=1)[:, None]
    return am.text_report(frames, list("babaa"), alphabet="ab")


def test_texts_of_equal_confidence_form_one_row(logits_report):
    curve = logits_report.by_confidence()
    np.testing.assert_allclose(curve["confidence"], [0.9, 0.8, 0.7, 0.6], rtol=1e-6)
    assert curve["kept"].tolist() == [0.2, 0.4, 0.8, 1]
    assert curve["accuracy"].tolist() == [1, 1, 0.75, 0.6]
    confident_subset = logits_report.subset(
        logits_report.per_text["confidence"] >= curve["confidence"][2]
    )
    assert confident_subset.summary["cer"] == curve["cer"][2] == 0.25


def test_logits_with_nan_have_no_confidence():
    with pytest.warns(UserWarning, match="NaN"):
        report = am.text_report(np.full((1, 1, 2), np.nan), ["a"], alphabet="a")
    assert report.per_text["confidence"].tolist() == [0]


def test_the_plot_draws_the_confidence_curve(logits_report):
    line = logits_report.plot_confidence(Figure().subplots()).lines[0]
    assert line.get_xydata().tolist() == [[0, 1], [0.2, 1], [0.4, 1], [0.8, 0.75], [1, 0.6]]
    assert logits_report.subset([]).plot(Figure()).axes[0].texts[0].get_text() == "No texts"


def test_the_page_has_the_plot(logits_report, tmp_path):
    logits_report.save_html(tmp_path / "page.html")
    assert '<img src="data:image/png' in (tmp_path / "page.html").read_text("utf-8")


def test_texts_are_escaped_in_html(tmp_path):
    tag = "<script>1</script>"
    report = am.text_report([f"a {tag} 字", "b c"], ["a b 字", "b c"], [tag, "other"])
    report.save_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script" not in page + report._repr_html_()
    assert f"<del>b</del><span> </span><ins>{tag}</ins>" in unescape(page)
    assert "字" in page
    assert "0.2000" in page


def render_page(tmp_path, pred, target):
    am.text_report([pred], [target]).save_html(tmp_path / "page.html")
    return unescape((tmp_path / "page.html").read_text("utf-8"))


def test_the_direction_of_a_text_follows_the_majority_of_its_letters(tmp_path):
    assert 'dir="rtl"' in render_page(tmp_path, "iPad هاتف جديد جدا", "iPhone هاتف جديد جدا")
    assert 'dir="rtl"' not in render_page(tmp_path, "نعم means no", "نعم means yes")


@pytest.mark.parametrize(
    ("target", "pred", "expected_pred"),
    [
        ("Apple", "\u0410pple", "\u0410pple[U+0410]"),
        ("a-b", "a\u2010b", "a\u2010b[U+2010]"),
        ("fine", "\ufb01ne", "\ufb01ne[U+FB01]"),
        ("café", "cafe\u0301", "cafe\u0301[U+0301]"),
        ("ab", "a\u200db", "a\u200db[U+200D]"),
        ("ab", "ab\ufe0f", "ab\ufe0f[U+FE0F]"),
        ("ab", "a\u200bb", "a\\u200bb"),
        ("\u0643\u0645", "\u06a9\u0645", "\u06a9\u0645[U+06A9]"),
        ("cafe", "café", "café"),
        ("字", "学", "学"),
    ],
)
def test_confusable_tokens_show_their_code_points(tmp_path, target, pred, expected_pred):
    pred, target = f"the {pred}", f"the {target}"
    report, page = am.text_report([pred], [target]), render_page(tmp_path, pred, target)
    assert expected_pred in report.alignment(0).split()
    assert expected_pred in str(report).split()
    assert f"<ins>{expected_pred}</ins>" in page
    assert f">{expected_pred}</td>" in page


@pytest.mark.parametrize("pred", ["a\nb c", "a\nb x"])
def test_a_line_break_is_marked_against_a_space(tmp_path, pred):
    page = render_page(tmp_path, pred, "a b c")
    assert "<del>␣</del>" in page
    assert "<ins>\\n</ins>" in page


def test_a_text_without_word_errors_is_aligned_by_characters():
    assert "pred    a \\n b" in am.text_report(["a\nb"], ["a b"]).alignment(0)


def test_a_right_to_left_id_is_isolated_from_the_counts(tmp_path):
    am.text_report(["a"], ["b"], ["ملف"]).save_html(tmp_path / "page.html")
    assert "<b>ملف</b>" in (tmp_path / "page.html").read_text("utf-8")


def test_a_long_confusion_shows_its_difference():
    assert "aaay" in str(am.text_report([f"b {'a' * 60}y"], [f"b {'a' * 60}x"]))
