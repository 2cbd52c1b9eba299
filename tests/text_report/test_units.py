"""`word_unit` and `character_unit` in the report and the command."""

import json

import pytest

import arraymetrics as am
from arraymetrics.cli import main
from arraymetrics.numpy import WordErrorRate
from tests.text.reference import make_ctc_logits, make_sentence_pairs
from tests.text.test_units import GRAPHEME, MIXED, MIXED_LETTERS, make_cluster_pairs

PREDS, TARGETS = ["我用 iphone拍照", "किताब 👍🏽"], ["我用iPhone拍的照", "कीताब 👍"]


def test_the_report_has_the_rates_of_the_functions():
    preds, targets = make_cluster_pairs(0, 40)
    mixed_preds, mixed_targets = make_sentence_pairs(0, 40, 20, MIXED_LETTERS)
    inputs, settings = (preds + mixed_preds, targets + mixed_targets), MIXED | GRAPHEME
    report = am.text_report(*inputs, **settings)
    expected = {
        "wer": am.word_error_rate(*inputs, **settings),
        "cer": am.char_error_rate(*inputs, **settings),
        "normalized_edit_distance": am.normalized_edit_distance(*inputs, **settings),
        **am.ocr_accuracy(*inputs, **settings)[1],
    }
    assert {key: report.summary[key] for key in expected} == pytest.approx(expected)
    for key, unit, counts in (
        ("wer", "words", report.words),
        ("cer", "characters", report.characters),
    ):
        low, high = report.interval(100)[key]
        assert low < expected[key] < high
        assert sum(count for _, _, count in report.confusions(None, unit)) == sum(counts[1:4])


def test_alignments_have_whole_units(tmp_path):
    report = am.text_report(PREDS, TARGETS, **MIXED, **GRAPHEME)
    assert report.get_edits(0)["target_token"] == ["我", "用", "iPhone", "拍", "的", "照"]
    assert report.subset([1]).confusions(unit="characters") == [("की", "कि", 1), ("👍", "👍🏽", 1)]
    assert report.alignment(0).splitlines() == [
        "target  我 用 iPhone 拍 的 照",
        "pred    我 用 iphone 拍 ** 照",
        "              S         D",
    ]
    for unit, token in (("words", "的"), ("characters", "की")):
        report.save_html(tmp_path / "page.html", unit)
        assert f">{token}</del>" in (tmp_path / "page.html").read_text("utf-8")


def test_a_class_reports_in_its_units():
    alphabet = "".join(sorted(set("".join(PREDS + TARGETS))))
    metric = WordErrorRate(alphabet=alphabet, diagnostics=True, **MIXED, **GRAPHEME)
    metric.update(make_ctc_logits(PREDS, alphabet), TARGETS)
    assert metric.compute() == 4 / 8
    assert metric.report().summary == am.text_report(PREDS, TARGETS, **MIXED, **GRAPHEME).summary


@pytest.mark.parametrize("settings", [MIXED, GRAPHEME])
def test_reports_of_other_units_are_not_compared(settings):
    texts = ["a b", "c d"], ["a b", "c e"]
    with pytest.raises(ValueError, match=next(iter(settings))):
        am.compare(am.text_report(*texts), am.text_report(*texts, **settings))


def test_the_command_takes_the_units(tmp_path, capsys):
    paths = [tmp_path / "references.jsonl", tmp_path / "hypotheses.jsonl"]
    for path, texts in zip(paths, (TARGETS, PREDS), strict=True):
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    options = ["--word-unit", "mixed", "--character-unit", "grapheme", "--json"]
    main(["text", *map(str, paths), *options])
    result = json.loads(capsys.readouterr().out)
    assert (result["wer"], result["cer"]) == (4 / 8, 5 / 16)
