"""`word_unit="mixed"` and `character_unit="grapheme"`, in the functions and the classes."""

import sys
import unicodedata

import jiwer
import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from uniseg.graphemecluster import grapheme_clusters

import arraymetrics as am
import arraymetrics.numpy
from arraymetrics._metrics.text.graphemes import load_grapheme_splitter
from tests.text.interfaces import eager_only, run_epoch
from tests.text.reference import (
    compute_error_rate,
    compute_ranks,
    make_ctc_logits,
    make_sentence_pairs,
    mutate_text,
)

MIXED = {"word_unit": "mixed"}
GRAPHEME = {"character_unit": "grapheme"}
MIXED_LETTERS = "我们好の한𠮷abc' "
# Each is one cluster, and joins no other, in every version of Unicode from 15.1 on.
CLUSTERS = [
    *["क", "कि", "क्षि", "स्ते", "ন্ত্র", "கொ", "ന്ന"],  # Devanagari, Bengali, Tamil and Malayalam
    *["ก", "กำ", "ที่", "เ"],  # Thai
    *["\u1100\u1161", "\u1100\u1161\u11a8", "각"],  # Hangul as jamo, and as a syllable
    *["👍", "👍🏽", "👨\u200d👩\u200d👧", "🇩🇪", "🇫🇷", "❤\ufe0f"],
    *["a", "e\u0301", " ", "\r\n"],
]
CLUSTER_ALPHABET = "".join(sorted(set("".join(CLUSTERS))))


def insert_spaces(text):
    """Separate the letters of Unicode's category Lo, at which WeNet's scorer splits."""
    return "".join(f" {c} " if unicodedata.category(c) == "Lo" else c for c in text)


def compute_mixed_error_rate(preds, targets):
    return jiwer.wer(list(map(insert_spaces, targets)), list(map(insert_spaces, preds)))


def make_cluster_pairs(seed, count=24):
    rng = np.random.default_rng(seed)
    targets = [[CLUSTERS[i] for i in rng.integers(len(CLUSTERS), size=n % 9)] for n in range(count)]
    preds = [mutate_text(rng, target, CLUSTERS) for target in targets]
    return list(map("".join, preds)), list(map("".join, targets))


def split_clusters(texts):
    return [list(grapheme_clusters(text)) for text in texts]


@pytest.mark.cross_section
def test_the_mixed_error_rate_of_logits(backend):
    preds, targets = make_sentence_pairs(0, 24, 14, MIXED_LETTERS)
    batch = make_ctc_logits(preds, MIXED_LETTERS), am.character_codes(targets)
    rate = run_epoch(backend, am.word_error_rate, [batch], alphabet=MIXED_LETTERS, **MIXED)
    assert float(rate) == pytest.approx(compute_mixed_error_rate(preds, targets))


@pytest.mark.parametrize("seed", range(3))
def test_the_mixed_unit_changes_only_the_word_error_rate(seed):
    preds, targets = make_sentence_pairs(seed, 100, 30, MIXED_LETTERS)
    assert am.word_error_rate(preds, targets, **MIXED) == compute_mixed_error_rate(preds, targets)
    assert am.char_error_rate(preds, targets, **MIXED) == compute_error_rate(preds, targets)


@pytest.mark.parametrize(
    ("text", "expected_words"),
    [
        ("我用iPhone 15拍的", ["我", "用", "iPhone", "15", "拍", "的"]),
        ("ok\uff0cfine。好", ["ok", "\uff0c", "fine", "。", "好"]),
        ("\uff21\uff22\uff11型", ["\uff21\uff22\uff11", "型"]),
        ("コーヒー\u3000café", ["コ", "ー", "ヒ", "ー", "café"]),
        ("か\u3099\uff76\uff9ex", ["か\u3099", "\uff76\uff9e", "x"]),
        ("\u1112\u1161\u11ab\u1100\u1173\u11af", ["\u1112\u1161\u11ab", "\u1100\u1173\u11af"]),
        ("a\u3099 \u3099\u3099", ["a", "\u3099", "\u3099\u3099"]),
        ("नमस्ते мир中", ["नमस्ते", "мир", "中"]),
    ],
)
def test_the_words_of_mixed_text(text, expected_words):
    alphabet = "".join(sorted({*text, " "}))
    for target in ([text], am.character_codes(text)):
        settings = {"alphabet": alphabet, "target_format": "codes", **MIXED}
        assert am.word_error_rate([" ".join(expected_words)], target, **settings) == 0
        rate = am.word_error_rate([" ".join([*expected_words, "z"])], target, **settings)
        assert rate == 1 / len(expected_words)


@pytest.mark.parametrize("separator", ["|", "・"])
def test_mixed_words_with_a_separator(separator):
    alphabet = f"{separator} ab中文"
    pred, target = f"a b中{separator}文b", f"a b中文{separator}a{separator}b"
    for preds in ([pred], make_ctc_logits([pred], alphabet)):
        assert am.word_error_rate(preds, [target], alphabet=alphabet, separator=1, **MIXED) == 1 / 5


