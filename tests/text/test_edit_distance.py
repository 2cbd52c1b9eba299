import itertools

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

import arraymetrics as am
from arraymetrics._array import runs
from arraymetrics._metrics.text.distance import edits, groups
from tests.backends import to_numpy, with_x64, without_x64
from tests.benchmarks.workloads import make_long_word_texts
from tests.text.reference import mutate_text, pad_sequences

pytestmark = [pytest.mark.cross_section, without_x64]

BOUNDARY_LENGTHS = [0, 1, 2, 31, 32, 33, 63, 64, 65, 95, 96, 97, 127, 128, 129]


def assert_reference_distances(backend, a, b, widths=(None, None)):
    actual = backend.jit(am.edit_distance)(
        *backend.convert((pad_sequences(a, widths[0]), pad_sequences(b, widths[1])))
    )
    expected = [Levenshtein.distance(*pair) for pair in zip(a, b, strict=True)]
    assert to_numpy(actual).tolist() == expected


@with_x64
@pytest.mark.parametrize("symbols", [1, 2, 5])
def test_all_lengths_around_word_boundaries(backend, symbols):
    rng = np.random.default_rng(symbols)
    a = [rng.integers(symbols, size=n).tolist() for n in BOUNDARY_LENGTHS for _ in BOUNDARY_LENGTHS]
    b = [rng.integers(symbols, size=n).tolist() for _ in BOUNDARY_LENGTHS for n in BOUNDARY_LENGTHS]
    assert_reference_distances(backend, a, b)


