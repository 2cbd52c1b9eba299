"""Alignments as columns, and as paragraphs of the HTML page."""

import random
import re
from html import unescape

import jiwer
import pytest

import arraymetrics as am

JIWER_OPERATIONS = {
    "equal": "hit",
    "substitute": "substitution",
    "delete": "deletion",
    "insert": "insertion",
}


def list_jiwer_rows(result, index):
    target, pred, rows = result.references[index], result.hypotheses[index], []
    for chunk in result.alignments[index]:
        length = max(
            chunk.ref_end_idx - chunk.ref_start_idx, chunk.hyp_end_idx - chunk.hyp_start_idx
        )
        for offset in range(length):
            target_index = -1 if chunk.type == "insert" else chunk.ref_start_idx + offset
            pred_index = -1 if chunk.type == "delete" else chunk.hyp_start_idx + offset
            tokens = [*target, ""][target_index], [*pred, ""][pred_index]
            rows.append((JIWER_OPERATIONS[chunk.type], target_index, pred_index, *tokens))
    return rows


@pytest.mark.parametrize(
    ("unit", "process"), [("words", jiwer.process_words), ("characters", jiwer.process_characters)]
)
def test_edits_equal_the_alignments_of_jiwer(unit, process):
    rng = random.Random(0)
    preds, targets = (
        [" ".join(rng.choices(["a", "b", "ab", "é"], k=rng.randint(low, 9))) for _ in range(200)]
        for low in (0, 1)
    )
    report, expected = am.text_report(preds, targets), process(targets, preds)
    for index in report.ids:
        edits = report.get_edits(index, unit)
        assert list(zip(*edits.values(), strict=True)) == list_jiwer_rows(expected, index)


def test_edits_of_an_empty_text_have_every_column():
    edits = am.text_report(["", "a"], ["", "a"], ["blank", "other"]).get_edits("blank")
    assert list(edits) == ["operation", "target_index", "pred_index", "target_token", "pred_token"]
    assert not any(map(len, edits.values()))


def test_the_unit_of_a_page_leaves_that_of_the_report(tmp_path):
    report, path = am.text_report(["the bat"], ["the cat"]), tmp_path / "page.html"
    report.save_html(path, unit="characters")
    assert "<del>c</del><ins>b</ins>" in path.read_text("utf-8")
    report.save_html(path)
    assert "<del>cat</del>" in path.read_text("utf-8")
    with pytest.raises(ValueError, match="unit"):
        report.save_html(path, unit="lines")


@pytest.mark.parametrize(
    ("wrong_indices", "expected_counts"),
    [
        ([0], ["1,991"]),
        ([1999], ["1,991"]),
        ([47, 104, 160], ["40", "1,831"]),
        (range(0, 2000, 2), []),
    ],
)
def test_long_correct_passages_are_collapsed_and_kept(tmp_path, wrong_indices, expected_counts):
    words = [f"<w{index}>" for index in range(2000)]
    pred = ["x" if index in wrong_indices else word for index, word in enumerate(words)]
    am.text_report([" ".join(pred)], [" ".join(words)]).save_html(tmp_path / "page.html")
    section = (tmp_path / "page.html").read_text("utf-8").partition("<h2>Worst texts")[2]
    assert re.findall(r"<summary>([\d,]+) correct words", section) == expected_counts
    assert "<w" not in section
    assert re.findall(r"<w\d+>", unescape(section)) == words
