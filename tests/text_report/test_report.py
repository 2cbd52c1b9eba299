"""The report's numbers equal those of jiwer and of the metrics, for every form of input."""

import json
import math
import random
from collections import Counter

import jiwer
import numpy as np
import pytest

import arraymetrics as am

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TARGETS = ["the cat sat", "a b c d", "right as it is", "x y"]
PREDS = ["the bat sat down", "a d", "right as it is", "x z"]
IDS = ["cat", "abc", "right", "xy"]


@pytest.fixture
def report():
    return am.text_report(PREDS, TARGETS, IDS)


def make_random_texts(seed, count=40):
    """Make texts of few distinct words, so that many alignments tie."""
    rng = random.Random(seed)
    words = ["a", "b", "ab", "Ab", "字"]
    return [" ".join(rng.choices(words, k=rng.randrange(6))) for _ in range(count)]


def assert_equals_jiwer(preds, targets):
    report = am.text_report(preds, targets)
    words, characters = (
        jiwer.process_words(targets, preds),
        jiwer.process_characters(targets, preds),
    )
    for actual, expected in ((report.words, words), (report.characters, characters)):
        assert actual[:4] == (
            expected.hits,
            expected.substitutions,
            expected.deletions,
            expected.insertions,
        )
    assert (report.words.rate, report.characters.rate) == (words.wer, characters.cer)
    assert report.summary["mer"] == pytest.approx(words.mer, abs=1e-15)
    assert report.summary["wil"] == pytest.approx(words.wil, abs=1e-15)
    return report


def assert_equals_metrics(report, *inputs, **settings):
    accuracy, ranks = am.ocr_accuracy(*inputs, **settings)
    expected = {"accuracy": accuracy, **ranks, "cer": am.char_error_rate(*inputs, **settings)}
    expected["normalized_edit_distance"] = am.normalized_edit_distance(*inputs, **settings)
    if report.words is not None:
        expected["wer"] = am.word_error_rate(*inputs, **settings)
    assert {key: report.summary[key] for key in expected} == pytest.approx(expected, abs=1e-15)


@pytest.mark.parametrize("seed", range(5))
def test_counts_of_random_texts_match_jiwer(seed):
    assert_equals_jiwer(make_random_texts(seed), make_random_texts(seed + 100))


@pytest.mark.filterwarnings("ignore:Every")
@pytest.mark.parametrize(("pred", "target"), [("", ""), ("a b", ""), ("", "a b")])
def test_rates_of_empty_texts_match_jiwer(pred, target):
    assert_equals_jiwer([pred], [target])


def test_librispeech(librispeech):
    columns, expected = librispeech
    report = assert_equals_jiwer(columns["hyp"], columns["ref"])
    assert list(report.words[1:4]) == expected["jiwer_sdi"]
    assert 1 - report.summary["normalized_edit_distance"] == pytest.approx(
        expected["one_minus_ned"]
    )
    assert_equals_metrics(report, columns["hyp"], columns["ref"])


def test_intervals_are_close_to_kaldialign(librispeech):
    columns, expected = librispeech
    a, b = (am.text_report(columns[key], columns["ref"]) for key in ("hyp", "hyp2"))
    for report, system in ((a, "system1"), (b, "system2")):
        bootstrap = expected["bootstrap"][system]
        # The upper limit also allows for texts that fail completely.
        high_margin = math.hypot(bootstrap["ci95"], 1.96**2 / math.sqrt(2) / len(report))
        bounds = bootstrap["ci95min"], bootstrap["ci95max"] - bootstrap["ci95"] + high_margin
        assert report.interval(2000)["wer"] == pytest.approx(bounds, abs=0.1 * bootstrap["ci95"])
    difference, low, high = am.compare(a, b)["wer"]
    assert difference == pytest.approx(b.words.rate - a.words.rate)
    assert low < difference < high < 0  # kaldialign finds the second better in every resample


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"ignore_case": True},
        {"ignore_spaces": True},
        {"keep_characters": "ab"},
        {"keep_characters": "ab "},
        {"normalize": lambda text: text.replace("字", "a")},
    ],
)
def test_settings_give_the_metrics_values(settings):
    inputs = make_random_texts(1), make_random_texts(2)
    report = am.text_report(*inputs, **settings)
    has_words = "ignore_spaces" not in settings and " " in settings.get("keep_characters", " ")
    assert (report.words is not None) == ("wil" in report.to_dict()) == has_words
    assert_equals_metrics(report, *inputs, **settings)


@pytest.mark.filterwarnings("ignore:Nearly")
def test_real_logits_give_their_published_texts(data):
    directory = data / "ctc-logits"
    for case in json.loads((directory / "expected.json").read_text("utf-8"))["results"].values():
        inputs = np.load(directory / case["file"])[None], [case["text"]]
        settings = {"alphabet": case["alphabet"], "blank_class": -1}
        report = am.text_report(*inputs, **settings)
        assert report.per_text["pred"] == [case["greedy"]]
        assert report.per_text["char_errors"].tolist() == [case["edits"]]
        assert_equals_metrics(report, *inputs, **settings)


@pytest.mark.slow_on_jax
def test_logits_of_any_library_with_padding(backend):
    paths = [[1, 1, 3, 2], [2, 2, 2, 2], [1, 0, 1, 2]]
    logits = np.log(np.eye(4)[paths] * np.array([0.8, 0.8, 0.4])[:, None, None] + 0.05)
    per_text = {"lengths": np.array([4, 4, 3]), "valid": np.array([True, False, True])}
    logits, ids, per_text = backend.convert((logits, np.array([7, 7, 9]), per_text))
    report = am.text_report(logits, ["a b", "", "ab"], ids, alphabet="ab ", **per_text)
    assert report.ids == [7, 9]
    assert report.per_text["pred"] == ["a b", "aa"]
    np.testing.assert_allclose(report.per_text["confidence"], [0.85, 0.75], rtol=1e-6)


