"""`merge_compounds` in the report and the command."""

import json

import pytest

import arraymetrics as am
from arraymetrics.cli import main
from arraymetrics.numpy import WordErrorRate
from tests.text.test_compounds import MERGE, make_compound_pairs

PRED, TARGET = "a whitepaper is in  to day old", "a white paper was in today"


def test_a_compound_is_one_hit(tmp_path):
    report = am.text_report([PRED], [TARGET], **MERGE)
    assert report.words == (5, 1, 0, 1, 2 / 6)
    assert report.confusions() == [("", "old", 1), ("was", "is", 1)]
    assert report.alignment(0).splitlines() == [
        "target  a white␣paper was in today  ***",
        "pred    a whitepaper  is  in to␣day old",
        "                      S             I",
    ]
    edits = report.get_edits(0)
    assert edits["target_index"].tolist() == [0, 1, 3, 4, 5, -1]
    assert edits["pred_index"].tolist() == [0, 1, 2, 3, 4, 6]
    report.save_html(tmp_path / "page.html")
    assert ">a white paper <" in (tmp_path / "page.html").read_text("utf-8")


def test_alignments_hold_both_texts():
    preds, targets = make_compound_pairs(0)
    report = am.text_report(preds, targets, **MERGE)
    for index, texts in enumerate(zip(preds, targets, strict=True)):
        edits = report.get_edits(index)
        for name, text in zip(("pred", "target"), texts, strict=True):
            tokens, words = edits[f"{name}_token"], text.split()
            assert " ".join(tokens).split() == words
            for token, start in zip(tokens, edits[f"{name}_index"], strict=True):
                assert token.split() == words[start : start + len(token.split())]
        is_hit = [
            pred.replace(" ", "") == target.replace(" ", "")
            for pred, target in zip(edits["pred_token"], edits["target_token"], strict=True)
        ]
        assert (edits["operation"] == "hit").tolist() == is_hit
        assert is_hit.count(False) == report.per_text["word_errors"][index]


def test_a_compound_is_joined_by_the_separator():
    report = am.text_report(["a b|c|d"], ["a bc|d"], alphabet="abcd| ", separator=5, **MERGE)
    edits = report.get_edits(0)
    assert (edits["pred_token"], edits["pred_index"].tolist()) == (["a b|c", "d"], [0, 2])


def test_intervals_and_comparisons_use_the_merged_counts():
    preds, targets = make_compound_pairs(0)
    metric = WordErrorRate(diagnostics=True, **MERGE)
    metric.update(preds, targets)
    report, rate = metric.report(), metric.compute()
    low, high = report.interval(100)["wer"]
    assert low < report.summary["wer"] == rate < high
    perfect = am.text_report(targets, targets, **MERGE)
    assert am.compare(report, perfect)["wer"][0] == pytest.approx(-rate)
    with pytest.raises(ValueError, match="merge_compounds"):
        am.compare(report, am.text_report(preds, targets))


def test_the_command_merges_compounds(tmp_path, capsys):
    paths = [tmp_path / "references.txt", tmp_path / "hypotheses.txt"]
    for path, text in zip(paths, (TARGET, PRED), strict=True):
        path.write_text(text)
    assert main(["text", *map(str, paths), "--format=lines", "--merge-compounds", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["wer"] == 2 / 6
