import json
import unicodedata

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

import arraymetrics as am
from arraymetrics._metrics.text.inputs.tokens import encode_strings
from tests.backends import with_x64, without_x64
from tests.text import reference
from tests.text.reference import (
    compute_error_rate,
    compute_word_error_rate,
    encode_one_hot,
    make_ctc_logits,
    make_sentence_pairs,
    mutate_text,
    pad_sequences,
)

pytestmark = without_x64

RATES_AND_ORACLES = [
    (am.char_error_rate, compute_error_rate),
    (am.word_error_rate, compute_word_error_rate),
]


def assert_close(actual, expected, tolerance=1e-12):
    assert float(actual) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("preds", "targets", "expected"),
    [
        (["x", "abcdefghi"], ["y", "abcdefghi"], 0.1),
        (["gate", "zz"], ["gate", ""], 0.5),
        ([""], [""], 0),
        (["zz", "z"], ["", ""], 3),
        (["abcd"], ["x"], 4),
        ([" a"], ["a"], 1),
    ],
)
@with_x64
@pytest.mark.filterwarnings("ignore:Every target is empty")
def test_known_rates(backend, preds, targets, expected):
    letters = " abcdefghitxyz"
    assert_close(am.char_error_rate(preds, targets), expected)
    logits, codes = make_ctc_logits(preds, letters, 18), am.character_codes(targets, 9)
    rate = am.char_error_rate(*backend.convert((logits, codes)), alphabet=letters)
    assert_close(rate, expected, backend.tolerance)


@with_x64
@pytest.mark.parametrize(("function", "oracle"), RATES_AND_ORACLES)
def test_from_logits_against_rapidfuzz(backend, function, oracle):
    evaluate = backend.jit(lambda logits, codes: function(logits, codes, alphabet="ab \u3000"))
    for seed, letters in enumerate(["a ", "ab  ", "aaaaaaaaaaaab ", "ab\u3000 ", "ab", " "]):
        preds, targets = make_sentence_pairs(seed, 12, 70, letters)
        targets[0] = targets[0].replace("a", "\t", 1).replace("b", "😀", 1)
        logits, codes = make_ctc_logits(preds, "ab \u3000", 140), am.character_codes(targets, 70)
        assert_close(
            evaluate(*backend.convert((logits, codes))), oracle(preds, targets), backend.tolerance
        )


@pytest.mark.parametrize(("function", "oracle"), RATES_AND_ORACLES)
@pytest.mark.parametrize("seed", range(4))
def test_strings_and_their_codes_against_rapidfuzz(function, oracle, seed):
    preds, targets = make_sentence_pairs(
        seed, 60, 100 * seed + 5, "aab\0é😀\ud800  \n\x1f\xa0\u2003\u200b"
    )
    assert_close(function(preds, targets), oracle(preds, targets))
    assert_close(function(tuple(preds), np.array(targets, object)), oracle(preds, targets))
    codes = {"target_lengths": list(map(len, targets)), "target_format": "codes"}
    assert_close(function(preds, encode_strings(targets).tokens, **codes), oracle(preds, targets))
    valid = np.arange(60) % 2 == 0
    assert_close(function(preds, targets, valid=valid), oracle(preds[::2], targets[::2]))


def test_words_around_the_boundaries_of_bit_vectors(backend):
    rng, words = np.random.default_rng(0), ["a", "b", "ab", "aba", "abab"]
    targets = [rng.choice(words, n).tolist() for n in (0, 31, 32, 33, 63, 64, 65, 129)]
    preds = [" ".join(mutate_text(rng, text, words)) for text in targets]
    targets = [" ".join(text) for text in targets]
    rate = am.word_error_rate(backend.array(make_ctc_logits(preds, "ab ")), targets, alphabet="ab ")
    assert_close(rate, compute_word_error_rate(preds, targets), backend.tolerance)


@pytest.mark.parametrize("text_count", [1, 40])
@pytest.mark.slow_on_jax
def test_long_words_that_differ_at_one_position(backend, text_count):
    """Letters are compared in groups, of a size that depends on the batch."""
    targets = [" ".join("a" * size for size in range(1, 61))] * text_count
    preds = [
        " ".join(word[:position] + "b" + word[position + 1 :] for word in text.split())
        for position, text in enumerate(targets, 20)
    ]
    preds[0] = " ".join("a" * size for size in range(2, 62))
    codes = backend.convert([am.character_codes(texts, 1950) for texts in (preds, targets)])
    rate = am.word_error_rate(*codes, ctc=False, separator=32)
    assert_close(rate, compute_word_error_rate(preds, targets), backend.tolerance)