@pytest.mark.parametrize("width", [0, 1, 32, 33, 64, 65])
def test_padded_widths_around_word_boundaries(backend, width):
    rng = np.random.default_rng(width)
    a = [rng.integers(3, size=n).tolist() for n in (width, width, width // 2, 0)]
    b = [rng.integers(3, size=n).tolist() for n in (5, 0, 3, 2)]
    assert_reference_distances(backend, a, b)


def test_similar_long_sequences_in_several_chunks(backend, tuning):
    tuning(myers_words=1)
    rng = np.random.default_rng(0)
    a = [rng.integers(300, size=n).tolist() for n in (600, 513, 256, 10)]
    assert_reference_distances(backend, a, [mutate_text(rng, row, range(300), 0.05) for row in a])


def test_many_short_sequences():
    rng = np.random.default_rng(0)
    a, b = rng.integers(3, size=(2, 40_000, 4)) * 77
    expected = [Levenshtein.distance(*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)]
    assert am.edit_distance(a, b).tolist() == expected


@with_x64
def test_every_bit_of_a_token_is_compared(backend):
    bits = 64 if backend.has_float64 else 32
    a = np.array([[1 << bit] for bit in range(bits - 1)] + [[-(1 << (bits - 1))]])
    a, zeros, lengths = backend.convert((a, np.zeros_like(a), np.ones(bits, int)))
    assert to_numpy(am.edit_distance(a, zeros, lengths, lengths)).tolist() == [1] * bits
    assert to_numpy(am.edit_distance(a, a, lengths, lengths)).tolist() == [0] * bits


def test_lengths_override_padding(backend):
    a, b = backend.array([[1, -1, 2, 9]]), backend.array([[1, 2, 7]], np.uint8)
    assert to_numpy(am.edit_distance(a, b)).tolist() == [1]
    assert to_numpy(am.edit_distance(a, b, [3], [2])).tolist() == [1]
    assert to_numpy(am.edit_distance(a, b, [0], [3])).tolist() == [3]


def test_empty_batch(backend):
    empty = backend.array(np.zeros((0, 3), int))
    assert am.edit_distance(empty, empty).shape == (0,)


def test_lists_of_words():
    a = [[], ["new york", "is"], ("a", "b"), ["", "ab"], ["a"]]
    b = [["a", "cat"], ["new", "york", "is"], ["a", "b"], ["ab"], ["\0"]]
    assert am.edit_distance(a, b).tolist() == [2, 2, 0, 1, 1]
    assert am.edit_distance([[]], map(str.split, ["a cat"])).tolist() == [2]


def test_lists_of_integers():
    assert am.edit_distance([[1, 2, 3], []], [[1, 3], [4]]).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([["a"]], ["a"]), "b must have a list of strings for each text"),
        (([["a", 1]], [["a"]]), "a must have a list of strings for each text"),
        (([["a"]], [["a"]], [1]), "apply only to integers"),
        (([["a"]], [["a"], []]), "a has 1 sequences but b has 2"),
        (([[1]], [[1], [2]]), "a has 1 sequences but b has 2"),
        ((np.ones(3, int), [[1]]), r"a must have shape \[text, width\]"),
        (([[1]], np.ones((1, 1))), "b must be integers"),
        (([[1]], [[1]], [2]), "a_lengths must lie between 0 and the padded length, 1"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        am.edit_distance(*arguments)


@pytest.mark.slow_on_jax
def test_trailing_zeros_of_character_codes_are_padding(backend):
    a, b = ["ab", "kitten"], ["ab", "kittens sleeping"]
    codes = backend.convert((am.character_codes(a), am.character_codes(b)))
    assert to_numpy(backend.jit(am.edit_distance)(*codes)).tolist() == [0, 10]
    assert_reference_distances(backend, [[3, 1, 0, 0]], [[3, 1]])  # among classes, 0 is a token


def test_strings_of_very_different_lengths():
    rng = np.random.default_rng(0)
    sizes = [0, 1, 5, 40, 3_000, 7, 200]
    a, b = (
        ["".join(rng.choice([*"abé𝄞"], n)) for n in lengths] for lengths in (sizes, sizes[::-1])
    )
    assert am.edit_distance(a, b).tolist() == [*map(Levenshtein.distance, a, b)]


@pytest.mark.backends("numpy", "strict", "torch")
def test_long_and_short_texts_in_separate_groups(backend, tuning):
    tuning(myers_words=1, myers_step_words=1)
    rng = np.random.default_rng(0)
    a, b = ([rng.integers(3, size=n).tolist() for n in [*range(20), 300]] for _ in range(2))
    assert_reference_distances(backend, a, b)


@pytest.fixture
def without_rapidfuzz(monkeypatch):
    monkeypatch.setattr(edits, "_can_convert_to_strings", lambda texts: False)


@pytest.mark.parametrize("first", [9, 0xD7FE, 0xFFFFD, 0x10FFFE, 2**31 - 8])
def test_classes_that_are_special_or_invalid_code_points(first):
    """White space, surrogates, and integers above the last code point."""
    rng = np.random.default_rng(0)
    a, b = rng.choice([1, *range(first, first + 4)], (2, 20, 30))
    assert am.char_error_rate(a, b, ctc=False) == am.edit_distance(a, b).sum() / b.size
    words = [
        [
            [
                tuple(run)
                for is_separator, run in itertools.groupby(row, (1).__eq__)
                if not is_separator
            ]
            for row in rows
        ]
        for rows in (a.tolist(), b.tolist())
    ]
    expected = sum(map(Levenshtein.distance, *words)) / sum(map(len, words[1]))
    assert am.word_error_rate(a, b, separator=1, ctc=False) == expected


@pytest.mark.usefixtures("without_rapidfuzz")
def test_a_long_word_becomes_one_token(monkeypatch):
    widths, compute_distances = [], groups.compute_myers_distances

    def record_widths(a, b, bits):
        widths.extend(texts.tokens.shape[1] for texts in (a, b))
        return compute_distances(a, b, bits)

    monkeypatch.setattr(groups, "compute_myers_distances", record_widths)
    preds, targets = make_long_word_texts(400, 20_000)
    errors = Levenshtein.distance(preds[0].split(), targets[0].split())
    assert (
        am.word_error_rate(preds, am.character_codes(targets), target_format="codes")
        == errors / 401
    )
    assert 0 < max(widths) <= 401


@pytest.mark.backends("numpy", "torch")
@pytest.mark.usefixtures("without_rapidfuzz")
def test_words_with_colliding_hashes_stay_distinct(backend, monkeypatch):
    monkeypatch.setattr(runs, "_hash_integers", lambda values: values * 0)
    a, b = [[2, 3, 1, 3, 2, 1, 4, 1, 2, 3]], [[3, 2, 1, 3, 2, 1, 5, 1, 2, 3]]
    inputs = backend.convert((np.array(a), np.array(b)))
    assert float(am.word_error_rate(*inputs, separator=1, ctc=False)) == 0.5
