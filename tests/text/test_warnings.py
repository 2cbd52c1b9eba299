"""A mismatched convention that would invalidate the result raises an error or a warning."""

import string
import warnings

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._array.backend import HOST
from arraymetrics._core.accumulator import State
from arraymetrics._core.evaluation import compute_result, compute_state
from arraymetrics._core.serialization import fill_state_defaults
from arraymetrics.numpy import CharErrorRate
from tests.backends import without_x64
from tests.text.interfaces import METRIC_CLASS_NAMES, run_epoch
from tests.text.reference import encode_one_hot, make_ctc_logits

pytestmark = [
    pytest.mark.slow_on_jax,
    without_x64,
    pytest.mark.filterwarnings("error::UserWarning"),
]

LETTERS = string.digits + string.ascii_letters


def test_classes_mistaken_for_codes(backend):
    logits, labels = make_ctc_logits(["abc"], LETTERS), am.Alphabet(LETTERS).encode(["abc"])
    with pytest.raises(ValueError, match='target_format="classes"'):
        run_epoch(backend, am.char_error_rate, [(logits, labels)], alphabet=LETTERS)
    evaluate = backend.jit(lambda *inputs: am.char_error_rate(*inputs, alphabet=LETTERS))
    if backend.family == "jax":
        assert np.isnan(evaluate(logits, labels))
    else:
        with pytest.raises(ValueError, match='target_format="classes"'):
            evaluate(*backend.convert((logits, labels)))


def test_one_value_above_the_classes_proves_that_targets_are_codes():
    metric = CharErrorRate(alphabet=LETTERS)
    metric.update(make_ctc_logits(["12", ""], LETTERS), am.character_codes(["12", ""]))
    metric.update(make_ctc_logits(["a"], LETTERS), ["a"])
    with pytest.raises(ValueError, match="could be a character code or a class"):
        metric.compute()
    metric.update(make_ctc_logits(["a"], LETTERS), am.character_codes("a"))
    assert metric.compute() == 0
    inputs = make_ctc_logits(["12"], LETTERS), am.character_codes("12")
    assert am.char_error_rate(*inputs, alphabet=LETTERS, target_format="codes") == 0


def test_a_state_without_the_format_counters_counts_as_codes():
    accumulator = CharErrorRate(alphabet=LETTERS).accumulator
    counts = {"errors": 1, "total": 2, "texts": 1, "bad_classes": 0, "bad_codes": 0}
    saved = State({name: np.int64(n) for name, n in (counts | {"bad_lengths": 0}).items()}, {})
    saved_counters = fill_state_defaults(accumulator.get_layout(HOST), saved, HOST).counters
    batch_counters = compute_state(
        accumulator, make_ctc_logits(["12"], LETTERS), am.character_codes("12")
    ).counters
    assert (
        compute_result(
            accumulator,
            State({k: saved_counters[k] + batch_counters.get(k, 0) for k in saved_counters}, {}),
        )
        == 0.25
    )


def test_a_decoder_that_starts_with_its_end_token(backend):
    batch = np.array([[2, 5, 6, 2]]), np.array([[2, 7, 8, 2]])
    settings = {"end_class": 2, "ctc": False}
    with pytest.raises(ValueError, match=r"starts with end_class.* start_class"):
        run_epoch(backend, am.ocr_accuracy, [batch], **settings)
    accuracy, ranks = run_epoch(backend, am.ocr_accuracy, [batch], **settings, start_class=2)
    assert (float(accuracy), float(ranks["rank_2"])) == (0, 1)


@pytest.mark.parametrize("alphabet", [None, "ab "])
def test_nan_is_never_correct(backend, alphabet):
    logits = make_ctc_logits(["ab", "ab", "ab", "a"], "ab ")
    logits[0, 0, 1] = logits[1, 1, 0] = np.nan  # at the correct class, and at the blank
    logits[3, 2:] = np.nan  # beyond the length
    batch = logits, np.array([[1, 2]] * 3 + [[1, 0]]), {"lengths": np.array([4, 4, 4, 2])}
    settings = {"alphabet": alphabet, "target_format": "classes", "separator": 3}
    expected = dict(zip(METRIC_CLASS_NAMES, [0.5, 2 / 7, 0.5, (1 / 2 + 1 / 3) / 4], strict=True))
    for function in [am.char_error_rate] if backend.family == "jax" else METRIC_CLASS_NAMES:
        with pytest.warns(UserWarning, match="2 of 4 texts hold NaN"):
            result = run_epoch(backend, function, [batch], **settings)
        result = result[0] if function is am.ocr_accuracy else result
        assert float(result) == pytest.approx(expected[function])


@pytest.mark.parametrize("alphabet", ["ab", "a\0", am.Alphabet("a\0", ignore_unknown=True)])
def test_nan_equals_no_character(alphabet):
    with pytest.warns(UserWarning, match="NaN|lacks"):
        assert am.char_error_rate(np.full((1, 1, 3), np.nan), "\0", alphabet=alphabet) == 1


def test_nan_decodes_to_a_class_that_the_alphabet_rejects():
    classes, _ = am.ctc_greedy_decode(np.full((1, 2, 3), np.nan))
    with pytest.raises(ValueError, match="NaN logits"):
        am.Alphabet("ab").decode(classes)


UPPER = string.ascii_uppercase + "|"
MISMATCHED_BLANK_BATCH = encode_one_hot([[1, 27, 2, 27, 3, 27]], 28), np.array([[1, 2, 3]])


