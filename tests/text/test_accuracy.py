from itertools import compress

import numpy as np
import pytest

import arraymetrics as am
from tests.backends import with_x64, without_x64
from tests.text import reference
from tests.text.reference import (
    collapse_path,
    encode_one_hot,
    make_ctc_logits,
    mutate_text,
    pad_sequences,
)

pytestmark = without_x64


def compute_rank_fractions(*args, **kwargs):
    accuracy, fractions = am.ocr_accuracy(*args, **kwargs)
    assert list(fractions) == ["rank_0", "rank_1", "rank_2"]
    np.testing.assert_equal(float(accuracy), float(fractions["rank_0"]))
    return [float(fraction) for fraction in fractions.values()]


@pytest.mark.slow_on_jax
def test_one_exact_text_and_one_with_a_substitution(backend):
    logits = backend.array(encode_one_hot([[1, 1, 2, 0], [1, 0, 1, 0]], 3))
    for target in (backend.array([[97, 98], [97, 98]]), ["ab", "ab"]):
        assert compute_rank_fractions(logits, target, alphabet=["a", "b"]) == [0.5, 0.5, 0]


@with_x64
@pytest.mark.parametrize("blank", [0, 2, -1])
def test_ranks_match_the_reference_loop(backend, blank):
    rng = np.random.default_rng(0)
    logits, lengths = rng.normal(size=(200, 8, 4)), rng.integers(9, size=200)
    valid, letters = rng.random(200) < 0.8, [n for n in range(4) if n != blank % 4]
    preds = [
        collapse_path(p[:n], blank % 4) for p, n in zip(logits.argmax(2), lengths, strict=True)
    ]
    targets = [mutate_text(rng, text, letters) for text in preds]
    expected = reference.compute_ranks(compress(preds, valid), compress(targets, valid))

    @backend.jit
    def evaluate_batch(logits, target, lengths, valid):
        return am.ocr_accuracy(logits, target, lengths=lengths, valid=valid, blank_class=blank)[1]

    for fill in (blank % 4, -100):
        fractions = evaluate_batch(
            *backend.convert((logits, pad_sequences(targets, 12, fill), lengths, valid))
        )
        assert [float(x) for x in fractions.values()] == pytest.approx(
            expected, abs=backend.tolerance
        )


def test_a_deletion_shifts_the_following_positions(backend):
    assert compute_rank_fractions(
        backend.array(make_ctc_logits(["ab"], "ab")), ["aab"], alphabet="ab"
    ) == [
        0,
        0,
        1,
    ]


@pytest.mark.slow_on_jax
def test_target_longer_than_the_frames(backend):
    logits, target = backend.array(encode_one_hot([[1, 2]], 3)), backend.array([[1, 2, 1]])
    assert compute_rank_fractions(logits, target) == [0, 1, 0]
    assert compute_rank_fractions(logits, target, crop_targets=True) == [1, 0, 0]
    # Padding frames do not count as frames of the prediction.
    padded_logits = encode_one_hot([[1, 2, 0, 0]], 3)
    assert compute_rank_fractions(
        backend.array(padded_logits), target, lengths=[2], crop_targets=True
    ) == [1, 0, 0]
    padded_logits[:, 2:] = -100
    assert compute_rank_fractions(backend.array(padded_logits), target, crop_targets=True) == [
        1,
        0,
        0,
    ]
    # Strings have no frames to crop to.
    codes = backend.array(am.character_codes("aba"))
    with pytest.raises(ValueError, match="crop_targets=True needs predictions with frames"):
        compute_rank_fractions(["ab"], codes, alphabet="ab", crop_targets=True)


@pytest.mark.slow_on_jax
def test_character_outside_the_alphabet(backend):
    logits = backend.array(make_ctc_logits(["ab"], "ab"))
    for target in (["a?b"], backend.array(am.character_codes("a?b"))):
        with pytest.warns(UserWarning, match="a character that the alphabet lacks"):
            assert compute_rank_fractions(logits, target, alphabet="ab") == [0, 0, 1]
        assert compute_rank_fractions(
            logits, target, alphabet=am.Alphabet("ab", ignore_unknown=True)
        ) == [1, 0, 0]


