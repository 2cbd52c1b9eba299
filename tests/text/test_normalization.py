"""`ignore_punctuation`, `keep_characters` and `normalize`. See also `test_formats.py`."""

import functools
import re
import string

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._core.serialization import compute_fingerprint
from arraymetrics._metrics.text.api import transcribe_inputs
from arraymetrics.numpy import CharErrorRate
from tests.backends import without_x64
from tests.text.interfaces import eager_only
from tests.text.reference import make_ctc_logits

pytestmark = [without_x64, pytest.mark.filterwarnings("error::UserWarning")]


def normalize_text(text, **settings):
    """Return `text` as a metric with `settings` compares it."""
    return transcribe_inputs(am.TextSettings(**settings), text, text).preds[0]


def test_ignore_punctuation_matches_jiwer():
    jiwer = pytest.importorskip("jiwer")
    text = f"a{string.punctuation} ¿b? «c» — 字。\U0001e95e"
    assert normalize_text(text, ignore_punctuation=True) == jiwer.RemovePunctuation()(text)


@pytest.mark.slow_on_jax
def test_case_insensitive_alphanumeric_accuracy(backend):
    characters = string.printable[:95]
    logits = make_ctc_logits(["Joe's", "NO. 7", "-", "exit"], characters)
    codes = am.character_codes(["JOES!", "no7", "&", "éxit"])
    settings = {"alphabet": characters, "ignore_case": True, "keep_characters": characters[:36]}
    accuracy = backend.jit(lambda *inputs: am.ocr_accuracy(*inputs, **settings)[0])
    assert float(accuracy(*backend.convert((logits, codes)))) == 0.75


def test_keep_characters_is_folded_and_normalized_like_the_texts():
    assert normalize_text("aAbß", keep_characters="A", ignore_case=True) == "aa"
    assert normalize_text("éx", keep_characters="e\u0301", unicode_form="NFC") == "é"
    assert normalize_text("éx", keep_characters="é", unicode_form="NFD") == "e\u0301"


@pytest.mark.parametrize("alphabet", ["ab_,", "ab_, "])
@pytest.mark.parametrize("option", [{"ignore_punctuation": True}, {"keep_characters": "ab "}])
@pytest.mark.parametrize("normalize", [None, str])
def test_the_separator_counts_as_a_space(alphabet, option, normalize):
    settings = {"alphabet": alphabet, "separator": 3, "normalize": normalize, **option}
    for preds in (make_ctc_logits(["a,_b_a"], alphabet), "a,_b_a"):
        assert am.word_error_rate(preds, "a_b_b", **settings) == 1 / 3


@pytest.mark.parametrize("normalize", [None, str.lower])
def test_nan_is_never_dropped(normalize):
    logits = np.full((1, 1, 3), np.nan)
    with pytest.warns(UserWarning, match="hold NaN"):
        rate = am.char_error_rate(
            np.concat([make_ctc_logits(["a"], "ab"), logits], 1),
            "a",
            alphabet="ab",
            keep_characters="a",
            normalize=normalize,
        )
    assert rate == 1


def test_normalize_output_need_not_be_in_the_alphabet():
    alphabet = am.Alphabet("AB", ignore_unknown=True)
    for preds in (make_ctc_logits(["AB"], "AB"), "AB"):
        assert am.char_error_rate(preds, "A?A", alphabet=alphabet, normalize=str.lower) == 0.5


@eager_only
def test_normalize_preserves_the_result_type_and_error_location(backend):
    logits = backend.array(make_ctc_logits(["aB"], "abB"))
    settings = {"alphabet": "abB", "normalize": str.lower, "target_format": "classes"}
    rate = am.char_error_rate(logits, [[1, 2]], **settings)
    assert (float(rate), type(rate)) == (0, type(am.char_error_rate(logits, [[1]])))
    with pytest.raises(ValueError, match=r"classes are beyond.*target\[0\]"):
        am.char_error_rate(logits, [[1, 9]], **settings)


@pytest.mark.backends("jax")
def test_normalize_cannot_be_traced(backend):
    rate = functools.partial(am.char_error_rate, target="a", alphabet="a", normalize=str.lower)
    with pytest.raises(ValueError, match="cannot be traced"):
        backend.jit(rate)(make_ctc_logits(["a"], "a"))


def test_error_in_normalize_leaves_the_state_unchanged():
    metric = CharErrorRate(normalize={"ab": "ab", "b": "bb"}.get)
    metric.update(["b"], ["ab"])
    with pytest.raises(TypeError, match="must return a string; for 'c' it returned None"):
        metric.update(["ab", "c"], ["ab", "ab"])
    assert metric.compute() == 0.5


class PatternRemover:
    """An unhashable callable object."""

    __hash__ = None

    def __init__(self, pattern):
        self.pattern = pattern

    def __call__(self, text):
        return re.sub(self.pattern, "", text)


def test_fingerprint_distinguishes_normalize_functions():
    def make_functions():
        return [
            *(None, str.lower, str.upper, PatternRemover(r"\d"), PatternRemover(r"\W")),
            *(lambda text: text.replace("xx", ""), lambda text: text.replace("yy", "")),
            *(functools.partial(re.sub, pattern, "") for pattern in ("xx", "yy")),
            lambda text: " ".join(word for word in text.split() if word not in {"er", "uh"}),
            lambda text: " ".join(word for word in text.split() if word not in {"er", "hm"}),
        ]

    metrics, copies = (
        [CharErrorRate(normalize=function) for function in make_functions()] for _ in range(2)
    )
    assert len({compute_fingerprint(metric.accumulator) for metric in metrics}) == len(metrics)
    for metric, equal_metric, other_metric in zip(
        metrics, copies, [*copies[1:], copies[0]], strict=True
    ):
        metric.merge(equal_metric)
        with pytest.raises(ValueError, match="other settings: normalize is"):
            metric.merge(other_metric)
    # Saved states store this, so it must be the same in every release and version of Python.
    assert metrics[5].normalize._fingerprint == "<lambda> (digest 04923d0c1e414216)"


def test_fingerprint_ignores_closure_variables():
    def make_metric(cache):
        return CharErrorRate(normalize=lambda text: text.lower() if cache else text)

    first, second = make_metric("/cache/rank0"), make_metric("/cache/rank1")
    second.update(["A"], ["ab"])
    first.merge(second)
    assert first.compute() == 0.5


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (am.word_error_rate, {"alphabet": "a", "keep_characters": "a"}, "needs a space"),
        (am.ocr_accuracy, {"keep_characters": ["a"]}, "takes a string"),
        (am.ocr_accuracy, {"keep_characters": ""}, "takes a string"),
        (am.ocr_accuracy, {"normalize": "NFC"}, "takes a function"),
        (am.ocr_accuracy, {"normalize": str, "crop_targets": True}, "counts frames"),
        (am.ocr_accuracy, {"normalize": str}, "normalize needs an alphabet"),
        (am.ocr_accuracy, {"keep_characters": "a"}, "keep_characters needs an alphabet"),
        (am.ocr_accuracy, {"ignore_punctuation": True}, "ignore_punctuation needs an alphabet"),
    ],
)
def test_invalid_settings_raise(function, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(make_ctc_logits(["a"], "a"), [[1]], **settings)