@pytest.mark.parametrize(
    ("function", "batch", "settings", "message"),
    [
        (
            am.ocr_accuracy,
            (make_ctc_logits(["AB"], UPPER), ["ab"]),
            {"alphabet": UPPER},
            "alphabet lacks",
        ),
        (
            am.word_error_rate,
            (make_ctc_logits(["A|B"], UPPER), ["A B"]),
            {"alphabet": UPPER},
            "separator",
        ),
        (am.word_error_rate, ([" Hello there."], ["HELLO THERE"]), {}, "ignore_case=True"),
        (am.ocr_accuracy, (["a "] * 4, ["a"] * 4), {}, "strip=True"),
        (am.ocr_accuracy, MISMATCHED_BLANK_BATCH, {}, "pass it as blank_class"),
        (am.word_error_rate, (["今天天气很好"], ["今天天气真好"]), {}, "no spaces between words"),
        (am.word_error_rate, (["ก"], ["วันนี้อากาศดีมาก"]), {}, "1 of 1 targets are in a script"),
        (
            am.word_error_rate,
            (make_ctc_logits(["今天天气"], "今天气"), am.character_codes("今天天气")),
            {"alphabet": "今天气"},
            "no spaces between words",
        ),
        (am.ocr_accuracy, ([[0, 0]], [[1]]), {"ctc": True}, "Every prediction is empty"),
        (am.ocr_accuracy, ([[2, 1]], [[1]]), {"ctc": False, "end_class": 2}, "start_class too"),
        (am.ocr_accuracy, ([[2]], [[2]]), {"ctc": False, "end_class": 2}, "Every target is empty"),
    ],
)
def test_a_mismatched_convention_warns(backend, function, batch, settings, message):
    with pytest.warns(UserWarning, match=message):
        run_epoch(backend, function, [batch], **settings)


def test_segmented_texts_and_character_rates_do_not_warn():
    texts = ["今天 天气 很 好", "วันนี้ อากาศ ดี มาก", "안녕하십니까", "größtenteils"]
    assert am.word_error_rate(texts, texts) == am.char_error_rate("今天天气", "今天天气") == 0


def test_a_blank_between_classes_of_a_target_raises():
    preds, target = [[1, 2]], [[1, 0, 2]]
    with pytest.raises(ValueError, match="1 targets have the blank between other classes"):
        am.char_error_rate(preds, target, ctc=False)
    assert am.char_error_rate(preds, target, ctc=False, ignore_classes=[0]) == 0
    assert am.char_error_rate(preds, target, ctc=False, blank_class=None) == 1 / 3


def test_a_saved_state_that_dropped_inner_blanks_keeps_its_result():
    accumulator = CharErrorRate().accumulator
    state = compute_state(accumulator, ["ab"], ["ac"])
    with pytest.warns(UserWarning, match="1 targets of a loaded state had the blank"):
        result = compute_result(
            accumulator, State(state.counters | {"inner_blanks": np.int64(1)}, {})
        )
    assert result == 0.5


@pytest.mark.parametrize(
    ("preds", "settings", "message"),
    [
        (["a"], {"ctc": True}, "ctc=True needs predictions with frames"),
        ([[1]], {"ctc": True, "separator": 0}, "class 0 separates words, but blank_class"),
        ([[1]], {"ctc": True, "separator": 2, "end_class": 2}, "but end_class drops it"),
        ([[1]], {"ctc": True, "alphabet": "a ", "ignore_classes": [2]}, "but ignore_classes drops"),
        ([[1], [1, 2]], {"ctc": True, "time_major": True}, "time_major must be False"),
    ],
)
def test_a_setting_that_cannot_have_its_effect_raises(preds, settings, message):
    with pytest.raises(ValueError, match=message):
        am.word_error_rate(preds, preds, **settings)


def test_a_mismatch_in_only_some_texts_does_not_warn():
    assert am.ocr_accuracy(["a ", "B", "c", "x", "y"], ["a", "b", "d", "x ", "z"])[0] == 0
    assert (
        am.word_error_rate(make_ctc_logits(["a b "] * 4, "ab "), ["a\tb"] * 4, alphabet="ab ") == 0
    )


@pytest.mark.parametrize(
    ("target", "keywords", "location"),
    [
        ([[1, 2], [1, 3], [4, 4]], {}, r"target\[1\]"),
        ([[1, 2], [1, 2], [1, 3]], {"lengths": np.array([2, 3, 2])}, r"in lengths\[1\]"),
        ([[1, 2], [1, 3], [4, 4]], {"valid": np.array([True, False, True])}, r"target\[2\]"),
        ([1, 2, 1, 2], {"target_lengths": np.array([1, 1, 1])}, "size of flat targets"),
    ],
)
def test_an_error_names_the_text(backend, target, keywords, location):
    logits = encode_one_hot([[1, 2]] * 3, 3)
    valid_batch = logits, np.array([[1, 2]] * 3)
    with pytest.raises(ValueError, match=location):
        run_epoch(
            backend,
            am.ocr_accuracy,
            [valid_batch, (logits, np.array(target), keywords), valid_batch],
        )


def test_invalid_values_in_several_batches(tuning):
    tuning(buffer_tokens=1)
    metric = CharErrorRate()
    for _ in range(2):
        metric.update(encode_one_hot([[1], [1]], 3), [[1], [5]])
    with pytest.raises(
        ValueError, match=r"2 classes are beyond.* Several batches have invalid values"
    ):
        metric.compute()


def test_report_warns_about_unspaced_scripts_if_it_counts_words():
    texts = ["今天天气很好"], ["今天天气很差"]
    with pytest.warns(UserWarning, match="no spaces between words"):
        am.text_report(*texts)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert "wer" not in am.text_report(*texts, ignore_spaces=True).summary
