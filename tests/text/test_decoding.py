"""Greedy CTC decoding."""

import json

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._array.argmax import find_max_and_argmax
from tests.backends import to_numpy, with_x64, without_x64
from tests.text.reference import collapse_path, encode_one_hot, pad_sequences

pytestmark = [pytest.mark.cross_section, without_x64]


def decode_to_lists(*args, **kwargs):
    """Return the greedily decoded texts as lists, after checking their padding."""
    classes, lengths = to_numpy(am.ctc_greedy_decode(*args, **kwargs))
    assert (classes[np.arange(classes.shape[1]) >= lengths[:, None]] == -1).all()
    return [row[:length] for row, length in zip(classes.tolist(), lengths, strict=True)]


@pytest.mark.parametrize(
    ("path", "blank", "lengths", "expected"),
    [
        ([1, 1, 0, 1, 2, 2], 0, None, [1, 1, 2]),
        ([0, 3, 0, 1, 3], 3, None, [0, 0, 1]),
        ([1, 0, 2, 3, 3], 0, [3], [1, 2]),
    ],
)
def test_known_paths(backend, path, blank, lengths, expected):
    for preds in (np.array([path]), encode_one_hot([path], 4)):
        assert decode_to_lists(backend.array(preds), blank, lengths=lengths) == [expected]


@with_x64
@pytest.mark.parametrize(("blank", "time_major"), [(0, False), (2, True), (-1, False)])
def test_matches_the_reference_loop(backend, blank, time_major):
    rng = np.random.default_rng(0)
    logits, lengths = rng.normal(size=(30, 9, 4)), rng.integers(10, size=30)
    paths = logits.argmax(2).tolist()
    expected = [
        collapse_path(path[:length], blank % 4) for path, length in zip(paths, lengths, strict=True)
    ]
    decode = backend.jit(
        lambda logits, lengths: am.ctc_greedy_decode(
            logits, blank, lengths=lengths, time_major=time_major
        )
    )
    logits = logits.swapaxes(0, 1) if time_major else logits
    classes, decoded_lengths = to_numpy(decode(backend.array(logits), backend.array(lengths)))
    assert classes.tolist() == pad_sequences(expected, 9).tolist()
    assert decoded_lengths.tolist() == list(map(len, expected))


def test_frames_filled_with_minus_100_are_padding(backend):
    logits = encode_one_hot([[1, 0, 0, 0], [0, 2, 0, 1]], 3)
    logits[0, 1:] = -100
    assert decode_to_lists(backend.array(logits), 2) == [[1], [0, 0, 1]]
    assert decode_to_lists(backend.convert([logits[0, :1], logits[1]]), 2) == [[1], [0, 0, 1]]
    assert decode_to_lists(backend.array([[1, 1, -100, -100]]), 2) == [[1]]


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3)])
def test_empty_input(backend, shape):
    assert decode_to_lists(backend.array(np.zeros(shape))) == [[]] * shape[0]


@pytest.mark.parametrize("class_count", [5, 29, 97, 513, 4225])
@pytest.mark.parametrize("special_value", [1.0, np.inf, -np.inf, np.nan])
def test_best_class_is_the_first_maximum(backend, class_count, special_value):
    rng = np.random.default_rng(class_count)
    values = rng.integers(class_count, size=(2, 20_000 // class_count + 30, class_count)).astype(
        np.float32
    )
    values[0, rng.random(values.shape[1:]) < 1 / class_count] = special_value
    values[0, 0], values[0, 1, -1], values[1, 0, -1] = special_value, special_value, class_count
    maxima, indices = backend.jit(find_max_and_argmax)(backend.array(values))
    np.testing.assert_array_equal(to_numpy(indices), values.argmax(2))
    np.testing.assert_array_equal(to_numpy(maxima), values.max(2))


@pytest.mark.parametrize("text_count", [1, 3, 70])
@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.slow_on_jax
def test_large_logits(backend, text_count, time_major):
    logits = np.random.default_rng(0).random((text_count, 2100 // text_count, 1025), np.float32)
    expected = [collapse_path(path, 0) for path in logits[..., 1:].argmax(2).tolist()]
    logits = backend.array(logits.swapaxes(0, 1) if time_major else logits)
    assert decode_to_lists(logits[..., 1:], time_major=time_major) == expected


@pytest.mark.slow_on_jax
def test_recorded_network_outputs(backend, data):
    directory = data / "ctc-logits"
    for case in json.loads((directory / "expected.json").read_text("utf-8"))["results"].values():
        logits, alphabet = backend.array(np.load(directory / case["file"])[None]), case["alphabet"]
        classes, lengths = am.ctc_greedy_decode(logits, -1)
        assert am.Alphabet(alphabet).decode(classes, lengths, blank_class=-1) == [case["greedy"]]
        rate = am.char_error_rate(logits, case["text"], alphabet=alphabet, blank_class=-1)
        assert float(rate) == pytest.approx(
            case["edits"] / len(case["text"]), abs=backend.tolerance
        )


@pytest.mark.parametrize(
    ("preds", "settings", "message"),
    [
        (np.zeros((4, 3)), {}, "needs a batch axis"),
        (np.zeros((1, 4, 3)), {"blank_class": 3}, "only 3 classes"),
        (np.zeros((1, 4), int), {"blank_class": -1}, "pass the blank's non-negative index"),
        (np.zeros((1, 4, 3)), {"lengths": [1, 2]}, r"lengths must have shape \(1,\)"),
        (np.zeros((1, 4, 3)), {"lengths": [0.5]}, "lengths must be integers"),
        (np.zeros((1, 4, 3)), {"lengths": [5]}, "between 0 and the padded length, 4"),
    ],
)
def test_invalid_input_raises(backend, preds, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        am.ctc_greedy_decode(backend.array(preds), **settings)