def test_alphabet_entries_skip_the_blank_class(backend):
    logits = backend.array(encode_one_hot([[0, 1, 2, 3]], 4))
    assert compute_rank_fractions(logits, "cab", alphabet="cab", blank_class=1) == [1, 0, 0]


def test_target_lengths_define_the_padding(backend):
    logits, target = backend.convert(
        (encode_one_hot([[1, 0, 2]] * 2, 3), np.array([[1, 2, 99], [1, 2, 0]]))
    )
    assert compute_rank_fractions(logits, target, target_lengths=[2, 3]) == [0.5, 0.5, 0]


def test_no_texts_give_nan(backend):
    logits, target = backend.convert((encode_one_hot([[1]], 3), np.array([[7]])))
    assert np.isnan(compute_rank_fractions(logits, target, valid=[0], lengths=[9])).all()
    assert np.isnan(compute_rank_fractions(logits[:0, ...], target[:0, ...])).all()
    assert np.isnan(compute_rank_fractions([], [])).all()


def test_nan_logits_match_no_position(backend):
    with pytest.warns(UserWarning, match="1 of 1 texts hold NaN"):
        fractions = compute_rank_fractions(
            *backend.convert((np.full((1, 4, 3), np.nan), np.array([[1, 2]])))
        )
    assert fractions == [0, 0, 1]


@pytest.mark.parametrize(
    ("target", "keywords", "message"),
    [
        ([[1, 3]], {}, "1 classes are beyond"),
        ([[1, -100]], {"target_lengths": [2]}, "negative within"),
        ([[1, 2]], {"lengths": [3]}, "1 lengths are negative or exceed"),
        ([[1, 2]], {"target_lengths": [-1]}, "1 lengths are negative or exceed"),
        ([[1, 2]], {"alphabet": "ab"}, 'pass target_format="classes"'),
        ([[97, 0x110000]], {"alphabet": "ab"}, "not character codes"),
    ],
)
def test_invalid_values_raise_or_give_nan(backend, target, keywords, message):
    inputs = backend.convert((encode_one_hot([[1, 2]], 3), np.array(target)))
    with pytest.raises(ValueError, match=message):
        am.ocr_accuracy(*inputs, **keywords)
    if backend.family == "jax":
        _, fractions = backend.jit(lambda *arrays: am.ocr_accuracy(*arrays, **keywords))(*inputs)
        assert np.isnan(list(fractions.values())).all()


@pytest.mark.parametrize(
    ("target", "keywords", "message"),
    [
        (np.array([[1], [2]]), {}, "got 1 predictions but 2 targets"),
        (np.array([1]), {}, r"target must have shape \[text, width\]"),
        (np.array([[1.0]]), {}, "target must be integers"),
        (["a"], {}, "needs an alphabet"),
        (["a"], {"alphabet": "abc"}, "logits have 3 classes, but the alphabet implies 4"),
        (["a"], {"alphabet": "a"}, "logits have 3 classes, but the alphabet implies 2"),
        (["a"], {"alphabet": "ab", "target_lengths": [1]}, "strings have their own"),
        (np.array([[1]]), {"valid": [1, 1]}, r"valid must have shape \(1,\)"),
        (np.array([[1]]), {"end_class": 3}, "end_class names class 3"),
        (np.array([[1]]), {"start_class": 3}, "start_class names class 3"),
        (np.array([[1]]), {"ignore_case": True}, "ignore_case needs an alphabet"),
        (np.array([[1]]), {"strip": True}, "need an alphabet, or the space"),
        (np.array([[1]]), {"crop_targets": "no"}, "crop_targets must be one of"),
        (np.array([[97]]), {"unicode_form": "NFC"}, "unicode_form needs an alphabet"),
    ],
)
def test_invalid_arguments_raise(backend, target, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        am.ocr_accuracy(*backend.convert((encode_one_hot([[1, 2]], 3), target)), **keywords)


def test_mixed_backends_raise(backend):
    foreign_array = np.array([[1]])
    if backend.name == "numpy":
        foreign_array = type(backend)("strict").array(foreign_array)
    with pytest.raises(TypeError, match="use one backend"):
        am.ocr_accuracy(backend.array(encode_one_hot([[1]], 3)), foreign_array)