def test_default_ids_are_input_indices():
    assert am.text_report(PREDS, TARGETS, valid=[1, 0, 0, 1]).ids == [0, 3]


def test_classes_without_an_alphabet_are_numbers():
    inputs = [[11, 2, 3, 4]], [[11, 2, 3, 5]]
    report = am.text_report(*inputs, ctc=False)
    assert report.words is None
    assert report.per_text["pred"] == inputs[0]
    assert report.confusions() == [("5", "4", 1)]
    with pytest.raises(ValueError, match="no words"):
        report.alignment(0, "words")
    report = am.text_report(*inputs, ctc=False, separator=3)
    assert report.alignment(0).splitlines()[:2] == ["target  11-2 5", "pred    11-2 4"]


def test_each_row_is_the_report_of_its_text():
    preds, targets = make_random_texts(3, 12), make_random_texts(4, 12)
    table = am.text_report(preds, targets).per_text
    for row, (pred, target) in enumerate(zip(preds, targets, strict=True)):
        words = jiwer.process_words(target, pred)
        assert (table["wer"][row], table["cer"][row]) == (words.wer, jiwer.cer(target, pred))
        assert table["word_deletions"][row] == words.deletions
        assert table["correct"][row] == (pred == target)


def test_worst_sorts_by_errors_and_omits_correct_texts(report):
    assert [row["id"] for row in report.worst()] == ["cat", "abc", "xy"]
    assert [row["id"] for row in report.worst(1)] == ["cat"]  # as many words, more characters
    assert json.loads(json.dumps(report.worst(1)))[0]["word_errors"] == 2
    assert report.worst(0) == []


def test_confusions_match_jiwer():
    preds, targets = make_random_texts(5), make_random_texts(6)
    report = am.text_report(preds, targets)
    for unit, process in (("words", jiwer.process_words), ("characters", jiwer.process_characters)):
        output, expected = process(targets, preds), Counter()
        for target, pred, chunks in zip(
            output.references, output.hypotheses, output.alignments, strict=True
        ):
            for chunk in (chunk for chunk in chunks if chunk.type != "equal"):
                target_tokens = target[chunk.ref_start_idx : chunk.ref_end_idx]
                pred_tokens = pred[chunk.hyp_start_idx : chunk.hyp_end_idx]
                expected.update(
                    zip(target_tokens or [""] * 99, pred_tokens or [""] * 99, strict=False)
                )
        confusions = report.confusions(None, unit)
        assert {confusion[:2]: confusion.count for confusion in confusions} == expected
        assert [confusion.count for confusion in confusions] == sorted(
            expected.values(), reverse=True
        )
        assert report.confusions(2, unit) == confusions[:2]


def test_default_unit_of_single_words_is_characters(report):
    assert report.unit == "words"
    assert am.text_report(["stop"], ["shop"]).confusions() == [("h", "t", 1)]


def test_a_subset_is_the_report_of_its_texts(report):
    expected = am.text_report(PREDS[::3], TARGETS[::3], IDS[::3])
    for selection in (["xy", "cat"], np.array([True, False, False, True])):
        subset = report.subset(selection)
        assert subset.to_dict() == expected.to_dict()
        assert subset.worst() == expected.worst()
        assert subset.alignment("xy") == report.alignment(3)


def test_without_texts_there_are_no_rates(report):
    for empty in (report.subset([]), am.text_report([], [])):
        assert all(map(math.isnan, empty.summary.values()))
        assert set(empty.to_dict().values()) == {0}
        assert empty.worst() == empty.confusions() == []
        assert "0 texts" in str(empty)


def test_comparison_pairs_texts_by_id(report):
    reversed_report = am.text_report(PREDS[::-1], TARGETS[::-1], IDS[::-1])
    differences = am.compare(report, reversed_report)
    assert list(differences) == ["wer", "cer", "accuracy"]
    assert differences == am.compare(report, report)
    with pytest.raises(ValueError, match="other targets"):
        am.compare(report, am.text_report(PREDS, TARGETS[::-1], IDS))
    with pytest.raises(ValueError, match="ignore_case"):
        am.compare(report, am.text_report(PREDS, TARGETS, IDS, ignore_case=True))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: am.text_report(PREDS, TARGETS, IDS[:3]), "3 `ids` for 4 texts"),
        (
            lambda _: am.text_report(PREDS, TARGETS, [1, 2, 1, 3]),
            "distinct `ids`, but 1 occurs 2 times",
        ),
        (lambda _: am.text_report(PREDS, TARGETS, "abcd"), "`ids` to be a list"),
        (lambda _: am.text_report(PREDS, TARGETS, [[1]] * 4), "strings or integers"),
        (lambda _: am.text_report(PREDS, TARGETS, ignorecase=True), "mean `ignore_case`"),
        (lambda report: report.alignment("dog"), "id 'dog'"),
        (lambda report: report.alignment(4), "id 4"),
        (lambda report: report.worst(-1), "integer from 0"),
        (lambda report: report.confusions(unit="word"), "one of 'words'"),
        (lambda report: report.by_confidence(), "logits"),
    ],
)
def test_invalid_arguments_raise(report, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(report)
