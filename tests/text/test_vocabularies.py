"""Tokenizer vocabularies, and UTF-8 decoding and Unicode normalization across tokens."""

import unicodedata

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._metrics.text.decoding.unicode import build_unicode_normalizer, decode_utf8
from arraymetrics._metrics.text.inputs.tokens import TokenBatch, encode_strings
from tests.backends import to_numpy, without_x64
from tests.text.interfaces import eager_only
from tests.text.reference import encode_one_hot

pytestmark = [
    pytest.mark.slow_on_jax,
    without_x64,
    pytest.mark.filterwarnings("error::UserWarning"),
]


def make_vocabulary(tokens):
    return {token: class_index for class_index, token in enumerate(tokens)}


def make_byte_tokens():
    """Return the character that represents each byte, as GPT-2 defines it."""
    substitute_codes = iter(range(256, 512))
    return [
        chr(byte if chr(byte).isprintable() and byte != 32 else next(substitute_codes))
        for byte in range(256)
    ]


def is_decoded_as(backend, tokens, path, text, class_count=None, **settings):
    alphabet = am.Alphabet.from_vocabulary(make_vocabulary(tokens), None)
    logits = backend.array(encode_one_hot([path], class_count or len(tokens)))
    settings |= {"alphabet": alphabet, "blank_class": None, "ctc": False}
    return float(am.char_error_rate(logits, [text], **settings)) == 0


@eager_only
def test_leading_and_trailing_word_delimiters_are_stripped(backend):
    alphabet = am.Alphabet.from_vocabulary(make_vocabulary(["<pad>", "|", "A", "B"]), 0)
    logits = backend.array(encode_one_hot([[1, 2, 1, 0, 1, 3, 1, 1]], 4))
    assert alphabet.decode(*am.ctc_greedy_decode(logits)) == ["A  B"]
    assert float(am.char_error_rate(logits, ["A  B"], alphabet=alphabet)) == 0


@pytest.mark.parametrize("class_count", [3, 9])
@eager_only
def test_logits_may_have_fewer_or_more_classes(backend, class_count):
    assert is_decoded_as(backend, ["a", "b", "", "<added>"], [0, 2, 1], "ab", class_count)


def test_a_class_without_a_token():
    alphabet = am.Alphabet.from_vocabulary({"a": 0, "b": 2}, 3)  # the blank follows the tokens
    settings = {"alphabet": alphabet, "blank_class": 3}
    assert am.char_error_rate(encode_one_hot([[0, 3, 1, 2]], 4), "ab", **settings) == 0.5
    for invalid_class in (4, 5, 8):
        with pytest.raises(ValueError, match=r"1 classes are beyond.* preds\[1\]"):
            am.char_error_rate(encode_one_hot([[0], [invalid_class]], 9), ["a", "a"], **settings)
    with pytest.raises(ValueError, match="logits have 9 classes"):
        am.char_error_rate(encode_one_hot([[0]], 9), "a", alphabet=alphabet, blank_class=-1)


@eager_only
def test_sentencepiece_with_byte_fallback(backend):
    tokens = ["▁a", "|", "▁", "<0xC3>", "<0xA9>", "<0x0A>"]
    assert is_decoded_as(backend, tokens, [0, 1, 2, 3, 4, 5, 0], "a| é\n a")


def test_wordpiece():
    tokens = ["un", "##do", "##ing", "##s", "it"]
    alphabet = am.Alphabet.from_vocabulary(make_vocabulary(tokens), None)
    assert alphabet.decode([[0, 1, 2, 4]], blank_class=None) == ["undoing it"]


def test_wordpiece_writes_no_space_before_sentence_punctuation():
    tokens = ["[CLS]", "good", "##s", "##a", "##b", ",", ".", ";", "n't"]
    alphabet = am.Alphabet.from_vocabulary(make_vocabulary(tokens), None)
    path, text = [0, 1, 5, 1, 2, 7, 1, 8, 6], "[CLS] good, goods ; goodn't."
    assert alphabet.decode([path], blank_class=None) == [text]
    settings = {"alphabet": alphabet, "blank_class": None, "ctc": False, "ignore_classes": [0]}
    assert am.char_error_rate([path], text, **settings) == 0


@eager_only
def test_whisper_timestamps_have_no_text(backend):
    tokens = [*make_byte_tokens(), "ĠGood", "<|0.00|>", "<|29.98|>"]
    assert is_decoded_as(backend, tokens, [257, 256, 258], " Good")
    assert is_decoded_as(backend, tokens, [257, 256], "<|0.00|> Good", ignore_classes=[257, 258])


@eager_only
def test_whisper_prompt_is_dropped_with_the_special_tokens(backend):
    tokens = [*make_byte_tokens(), "ĠGood", "<|startofprev|>", "<|startoftranscript|>"]
    for path, text in [
        ([257, 65, 258, 256], " Good"),
        ([257, 65, 65, 258], ""),
        ([65, 257, 258, 256], "A Good"),  # as in the tokenizer, a prompt must come first
    ]:
        assert is_decoded_as(backend, tokens, [*path, 66], f"{text}B", ignore_classes=[257, 258])
    assert is_decoded_as(backend, tokens, [257, 65], "<|startofprev|>A", ignore_classes=[258])


@pytest.mark.parametrize(
    ("tokens", "path"),
    [
        (["a", "b", "|", "<space>"], [0, 1, 3, 0]),
        (["a", "a</w>", "b</w>", "c</w>"], [0, 2, 1]),
        (["a@@", "b@@", "c@@", "a", "b"], [0, 4, 3]),
    ],
)
def test_word_boundary_markers(tokens, path):
    alphabet = am.Alphabet.from_vocabulary(make_vocabulary(tokens), None)
    assert alphabet.decode([path], blank_class=None) == ["ab a"]