@pytest.mark.parametrize("letters", ["a", "ab"])
def test_texts_with_a_common_prefix_and_suffix(backend, letters):
    rng = np.random.default_rng(0)
    targets = ["".join(rng.choice(list(letters), n)) for n in rng.integers(20, 50, 60)]
    preds = ["".join(mutate_text(rng, text, letters, 0.03)) for text in targets]
    codes = backend.convert([am.character_codes(texts, 60) for texts in (preds, targets)])
    assert_close(
        am.char_error_rate(*codes, ctc=False), compute_error_rate(preds, targets), backend.tolerance
    )


def test_one_long_string_does_not_widen_the_others():
    preds, targets = ["ab"] * 50_000 + ["a" * 200_000], ["ac"] * 50_000 + ["a"]
    assert_close(am.char_error_rate(preds, targets), (50_000 + 199_999) / 100_001)
    settings = {"alphabet": "abc!", "end_class": 4, "ignore_case": True, "keep_characters": "abc"}
    assert_close(am.char_error_rate(preds, targets, **settings), (50_000 + 199_999) / 100_001)


@with_x64
def test_normalized_edit_distance(backend):
    preds, targets = make_sentence_pairs(0)
    preds[0] = targets[0] = ""
    expected = np.mean(list(map(Levenshtein.normalized_distance, preds, targets)))
    assert_close(am.normalized_edit_distance(preds, targets), expected)
    logits = backend.array(make_ctc_logits(preds, "abc "))
    assert_close(
        am.normalized_edit_distance(logits, targets, alphabet="abc "), expected, backend.tolerance
    )


@pytest.mark.slow_on_jax
def test_librispeech(backend, data):
    lines = (data / "asr-librispeech/test-clean.jsonl").read_text("utf-8").splitlines()
    preds, targets = ([json.loads(line)[key] for line in lines] for key in ("hyp", "ref"))
    assert_close(am.word_error_rate(preds, targets), 1_921 / 52_576)
    assert_close(am.char_error_rate(preds, targets), 3_731 / 281_530)
    assert_close(am.normalized_edit_distance(preds, targets), 0.017731380284498364)
    codes = backend.convert([am.character_codes(texts) for texts in (preds, targets)])
    assert_close(am.char_error_rate(*codes, ctc=False), 3_731 / 281_530, backend.tolerance)
    assert_close(
        am.word_error_rate(*codes, ctc=False, separator=32), 1_921 / 52_576, backend.tolerance
    )


def test_integer_predictions_require_the_ctc_setting(backend):
    preds, target = backend.array([[1, 1, 0, 2]]), backend.array([[1, 2]])
    assert_close(am.char_error_rate(preds, target, ctc=True), 0)
    assert_close(am.char_error_rate(preds, target, ctc=False), 0.5)
    assert_close(am.char_error_rate(preds, target, ctc=False, blank_class=None), 1)
    with pytest.raises(ValueError, match=r"ctc=True if .* ctc=False if"):
        am.char_error_rate(preds, target)


def test_separator_class(backend):
    preds, target = backend.array([[3, 1, 3, 3, 2, 1]]), backend.array([[1, 3, 2, 2, 3, 1]])
    assert_close(
        am.word_error_rate(preds, target, ctc=False, separator=3), 2 / 3, backend.tolerance
    )
    with pytest.raises(ValueError, match="needs an alphabet or a separator"):
        am.word_error_rate(preds, target, ctc=False)


@pytest.mark.slow_on_jax
def test_separator_in_an_alphabet(backend):
    logits = backend.array(make_ctc_logits(["a|b"], "ab|"))
    for target in ("a b", "a|b"):
        assert_close(am.word_error_rate(logits, target, alphabet="ab|", separator=3), 0)
        assert_close(am.char_error_rate(logits, target, alphabet="ab|", separator=3), 0)
    logits = backend.array(make_ctc_logits(["a a|b"], "ab| "))
    assert_close(am.word_error_rate(logits, "a b|b", alphabet="ab| ", separator=3), 0.5)