def test_mixed_words_are_split_after_normalization():
    settings = {"ignore_case": True, "ignore_punctuation": True, "unicode_form": "NFKC", **MIXED}
    pred, target = "用\uff21Pp\uff0c好", "用 app 用\uff0c"
    for preds in ([pred], make_ctc_logits([pred], pred + " ")):
        assert am.word_error_rate(preds, [target], alphabet=pred + " ", **settings) == 1 / 3
        rate = am.word_error_rate(preds, [target], alphabet=pred + " ", normalize=str, **settings)
        assert rate == 1 / 3


@pytest.mark.filterwarnings("error")
def test_the_warning_about_unspaced_scripts_names_the_mixed_unit():
    texts = ["今天天气很好"], ["今天天气真好"]
    with pytest.warns(UserWarning, match='word_unit="mixed"'):
        am.word_error_rate(*texts)
    assert am.word_error_rate(*texts, **MIXED) == 1 / 6
    with pytest.warns(UserWarning, match="For other scripts"):
        am.word_error_rate(["วันนี้อากาศดีมาก"], ["วันนี้อากาศดีจัง"], **MIXED)


@pytest.mark.parametrize("seed", range(3))
def test_every_metric_of_characters_counts_unisegs_clusters(seed):
    preds, targets = make_cluster_pairs(seed, 100)
    pred_clusters, target_clusters = split_clusters(preds), split_clusters(targets)
    assert {cluster for text in target_clusters for cluster in text} == {*CLUSTERS}
    expected_rate = compute_error_rate(pred_clusters, target_clusters)
    assert am.char_error_rate(preds, targets, **GRAPHEME) == expected_rate
    distances = list(map(Levenshtein.normalized_distance, pred_clusters, target_clusters))
    distance = am.normalized_edit_distance(preds, targets, **GRAPHEME)
    assert distance == pytest.approx(np.mean(distances))
    _, ranks = am.ocr_accuracy(preds, targets, **GRAPHEME)
    assert list(ranks.values()) == pytest.approx(compute_ranks(pred_clusters, target_clusters))
    assert am.word_error_rate(preds, targets, **GRAPHEME) == am.word_error_rate(preds, targets)


@eager_only
def test_graphemes_of_logits(backend):
    preds, targets = make_cluster_pairs(0)
    logits, codes = make_ctc_logits(preds, CLUSTER_ALPHABET), am.character_codes(targets)
    expected = compute_error_rate(split_clusters(preds), split_clusters(targets))
    settings = {"alphabet": CLUSTER_ALPHABET, **GRAPHEME}
    batches = [(logits[:10], codes[:10]), (logits[10:], targets[10:])]
    if backend.family == "torch" and not backend.convert(logits).is_cpu:
        with pytest.raises(ValueError, match="on an accelerator"):
            run_epoch(backend, am.char_error_rate, batches, **settings)
        return
    assert float(run_epoch(backend, am.char_error_rate, batches, **settings)) == pytest.approx(
        expected
    )
    rate = am.char_error_rate(*backend.convert((logits, codes)), **settings)
    assert float(rate) == pytest.approx(expected)


def test_graphemes_are_found_after_normalization():
    settings = {"unicode_form": "NFD", "ignore_case": True, "ignore_spaces": True, **GRAPHEME}
    pred, target = "É 각कि", "e\u0301\u1100\u1161\u11a8की"
    for preds in ([pred], make_ctc_logits([pred], pred + "ी")):
        assert am.char_error_rate(preds, [target], alphabet=pred + "ी", **settings) == 1 / 3
    assert am.char_error_rate(["a\r\nb"], ["a\nb"], **GRAPHEME) == 1 / 3


def test_invalid_classes_raise_with_graphemes():
    with pytest.raises(ValueError, match=r"preds\[1\]"):
        am.char_error_rate([[1], [7]], ["a", "b"], alphabet="ab", ctc=False, **GRAPHEME)


@pytest.mark.backends("jax")
def test_graphemes_are_refused_under_jit(backend):
    import jax

    from arraymetrics.jax import CharErrorRate

    with pytest.raises(ValueError, match="cannot run under jit"):
        CharErrorRate(**GRAPHEME)
    logits = backend.convert(make_ctc_logits(["a"], "ab"))
    with pytest.raises(ValueError, match="inputs are traced"):
        jax.jit(lambda preds: am.char_error_rate(preds, ["a"], alphabet="ab", **GRAPHEME))(logits)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (MIXED, "word_unit needs an alphabet"),
        (GRAPHEME, "character_unit needs an alphabet"),
        ({"word_unit": "cjk"}, "word_unit"),
        ({"character_unit": "graphemes"}, "character_unit"),
        ({"crop_targets": True, **GRAPHEME}, "may take several frames"),
    ],
)
def test_invalid_units(settings, message):
    with pytest.raises(ValueError, match=message):
        am.ocr_accuracy([[1]], [[1]], ctc=True, **settings)


def test_a_missing_extra_is_named_at_construction(monkeypatch):
    load_grapheme_splitter.cache_clear()
    monkeypatch.setitem(sys.modules, "regex", None)
    with pytest.raises(ModuleNotFoundError, match="`graphemes` extra"):
        arraymetrics.numpy.CharErrorRate(**GRAPHEME)


@pytest.mark.parametrize("settings", [MIXED, GRAPHEME])
def test_states_of_other_units_do_not_merge(settings):
    with pytest.raises(ValueError, match="settings"):
        arraymetrics.numpy.WordErrorRate().merge(arraymetrics.numpy.WordErrorRate(**settings))