def test_space_token_separates_words_in_every_alphabet(tmp_path):
    (tmp_path / "tokens.txt").write_text("a\nb\n<space>\n", "utf-8")
    for alphabet in (
        am.Alphabet(["a", "b", "<space>"]),
        am.Alphabet("ab").append(["<space>"]),
        am.Alphabet.from_file(tmp_path / "tokens.txt"),
        am.Alphabet.from_vocabulary(make_vocabulary(["<blank>", "a", "b", "<space>"]), 0),
    ):
        assert am.word_error_rate([[1, 3, 2, 3, 1]], "a b b", alphabet=alphabet, ctc=True) == 1 / 3
    assert am.Alphabet([" ", "<space>"]).characters == (" ", "<space>")


def test_phonemes_are_words_after_a_space():
    phonemes, path = ["AA", "B", "SH", "IY"], [[3, 0, 4, 2]]
    with pytest.raises(ValueError, match=r"tokens such as 'AA' and no space.* phoneme"):
        am.word_error_rate(path, "SH IY AA", alphabet=phonemes, ctc=True)
    alphabet = [f" {phoneme}" for phoneme in phonemes]
    assert am.word_error_rate(path, "SH IY AA", alphabet=alphabet, ctc=True) == 1 / 3


def test_special_ids_of_wav2vec2_keep_the_word_delimiter():
    alphabet = am.Alphabet.from_vocabulary(make_vocabulary(["<pad>", "<s>", "|", "A"]), 0)
    settings = {"alphabet": alphabet, "ctc": True}
    assert am.word_error_rate([[1, 3, 2, 3]], "A A", ignore_classes=[0, 1, 2], **settings) == 0
    assert am.char_error_rate([[3, 2, 3]], "AA", ignore_classes=[2], **settings) == 0


@pytest.mark.parametrize(
    ("tokens", "fingerprint"),
    [
        (["<blank>", "a", "|", "<space>"], "0417b4fc09f918fb"),
        (["[PAD]", "a", "##a", "##b", "##c", ","], "fa56ad5599cf1d3e"),
        ([*make_byte_tokens(), "<|0.00|>"], "51bfb904af1841dc"),
    ],
)
def test_saved_states_identify_a_vocabulary_by_its_raw_entries(tokens, fingerprint):
    assert fingerprint in am.Alphabet.from_vocabulary(make_vocabulary(tokens), 0)._fingerprint


def test_byte_level_tokens(backend):
    tokens, text = [*make_byte_tokens(), "Ġthe", "<|end|>"], "é|😀"
    path = [*text.encode(), 256, 0xE2, 257, 33]
    assert is_decoded_as(backend, tokens, path, f"{text} the\ufffd<|end|>?", end_class=257)
    alphabet = am.Alphabet.from_vocabulary(make_vocabulary(tokens), None)
    assert alphabet.decode([path], blank_class=None) == [f"{text} the\ufffd<|end|>!"]


def apply_to_strings(backend, function, strings):
    """Apply a function of a `TokenBatch` to `strings`, on the backend."""
    texts = TokenBatch(*(backend.array(part, np.int64) for part in encode_strings(strings)))
    tokens, lengths = to_numpy(backend.jit(function)(texts))
    return ["".join(map(chr, row[:length])) for row, length in zip(tokens, lengths, strict=True)]


def test_utf8_decoding_matches_python(backend):
    boundary_bytes = [
        0x41,
        0x80,
        0x8F,
        0x90,
        0x9F,
        0xA0,
        0xBF,
        0xC1,
        0xC2,
        0xDF,
        0xE0,
        0xE1,
        0xED,
        0xEF,
    ]
    rows = (
        np.random.default_rng(0)
        .choice([*boundary_bytes, 0xF0, 0xF1, 0xF4, 0xF5], (4000, 6))
        .tolist()
    )
    escaped = [bytes(row).decode("ascii", "surrogateescape") for row in rows]
    assert apply_to_strings(backend, decode_utf8, escaped) == [
        bytes(row).decode(errors="replace") for row in rows
    ]


def test_unicode_normalization_matches_unicodedata(backend):
    letters = (
        "aeAoéệ\u03b1ᾷ\u212b\ufb01가각\u1100\u1161\u11a8か\u0cc6\u0cc2\u0cd5\u0958\u0915\u0f73 "
    )
    marks = "\u0301\u0302\u0323\u0313\u0345\u031b\u3099\u093c\u0344"
    rng = np.random.default_rng(0)
    strings = [
        "".join(rng.choice([*letters, *marks], length)) for length in rng.integers(7, size=2000)
    ]
    if backend.name == "numpy":
        decomposable = [
            chr(code) for code in range(0x110000) if unicodedata.decomposition(chr(code))
        ]
        strings += [*decomposable, *map(chr, range(0xAC00, 0xD7A4))]
    for form in ("NFC", "NFD", "NFKC", "NFKD") if backend.name == "numpy" else ("NFC",):
        expected = [unicodedata.normalize(form, text) for text in strings]
        assert (
            apply_to_strings(backend, build_unicode_normalizer(form).normalize_texts, strings)
            == expected
        )


@eager_only
def test_letter_and_combining_mark_in_separate_classes_are_composed(backend):
    logits = backend.array(encode_one_hot([[1, 2, 3]], 4))
    rate = am.char_error_rate(logits, "ée", alphabet="e\u0301b", unicode_form="NFC")
    assert float(rate) == 0.5