@pytest.mark.slow_on_jax
def test_tokenizer_vocabulary(backend):
    vocabulary = {"a": 0, "b": 1, "|": 2, "[PAD]": 3, "<s>": 4, "</s>": 5, "[UNK]": 6}
    settings = {
        "alphabet": am.Alphabet.from_vocabulary(vocabulary, 3),
        "blank_class": 3,
        "target_format": "classes",
        "ignore_classes": [4],
        "end_class": 5,
    }
    logits = encode_one_hot([[4, 0, 0, 3, 0, 2, 1, 5, 1], [1, 2, 6, 3, 3, 3, 3, 3, 3]], 7)
    logits[1, 4:] = -100
    labels = pad_sequences([[4, 0, 0, 2, 1, 5, 0], [1, 2, 0]], fill=-100)
    for function, oracle in RATES_AND_ORACLES:
        rate = backend.jit(lambda x, y, f=function: f(x, y, **settings))(
            *backend.convert((logits, labels))
        )
        assert_close(rate, oracle(["aa b", "b [UNK]"], ["aa b", "b a"]), backend.tolerance)


def test_logits_of_an_attention_decoder(backend):
    logits, target = backend.convert(
        (encode_one_hot([[0, 0, 1, 2, 1]], 3), np.array([[0, 0, 1, 2, 2]]))
    )
    assert_close(am.char_error_rate(logits, target, ctc=False, blank_class=None, end_class=2), 0)


def test_long_and_duplicate_entries_compare_as_strings(backend):
    entries = ["a", "b", "ab", "🇩🇪", " ", " "]
    logits = backend.array(encode_one_hot([[1, 2, 5, 4], [3, 6, 0, 1]], 7))
    assert_close(am.char_error_rate(logits, ["ab 🇩🇪", "ab a"], alphabet=entries), 0)
    target = backend.array([[3, 6, 4, 0], [1, 2, 5, 4]])
    rate = am.char_error_rate(logits, target, alphabet=entries, target_format="classes")
    assert_close(rate, 2 / 10, backend.tolerance)


@pytest.mark.parametrize(
    ("option", "transform"),
    [
        ("strip", str.strip),
        ("ignore_case", str.casefold),
        ("ignore_spaces", lambda text: "".join(text.split())),
    ],
)
@pytest.mark.slow_on_jax
def test_normalization_applies_to_predictions_and_targets(backend, option, transform):
    letters = "aAΣς \t"
    preds, targets = make_sentence_pairs(1, 40, 6, letters)
    targets = [text.replace("A", "a", 1).replace("Σ", "σ") for text in targets]  # noqa: RUF001
    transformed = [list(map(transform, texts)) for texts in (preds, targets)]
    logits, codes = backend.convert((make_ctc_logits(preds, letters), am.character_codes(targets)))
    assert_close(
        am.char_error_rate(preds, targets, **{option: True}), compute_error_rate(*transformed)
    )
    settings = {"alphabet": letters, option: True}
    assert_close(
        am.char_error_rate(logits, codes, **settings),
        compute_error_rate(*transformed),
        backend.tolerance,
    )
    fractions = [float(x) for x in am.ocr_accuracy(logits, codes, **settings)[1].values()]
    assert fractions == pytest.approx(reference.compute_ranks(*transformed), abs=backend.tolerance)


def test_strip_without_an_alphabet(backend):
    preds, target = backend.array([[3, 1, 3, 2, 3]]), backend.array([[1, 3, 2]])
    assert_close(am.char_error_rate(preds, target, ctc=False, separator=3, strip=True), 0)


def test_unicode_normalization(backend):
    decomposed = unicodedata.normalize("NFD", "café")
    assert_close(am.char_error_rate(decomposed, "café"), 0.5)
    assert_close(am.char_error_rate(decomposed, "café", unicode_form="NFC"), 0)
    logits = backend.array(make_ctc_logits(["café"], "acfé"))
    for form in ("NFC", "NFD"):
        assert_close(am.char_error_rate(logits, decomposed, alphabet="acfé", unicode_form=form), 0)


@pytest.mark.parametrize(
    ("preds", "target", "settings", "message"),
    [
        (["a"], ["a", "b"], {}, "got 1 predictions but 2 targets"),
        (["a", "b"], ["a", None], {}, r"target\[1\] must be a string"),
        (["a"], [[1.5]], {}, r"lists of integers, but target\[0\] is neither"),
        (["a"], [["a b", "a c"]], {}, r"target\[0\] has more than a word in one of its entries"),
        (["a", "b"], [["a"], "b"], {}, r"target\[1\] must be a list of words"),
        (b"a", "a", {}, "preds must be an array or a list of strings"),
        ("a", "a", {"separator": 3}, "need classes, not strings"),
        ("a", "a", {"separator": " "}, "must be an integer class index"),
        ("a", "a", {"ignore_spaces": True}, "no words to count"),
        ("a", "a", {"unicode_form": "nfc"}, "unicode_form must be one of"),
    ],
)
def test_invalid_arguments_raise(preds, target, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        am.word_error_rate(preds, target, **settings)
